"""How hard each replica worked."""

import numpy as np
import pandas as pd

from servesim.engine import PS_PER_S, Cluster, Pool, PoolRecords, Records, Role
from servesim.engine.cost import PS_PER_MS
from servesim.engine.records import Rows
from servesim.results.batches import in_slices, slices
from servesim.workload.requests import Floats, Workload


def replica_frame(
    cluster: Cluster, workload: Workload, records: Records, duration_s: float
) -> pd.DataFrame:
    """Means are over the whole run. The hit rate and transfer time are those of its requests."""
    columns = {Role.PREFILL: "prefill_replica"}
    frames = (
        pd.DataFrame(
            {"pool": pool.role.value, "replica": np.arange(pool.replicas)}
            | _of_requests(workload, records, columns.get(pool.role, "replica"), pool.replicas)
            | _of_batches(pool, ran, duration_s)
        )
        for pool, ran in zip(cluster.pools, records.pools, strict=True)
    )
    frame = pd.concat(frames, ignore_index=True)
    frame.loc[frame["pool"] == Role.DECODE, "hit_rate"] = 0.0  # It keeps no prefix cache.
    return frame


def _of_requests(
    workload: Workload, records: Records, column: str, replicas: int
) -> dict[str, np.ndarray]:
    totals = np.zeros((4, replicas + 1))
    for some in slices(len(workload)):
        rows = records.requests[some]
        places = rows[column] + 1  # A rejected request has replica -1.
        transfer_ms = (rows["transferred_ps"] - rows["prefilled_ps"]) / PS_PER_MS
        amounts = (None, rows["hit_tokens"], workload.input_tokens[some], transfer_ms)
        totals += [np.bincount(places, values, replicas + 1) for values in amounts]
    requests, hits, inputs, transfer_ms = totals[:, 1:]
    return {
        "requests": requests.astype(np.int64),
        "hit_rate": hits / inputs.clip(1),
        "mean_transfer_ms": transfer_ms / requests.clip(1),
    }


def _of_batches(pool: Pool, ran: PoolRecords, duration_s: float) -> dict[str, np.ndarray]:
    means, peak_kv_use = np.zeros((3, pool.replicas)), np.zeros(pool.replicas)
    for rows, busy_ps, held_ps in in_slices(ran):
        kv_use = kv_share(pool, rows)
        for mean, amounts in zip(
            means, (busy_ps, held_ps * rows["waiting"], held_ps * kv_use), strict=True
        ):
            mean += np.bincount(rows["replica"], amounts, pool.replicas) / (duration_s * PS_PER_S)
        np.maximum.at(peak_kv_use, rows["replica"], kv_use)
    busy, queue, mean_kv_use = means
    return {
        "busy": busy.clip(max=1),
        "mean_queue": queue,
        "mean_kv_use": mean_kv_use,
        "peak_kv_use": peak_kv_use,
    }


def kv_share(pool: Pool, batches: Rows) -> Floats:
    """The share of its replica's KV blocks that requests held as each batch began."""
    return batches["blocks"].astype(np.float64) / (pool.settings.num_blocks * pool.ranks)
