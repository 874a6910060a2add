"""The figures of one run, from the engine's records."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from servesim.cost.memory import Memory
from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import CompiledPool
from servesim.engine import (
    PS_PER_S,
    Cluster,
    Pool,
    PoolRecords,
    Records,
    Rejection,
    Role,
    token_gaps,
)
from servesim.errors import InputError
from servesim.options.targets import Slo
from servesim.results.breakdown import Breakdown, break_down
from servesim.results.latency import (
    PERCENTILES,
    Latencies,
    statistics,
    ttft_split_ms,
    versus_measured,
)
from servesim.results.replicas import replica_frame
from servesim.workload.requests import Floats, Workload
from servesim.workload.trace import Measured, Trace

STATUS = {
    Rejection.NONE: "completed",
    Rejection.NO_INPUT: "rejected: no input tokens",
    Rejection.NO_OUTPUT: "rejected: no output tokens",
    Rejection.CONTEXT_LIMIT: "rejected: over the context limit (--max-model-len)",
    Rejection.KV_POOL: "rejected: larger than the KV pool",
    Rejection.TOKEN_BUDGET: "rejected: over the token budget, without --enable-chunked-prefill",
    Rejection.SHED: "shed",
    Rejection.TIMED_OUT: "timed out",
}


class PoolRun(NamedTuple):
    """One pool of a run: as compiled, as the engine was given it, and what it ran."""

    compiled: CompiledPool
    engine: Pool
    records: PoolRecords


@dataclass(frozen=True, eq=False)
class RunMetrics:
    """A finished run. Everything beyond its fields is worked out when first read."""

    deployment: Deployment
    cluster: Cluster
    trace: Trace
    records: Records
    slo: Slo
    prices: Mapping[str, float]
    """Per GPU-hour, by the GPU's name as it was typed. Empty if no price is given."""

    @property
    def memory(self) -> Memory:
        """Of the pool that decodes."""
        return self.deployment.pools[-1].memory

    @cached_property
    def pools(self) -> dict[Role, PoolRun]:
        parts = zip(self.deployment.pools, self.cluster.pools, self.records.pools, strict=True)
        return {pool.role: PoolRun(compiled, pool, ran) for compiled, pool, ran in parts}

    @property
    def workload(self) -> Workload:
        return self.trace.workload

    @property
    def measured(self) -> Measured | None:
        """What a real server did, where the trace is a benchmark's result."""
        return self.trace.measured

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
    def meets_slo(self) -> NDArray[np.bool_] | None:
        """Whether each request completed within its limits. None if no limit is given."""
        if not (self.slo.ttft_ms or self.slo.tpot_ms):
            return None
        return self.latencies.within(self.slo.ttft_ms or inf, self.slo.tpot_ms or inf)

    @cached_property
    def gpu_hours(self) -> dict[Role, float]:
        """Of each pool, from the first request sent to the last token received."""
        hours = self.duration_s / 3600
        return {name: pool.compiled.spec.gpus * hours for name, pool in self.pools.items()}

    @property
    def cost(self) -> float | None:
        """The price of all GPU-hours. None if no price is given."""
        if not self.prices:
            return None
        return sum(
            self.prices[pool.compiled.spec.gpu_source] * self.gpu_hours[name]
            for name, pool in self.pools.items()
        )

    @cached_property
    def breakdown(self) -> Breakdown:
        return break_down((pool.compiled, pool.records) for pool in self.pools.values())

    @cached_property
    def ttft_split_ms(self) -> dict[str, float]:
        """`front_end`, `queue`, `prefill` and `transfer`, which add up to the mean TTFT."""
        return ttft_split_ms(self.records.requests)

    @cached_property
    def versus_measured(self) -> pd.DataFrame | None:
        """`predicted`, `measured` and `error` by statistic, where the trace has measurements."""
        return versus_measured(self.latencies, self.measured) if self.measured else None

    @cached_property
    def rejections(self) -> Counter[str]:
        reasons = self.records.requests["rejection"][~self.served]
        counts = np.bincount(reasons, minlength=len(Rejection))
        return +Counter({STATUS[why]: int(counts[why]) for why in STATUS if why})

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
        per_s, meets, cost = self._per_second(), self.meets_slo, self.cost
        inputs_per_s = float(self.workload.input_tokens @ per_s)
        outputs_per_s = float(self.workload.output_tokens @ per_s)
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
            "request_throughput": float(per_s.sum()),
            "output_throughput": outputs_per_s,
            "total_token_throughput": inputs_per_s + outputs_per_s,
            **{
                f"{statistic}_{name}_ms": values.get(statistic)
                for name, values in latencies.items()
                for statistic in ("mean", *PERCENTILES)
            },
            "kv_capacity_tokens": self.kv_capacity_tokens,
            "preemptions": int(rows["preemptions"].sum()),
            "prefix_hit_tokens": int(rows["hit_tokens"].sum()),
            "slo_attainment": None if meets is None else float(meets.mean()),
            "request_goodput": None if meets is None else float(per_s.sum(where=meets)),
            "gpu_hours": sum(self.gpu_hours.values()),
            "cost_per_million_output_tokens": cost / outputs * 1e6 if cost and outputs else None,
        }

    def _per_second(self) -> Floats:
        """What each request adds to the requests that are served per second."""
        workload, served = self.workload, self.served
        if not served.any():
            return np.zeros(len(served))
        shares, span_s = served, self.duration_s
        if workload.steady_state:
            rows = self.records.requests
            first, last = rows["first_token_ps"], rows["finish_ps"]
            since = first[workload.openers[: workload.concurrency]].max()
            if (until := rows["sent_ps"].max()) <= since:
                raise InputError(
                    "There is no steady state: the last request is sent before every client has "
                    "a first token. Raise --num-requests."
                )
            # A reply's tokens are taken to come evenly between its first and its last.
            done = [((at - first + 1) / (last - first + 1)).clip(0, 1) for at in (since, until)]
            shares, span_s = served * (done[1] - done[0]), float(until - since) / PS_PER_S
        return shares / span_s

    @property
    def kv_capacity_tokens(self) -> int:
        """Of one replica, over all its attention-DP ranks."""
        return self.deployment.pools[-1].kv_capacity_tokens
