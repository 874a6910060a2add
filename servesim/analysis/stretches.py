"""Reading a run's records in little memory. A week of traffic has some 70 million stretches."""

from collections.abc import Iterator

import numpy as np

from servesim.engine import Pool, PoolRecords
from servesim.engine.records import Table, duration_ps
from servesim.workload.requests import Floats, Ints

ROWS_AT_A_TIME = 1 << 19
SAMPLED_STRETCHES = 1 << 17


def slices(rows: int) -> Iterator[slice]:
    return (slice(at, at + ROWS_AT_A_TIME) for at in range(0, rows, ROWS_AT_A_TIME))


def held(pool: Pool, ran: PoolRecords) -> Iterator[tuple[Table, Floats]]:
    """The stretches, some at a time, with the picoseconds that each was its replica's newest."""
    for some in slices(len(ran.stretches)):
        yield ran.stretches[some], held_ps(pool, ran.stretches[some])


def held_ps(pool: Pool, rows: Table) -> Floats:
    """A stretch's duration, except in a pipeline, where the next starts before it ends."""
    length_ps = duration_ps(rows).astype(np.float64)
    if pool.stages > 1:
        order = np.lexsort((rows["start_ps"], rows["replica"]))
        earlier, later = order[:-1], order[1:]
        apart_ps = rows["start_ps"][later] - rows["start_ps"][earlier]
        until_next_ps = np.where(
            rows["replica"][later] == rows["replica"][earlier], apart_ps, np.inf
        )
        length_ps[earlier] = np.minimum(length_ps[earlier], until_next_ps)
    return length_ps


def thinned(ran: PoolRecords) -> tuple[PoolRecords, float]:
    """A seeded sample of a long run's stretches, and how many each of them stands for."""
    count = len(ran.stretches)
    if count <= SAMPLED_STRETCHES:
        return ran, 1.0
    kept = np.unique(np.random.default_rng(0).integers(count, size=SAMPLED_STRETCHES))
    return take(ran, kept), count / len(kept)


def take(ran: PoolRecords, kept: Ints) -> PoolRecords:
    """The stretches at these ascending places, with their chunks."""
    owners = np.ascontiguousarray(ran.chunks["stretch"])
    first, last = np.searchsorted(owners, np.array([kept, kept + 1], owners.dtype))
    counts = last - first
    chunks = ran.chunks[np.repeat(last - counts.cumsum(), counts) + np.arange(counts.sum())]
    chunks["stretch"] = np.repeat(np.arange(len(kept)), counts)
    return PoolRecords(
        stretches=ran.stretches[kept],
        chunks=chunks,
        busiest=None if ran.busiest is None else ran.busiest[kept],
        span_context=ran.span_context[kept],
        span_growth=ran.span_growth[kept],
        odd_gaps=ran.odd_gaps[:0],
    )
