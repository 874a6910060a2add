"""Gaps between streamed chunks (ITL), derived from the records without expanding every token."""

from collections.abc import Iterator
from math import ceil

import numpy as np

from servesim.engine.cluster import Cluster
from servesim.engine.cost import PS_PER_S
from servesim.engine.records import PoolRecords, Records, Rows, duration_ps
from servesim.workload.requests import Floats, Ints, Workload

BINS_PER_E = 2048  # gaps within 0.05% of each other merge into their mean
ROWS_AT_A_TIME = 1 << 18
MOST_CHUNKS = 1 << 19  # beyond this, only a sample of the requests is followed
_PIECES = np.linspace(0, 1, 4)[:, None]

Weighted = tuple[Floats, Floats]


def token_gaps(cluster: Cluster, workload: Workload, records: Records) -> Weighted:
    """The gaps that clients see, as ascending (seconds, weight). Count and mean are exact.

    A step's tokens are one chunk. With a stream interval of N, a chunk goes out with the first
    token, every ⌈N / acceptance length⌉ steps after it, and with the last. Without one, the
    gaps of a request that later timed out count too.
    """
    settings = cluster.pools[-1].settings
    every = ceil(settings.stream_interval / settings.acceptance_length)
    if every == 1:
        return _merged(_step_gaps(records.pools[-1]))
    return _merged(_chunk_gaps(cluster, workload, records, every))


def _merged(parts: Iterator[Weighted]) -> Weighted:
    bins = 44 * BINS_PER_E  # e^44 ps is beyond any time
    counts, totals = np.zeros(bins), np.zeros(bins)
    for gap_ps, weight in parts:
        where = (np.log1p(gap_ps) * BINS_PER_E).astype(np.intp)
        np.add.at(counts, where, weight)
        np.add.at(totals, where, weight * gap_ps)
    used = np.flatnonzero(counts > 0)
    return totals[used] / counts[used] / PS_PER_S, counts[used]


def _step_gaps(pool: PoolRecords) -> Iterator[Weighted]:
    """Each batch's first step, which an odd gap may replace, then the rest in a few pieces."""
    for at in range(0, len(pool.batches), ROWS_AT_A_TIME):
        rows = pool.batches[at : at + ROWS_AT_A_TIME]
        first_ps, decodes = rows["first_ps"].astype(float), rows["decodes"].astype(float)
        yield first_ps, decodes
        edges = 1 + np.floor(_PIECES * (rows["steps"] - 1))
        middle = np.minimum((edges[:-1] + edges[1:] - 1) / 2, rows["steps"] - 1)
        gap_ps = first_ps + rows["growth_ps"] * middle
        yield gap_ps.ravel(), (np.diff(edges, axis=0) * decodes).ravel()
    for at in range(0, len(pool.odd_gaps), ROWS_AT_A_TIME):
        rows = pool.odd_gaps[at : at + ROWS_AT_A_TIME]
        yield rows["gap_ps"].astype(float), rows["count"].astype(float)


def _chunk_gaps(
    cluster: Cluster, workload: Workload, records: Records, every: int
) -> Iterator[Weighted]:
    """Follow requests along their replicas' steps, then scale to the exact count and mean."""
    requests = records.requests
    stream_ps = requests["finish_ps"] - requests["first_token_ps"]
    steps = np.ceil((workload.output_tokens - 1) / cluster.pools[-1].settings.acceptance_length)
    streamed = np.flatnonzero(stream_ps * (requests["rejection"] == 0))
    if not len(streamed):
        return
    count = np.ceil(np.maximum(steps[streamed], 1) / every).sum()
    followed = streamed[:: ceil(count / MOST_CHUNKS)]
    batches = records.pools[-1].batches
    by_replica = np.argsort(batches["replica"], kind="stable")
    counts = np.bincount(batches["replica"], minlength=len(records.pools[-1].lifetimes))
    bounds = np.cumsum([0, *counts])
    parts = []
    for replica in np.unique(requests["replica"][followed]):
        own = followed[requests["replica"][followed] == replica]
        timeline = _timeline(batches[by_replica[bounds[replica] : bounds[replica + 1]]])
        first_ps = requests["first_token_ps"][own]
        own_steps = np.maximum(steps[own], 1).astype(np.int64)
        parts.append(_follow(timeline, first_ps, first_ps + stream_ps[own], own_steps, every))
    gap_ps = np.concatenate(parts)
    mean_ps = stream_ps[streamed].sum(dtype=float) / count
    yield gap_ps * (mean_ps / gap_ps.mean()), np.full(len(gap_ps), count / len(gap_ps))


def _timeline(rows: Rows) -> tuple[Ints, Ints]:
    """(decode steps done, time) at the end of each batch's first and last step."""
    rows = rows[rows["decodes"] > 0]
    end_ps = np.concatenate(
        ([0], rows["start_ps"] + rows["first_ps"], rows["start_ps"] + duration_ps(rows))
    )
    steps = np.concatenate(([0], np.ones(len(rows), np.int64), rows["steps"] - 1))
    order = np.argsort(end_ps, kind="stable")
    return steps[order].cumsum(), end_ps[order]


def _follow(
    timeline: tuple[Ints, Ints], first_ps: Ints, last_ps: Ints, steps: Ints, every: int
) -> Floats:
    """Each request's gaps. Steps that it sat out, if any, are spread evenly over them."""
    done, end_ps = timeline
    first, last = (done[np.searchsorted(end_ps, ps, "right") - 1] for ps in (first_ps, last_ps))
    chunks = -(-steps // every)
    owner = np.repeat(np.arange(len(steps)), chunks)
    opens = chunks.cumsum() - chunks
    own_step = np.minimum((np.arange(len(owner)) - opens[owner] + 1) * every, steps[owner])
    step = first[owner] + own_step * (last - first)[owner] / steps[owner]
    sent_ps = np.clip(np.interp(step, done, end_ps), first_ps[owner], last_ps[owner])
    sent_ps[opens + chunks - 1] = last_ps
    gap_ps: Floats = np.diff(sent_ps, prepend=0)
    gap_ps[opens] = sent_ps[opens] - first_ps
    return gap_ps
