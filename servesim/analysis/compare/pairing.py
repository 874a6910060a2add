"""Which prefill pools to try with which decode pools."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import TypeVar

from servesim.analysis.compare.bench import Dropped
from servesim.analysis.compare.candidate import Candidate, Pool
from servesim.analysis.compare.goodput import Run
from servesim.analysis.compare.layouts import Field
from servesim.analysis.compare.sizing import Sizing

Item = TypeVar("Item")

_DECODERS_OF_A_SIZE = 2
_MOST_FEEDERS = 16
_HOPE = 1.03  # A capacity errs on the high side, and a heat stops up to this far below it.


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> list[list[Item]]:
    """Groups and their members keep the order of `items`."""
    groups: dict[object, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return list(groups.values())


def prefill_heat(field: Field, pools: Sequence[Pool], sizing: Sizing) -> list[Candidate]:
    """Each pool in front of a copy of itself, which takes requests and has next to nothing to do.

    More replicas behind a router see smoother arrivals, so it has about as many as it would get.
    """
    first = max(pools, key=_promise)
    wanted = (
        sizing.rate / first.capacity.rate if sizing.rate else (sizing.gpus or 1) / 2 / first.size
    )
    replicas = min(min(first.pinned_replicas, default=ceil(wanted)), _MOST_FEEDERS)
    heat = []
    for pool in sorted(pools, key=_promise, reverse=True):
        feeder = replace(pool, replicas=replicas)
        idle = replace(pool.capacity, lifetime_s=0)
        heat.append(field.candidate(replace(feeder, token_budget=None, capacity=idle), feeder))
    return heat


def as_raced(run: Run) -> Pool:
    """The prefill pool of a heat's best run, with the capacity that it showed."""
    pool = run.candidate.prefill
    assert pool
    if not run.verdict.meets:
        return replace(pool, capacity=replace(pool.capacity, idle_strain=run.verdict.strain))
    return replace(pool, capacity=replace(pool.capacity, rate=_HOPE * run.rate / pool.replicas))


def best_decoders(pools: Sequence[Pool]) -> list[Pool]:
    """The few best layouts of each size, with all their batch limits."""
    shapes = set()
    for rivals in grouped(pools, lambda pool: pool.size):
        ranked = sorted(rivals, key=_promise, reverse=True)
        shapes |= set(list(dict.fromkeys(pool.shape for pool in ranked))[:_DECODERS_OF_A_SIZE])
    return [pool for pool in pools if pool.shape in shapes]


def beaten(
    field: Field, entered: Sequence[Pool], kept: Sequence[Pool], partners: Sequence[Pool], role: str
) -> Iterator[Dropped]:
    """Each layout that lost to one of its own size, paired once, with the smallest partner."""
    partner = min(partners, key=lambda pool: pool.size)
    shapes = {pool.shape for pool in kept}
    for pool, *_ in grouped(entered, lambda pool: pool.shape):
        rivals = [rival for rival in kept if rival.size == pool.size]
        if rivals and pool.shape not in shapes:
            pair = (partner, pool) if role == "prefill" else (pool, partner)
            reason = f"{max(rivals, key=_promise).name} is a better {role} pool of the same size"
            yield Dropped(field.candidate(*pair), "pruned", reason)


def _promise(pool: Pool) -> tuple[float, float]:
    return -max(1, pool.capacity.idle_strain), pool.capacity.rate
