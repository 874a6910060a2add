"""One simulated run, and what is derived from its records."""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from servesim.analysis.bottleneck import Bottleneck, find_bottleneck
from servesim.analysis.breakdown import Breakdown, break_down
from servesim.analysis.intervals import intervals
from servesim.analysis.latency import (
    PERCENTILES,
    Latencies,
    beside_measured,
    statistics,
    ttft_split_ms,
)
from servesim.analysis.replicas import replica_frame
from servesim.deployment.deployment import Deployment, MakeRouter, MakeScheduler
from servesim.deployment.memory import Memory
from servesim.deployment.pool import PoolModel
from servesim.engine import (
    PS_PER_S,
    Cluster,
    Pool,
    PoolRecords,
    Records,
    Rejection,
    run,
    token_gaps,
)
from servesim.errors import InputError
from servesim.options.server import Server
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace
from servesim.workload.requests import Workload
from servesim.workload.trace import Measured, Trace

Progress = Callable[[int, int], None]
"""Called now and then with (done, total)."""

STATUS = {
    Rejection.NONE: "completed",
    Rejection.NO_INPUT: "rejected: no input tokens",
    Rejection.NO_OUTPUT: "rejected: no output tokens",
    Rejection.CONTEXT_LIMIT: "rejected: over the context limit (--max-model-len)",
    Rejection.KV_POOL: "rejected: larger than the KV pool",
    Rejection.TOKEN_BUDGET: "rejected: over the token budget, without --enable-chunked-prefill",
}


def simulate(
    server: Server | Deployment,
    traffic: Traffic | Trace | Workload,
    *,
    router: MakeRouter | None = None,
    scheduler: MakeScheduler | None = None,
    measure: bool = False,
    progress: Progress | None = None,
) -> "Simulation":
    """Serve `traffic` on `server`. `router` and `scheduler` replace the built-in ones.

    With `measure`, the kernels that the run needs are first timed on this machine's device.
    """
    if measure and isinstance(server, Deployment):
        raise InputError("A Deployment already has its timings. To measure, give its Server.")
    deployment = server if isinstance(server, Deployment) else Deployment(server)
    given = build_trace(traffic) if isinstance(traffic, Traffic) else traffic
    trace = given if isinstance(given, Trace) else Trace(given, "Workload")
    workload = trace.workload.from_zero()
    if measure:
        deployment = _with_measured_kernels(deployment.server, workload, progress)
    cluster = deployment.cluster(router, scheduler)
    report = (lambda done: progress(done, len(workload))) if progress else None
    records = run(cluster, workload, progress=report)
    memory = deployment.pool.memory()
    return Simulation(deployment, cluster, memory, replace(trace, workload=workload), records)


def _with_measured_kernels(
    server: Server, workload: Workload, progress: Progress | None
) -> Deployment:
    from servesim.deployment.measuring import measured

    return Deployment(measured(server, workload, progress))


