"""Values that are worked out when first asked for. mypyc cannot compile subclasses of dict."""

from collections.abc import Callable
from typing import TypeVar

Value = TypeVar("Value")


class Memo(dict[int, Value]):
    """`memo[n]` is `find(n)`, worked out once. It is twice as quick to ask as `functools.cache`."""

    def __init__(self, find: Callable[[int], Value]) -> None:
        self._find = find

    def __missing__(self, key: int) -> Value:
        self[key] = value = self._find(key)
        return value


class Curve(dict[int, int]):
    """`curve[n]` is picoseconds at a count of n: linear between four knots to each octave."""

    def __init__(self, exact_ps: Callable[[int], int]) -> None:
        super().__init__({0: 0})
        self._exact_ps = exact_ps

    def __missing__(self, count: int) -> int:
        gap = 1 << max(0, count.bit_length() - 3)
        low = count - count % gap
        if low == count:
            ps = self._exact_ps(count)
        else:
            ps = self[low] + (self[low + gap] - self[low]) * (count - low) // gap
        self[count] = ps
        return ps
