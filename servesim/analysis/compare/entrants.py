"""From layouts to candidates: their batch limits, their pairs of pools and their replica counts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import product
from math import ceil
from typing import TypeVar

from servesim.analysis.compare import tasks
from servesim.analysis.compare.bounds import Role
from servesim.analysis.compare.candidate import Candidate, Dropped, Pool
from servesim.analysis.compare.goodput import Run
from servesim.analysis.compare.layouts import Field
from servesim.analysis.compare.rounds import Rounds
from servesim.analysis.compare.tasks import Survey
from servesim.errors import InputError
from servesim.options.search import MAX_GPUS

Item = TypeVar("Item")

MAX_CANDIDATES = 100_000
FEW_LAYOUTS = 8
"""So many are all measured."""

_DECODERS_OF_A_SIZE = 2
_MOST_FEEDERS = 16
_HOPE = 1.03  # A capacity errs on the high side, and a race stops up to this far below it.


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """Groups and their members keep the order of `items`."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


class Entrants:
    """Pools are judged apart before they are paired, since pairs number in the thousands."""

    def __init__(self, fields: Sequence[Field], rounds: Rounds) -> None:
        self._fields, self._rounds = fields, rounds
        self._sizing, self._exhaustive = rounds.job.trials.sizing, rounds.job.search.exhaustive
        self.candidates: list[Candidate] = []
        self.dropped: list[Dropped] = []
        surveys = self._survey()
        feeders = [s["prefill"] for s in surveys] if self._exhaustive else self._feeders(surveys)
        for field, survey, prefills in zip(fields, surveys, feeders, strict=True):
            self._size(field, self._unsized(field, survey, prefills))

    def _survey(self) -> list[Survey]:
        """For each field, the pools that can run in each role, under their batch limits."""
        roles: dict[tuple[int, Pool], list[Role]] = {}
        for index, field in enumerate(self._fields):
            wanted: dict[Role, object] = {"aggregated": field.aggregated, "decode": field.prefills}
            for pool in field.mains:
                roles[index, pool] = [role for role in wanted if wanted[role]]
            for pool in field.prefills:
                roles.setdefault((index, pool), []).append("prefill")
        calls = [(self._fields[i].candidate(pool), asked) for (i, pool), asked in roles.items()]
        results = self._rounds.run("bounds", tasks.survey, calls)
        surveys: list[Survey] = [
            {"aggregated": [], "prefill": [], "decode": []} for _ in self._fields
        ]
        for (index, _), found in zip(roles, results, strict=True):
            if isinstance(found, Dropped):
                self.dropped.append(found)
            else:
                for role, pools in found.items():
                    surveys[index][role] += pools
        return surveys

    def _feeders(self, surveys: Sequence[Survey]) -> list[list[Pool]]:
        """For each field, the best prefill pool of each size, found in runs without decoding."""
        owners, calls = [], []
        for index, (field, survey) in enumerate(zip(self._fields, surveys, strict=True)):
            least = min((pool.size for pool in survey["decode"]), default=MAX_GPUS)
            room = max((self._sizing.gpus or MAX_GPUS) - least, least)
            pools = [pool for pool in survey["prefill"] if pool.size <= room or _few(field)]
            rivalry = (lambda pool: pool.shape) if _few(field) else (lambda pool: pool.size)
            for rivals in grouped(pools, rivalry):
                owners.append(index)
                calls.append((self._prefill_race(field, rivals), None, False))
        feeders: list[list[Pool]] = [[] for _ in surveys]
        results = self._rounds.run("prefill pools", tasks.race, calls)
        for index, (best, lost) in zip(owners, results, strict=True):
            if best:
                feeders[index].append(_as_raced(best))
            else:
                self.dropped += [drop for drop in lost if drop.status != "pruned"]
        return feeders

    def _prefill_race(self, field: Field, pools: Sequence[Pool]) -> list[Candidate]:
        """Each pool in front of a copy of itself, which has next to nothing to do.

        More replicas see smoother arrivals, so each has about as many as it would end up with.
        """
        pools = sorted(pools, key=_promise, reverse=True)
        first, rate, gpus = pools[0], self._sizing.rate, self._sizing.gpus or 1
        wanted = ceil(rate / first.capacity.rate if rate else gpus / 2 / first.size)
        replicas = min(min(first.pinned_replicas, default=wanted), _MOST_FEEDERS)
        feeders = (replace(pool, replicas=replicas) for pool in pools)
        return [
            field.candidate(
                replace(pool, token_budget=None, capacity=replace(pool.capacity, lifetime_s=0)),
                pool,
            )
            for pool in feeders
        ]

    def _unsized(self, field: Field, survey: Survey, prefills: list[Pool]) -> Iterator[Candidate]:
        yield from map(field.candidate, survey["aggregated"])
        decoders = survey["decode"]
        if prefills and decoders and not (self._exhaustive or _few(field)):
            decoders = _best_decoders(decoders)
            # A layout that lost to one of its size is listed once, with the smallest partner.
            feeder, decoder = (min(pools, key=lambda p: p.size) for pools in (prefills, decoders))
            for pool, rival in _beaten(survey["prefill"], prefills):
                self._drop(field.candidate(decoder, pool), f"{rival.name} prefills more")
            for pool, rival in _beaten(survey["decode"], decoders):
                self._drop(field.candidate(pool, feeder), f"{rival.name} decodes more")
        yield from (field.candidate(*pair) for pair in product(decoders, prefills))

    def _drop(self, candidate: Candidate, reason: str) -> None:
        for sized in self._sizing.sizes(candidate)[:1]:
            self.dropped.append(Dropped(sized, "pruned", f"{reason} on as many GPUs"))

    def _size(self, field: Field, unsized: Iterable[Candidate]) -> None:
        too_large = {}
        for candidate in unsized:
            sizes = self._sizing.sizes(candidate)
            self.candidates += sizes
            if not sizes and not (candidate.prefill and field.aggregated):
                too_large[candidate.layout] = self._sizing.least(candidate)
            if len(self.candidates) > MAX_CANDIDATES:
                raise InputError(
                    f"This search has over the limit of {MAX_CANDIDATES:,} candidates. "
                    "Pin some of the layout, or give fewer of --gpu, --quant and --engine."
                )
        for least in too_large.values():
            self.dropped.append(Dropped(least, "too large", f"it needs {least.gpus} GPUs"))


