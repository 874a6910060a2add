"""Sums of op times as functions of the load, worked out at a few knots and only when needed."""

from collections.abc import Callable, Iterable
from functools import partial
from math import ceil, floor, sqrt
from typing import TypeVar

from servesim.cost.stage import OpCall
from servesim.engine.cost import FOREVER, Batch
from servesim.model.block import AttentionWindow
from servesim.ops.attention import causal_pairs

Price = Callable[[Iterable[OpCall]], int]
"""The picoseconds that some calls take together."""

Line = tuple[int, int, int]
"""(the first step's ps, their growth per step, the steps for which that holds)."""

_QUERY_TILE = 64

SLOPE_PS = 64
"""Contexts are multiples of 1/64, so a slope that is a multiple of this gives whole times."""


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


class DecodeCurve:
    """Attention for decodes: linear in their summed context between mean lengths of 2^i."""

    def __init__(
        self,
        calls: Callable[[int, int], Iterable[OpCall]],
        price: Price,
        acceptance_length: float,
        span: int | None,
    ) -> None:
        """`span` says which of a batch's `span_context` to follow, if not its whole context."""
        self.calls, self._emitted, self._span = calls, acceptance_length, span
        self._by_batch = Memo(lambda length: Curve(lambda batch: price(calls(batch, length))))
        self._segments = Memo(lambda batch: Memo(partial(self._segment, batch)))

    def line(self, batch: Batch) -> Line:
        count = batch.decodes
        if self._span is None:
            context, gain = batch.context, count * self._emitted
        else:
            context, gain = batch.span_context[self._span], batch.span_growth[self._span]
        start_ps, slope, end = self._segments[count][floor(context / count).bit_length()]
        steps = ceil((end - context) / gain) if gain else FOREVER
        return start_ps + floor(slope * context), floor(slope * gain), steps

    def _segment(self, batch: int, octave: int) -> tuple[int, float, int]:
        """(ps at a context of 0, ps per token, the context at which the next segment starts)."""
        low, high = 1 << octave >> 1, 1 << octave
        low_ps, high_ps = self._by_batch[max(low, 1)][batch], self._by_batch[high][batch]
        slope = round((high_ps - low_ps) / (batch * (high - low) * SLOPE_PS)) * SLOPE_PS
        return low_ps - slope * batch * low, float(slope), batch * high


class PrefillCurve:
    """Attention for prefill chunks, as equal fresh prompts with as many query-key pairs."""

    def __init__(
        self,
        window: AttentionWindow | None,
        calls: Callable[[int, int], Iterable[OpCall]],
        price: Price,
    ) -> None:
        self.calls = calls
        # A recurrent layer's work follows new tokens alone, like that of a one-token window.
        self._window = 1 if window is None else window.tokens // (1 + window.chunked)
        self._by_length = Memo(lambda batch: Curve(partial(self._exact_ps, price, batch)))

    def ps(self, chunks: list[tuple[int, int]]) -> int:
        batch, length = self.equivalent(chunks)
        return self._by_length[batch][length]

    def equivalent(self, chunks: list[tuple[int, int]]) -> tuple[int, int]:
        """How many prompts, and of what length."""
        if len(chunks) == 1 and not chunks[0][1]:
            return 1, chunks[0][0]
        window, tokens, squares, pairs = self._window, 0, 0, 0.0
        for new, past in chunks:
            tokens += new
            squares += new * new
            # However few the queries, a whole tile of them passes over the past.
            rows = _QUERY_TILE if past and new < _QUERY_TILE else new
            pairs += causal_pairs(rows + past, window) - causal_pairs(past, window)
        batch = round(tokens * tokens / squares)
        pairs /= batch
        within_window = not window or pairs <= window * window / 2
        length = sqrt(2 * pairs) if within_window else pairs / window + window / 2
        return batch, max(1, round(length))

    def _exact_ps(self, price: Price, batch: int, length: int) -> int:
        return price(self.calls(batch, length))
