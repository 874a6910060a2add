"""What a run returns: NumPy structured arrays, with times in integer picoseconds.

Read a column as `records.requests["finish_ps"]`. Columns are views, and as narrow as they can
be: widen them before multiplying.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from servesim.workload.requests import Floats, Ints

Rows = NDArray[np.void]


class Rejection(IntEnum):
    """Why a request did not complete. For the first five reasons it never could."""

    NONE = 0
    NO_INPUT = 1
    NO_OUTPUT = 2
    CONTEXT_LIMIT = 3
    KV_POOL = 4
    TOKEN_BUDGET = 5  # with chunked prefill off
    SHED = 6  # by a queue limit
    TIMED_OUT = 7


class Limit(IntEnum):
    """What held waiting requests back."""

    NONE = 0
    BATCH_WAIT = 1  # the scheduler chose to gather prefills
    LINK = 2
    TOKEN_BUDGET = 3
    REQUEST_SLOTS = 4
    KV_POOL = 5
    ADAPTER_SLOTS = 6


# One row per request, in the workload's order. The times never fall from left to right, so their
# differences split TTFT into front end, queue, prefill, transfer and the rest (a wait for the
# decode batch). For a request that did not complete, finish_ps is when it ended, and so is each
# time that it had not reached. Its replica is -1 if it was given none.
REQUEST = np.dtype(
    [
        ("sent_ps", "i8"),  # the client's clock starts
        ("seen_ps", "i8"),  # leaves the front end
        ("scheduled_ps", "i8"),  # its first step starts
        ("prefilled_ps", "i8"),
        ("transferred_ps", "i8"),  # equals prefilled_ps without a prefill pool
        ("first_token_ps", "i8"),
        ("finish_ps", "i8"),
        ("hit_tokens", "i4"),  # from every tier, at first admission only
        ("offload_hit_tokens", "i4"),  # the part of them that CPU memory had
        ("disk_hit_tokens", "i4"),
        ("shared_hit_tokens", "i4"),
        ("preemptions", "i4"),
        ("replica", "i2"),
        ("prefill_replica", "i2"),  # -1 without a prefill pool
        ("rejection", "u1"),
    ]
)

# One row per batch and the steps for which it repeated, in each replica's order. Step i takes
# first_ps + i × growth_ps. Counts are totals over attention-DP ranks, at the first step. In a
# pipeline, rows overlap in time and are in no strict order. A step there lasts until its batch
# leaves the last stage, and first_ps is the mean over the row.
BATCH = np.dtype(
    [
        ("start_ps", "i8"),
        ("first_ps", "i8"),
        ("growth_ps", "i8"),
        ("context", "f8"),  # grows by decodes × acceptance length each step
        ("steps", "i4"),
        ("decodes", "i4"),
        ("waiting", "i4"),  # requests that the scheduler has read and that do not run
        ("blocks", "f4"),  # KV blocks in use, not counting those that are only cached
        ("replica", "i2"),
        ("limit", "u1"),  # the highest Limit over the ranks
    ]
)

# One row per prefill chunk, in order of batch. A batch with chunks is a single step.
CHUNK = np.dtype(
    [("batch", "u4"), ("rank", "i4"), ("tokens", "i4"), ("past", "i4"), ("samples", "?")]
)

# One row per prompt whose first chunk also ran an encoder, in order of batch.
ENCODE = np.dtype([("batch", "u4"), ("rank", "i4"), ("items", "i4"), ("tokens", "i4")])

# One row per batch, for the rank with the most tokens in the step.
BUSIEST = np.dtype([("rank", "i4"), ("decodes", "i4"), ("context", "f8")])

# One row per batch: the most LoRA adapters on a rank, and the most tokens that go through them.
ADAPTERS = np.dtype([("count", "i4"), ("tokens", "i4")])

# Gaps between tokens that differ from their step's time. A negative count takes back gaps that
# the batches imply.
ODD_GAP = np.dtype([("gap_ps", "i8"), ("count", "i4")])

# One row per replica that there has been, by index. The times never fall from left to right, and
# one that has not come is LAST_PS. A run's first replicas are ready at time 0.
LIFETIME = np.dtype(
    [
        ("started_ps", "i8"),  # its GPUs are paid for from here
        ("ready_ps", "i8"),  # it takes requests
        ("draining_ps", "i8"),  # it takes no more; equals ready_ps if it was stopped as it started
        ("stopped_ps", "i8"),  # its last request has left, and its GPUs are given back
    ]
)


def duration_ps(batches: Rows) -> Ints:
    """How long each of some batches took, over all its steps."""
    steps = batches["steps"].astype(np.int64)
    ramp = steps * (steps - 1) // 2
    duration: Ints = steps * batches["first_ps"] + ramp * batches["growth_ps"]
    return duration


@dataclass(frozen=True, eq=False)
class PoolRecords:
    """What the replicas of one pool ran."""

    batches: Rows
    chunks: Rows
    busiest: Rows | None
    """None with a single rank."""
    span_context: Floats
    """[batch, span]: the sums for the cost's `spans`, over all ranks, at the first step."""
    span_growth: Floats
    """[batch, span]: what those sums gain per step."""
    odd_gaps: Rows
    encodes: Rows
    lifetimes: Rows
    adapters: Rows | None
    """None without LoRA."""

    def held_ps(self, until_ps: int) -> Ints:
        """For how long each replica had its GPUs, up to a time."""
        started, stopped = self.lifetimes["started_ps"], self.lifetimes["stopped_ps"]
        held: Ints = np.minimum(stopped, until_ps) - np.minimum(started, until_ps)
        return held

    def duration_ps(self) -> Ints:
        """How long each batch took, over all its steps."""
        return duration_ps(self.batches)

    def prefill_tokens(self) -> Ints:
        """New prompt tokens in each batch, over all ranks."""
        tokens = np.bincount(self.chunks["batch"], self.chunks["tokens"], len(self.batches))
        return tokens.astype(np.int64)


@dataclass(frozen=True, eq=False)
class Records:
    """A finished run."""

    requests: Rows
    pools: tuple[PoolRecords, ...]
    """In the order of the cluster's."""
