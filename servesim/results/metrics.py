"""The figures of one run, from the engine's records."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from servesim.cost.memory import Memory
from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import CompiledPool
from servesim.engine import PS_PER_S, Cluster, Pool, PoolRecords, Records, Role, token_gaps
from servesim.options.targets import Slo
from servesim.results.batches import TimedBatches, departures, in_slices
from servesim.results.breakdown import Breakdown, break_down
from servesim.results.columns import Columns, frame_of
from servesim.results.latency import (
    Latencies,
    latency_figures,
    statistics,
    ttft_split_ms,
)
from servesim.results.outcomes import STATUS, TIER_COLUMNS, Mask, Outcomes
from servesim.results.power import RunPower
from servesim.results.replicas import replica_column, replica_columns
from servesim.results.sessions import session_columns
from servesim.results.versus import versus_benchmark, versus_scrapes
from servesim.workload.requests import Floats, Workload
from servesim.workload.trace import Measured, Trace

if TYPE_CHECKING:
    import pandas as pd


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
    """The limits of requests whose class sets none."""
    prices: Mapping[str, float]
    """Per GPU-hour, by the GPU's name as it was typed. Empty if no price is given."""

    @property
    def memory(self) -> Memory:
        """Of the pool that decodes."""
        return self.deployment.pools[-1].memory

    @property
    def kv_capacity_tokens(self) -> int:
        """Of one replica, over all its attention-DP ranks."""
        return self.deployment.pools[-1].kv_capacity_tokens

    @cached_property
    def pools(self) -> dict[Role, PoolRun]:
        parts = zip(self.deployment.pools, self.cluster.pools, self.records.pools, strict=True)
        return {pool.role: PoolRun(compiled, pool, ran) for compiled, pool, ran in parts}

    def batches(self, name: Role) -> Iterator[TimedBatches]:
        """A pool's batches, a slice at a time."""
        lost = self.records.requests[self.outcomes.lost]
        left = departures(lost[replica_column(name)], lost["finish_ps"])
        return in_slices(self.pools[name].records, left)

    @property
    def workload(self) -> Workload:
        return self.trace.workload

    @property
    def measured(self) -> Measured | None:
        """What a real server did, where the trace is a benchmark's result."""
        return self.trace.measured

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.workload, self.records.requests, self.slo)

    @property
    def latencies(self) -> Latencies:
        return self.outcomes.latencies

    @property
    def served(self) -> Mask:
        return self.outcomes.completed

    @property
    def meets_slo(self) -> Mask | None:
        """Whether each request completed within its limits. None if no limit is given."""
        return self.outcomes.meets_slo

    @cached_property
    def rejections(self) -> Counter[str]:
        """The requests that did not complete, by reason."""
        return self.outcomes.reasons()

    @property
    def duration_s(self) -> float:
        """From the first request sent to the last token received, or the last time-out."""
        return self.outcomes.end_ps / PS_PER_S

    @cached_property
    def gpu_hours(self) -> dict[Role, float]:
        """Of each pool over the run's duration. A replica counts from its start until it stops."""
        hours = {}
        for name, (compiled, _, ran) in self.pools.items():
            replica_s = float(ran.held_ps(self.outcomes.end_ps).sum(dtype=float)) / PS_PER_S
            hours[name] = compiled.spec.layout.gpus * replica_s / 3600
        return hours

    @property
    def mean_gpus(self) -> float:
        """Over the run's duration."""
        if not self.duration_s:
            return self.deployment.spec.gpus
        return sum(self.gpu_hours.values()) * 3600 / self.duration_s

    @property
    def is_autoscaled(self) -> bool:
        return any(pool.scaling for pool in self.cluster.pools)

    def mean_serving(self, name: Role) -> float:
        """How many of a pool's replicas were in service, on average. It is never quite 0."""
        lifetimes, end_ps = self.pools[name].records.lifetimes, self.outcomes.end_ps
        ready_ps, stopped_ps = (lifetimes[at].clip(max=end_ps) for at in ("ready_ps", "stopped_ps"))
        return max(float((stopped_ps - ready_ps).sum(dtype=float)), 1) / end_ps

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
    def power(self) -> RunPower | None:
        """What the GPUs draw. None if a GPU's spec does not give its power."""
        pools = {name: (pool.compiled, pool.records) for name, pool in self.pools.items()}
        return RunPower.of(pools, self.outcomes.window_ps)

    @cached_property
    def ttft_split_ms(self) -> dict[str, float]:
        """`front_end`, `queue`, `prefill` and `transfer`, which add up to the mean TTFT."""
        return ttft_split_ms(self.records.requests, self.served)

    @cached_property
    def versus_measured(self) -> "pd.DataFrame | None":
        """`predicted`, `measured` and `error` by statistic, for a benchmark or scrapes."""
        if scraped := self.trace.scraped:
            return versus_scrapes(self.latencies, self._token_gaps, scraped)
        return versus_benchmark(self.latencies, self.measured) if self.measured else None

    @cached_property
    def _token_gaps(self) -> tuple[Floats, Floats]:
        return token_gaps(self.cluster, self.workload, self.records)

    @cached_property
    def requests(self) -> "pd.DataFrame":
        """A row for each request, however it ended. As a trace, it gives this load again."""
        return frame_of(self.request_columns())

    def request_columns(self) -> dict[str, Any]:
        from servesim.files.arrow import from_codes
        from servesim.workload.export import optional_columns

        rows, workload = self.records.requests, self.workload
        columns: dict[str, Any] = {
            "arrival_s": rows["sent_ps"] / PS_PER_S,
            "input_tokens": workload.input_tokens,
            "output_tokens": workload.output_tokens,
            **vars(self.latencies),
            "status": from_codes(rows["rejection"].astype(np.int8), [*STATUS.values()]),
            "replica": rows["replica"],
            "prefix_hit_tokens": rows["hit_tokens"],
            "preemptions": rows["preemptions"],
        }
        tiers = {f"{tier}_hit_tokens": rows[name] for tier, name in TIER_COLUMNS.items()}
        columns |= {name: hits for name, hits in tiers.items() if hits.any()}
        if self.meets_slo is not None:
            columns["meets_slo"] = self.meets_slo
        if workload.has_clients or workload.dependencies:  # Then the run decides when to send.
            columns["ready_s"] = workload.arrival_s
        return columns | optional_columns(workload)

    @cached_property
    def classes(self) -> dict[str, dict[str, Any]] | None:
        """Each class's limits, counts, rates and latencies. None if the load has no classes."""
        return self.outcomes.by_class()

    @cached_property
    def sessions(self) -> "pd.DataFrame":
        """A row for each session. In a load that has none, each request is its own."""
        return frame_of(self.session_columns)

    @cached_property
    def session_columns(self) -> Columns:
        return session_columns(self.outcomes)

    @cached_property
    def replicas(self) -> "pd.DataFrame":
        """A row for each replica that each pool had."""
        return frame_of(self.replica_columns)

    @cached_property
    def replica_columns(self) -> Columns:
        parts = [
            replica_columns(pool, ran.lifetimes, self.batches(name), self.outcomes)
            for name, (_, pool, ran) in self.pools.items()
        ]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    @cached_property
    def metrics(self) -> dict[str, Any]:
        """The figures of a `vllm bench serve` result, and some more. None where undefined."""
        figures, cost, power = self.outcomes.figures(), self.cost, self.power
        outputs, rate = figures["total_output_tokens"], figures["output_throughput"]
        gaps_s, gap_counts = self._token_gaps
        return figures | {
            **latency_figures("itl_ms", statistics(gaps_s * 1e3, gap_counts)),
            "duration": self.duration_s,
            "kv_capacity_tokens": self.kv_capacity_tokens,
            "gpu_hours": sum(self.gpu_hours.values()),
            "cost_per_million_output_tokens": cost / outputs * 1e6 if cost and outputs else None,
            "power_w": power and power.gpu_w,
            "energy_j_per_token": power.total_w / rate if power and rate else None,
        }