@dataclass(frozen=True, eq=False)
class Simulation:
    """A finished run. Everything beyond its fields is worked out when first read."""

    deployment: Deployment
    cluster: Cluster
    memory: Memory
    """Of the main pool."""
    trace: Trace
    records: Records

    @property
    def workload(self) -> Workload:
        return self.trace.workload

    @property
    def measured(self) -> Measured | None:
        """What a real server did, where the trace is a benchmark's result."""
        return self.trace.measured

    @property
    def pools(self) -> dict[str, tuple[PoolModel, PoolRecords]]:
        main = self.deployment.pool, self.records.pool
        if self.deployment.prefill and self.records.prefill:
            return {"prefill": (self.deployment.prefill, self.records.prefill), "decode": main}
        return {"server": main}

    def engine_pool(self, name: str) -> Pool:
        """What the engine was given for one of `pools`."""
        prefill = self.cluster.prefill
        return prefill if prefill and name == "prefill" else self.cluster.pool

    @cached_property
    def latencies(self) -> Latencies:
        return Latencies.of(self.records.requests, self.workload.output_tokens)

    @cached_property
    def served(self) -> NDArray[np.bool_]:
        return ~self.records.requests["rejection"].astype(np.bool_)

    @cached_property
    def duration_s(self) -> float:
        """From the first request sent to the last token received."""
        return (
            float(self.records.requests["finish_ps"].max(initial=0, where=self.served)) / PS_PER_S
        )

    @cached_property
    def breakdown(self) -> Breakdown:
        return break_down(self.pools.values())

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """Where a real server's mean TTFT, mean TPOT and throughput fall, four times in five."""
        return intervals(self)

    @cached_property
    def ttft_split_ms(self) -> dict[str, float]:
        """`front_end`, `queue`, `prefill` and `transfer`, which add up to the mean TTFT."""
        return ttft_split_ms(self.records.requests, self.cluster.front_end.delivery_ps)

    @cached_property
    def bottleneck(self) -> Bottleneck | None:
        """The limit for which requests waited longest. None if they hardly waited."""
        return find_bottleneck(self)

    @cached_property
    def versus_measured(self) -> pd.DataFrame | None:
        """`predicted`, `measured` and `error` by statistic, where the trace has measurements."""
        return beside_measured(self.latencies, self.measured) if self.measured else None

    @cached_property
    def rejections(self) -> Counter[str]:
        reasons = self.records.requests["rejection"][~self.served]
        counts = np.bincount(reasons, minlength=len(Rejection))
        return +Counter({STATUS[why]: int(counts[why]) for why in Rejection if why})

    @cached_property
    def requests(self) -> pd.DataFrame:
        """A row for each request, rejected ones included. As a trace, it gives this load again."""
        from servesim.workload.export import optional_columns

        rows = self.records.requests
        columns: dict[str, Any] = {
            "arrival_s": rows["sent_ps"] / PS_PER_S,
            "input_tokens": self.workload.input_tokens,
            "output_tokens": self.workload.output_tokens,
            **vars(self.latencies),
            "status": pd.Categorical.from_codes(rows["rejection"], pd.Index(STATUS.values())),
            "replica": rows["replica"],
            "prefix_hit_tokens": rows["hit_tokens"],
            "preemptions": rows["preemptions"],
        }
        if self.workload.concurrency or self.workload.turns:  # Then the run decides when to send.
            columns["ready_s"] = self.workload.arrival_s
        return pd.DataFrame(columns | optional_columns(self.workload), copy=False)

    @cached_property
    def replicas(self) -> pd.DataFrame:
        """A row for each replica of each pool."""
        return replica_frame(self.cluster, self.workload, self.records, self.duration_s)

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The counts, rates and latencies of a `vllm bench serve` result. None where undefined."""
        rows, served = self.records.requests, self.served
        completed = int(served.sum())
        inputs = int(self.workload.input_tokens.sum(where=served))
        outputs = int(self.workload.output_tokens.sum(where=served))
        per_s = 1 / self.duration_s if completed else 0.0
        gaps_s, gap_counts = token_gaps(self.cluster, self.workload, self.records)
        latencies = {
            "ttft": statistics(self.latencies.ttft_ms),
            "tpot": statistics(self.latencies.tpot_ms),
            "itl": statistics(gaps_s * 1e3, gap_counts),
            "e2el": statistics(self.latencies.e2e_ms),
        }
        return {
            "completed": completed,
            "failed": len(rows) - completed,
            "duration": self.duration_s,
            "total_input_tokens": inputs,
            "total_output_tokens": outputs,
            "request_throughput": completed * per_s,
            "output_throughput": outputs * per_s,
            "total_token_throughput": (inputs + outputs) * per_s,
            **{
                f"{statistic}_{name}_ms": values.get(statistic)
                for name, values in latencies.items()
                for statistic in ("mean", *PERCENTILES)
            },
            "kv_capacity_tokens": self.kv_capacity_tokens,
            "preemptions": int(rows["preemptions"].sum()),
            "prefix_hit_tokens": int(rows["hit_tokens"].sum()),
        }

    @property
    def kv_capacity_tokens(self) -> int:
        """Of one replica, over all its attention-DP ranks."""
        return self.memory.blocks * self.memory.block_size * self.cluster.pool.ranks

    def to_dict(self) -> dict[str, Any]:
        """What `--json` writes."""
        versus = self.versus_measured
        return self.metrics | {
            "trace": self.trace.to_dict(),
            "intervals": {name: list(ends) for name, ends in self.intervals.items()},
            "rejections": dict(self.rejections),
            "ttft_split_ms": self.ttft_split_ms,
            "bottleneck": self.bottleneck and vars(self.bottleneck),
            "versus_measured": None
            if versus is None
            else json.loads(versus.to_json(orient="index")),
            "timing_sources": self.breakdown.by_source,
            "time_by_op": self.breakdown.by_op,
            "memory_bytes": vars(self.memory) | {"unused": self.memory.unused},
            "settings": self.deployment.settings(),
            "replicas": self.replicas.to_dict("records"),
        }

    def plot(self, path: Path | str) -> None:
        """Draw the run, as PNG, SVG or PDF."""
        from servesim.analysis.run_plot import plot_run

        plot_run(self, Path(path))

    def timeline(self, path: Path | str) -> list[str]:
        """Write a trace for Perfetto. Returns a sentence on each thing that it leaves out."""
        from servesim.analysis.timeline import write_timeline

        return write_timeline(self, Path(path))
