"""When each replica was in service, and how hard it worked."""

from collections.abc import Iterable

import numpy as np

from servesim.engine import PS_PER_S, Pool, Role
from servesim.engine.cost import PS_PER_MS
from servesim.engine.records import Rows
from servesim.results.batches import TimedBatches, slices
from servesim.results.columns import Columns
from servesim.results.outcomes import Outcomes
from servesim.workload.requests import Floats, Ints


def replica_column(pool: Role) -> str:
    """Where a request's record names its replica in a pool."""
    return "prefill_replica" if pool == Role.PREFILL else "replica"


def count_between(lifetimes: Rows, since: str, until: str, times_ps: Ints) -> Ints:
    """How many replicas were between two times of their lives, at each of `times_ps`."""
    came, went = (np.sort(lifetimes[f"{name}_ps"]) for name in (since, until))
    return came.searchsorted(times_ps, "right") - went.searchsorted(times_ps, "right")


def fleet_sizes(lifetimes: Rows, end_ps: int) -> tuple[int, int]:
    """The fewest and the most replicas that a pool held at once, before `end_ps`."""
    changes_ps = np.concatenate(([0], lifetimes["started_ps"], lifetimes["stopped_ps"]))
    held = count_between(lifetimes, "started", "stopped", changes_ps[changes_ps < max(end_ps, 1)])
    return int(held.min()), int(held.max())


def replica_columns(
    pool: Pool, lifetimes: Rows, batches: Iterable[TimedBatches], outcomes: Outcomes
) -> Columns:
    """Means are over a replica's time in service. No time is later than the run's end."""
    times_ps = {
        name: np.minimum(lifetimes[f"{name}_ps"], outcomes.end_ps)
        for name in ("started", "ready", "draining", "stopped")
    }
    return (
        {"pool": np.full(len(lifetimes), pool.role.value), "replica": np.arange(len(lifetimes))}
        | _of_requests(pool, len(lifetimes), outcomes)
        | _of_batches(pool, batches, (times_ps["stopped"] - times_ps["ready"]).astype(float))
        | {f"{name}_s": ps / PS_PER_S for name, ps in times_ps.items()}
    )


def _of_requests(pool: Pool, replicas: int, outcomes: Outcomes) -> Columns:
    """Of those that it completed."""
    totals = np.zeros((4, replicas + 1))
    for some in slices(len(outcomes.rows)):
        rows = outcomes.rows[some]
        places = np.where(outcomes.completed[some], rows[replica_column(pool.role)] + 1, 0)
        transfer_ms = (rows["transferred_ps"] - rows["prefilled_ps"]) / PS_PER_MS
        amounts = (None, rows["hit_tokens"], outcomes.workload.input_tokens[some], transfer_ms)
        totals += [np.bincount(places, values, replicas + 1) for values in amounts]
    requests, hits, inputs, transfer_ms = totals[:, 1:]
    if pool.role == Role.DECODE:  # It keeps no prefix cache.
        hits[:] = 0
    return {
        "requests": requests.astype(np.int64),
        "hit_rate": hits / inputs.clip(1),
        "mean_transfer_ms": transfer_ms / requests.clip(1),
    }


def _of_batches(pool: Pool, batches: Iterable[TimedBatches], in_service_ps: Floats) -> Columns:
    replicas = len(in_service_ps)
    totals, peak_kv_use = np.zeros((3, replicas)), np.zeros(replicas)
    for rows, busy_ps, held_ps in batches:
        kv_use = kv_share(pool, rows)
        amounts = (busy_ps, held_ps * rows["waiting"], held_ps * kv_use)
        totals += [np.bincount(rows["replica"], values, replicas) for values in amounts]
        np.maximum.at(peak_kv_use, rows["replica"], kv_use)
    busy, queue, mean_kv_use = totals / in_service_ps.clip(1)
    return {
        "busy": busy.clip(max=1),
        "mean_queue": queue,
        "mean_kv_use": np.minimum(mean_kv_use, peak_kv_use),
        "peak_kv_use": peak_kv_use,
    }


def kv_share(pool: Pool, batches: Rows) -> Floats:
    """The share of its replica's KV blocks that requests held as each batch began."""
    return batches["blocks"].astype(np.float64) / (pool.settings.num_blocks * pool.ranks)