def _few(field: Field) -> bool:
    return len(field.mains) * len(field.prefills) <= FEW_LAYOUTS


def _as_raced(run: Run) -> Pool:
    """The prefill pool of a race's best run, with the capacity that it showed."""
    pool = run.candidate.pools[0]
    if not run.verdict.meets:
        return replace(pool, capacity=replace(pool.capacity, idle_strain=run.verdict.strain))
    return replace(pool, capacity=replace(pool.capacity, rate=_HOPE * run.rate / pool.replicas))


def _best_decoders(pools: Sequence[Pool]) -> list[Pool]:
    """The few best layouts of each size, with all their batch limits."""
    shapes = set()
    for rivals in grouped(pools, lambda pool: pool.size):
        ranked = sorted(rivals, key=_promise, reverse=True)
        shapes |= set(list(dict.fromkeys(pool.shape for pool in ranked))[:_DECODERS_OF_A_SIZE])
    return [pool for pool in pools if pool.shape in shapes]


def _beaten(entered: Sequence[Pool], kept: Sequence[Pool]) -> Iterator[tuple[Pool, Pool]]:
    """Each layout that was not kept, and the best of its size."""
    shapes = {pool.shape for pool in kept}
    for pool, *_ in grouped(entered, lambda pool: pool.shape):
        rivals = [rival for rival in kept if rival.size == pool.size]
        if rivals and pool.shape not in shapes:
            yield pool, max(rivals, key=_promise)


def _promise(pool: Pool) -> tuple[float, float]:
    return -max(1, pool.capacity.idle_strain), pool.capacity.rate
