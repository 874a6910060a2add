"""The two questions, on one scale: the load carried for each GPU, or for each unit of price.

That scale is cut into levels 1% apart. With so many GPUs, a higher level is more load on the same
deployment. With so much load, it is the same load on fewer replicas. A load is requests per
second, or users in a closed loop.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from math import ceil, floor, inf, log

from servesim.deployment.placement import place
from servesim.options.search import MAX_GPUS
from servesim.search.candidate import Candidate, PoolChoice

LEVEL_STEP = 1.01

_BOUND_SLACK = 1.4
"""Tuned settings, and lengths that vary, may beat a bound by this factor."""


def level_of(efficiency: float) -> int:
    return floor(log(efficiency, LEVEL_STEP) + 0.01)


@dataclass(frozen=True)
class Sizing:
    """At most one of `gpus` and `demand` is given. With neither, the user fixed the replicas."""

    gpus: int | None
    demand: float | None
    """The load to carry, with its headroom."""
    prices: Mapping[str, float]
    whole_nodes: bool = False
    user_pause_s: float | None = None
    """In a closed loop: the most time, for each request, that a user spends outside a batch."""

    def held(self, candidate: Candidate) -> dict[str, int]:
        """How many of each kind of GPU it takes."""
        held = {pool.spec.gpu_source: 0 for pool in candidate.pools}
        if not self.whole_nodes:
            for pool in candidate.pools:
                held[pool.spec.gpu_source] += pool.spec.gpus
            return held
        sources = {pool.spec.gpu.name: pool.spec.gpu_source for pool in candidate.pools}
        for node in place([pool.spec for pool in candidate.pools]).nodes:
            held[sources[node.name]] += node.gpus_per_node
        return held

    def gpus_of(self, candidate: Candidate) -> int:
        return sum(self.held(candidate).values())

    def price_of(self, candidate: Candidate) -> float:
        """By the hour. Without prices, a GPU costs 1."""
        return sum(self.prices.get(gpu, 1) * count for gpu, count in self.held(candidate).items())

    def cost(self, candidate: Candidate) -> float:
        """GPUs that a layout leaves over count against it, unless the user chose its replicas."""
        cost = self.price_of(candidate)
        if self.gpus and not all(pool.pinned_replicas for pool in candidate.pools):
            left = self.gpus - self.gpus_of(candidate)
            cost += left * self.prices.get(candidate.last.spec.gpu_source, 1)
        return cost

    def rounded(self, load: float) -> float:
        """Users are whole, and a rate is short enough to type."""
        return float(f"{load:.5g}") if self.user_pause_s is None else max(1, ceil(load - 1e-6))

    def bound(self, candidate: Candidate) -> float:
        """The load that the step cost allows."""
        return candidate.capacity.rate * self._load_per_rate(candidate)

    def sizes(self, candidate: Candidate) -> list[Candidate]:
        """The replica counts with the best bound, for each count that the user named."""
        if self.demand:
            return [self.enough(candidate, self.demand)]
        named = (
            [replace(pool, pinned_replicas=(count,)) for count in pool.pinned_replicas] or [pool]
            for pool in candidate.pools
        )
        sizes = []
        for pools in product(*named):
            fillings = self._fillings(replace(candidate, pools=pools))
            sizes += sorted(fillings, key=self.bound)[-1:]
        return sizes

    def ceiling(self, candidate: Candidate, slack: float = 1) -> int:
        """The level that the step cost allows, if it errs by no more than `slack`."""
        if self.demand:
            return level_of(self.demand / self.cost(self.enough(candidate, self.demand / slack)))
        return level_of(slack * self.bound(candidate) / self.cost(candidate))

    def lowest_level(self, candidate: Candidate) -> int:
        """That is worth a try."""
        return self.ceiling(candidate) - level_of(8 if self.demand else 100)

    def at(self, candidate: Candidate, level: int) -> tuple[Candidate, float]:
        """The deployment and the load that a level stands for."""
        if self.demand:
            return self._within(candidate, self._budget(level)), self.demand
        return candidate, self.rounded(LEVEL_STEP**level * self.cost(candidate))

    @staticmethod
    def least(candidate: Candidate) -> Candidate:
        return candidate.with_replicas([pool.counts[0] for pool in candidate.pools])

    def enough(self, candidate: Candidate, load: float) -> Candidate:
        """The fewest replicas whose bound is over this load."""
        rate = load / self._load_per_rate(candidate)

        def count(pool: PoolChoice) -> int:
            place = bisect_right(pool.counts, rate / pool.capacity.rate)
            return pool.counts[min(place, len(pool.counts) - 1)]

        return candidate.with_replicas([count(pool) for pool in candidate.pools])

    def carrying(self, candidate: Candidate, load: float) -> Candidate:
        """With each pool's bound set to a load that it has just carried."""
        rate = 1.0001 * load / self._load_per_rate(candidate)
        return replace(candidate, pools=tuple(pool.carrying(rate) for pool in candidate.pools))

    def scaled(self, candidate: Candidate, at: int, factor: float) -> Candidate:
        """With so many times the replicas in one pool, rounded up, and any that come free."""
        pool = candidate.pools[at]
        counts = pool.counts[: max(1, MAX_GPUS // pool.size)]
        place = min(bisect_left(counts, factor * pool.replicas - 1e-6), len(counts) - 1)
        scaled = _with_count(candidate, at, counts[place])
        return (self.whole_nodes and self._most(scaled, at, self.cost(scaled))) or scaled

    def most_cut(self, candidate: Candidate, at: int) -> float:
        """By how many times a pool could shrink before even its bound is far below the demand."""
        assert self.demand
        fewest = self.enough(candidate, self.demand / _BOUND_SLACK).pools[at].replicas
        return max(1, 1.01 * candidate.pools[at].replicas / fewest)

    def smaller(self, candidate: Candidate) -> Iterator[Candidate]:
        """With either pool cut just enough to save 2%, if the question is how few will do."""
        for at, pool in enumerate(candidate.pools) if self.demand else ():
            fewer = self._most(candidate, at, 0.98 * self.cost(candidate))
            if fewer and pool.replicas / fewer.pools[at].replicas <= self.most_cut(candidate, at):
                yield fewer

    def rebalanced(self, candidate: Candidate, level: int) -> Iterator[Candidate]:
        """With a replica, or 4%, more in one pool, and as many in the other as `level` allows."""
        if not (candidate.is_disaggregated and (self.gpus or self.demand)):
            return
        budget = self._budget(level) if self.demand else inf
        for at, pool in enumerate(candidate.pools):
            place = pool.counts.index(pool.replicas)
            for count in pool.counts[place + 1 + place // 25 :][:1]:
                grown = self._most(_with_count(candidate, at, count), 1 - at, budget)
                if filled := grown and self._most(grown, at, budget):
                    yield filled

    def _load_per_rate(self, candidate: Candidate) -> float:
        if self.user_pause_s is None:
            return 1
        return candidate.capacity.lifetime_s + self.user_pause_s

    def _budget(self, level: int) -> float:
        assert self.demand
        return float(self.demand / LEVEL_STEP**level * 1.0002)

    def _allows(self, candidate: Candidate, budget: float) -> bool:
        most = min(self.gpus or MAX_GPUS, candidate.most_gpus)
        return self.gpus_of(candidate) <= most and self.cost(candidate) <= budget

    def _most(self, candidate: Candidate, at: int, budget: float = inf) -> Candidate | None:
        """With as many replicas in one pool as the budget and the GPUs allow."""
        counts = candidate.pools[at].counts[: (self.gpus or MAX_GPUS) // candidate.pools[at].size]
        allowed = bisect_right(
            counts, False, key=lambda n: not self._allows(_with_count(candidate, at, n), budget)
        )
        return _with_count(candidate, at, counts[allowed - 1]) if allowed else None

    def _fillings(self, candidate: Candidate) -> Iterator[Candidate]:
        """Counts that leave no room for another replica, near those that balance the pools."""
        if not self.gpus:
            yield self.least(candidate)
            return
        balanced = self._within(candidate, inf)
        for at in range(len(candidate.pools)):
            if filled := self._most(balanced, at):
                yield self._most(filled, at - 1) or filled

    def _within(self, candidate: Candidate, budget: float) -> Candidate:
        """The most capacity for the budget, found by adding replicas to the tighter pool."""
        best = self.least(candidate)
        low, high = self.bound(best) / 2, inf
        while high > 1.001 * low and low < MAX_GPUS * self.bound(best):
            load = min(4 * low, (low + high) / 2)
            if self._allows(sized := self.enough(candidate, load), budget):
                best, low = sized, load
            else:
                high = load
        return best


def _with_count(candidate: Candidate, at: int, count: int) -> Candidate:
    counts = [pool.replicas for pool in candidate.pools]
    counts[at] = count
    return candidate.with_replicas(counts)
