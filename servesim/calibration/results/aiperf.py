"""AIPerf's results: its summary, and its file with a line for each request."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from servesim.calibration.results.result import BenchRun, Lengths, check_served, of_trace, rebuilt
from servesim.errors import InputError
from servesim.files.documents import Excerpt, found_at, validated
from servesim.files.tabular import read_table
from servesim.hardware.gpu import gpu_of_device
from servesim.workload.benchmarks import read_aiperf_export
from servesim.workload.times import PER_SECOND

_IRREGULAR: tuple[str, ...] = (
    "concurrency_ramp",
    "rate_ramp",
    "rate_series",
    "prefill_concurrency",
)
_IRREGULAR += ("adaptive_scale", "timing_mode", "users")


class _Metric(Excerpt):
    unit: str = ""
    avg: NonNegativeFloat
    std: NonNegativeFloat | None = None
    p99: NonNegativeFloat | None = None


class _Load(Excerpt):
    """A phase of the run, or the `loadgen` of older releases, whose names come second."""

    name: str | None = None
    kind: str | None = found_at("kind", "name")
    pattern: str | None = found_at("type", "arrival_pattern", "request_rate_mode")
    concurrency: PositiveInt | None = None
    rate: PositiveFloat | None = found_at("rate", "request_rate")
    smoothness: Annotated[float, Field(ge=0.01)] | None = found_at(
        "smoothness", "arrival_smoothness"
    )
    concurrency_ramp: Any = found_at("concurrency_ramp", "concurrency_ramp_duration")
    rate_ramp: Any = found_at("rate_ramp", "request_rate_ramp_duration")
    rate_series: Any = None
    prefill_concurrency: Any = None
    adaptive_scale: Any = None
    timing_mode: Any = None
    users: Any = found_at("users", "num_users")

    @property
    def clients(self) -> int | None:
        return self.concurrency or (1 if self.pattern == "concurrency" else None)

    @property
    def burstiness(self) -> float:
        return inf if self.pattern == "constant" else self.smoothness or 1

    @property
    def irregularity(self) -> str | None:
        """What makes it other than a fixed number of clients or a fixed rate."""
        if self.pattern == "fixed_schedule":
            return self.pattern
        return next((name for name in _IRREGULAR if getattr(self, name)), None)


class _Device(Excerpt):
    gpu_name: str | None = None


class _Host(Excerpt):
    gpus: dict[str, _Device] = Field(default_factory=dict)


class _Summary(Excerpt):
    request_count: _Metric | None = None
    error_request_count: _Metric | None = None
    input_sequence_length: _Metric | None = None
    output_sequence_length: _Metric | None = None
    time_to_first_token: _Metric | None = None
    inter_token_latency: _Metric | None = None
    """What vLLM calls TPOT."""
    request_latency: _Metric | None = None
    min_request_timestamp: _Metric | None = None
    was_cancelled: bool | None = None
    is_complete: bool | None = None
    phases: list[_Load] = found_at("input_config.phases", default=[])
    loadgen: _Load = found_at("input_config.loadgen", default=_Load.model_construct())
    model: str | None = found_at(
        "input_config.models.items.0.name", "input_config.endpoint.model_names.0"
    )
    hosts: dict[str, _Host] = found_at("telemetry_data.endpoints", default={})


def is_aiperf_summary(record: Mapping[str, Any]) -> bool:
    return "request_count" in record or "error_request_count" in record


def is_aiperf_request(record: Mapping[str, Any]) -> bool:
    metadata = record.get("metadata")
    return isinstance(metadata, dict) and "request_start_ns" in metadata and "metrics" in record


def read_aiperf_summary(name: str, record: Mapping[str, Any], clients: int | None) -> BenchRun:
    summary = validated(_Summary, record, f"{name}: ")
    counts = summary.request_count, summary.error_request_count
    served, failed = (round(count.avg) if count else 0 for count in counts)
    notes = check_served(name, served, served + failed)
    if summary.was_cancelled or summary.is_complete is False:
        kind = "a cancelled" if summary.was_cancelled else "an incomplete"
        raise InputError(f"{name} is {kind} run. Run the benchmark again, to its end.")
    # Each phase also gets a summary of its own, which only its folder tells from the run's.
    warmups = [("phases", phase.name) for phase in summary.phases if phase.kind == "warmup"]
    if Path(name).absolute().parts[-3:-1] in warmups:
        raise InputError(f"{name} is the summary of a warm-up. Leave it out.")
    loads = [phase for phase in summary.phases if phase.kind != "warmup"] or [summary.loadgen]
    load = loads[0]
    inputs, outputs = (_lengths(name, summary, side, served) for side in ("input", "output"))
    pace = load.clients or clients, load.rate or inf, load.burstiness
    settings: dict[str, Any] = {}
    if load.clients or load.rate or load.irregularity:
        limits = {phase.clients for phase in loads}
        settings["concurrency"] = limits.pop() if len(limits) == 1 else None
    devices = {gpu.gpu_name for host in summary.hosts.values() for gpu in host.gpus.values()}
    named = sorted(filter(None, devices))
    if len(named) == 1 and (gpu := gpu_of_device(named[0])):
        settings["gpu"] = gpu.name
    elif named:
        notes += (f"--gpu is not checked against its telemetry, of {' and '.join(named)}",)
    start = summary.min_request_timestamp
    return BenchRun(
        name,
        rebuilt(served, inputs, outputs, *pace),
        {
            "mean_ttft_ms": _ms(name, summary.time_to_first_token),
            "p99_ttft_ms": _ms(name, summary.time_to_first_token, "p99"),
            "mean_tpot_ms": _ms(name, summary.inter_token_latency),
            "mean_e2el_ms": _ms(name, summary.request_latency),
        },
        settings,
        served_model=summary.model,
        ids=_ids(name, start.avg if start else None),
        unusable=_why_unusable(loads, clients),
        notes=notes,
    )


def read_aiperf_requests(path: Path, clients: int | None) -> BenchRun:
    export = read_aiperf_export(read_table(path))
    result = of_trace(str(path), export.trace)
    starts_s, most = result.workload.arrival_s, export.most_in_flight
    # A limit above the number of requests leaves no trace in their times.
    if clients and clients > most == len(export.trace.workload):
        most = clients
    workload = replace(result.workload, concurrency=clients)
    if export.is_closed_loop:
        workload = replace(workload, arrival_s=np.zeros_like(starts_s), concurrency=most)
    evidence = f"that at most {export.most_in_flight:,} requests were in flight"
    return replace(
        result,
        workload=workload,
        observed={"concurrency": (most, str(most) if export.is_closed_loop else evidence)},
        ids=_ids(str(path), export.first_start_ns),
        starts_s=starts_s,
    )


def _ids(name: str, first_start_ns: float | None) -> frozenset[Hashable]:
    """These pair a summary even with a part of its requests, whose means are not its own."""
    # AIPerf writes a run's files side by side, as X_aiperf.json or X.json, and X.jsonl.
    prefix = Path(re.sub(r"(_aiperf)?\.jsonl?(\.gz)?$", "", name)).absolute()
    return frozenset(filter(None, [prefix, first_start_ns and first_start_ns // 1e6]))


def _why_unusable(loads: list[_Load], clients: int | None) -> str:
    load = loads[0]
    if cause := (f"{len(loads)} phases" if loads[1:] else load.irregularity):
        return (
            f"has a load that a summary cannot give ({cause}). Add the run's profile_export.jsonl"
        )
    if not (load.clients or load.rate or clients):
        return (
            "names neither a concurrency nor a request rate. "
            "Give --concurrency, or the run's profile_export.jsonl"
        )
    return ""


def _lengths(name: str, summary: _Summary, side: str, count: int) -> Lengths:
    metric: _Metric | None = getattr(summary, f"{side}_sequence_length")
    if not (metric and metric.avg):
        raise InputError(f"{name} has no {side}_sequence_length. Give a text generation benchmark.")
    return Lengths.around(metric.avg, metric.std or 0, count)


def _ms(name: str, metric: _Metric | None, statistic: str = "avg") -> float | None:
    if metric is None or (value := getattr(metric, statistic)) is None:
        return None
    if (unit := metric.unit.strip().lower()) not in PER_SECOND:
        raise InputError(f"{name}: a latency's unit is '{metric.unit}', which is no unit of time.")
    return float(value) * 1e3 / PER_SECOND[unit]
