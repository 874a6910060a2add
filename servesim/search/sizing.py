"""The two questions, on one scale: requests per second for each GPU, or for each unit of price.

That scale is cut into levels 1% apart. With so many GPUs, a higher level is more load on the same
deployment. With so much load, it is the same load on fewer replicas.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import floor, inf, log

from servesim.options.search import MAX_GPUS
from servesim.search.candidate import Candidate, PoolChoice

LEVEL_STEP = 1.01


def level_of(efficiency: float) -> int:
    return floor(log(efficiency, LEVEL_STEP) + 0.01)


@dataclass(frozen=True)
class Sizing:
    """At most one of `gpus` and `rate` is given. With neither, the user fixed the replicas."""

    gpus: int | None
    rate: float | None
    prices: Mapping[str, float]

    def cost(self, candidate: Candidate) -> float:
        """GPUs that a layout leaves over count against it, unless the user chose its replicas."""
        cost = sum(self._price(pool) * pool.replicas for pool in candidate.pools)
        if self.gpus and not all(pool.pinned_replicas for pool in candidate.pools):
            cost += (self.gpus - candidate.gpus) * self.prices.get(
                candidate.last.spec.gpu_source, 1
            )
        return cost

    def sizes(self, candidate: Candidate) -> list[Candidate]:
        """Each sensible count of replicas, best bound first. Empty if it is too large."""
        if self.rate:
            sized = [self._enough(candidate, self.rate)]
        else:
            sized = list(self._filling(candidate))
        return sorted(sized, key=lambda candidate: -self.ceiling(candidate))

    def ceiling(self, candidate: Candidate, slack: float = 1) -> int:
        """The level that the step cost allows, if it errs by no more than `slack`."""
        if self.rate:
            return level_of(self.rate / self.cost(self._enough(candidate, self.rate / slack)))
        return level_of(slack * candidate.capacity.rate / self.cost(candidate))

    def span(self, candidate: Candidate) -> tuple[int, int]:
        """The lowest and highest levels worth a try."""
        if self.rate:
            top = level_of(self.rate / self.cost(self.least(candidate)))
            return self.ceiling(candidate) - level_of(16), top
        return self.ceiling(candidate) - level_of(100), self.ceiling(candidate) + level_of(10)

    def at(self, candidate: Candidate, level: int) -> tuple[Candidate, float]:
        """The deployment and the request rate that a level stands for."""
        if self.rate:
            return self._within(candidate, self.rate / LEVEL_STEP**level * 1.0002), self.rate
        return candidate, float(f"{LEVEL_STEP**level * self.cost(candidate):.5g}")

    @staticmethod
    def least(candidate: Candidate) -> Candidate:
        return candidate.with_replicas([pool.counts[0] for pool in candidate.pools])

    def smaller(self, candidate: Candidate) -> Iterator[Candidate]:
        """With a replica, or 2%, fewer in either pool, if the question is how few will do."""
        for at in reversed(range(len(candidate.pools))) if self.rate else ():
            pool, counts = candidate.pools[at], [each.replicas for each in candidate.pools]
            if place := pool.counts.index(pool.replicas):
                counts[at] = pool.counts[place - max(1, place // 50)]
                yield candidate.with_replicas(counts)

    def _price(self, pool: PoolChoice) -> float:
        return pool.size * self.prices.get(pool.spec.gpu_source, 1)

    def _filling(self, candidate: Candidate) -> Iterator[Candidate]:
        """Counts that leave no room for another replica, besides those that the user pinned."""
        *before, last = candidate.pools
        if not self.gpus:
            for count, *others in product(
                *(pool.pinned_replicas or [1] for pool in (last, *before))
            ):
                yield candidate.with_replicas([*others, count])
            return
        for count in last.counts[: bisect_right(last.counts, self.gpus // last.size)]:
            left = self.gpus - count * last.size
            for counts in product(
                *(pool.pinned_replicas or [left // pool.size] for pool in before)
            ):
                spare = left - sum(n * pool.size for n, pool in zip(counts, before, strict=True))
                if spare >= 0 and (spare < last.size or last.pinned_replicas) and all(counts):
                    yield candidate.with_replicas([*counts, count])

    def _enough(self, candidate: Candidate, rate: float) -> Candidate:
        def count(pool: PoolChoice) -> int:
            place = bisect_right(pool.counts, rate / pool.capacity.rate)
            return pool.counts[min(place, len(pool.counts) - 1)]

        return candidate.with_replicas([count(pool) for pool in candidate.pools])

    def _within(self, candidate: Candidate, budget: float) -> Candidate:
        """The most capacity for the budget, found by adding replicas to the tighter pool."""
        best, low, high = self.least(candidate), 0.0, inf
        rate = best.capacity.rate
        for _ in range(48):
            sized = self._enough(candidate, rate)
            if self.cost(sized) <= budget and sized.gpus <= MAX_GPUS:
                best, low = sized, rate
            else:
                high = rate
            rate = min(2 * rate, (low + high) / 2)
        return best
