"""How hard each replica worked."""

import numpy as np
import pandas as pd

from servesim.analysis.latency import PS_PER_MS
from servesim.engine import PS_PER_S, Cluster, Pool, PoolRecords, Records
from servesim.workload.requests import Floats, Workload


def replica_frame(
    cluster: Cluster, workload: Workload, records: Records, duration_s: float
) -> pd.DataFrame:
    """Means are over the whole run. The hit rate and transfer time are those of its requests."""
    pools = [("server", cluster.pool, records.pool, "replica")]
    if cluster.prefill and records.prefill:
        pools = [
            ("prefill", cluster.prefill, records.prefill, "prefill_replica"),
            ("decode", cluster.pool, records.pool, "replica"),
        ]
    frames = (
        pd.DataFrame(
            {"pool": name, "replica": np.arange(pool.replicas)}
            | _of_requests(workload, records, column, pool.replicas)
            | _of_stretches(pool, ran, duration_s)
        )
        for name, pool, ran, column in pools
    )
    return pd.concat(frames, ignore_index=True)


def _of_requests(
    workload: Workload, records: Records, column: str, replicas: int
) -> dict[str, np.ndarray]:
    rows = records.requests
    places = rows[column] + 1  # A rejected request has replica -1.

    def total(values: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(places, values, replicas + 1)[1:]

    transfer_ms = (rows["transferred_ps"] - rows["prefilled_ps"]) / PS_PER_MS
    requests = total()
    return {
        "requests": requests,
        "hit_rate": total(rows["hit_tokens"]) / total(workload.input_tokens).clip(1),
        "mean_transfer_ms": total(transfer_ms) / requests.clip(1),
    }


def _of_stretches(pool: Pool, ran: PoolRecords, duration_s: float) -> dict[str, np.ndarray]:
    rows = ran.stretches
    run_share = held_ps(pool, ran) / (duration_s * PS_PER_S or 1)

    def mean(values: Floats | float) -> np.ndarray:
        return np.bincount(rows["replica"], run_share * values, pool.replicas)

    kv_use = rows["blocks"] / (pool.settings.num_blocks * pool.ranks)
    peak_kv_use = np.zeros(pool.replicas)
    np.maximum.at(peak_kv_use, rows["replica"], kv_use)
    return {
        "busy": mean(1.0),
        "mean_queue": mean(rows["waiting"]),
        "mean_kv_use": mean(kv_use),
        "peak_kv_use": peak_kv_use,
    }


def held_ps(pool: Pool, ran: PoolRecords) -> Floats:
    """How long each stretch was its replica's newest. In a pipeline, the next starts sooner."""
    duration_ps = ran.duration_ps().astype(np.float64)
    if pool.stages > 1:
        rows = ran.stretches
        order = np.lexsort((rows["start_ps"], rows["replica"]))
        earlier, later = order[:-1], order[1:]
        apart_ps = rows["start_ps"][later] - rows["start_ps"][earlier]
        until_next_ps = np.where(
            rows["replica"][later] == rows["replica"][earlier], apart_ps, np.inf
        )
        duration_ps[earlier] = np.minimum(duration_ps[earlier], until_next_ps)
    return duration_ps
