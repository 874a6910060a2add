"""From layouts to candidates: their batch limits, their pairs of pools and their replica counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import ceil
from typing import TypeVar

from servesim.engine import Role
from servesim.errors import InputError
from servesim.options.search import MAX_GPUS
from servesim.search import tasks
from servesim.search.candidate import Candidate, Dropped, PoolChoice
from servesim.search.goodput import Trial
from servesim.search.job import TaskRunner
from servesim.search.layouts import SearchSpace
from servesim.search.tasks import Survey

Item = TypeVar("Item")

MAX_CANDIDATES = 100_000
FEW_LAYOUTS = 8
"""So many are all measured."""

_DECODERS_OF_A_SIZE = 2
_MOST_PREFILL_REPLICAS = 16
_CAPACITY_MARGIN = 1.03
"""A capacity errs on the high side, and screening stops up to this far below it."""


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """Groups and their members keep the order of `items`."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Enumeration:
    """Pools are judged apart before they are paired, since pairs number in the thousands."""

    def __init__(self, spaces: Sequence[SearchSpace], runner: TaskRunner) -> None:
        self._spaces, self._runner = spaces, runner
        self._sizing, self._exhaustive = runner.job.trials.sizing, runner.job.search.exhaustive
        self.candidates: list[Candidate] = []
        self.dropped: list[Dropped] = []
        surveys = self._survey()
        best = (
            [s[Role.PREFILL] for s in surveys] if self._exhaustive else self._prefill_pools(surveys)
        )
        for space, survey, prefills in zip(spaces, surveys, best, strict=True):
            self._size(space, self._unsized(space, survey, prefills))

    def _survey(self) -> list[Survey]:
        """For each space, the pools that can run in each role, under their batch limits."""
        roles: dict[tuple[int, PoolChoice], list[Role]] = {}
        for index, space in enumerate(self._spaces):
            wanted = {Role.SERVER: space.aggregated, Role.DECODE: bool(space.prefills)}
            for pool in space.mains:
                roles[index, pool] = [role for role in wanted if wanted[role]]
            for pool in space.prefills:
                roles[index, pool] = [Role.PREFILL]
        calls = [(self._alone(index, pool), asked) for (index, pool), asked in roles.items()]
        results = self._runner.run("bounds", tasks.survey, calls)
        surveys: list[Survey] = [{role: [] for role in Role} for _ in self._spaces]
        for (index, _), found in zip(roles, results, strict=True):
            if isinstance(found, Dropped):
                self.dropped.append(found)
            else:
                for role, pools in found.items():
                    surveys[index][role] += pools
        return surveys

    def _alone(self, index: int, pool: PoolChoice) -> Candidate:
        """A prefill pool goes before a copy of itself."""
        space = self._spaces[index]
        if pool.spec.role is not Role.PREFILL:
            return space.candidate(pool)
        budget = space.mains[0].spec.given.max_num_batched_tokens
        copy = replace(pool, spec=pool.spec.tuned(max_num_batched_tokens=budget))
        return space.candidate(replace(copy, capacity=replace(pool.capacity, lifetime_s=0)), pool)

    def _prefill_pools(self, surveys: Sequence[Survey]) -> list[list[PoolChoice]]:
        """For each space, the best prefill pool of each size, found in runs without decoding."""
        owners, calls = [], []
        for index, (space, survey) in enumerate(zip(self._spaces, surveys, strict=True)):
            least = min((pool.size for pool in survey[Role.DECODE]), default=MAX_GPUS)
            room = max((self._sizing.gpus or MAX_GPUS) - least, least)
            pools = [pool for pool in survey[Role.PREFILL] if pool.size <= room or _few(space)]
            kind = (lambda pool: pool.shape) if _few(space) else (lambda pool: pool.size)
            for rivals in grouped(pools, kind):
                owners.append(index)
                calls.append((self._prefill_trials(index, rivals), None, False))
        prefills: list[list[PoolChoice]] = [[] for _ in surveys]
        results = self._runner.run("prefill pools", tasks.screen, calls)
        for index, (best, lost) in zip(owners, results, strict=True):
            if best:
                prefills[index].append(_as_screened(best))
            else:
                self.dropped += [drop for drop in lost if drop.status != "pruned"]
        return prefills

    def _prefill_trials(self, index: int, pools: Sequence[PoolChoice]) -> list[Candidate]:
        """Each pool in front of a copy of itself, which has next to nothing to do.

        More replicas see smoother arrivals, so each has about as many as it would end up with.
        """
        pools = sorted(pools, key=_by_bound, reverse=True)
        first, rate, gpus = pools[0], self._sizing.rate, self._sizing.gpus or 1
        wanted = ceil(rate / first.capacity.rate if rate else gpus / 2 / first.size)
        replicas = min(min(first.pinned_replicas, default=wanted), _MOST_PREFILL_REPLICAS)
        return [self._alone(index, pool.with_replicas(replicas)) for pool in pools]

    def _unsized(
        self, space: SearchSpace, survey: Survey, prefills: list[PoolChoice]
    ) -> Iterator[Candidate]:
        yield from map(space.candidate, survey[Role.SERVER])
        decoders = survey[Role.DECODE]
        if prefills and decoders and not (self._exhaustive or _few(space)):
            decoders = _best_decoders(decoders)
            # A layout that lost to one of its size is listed once, with the smallest partner.
            prefill, decoder = (min(pools, key=lambda p: p.size) for pools in (prefills, decoders))
            for pool, rival in _beaten(survey[Role.PREFILL], prefills):
                self._drop(
                    space.candidate(decoder, pool), f"{rival.spec.layout.label} prefills more"
                )
            for pool, rival in _beaten(survey[Role.DECODE], decoders):
                self._drop(
                    space.candidate(pool, prefill), f"{rival.spec.layout.label} decodes more"
                )
        yield from (space.candidate(*pair) for pair in product(decoders, prefills))

    def _drop(self, candidate: Candidate, reason: str) -> None:
        for sized in self._sizing.sizes(candidate)[:1]:
            self.dropped.append(Dropped(sized, "pruned", f"{reason} on as many GPUs"))

    def _size(self, space: SearchSpace, unsized: Iterable[Candidate]) -> None:
        too_large = {}
        for candidate in unsized:
            sizes = self._sizing.sizes(candidate)
            self.candidates += sizes
            if not sizes and not (candidate.is_disaggregated and space.aggregated):
                too_large[candidate.layout] = self._sizing.least(candidate)
            if len(self.candidates) > MAX_CANDIDATES:
                raise InputError(
                    f"This search has over the limit of {MAX_CANDIDATES:,} candidates. "
                    "Pin some of the layout, or give fewer of --gpu, --quant and --engine."
                )
        for least in too_large.values():
            self.dropped.append(Dropped(least, "too large", f"it needs {least.gpus} GPUs"))


