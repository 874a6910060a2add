"""Sums over contexts that all grow together, kept without visiting the contexts.

Each context is `origin + emitted`, where the origin is fixed and `emitted` is common to all.
Methods take and give numbers of tokens, which are dyadic and so exact as floats.
"""

from bisect import bisect_left, insort

from servesim.engine.blocks import BlockRule
from servesim.engine.cost import FOREVER, Span


class Quotients:
    """The sum of context // size."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.wholes = 0.0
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


class CappedQuotients:
    """The sum of min(context // size, cap)."""

    def __init__(self, size: int, cap: int) -> None:
        self.cap = cap
        self.origins: list[float] = []
        self.growing = 0
        """How many of the sorted origins were below the cap when last asked."""
        self.below = Quotients(size)

    def add(self, origin: float) -> None:
        at = bisect_left(self.origins, origin)
        self.origins.insert(at, origin)
        if at < self.growing:
            self.growing += 1
            self.below.add(origin)

    def remove(self, origin: float) -> None:
        at = bisect_left(self.origins, origin)
        del self.origins[at]
        if at < self.growing:
            self.growing -= 1
            self.below.remove(origin)

    def total(self, emitted: float) -> int:
        growing = bisect_left(self.origins, self.cap * self.below.size - emitted)
        for origin in self.origins[growing : self.growing]:
            self.below.remove(origin)
        for origin in self.origins[self.growing : growing]:
            self.below.add(origin)
        self.growing = growing
        return self.below.total(emitted) + self.cap * (len(self.origins) - growing)


class BlockSum(Quotients):
    """The blocks that contexts take in all groups of layers. Origins include the padding."""

    def __init__(self, rule: BlockRule) -> None:
        super().__init__(rule.size)
        self.rule = rule
        self.windows = [(CappedQuotients(rule.size, most), groups) for most, groups in rule.windows]

    def add(self, origin: float) -> None:
        super().add(origin)
        for window, _ in self.windows:
            window.add(origin)

    def remove(self, origin: float) -> None:
        super().remove(origin)
        for window, _ in self.windows:
            window.remove(origin)

    def total(self, emitted: float) -> int:
        blocks = self.rule.full_groups * super().total(emitted)
        for window, groups in self.windows:
            blocks += groups * window.total(emitted)
        return blocks + self.rule.state_blocks * len(self.remainders)


class ChunkedSum:
    """The sum of context % size."""

    def __init__(self, size: int) -> None:
        self.chunks = Quotients(size)
        self.origins = 0.0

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
        self.origins = 0.0  # of the growing ones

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
        return total, len(growing), edge - growing[-1] if growing else float(FOREVER)


def span_sum(span: Span) -> CappedSum | ChunkedSum:
    return CappedSum(span.tokens) if span.kind == "capped" else ChunkedSum(span.tokens)
