"""Reading a run's records in little memory. A week of traffic has some 70 million batches."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from servesim.engine import PoolRecords
from servesim.engine.cost import PS_PER_US
from servesim.engine.records import Rows, duration_ps
from servesim.workload.prefixes import ranges
from servesim.workload.requests import Floats, Ints

ROWS_AT_A_TIME = 1 << 19
SAMPLED_BATCHES = 1 << 17


def slices(rows: int) -> Iterator[slice]:
    return (slice(at, at + ROWS_AT_A_TIME) for at in range(0, rows, ROWS_AT_A_TIME))


class TimedBatches(NamedTuple):
    """Some batches, with times that do not overlap on one replica, as they do in a pipeline."""

    rows: Rows
    busy_ps: Floats
    held_ps: Floats
    """How long each one's queue and KV use lasted, which is longer if the replica then stalled."""

    @classmethod
    def of(cls, rows: Rows, left: Ints | None = None) -> "TimedBatches":
        """`left` are the `departures` of requests that gave up, which end a stall if none stays."""
        own_ps = duration_ps(rows).astype(np.float64)
        order = np.lexsort((rows["start_ps"], rows["replica"]))
        followed = np.diff(rows["replica"][order]) == 0
        until_next_ps = own_ps.copy()
        until_next_ps[order[:-1][followed]] = np.diff(rows["start_ps"][order])[followed]
        busy_ps = np.minimum(own_ps, until_next_ps)
        held_ps = np.where(rows["waiting"] > 0, until_next_ps, busy_ps)
        if left is not None and len(left):
            stalls = np.flatnonzero(held_ps > busy_ps)
            starts = _by_replica(rows["replica"][stalls], rows["start_ps"][stalls])
            last = np.searchsorted(left, starts) + rows["waiting"][stalls] - 1
            emptied_us = np.where(last < len(left), left.take(last, mode="clip") - starts, np.inf)
            held_ps[stalls] = np.clip(emptied_us * PS_PER_US, busy_ps[stalls], held_ps[stalls])
        return cls(rows, busy_ps, held_ps)


def departures(replicas: Ints, times_ps: Ints) -> Ints:
    """When requests left their replicas, in order of replica and then time."""
    return np.sort(_by_replica(replicas, times_ps))


def _by_replica(replicas: Ints, times_ps: Ints) -> Ints:
    """Microseconds, with each replica's after all those of the one before."""
    return replicas.astype(np.int64) * 2**46 + times_ps // PS_PER_US


def in_slices(ran: PoolRecords, left: Ints | None = None) -> Iterator[TimedBatches]:
    return (TimedBatches.of(ran.batches[some], left) for some in slices(len(ran.batches)))


def thinned(ran: PoolRecords) -> tuple[PoolRecords, float]:
    """A seeded sample of a long run's batches, and how many each of them stands for."""
    count = len(ran.batches)
    if count <= SAMPLED_BATCHES:
        return ran, 1.0
    kept = np.unique(np.random.default_rng(0).integers(count, size=SAMPLED_BATCHES))
    return take(ran, kept), count / len(kept)


def take(ran: PoolRecords, kept: Ints) -> PoolRecords:
    """The batches at these ascending places, with their chunks."""
    return replace(
        ran,
        batches=ran.batches[kept],
        chunks=_rows_of(ran.chunks, kept),
        busiest=None if ran.busiest is None else ran.busiest[kept],
        adapters=None if ran.adapters is None else ran.adapters[kept],
        span_context=ran.span_context[kept],
        span_growth=ran.span_growth[kept],
        odd_gaps=ran.odd_gaps[:0],
        encodes=_rows_of(ran.encodes, kept),
    )


def _rows_of(rows: Rows, kept: Ints) -> Rows:
    """The rows that belong to these batches, which are numbered afresh."""
    owners = np.ascontiguousarray(rows["batch"])
    first, last = np.searchsorted(owners, np.array([kept, kept + 1], owners.dtype))
    counts = last - first
    taken: Rows = rows[ranges(first, counts)]
    taken["batch"] = np.repeat(np.arange(len(kept)), counts)
    return taken