def _few(space: SearchSpace) -> bool:
    return len(space.mains) * len(space.prefills) <= FEW_LAYOUTS


def _as_screened(run: Trial) -> PoolChoice:
    """The prefill pool of the best screening run, with the capacity that it showed."""
    pool = run.candidate.pools[0]
    if not run.verdict.meets:
        return replace(pool, capacity=replace(pool.capacity, idle_ratio=run.verdict.ratio))
    return replace(
        pool, capacity=replace(pool.capacity, rate=_CAPACITY_MARGIN * run.rate / pool.replicas)
    )


def _best_decoders(pools: Sequence[PoolChoice]) -> list[PoolChoice]:
    """The few best layouts of each size, with all their batch limits."""
    shapes = set()
    for rivals in grouped(pools, lambda pool: pool.size):
        ranked = sorted(rivals, key=_by_bound, reverse=True)
        shapes |= set(list(dict.fromkeys(pool.shape for pool in ranked))[:_DECODERS_OF_A_SIZE])
    return [pool for pool in pools if pool.shape in shapes]


def _beaten(
    entered: Sequence[PoolChoice], kept: Sequence[PoolChoice]
) -> Iterator[tuple[PoolChoice, PoolChoice]]:
    """Each layout that was not kept, and the best of its size."""
    shapes = {pool.shape for pool in kept}
    for pool, *_ in grouped(entered, lambda pool: pool.shape):
        rivals = [rival for rival in kept if rival.size == pool.size]
        if rivals and pool.shape not in shapes:
            yield pool, max(rivals, key=_by_bound)


def _by_bound(pool: PoolChoice) -> tuple[float, float]:
    return -max(1, pool.capacity.idle_ratio), pool.capacity.rate
