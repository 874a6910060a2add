"""A few steps that stand for a whole run."""

import numpy as np

from servesim.deployment.pool import CompiledPool
from servesim.engine import Batch, PoolRecords
from servesim.workload.requests import Floats

Sample = tuple[float, list[Batch]]
"""A weight, and the batch of each rank."""


def sample_steps(
    pool: CompiledPool, records: PoolRecords, weights: Floats, count: int
) -> list[Sample]:
    places = sample_places(records, weights, count)
    return [(weight, batches_of(pool, records, place)) for weight, place in places]


def sample_places(records: PoolRecords, weights: Floats, count: int) -> list[tuple[float, int]]:
    """Up to `count` batches, evenly spread by `weights`, each with its share of their sum.

    Batches are put in order of their step time first, so that like ones lie together and a
    small sample has the right mix.
    """
    if not (total := float(weights.sum())):
        return []
    order = np.lexsort((records.batches["first_ps"], records.prefill_tokens() > 0))
    marks = (np.arange(count) + 0.5) * total / count
    places = np.searchsorted(np.cumsum(weights[order]), marks)
    chosen, repeats = np.unique(order[places], return_counts=True)
    return list(zip((total * repeats / count).tolist(), chosen.tolist(), strict=True))


def batches_of(pool: CompiledPool, records: PoolRecords, place: int) -> list[Batch]:
    """The middle step of a batch. Ranks other than the busiest share its decodes evenly."""
    row, ranks = records.batches[place], pool.spec.layout.attention_dp
    decodes, middle = int(row["decodes"]), (int(row["steps"]) - 1) // 2
    context = float(row["context"]) + middle * decodes * pool.acceptance_length
    spans = (records.span_context[place] + middle * records.span_growth[place]).tolist()

    counts = [decodes]
    if records.busiest is not None:
        busiest = records.busiest[place]
        rest = decodes - int(busiest["decodes"])
        counts = [len(range(rank, rest, ranks - 1)) for rank in range(ranks - 1)]
        counts.insert(int(busiest["rank"]), int(busiest["decodes"]))
    shares = [(count, count / (decodes or 1)) for count in counts]
    batches = [
        Batch(count, context * share, [span * share for span in spans], [0] * len(spans))
        for count, share in shares
    ]
    first, last = np.searchsorted(records.chunks["batch"], [place, place + 1])
    for _, rank, tokens, past, samples in records.chunks[first:last].tolist():
        batches[rank].chunks.append((tokens, past))
        batches[rank].prefills_done += samples
    first, last = np.searchsorted(records.encodes["batch"], [place, place + 1])
    for _, rank, items, tokens in records.encodes[first:last].tolist():
        batches[rank].encodes.append((items, tokens))
    if records.adapters is not None:
        busiest_batch = batches[0 if records.busiest is None else records.busiest[place]["rank"]]
        busiest_batch.adapters, busiest_batch.adapter_tokens = records.adapters[place].item()
    return batches
