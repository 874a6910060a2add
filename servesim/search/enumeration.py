"""From layouts to candidates: their starting settings, pairs of pools and replica counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import product
from math import sqrt
from typing import TypeVar

from servesim.engine import Role
from servesim.errors import InputError
from servesim.options.search import MAX_GPUS
from servesim.search import tasks
from servesim.search.candidate import Candidate, Dropped, PoolChoice
from servesim.search.job import TaskRunner
from servesim.search.layouts import SearchSpace

Item = TypeVar("Item")
Survey = dict[Role, list[PoolChoice]]

MAX_CANDIDATES = 100_000
FEW_LAYOUTS = 8
"""So many are all measured."""

_KEPT_OF_A_SIZE = 2
_SCREENED_PREFILLS = 5


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """Groups and their members keep the order of `items`."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Enumeration:
    """Pools are judged apart before they are paired, since pairs number in the thousands."""

    def __init__(self, spaces: Sequence[SearchSpace], runner: TaskRunner) -> None:
        self._runner, self._sizing = runner, runner.job.trials.sizing
        self.candidates: list[Candidate] = []
        self.dropped: list[Dropped] = []
        surveys = self._survey(spaces)
        self._screen_prefills(spaces, surveys)
        for space, survey in zip(spaces, surveys, strict=True):
            self._size(space, self._unsized(space, survey))

    def _survey(self, spaces: Sequence[SearchSpace]) -> list[Survey]:
        """For each space, the pools that can run in each role."""
        asked = [(at, pool) for at, space in enumerate(spaces) for pool in _in_each_role(space)]
        calls = [(spaces[at].of(pool),) for at, pool in asked]
        surveys: list[Survey] = [{role: [] for role in Role} for _ in spaces]
        for (at, pool), found in zip(
            asked, self._runner.run("bounds", tasks.survey, calls), strict=True
        ):
            space, role = spaces[at], pool.spec.role
            if isinstance(found, PoolChoice):
                surveys[at][role].append(found)
            elif role is Role.SERVER or not space.aggregated:
                self.dropped.append(found._replace(candidate=_with_a_partner(space, pool)))
        return surveys

    def _screen_prefills(self, spaces: Sequence[SearchSpace], surveys: list[Survey]) -> None:
        """Queueing decides what a prefill pool carries, so the likeliest are simulated.

        Users and sessions wait for their replies, and so cannot be run without them.
        """
        load = self._runner.job.trials.load
        asked = []
        for at, survey in enumerate(surveys):
            room = (self._sizing.gpus or MAX_GPUS) - min(
                (p.size for p in survey[Role.DECODE]), default=MAX_GPUS
            )
            pools = [pool for pool in survey[Role.PREFILL] if pool.size <= room]
            if not (load.users or load.lengths.turns > 1):
                asked += [(at, pool) for pool in _likeliest(pools)]
        calls = [(spaces[at].of(pool),) for at, pool in asked]
        screened = self._runner.run("prefill pools", tasks.screen_prefills, calls)
        shown = dict(zip(asked, screened, strict=True))
        for at, survey in enumerate(surveys):
            survey[Role.PREFILL] = [
                shown.get((at, pool)) or pool.with_replicas(1).carrying(pool.capacity.likely_rate)
                for pool in survey[Role.PREFILL]
            ]

    def _unsized(self, space: SearchSpace, survey: Survey) -> Iterator[Candidate]:
        yield from map(space.candidate, survey[Role.SERVER])
        decoders, prefills = survey[Role.DECODE], survey[Role.PREFILL]
        if len(decoders) * len(prefills) > FEW_LAYOUTS and not self._runner.job.search.exhaustive:
            # A layout that lost to one of its size is listed once, with the smallest partner.
            decoders, prefills = _best_of_each_size(decoders), _best_of_each_size(prefills)
            decoder, prefill = (min(pools, key=lambda p: p.size) for pools in (decoders, prefills))
            for pool, rival in _beaten(survey[Role.PREFILL], prefills):
                self._drop(space.candidate(decoder, pool), f"{rival} prefills more")
            for pool, rival in _beaten(survey[Role.DECODE], decoders):
                self._drop(space.candidate(pool, prefill), f"{rival} decodes more")
        yield from (space.candidate(*pair) for pair in product(decoders, prefills))

    def _drop(self, candidate: Candidate, reason: str) -> None:
        for sized in self._sizing.sizes(candidate)[:1]:
            self.dropped.append(Dropped(sized, "pruned", f"{reason} on as many GPUs"))

    def _size(self, space: SearchSpace, unsized: Iterable[Candidate]) -> None:
        for candidate in unsized:
            sizes = self._sizing.sizes(candidate)
            self.candidates += sizes
            if not sizes and not (candidate.is_disaggregated and space.aggregated):
                least = self._sizing.least(candidate)
                reason = f"it needs {self._sizing.gpus_of(least)} GPUs"
                self.dropped.append(Dropped(least, "too large", reason))
            if len(self.candidates) > MAX_CANDIDATES:
                raise InputError(
                    f"This search has over the limit of {MAX_CANDIDATES:,} candidates. "
                    "Pin some of the layout, or give fewer of --gpu, --quant and --engine."
                )


def _in_each_role(space: SearchSpace) -> Iterator[PoolChoice]:
    """The roles of a layout come together, as they share the times of its ops."""
    pools = [*space.mains] if space.aggregated else []
    if space.prefills:
        pools += [*(pool.in_role(Role.DECODE) for pool in space.mains), *space.prefills]
    for roles in grouped(pools, lambda pool: pool.shape):
        yield from roles


def _with_a_partner(space: SearchSpace, pool: PoolChoice) -> Candidate:
    if pool.spec.role is Role.PREFILL:
        return space.candidate(space.mains[0], pool)
    return space.candidate(pool, space.prefills[0] if pool.spec.role is Role.DECODE else None)


def _best_of_each_size(pools: Sequence[PoolChoice]) -> list[PoolChoice]:
    ranked = sorted(pools, key=_by_bound, reverse=True)
    sizes = grouped(ranked, lambda pool: pool.size)
    return [pool for rivals in sizes for pool in rivals[:_KEPT_OF_A_SIZE]]


def _likeliest(pools: Sequence[PoolChoice]) -> list[PoolChoice]:
    """Of those whose bound for each GPU is over the likely rate of every smaller layout."""
    able = [pool for pool in _best_of_each_size(pools) if pool.capacity.idle_ratio <= 1]
    able.sort(
        key=lambda pool: pool.capacity.rate * sqrt(pool.capacity.usable) / pool.size, reverse=True
    )
    return [
        pool
        for pool in able
        if all(
            pool.capacity.rate / pool.size >= other.capacity.likely_rate / other.size
            for other in able
            if other.size <= pool.size
        )
    ][:_SCREENED_PREFILLS]


def _beaten(
    entered: Sequence[PoolChoice], kept: Sequence[PoolChoice]
) -> Iterator[tuple[PoolChoice, str]]:
    """Each layout that was not kept, and the name of the best of its size."""
    for pool in entered:
        if pool not in kept:
            yield pool, next(rival for rival in kept if rival.size == pool.size).spec.layout.label


def _by_bound(pool: PoolChoice) -> tuple[float, float]:
    return -max(1, pool.capacity.idle_ratio), pool.capacity.likely_rate
