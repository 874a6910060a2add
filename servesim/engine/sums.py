"""Sums over contexts that all grow together, kept without visiting the contexts.

Each context is `origin + emitted`, where the origin is fixed and `emitted` is common to all.
Methods take and give numbers of tokens, which are dyadic and so exact as floats.
"""

from bisect import bisect_left, insort

from servesim.engine.cost import FOREVER, Span


class Quotients:
    """The sum of context // size."""

    __slots__ = ("remainders", "size", "wholes")

    def __init__(self, size: int) -> None:
        self.size = size
        self.wholes: float = 0
        self.remainders: list[float] = []

    def add(self, origin: float) -> None:
        self.wholes += origin // self.size
        insort(self.remainders, origin % self.size)

    def remove(self, origin: float) -> None:
        self.wholes -= origin // self.size
        del self.remainders[bisect_left(self.remainders, origin % self.size)]

    def total(self, emitted: float) -> int:
        size, remainders = self.size, self.remainders
        without_carry = bisect_left(remainders, size - emitted % size)
        return int(self.wholes + len(remainders) * (emitted // size + 1) - without_carry)


class ChunkedSum:
    """The sum of context % size."""

    def __init__(self, size: int) -> None:
        self.chunks = Quotients(size)
        self.origins: float = 0

    def add(self, origin: float) -> None:
        self.origins += origin
        self.chunks.add(origin)

    def remove(self, origin: float) -> None:
        self.origins -= origin
        self.chunks.remove(origin)

    def line(self, emitted: float) -> tuple[float, int, float]:
        """The sum, how many contexts add to it, and the tokens until the first wraps round."""
        size, remainders = self.chunks.size, self.chunks.remainders
        total = self.origins + len(remainders) * emitted - size * self.chunks.total(emitted)
        fullest = remainders[bisect_left(remainders, size - emitted % size) - 1]
        return total, len(remainders), size - (fullest + emitted) % size


class CappedSum:
    """The sum of min(context, cap)."""

    def __init__(self, cap: int) -> None:
        self.cap = cap
        self.capped = 0
        self.growing: list[float] = []
        self.origins: float = 0  # of the growing ones

    def add(self, origin: float) -> None:
        self.origins += origin
        insort(self.growing, origin)

    def remove(self, origin: float) -> None:
        at = bisect_left(self.growing, origin)
        if self.growing[at : at + 1] == [origin]:
            self.origins -= self.growing.pop(at)
        else:
            self.capped -= 1

    def line(self, emitted: float) -> tuple[float, int, float]:
        """The sum, how many contexts add to it, and the tokens until the next reaches the cap."""
        growing, edge = self.growing, self.cap - emitted
        while growing and growing[-1] >= edge:
            self.origins -= growing.pop()
            self.capped += 1
        total = self.capped * self.cap + self.origins + len(growing) * emitted
        return total, len(growing), edge - growing[-1] if growing else FOREVER


def span_sum(span: Span) -> CappedSum | ChunkedSum:
    return CappedSum(span.tokens) if span.kind == "capped" else ChunkedSum(span.tokens)
