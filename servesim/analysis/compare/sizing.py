"""The two questions, on one scale: requests per second for each GPU, or for each unit of price.

That scale is cut into rungs 1% apart. With so many GPUs, a higher rung is more load on the same
deployment. With so much load, it is the same load on fewer replicas.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from math import floor, inf, log

from servesim.analysis.compare.candidate import Candidate, Pool
from servesim.options.search import MAX_GPUS

RUNG = 1.01


def rung_of(level: float) -> int:
    return floor(log(level, RUNG) + 0.01)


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
            cost += (self.gpus - candidate.gpus) * self.prices.get(candidate.main.gpu, 1)
        return cost

    def sizes(self, candidate: Candidate) -> list[Candidate]:
        """Each sensible count of replicas, the most hopeful first. Empty if it is too large."""
        if self.rate:
            sized = [self._enough(candidate, self.rate)]
        else:
            sized = list(self._filling(candidate))
        return sorted(sized, key=lambda candidate: -self.ceiling(candidate))

    def ceiling(self, candidate: Candidate, slack: float = 1) -> int:
        """The rung that the step cost allows, if it errs by no more than `slack`."""
        if self.rate:
            return rung_of(self.rate / self.cost(self._enough(candidate, self.rate / slack)))
        return rung_of(slack * candidate.capacity.rate / self.cost(candidate))

    def span(self, candidate: Candidate) -> tuple[int, int]:
        """The lowest and highest rungs worth a try."""
        if self.rate:
            top = rung_of(self.rate / self.cost(self.least(candidate)))
            return self.ceiling(candidate) - rung_of(16), top
        return self.ceiling(candidate) - rung_of(100), self.ceiling(candidate) + rung_of(10)

    def at(self, candidate: Candidate, rung: int) -> tuple[Candidate, float]:
        """The deployment and the request rate that a rung stands for."""
        if self.rate:
            return self._within(candidate, self.rate / RUNG**rung * 1.0002), self.rate
        return candidate, float(f"{RUNG**rung * self.cost(candidate):.5g}")

    @staticmethod
    def least(candidate: Candidate) -> Candidate:
        return _with(candidate, candidate.main.counts[0], candidate.pools[0].counts[0])

    def smaller(self, candidate: Candidate) -> Iterator[Candidate]:
        """With a replica, or 2%, fewer in either pool, if the question is how few will do."""
        for name in ("main", "prefill") if self.rate else ():
            if (pool := getattr(candidate, name)) and (place := pool.counts.index(pool.replicas)):
                fewer = replace(pool, replicas=pool.counts[place - max(1, place // 50)])
                yield replace(candidate, **{name: fewer})

    def _price(self, pool: Pool) -> float:
        return pool.size * self.prices.get(pool.gpu, 1)

    def _filling(self, candidate: Candidate) -> Iterator[Candidate]:
        """Counts that leave no room for another replica, besides those that the user pinned."""
        main, prefill = candidate.main, candidate.prefill
        if not self.gpus:
            for count in main.pinned_replicas or [1]:
                for feeders in (prefill and prefill.pinned_replicas) or [1]:
                    yield _with(candidate, count, feeders)
            return
        for count in main.counts[: bisect_right(main.counts, self.gpus // main.size)]:
            left = self.gpus - count * main.size
            for feeders in (prefill.pinned_replicas or [left // prefill.size]) if prefill else [0]:
                spare = left - feeders * (prefill.size if prefill else 0)
                full = spare < main.size or main.pinned_replicas
                if spare >= 0 and full and (feeders or not prefill):
                    yield _with(candidate, count, feeders)

    def _enough(self, candidate: Candidate, rate: float) -> Candidate:
        def count(pool: Pool) -> int:
            place = bisect_right(pool.counts, rate / pool.capacity.rate)
            return pool.counts[min(place, len(pool.counts) - 1)]

        return _with(candidate, count(candidate.main), count(candidate.pools[0]))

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


def _with(candidate: Candidate, replicas: int, feeders: int) -> Candidate:
    prefill = candidate.prefill and replace(candidate.prefill, replicas=feeders)
    return replace(candidate, main=replace(candidate.main, replicas=replicas), prefill=prefill)
