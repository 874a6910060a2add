"""AIPerf's results: its summary, and its file with a line for each request."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import AliasPath, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from servesim.calibration.results.result import BenchRun, Lengths, check_served, of_trace, rebuilt
from servesim.errors import InputError
from servesim.files.documents import Excerpt, validated
from servesim.files.tabular import read_table
from servesim.hardware.gpu import gpu_of_device
from servesim.workload.benchmarks import read_aiperf
from servesim.workload.times import PER_SECOND
from servesim.workload.trace import Trace

_TURNAROUND = 0.1
"""A waiting client sends its next request within this share of a request's latency."""


class _Metric(Excerpt):
    unit: str = ""
    avg: NonNegativeFloat
    std: NonNegativeFloat | None = None


class _Load(Excerpt):
    concurrency: PositiveInt | None = None
    request_rate: PositiveFloat | None = None
    arrival_pattern: str | None = None
    request_rate_mode: str | None = None
    arrival_smoothness: float | None = Field(None, ge=0.01)

    @property
    def burstiness(self) -> float:
        steady = "constant" in (self.arrival_pattern, self.request_rate_mode)
        return inf if steady else self.arrival_smoothness or 1


class _Device(Excerpt):
    gpu_name: str | None = None


class _Host(Excerpt):
    gpus: dict[str, _Device] = Field(default_factory=dict)


def _at(*keys: str | int, default: Any = None) -> Any:
    return Field(default, validation_alias=AliasPath(*keys))  # type: ignore[arg-type]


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
    load: _Load = _at("input_config", "loadgen", default=_Load.model_construct())
    model: str | None = _at("input_config", "endpoint", "model_names", 0)
    hosts: dict[str, _Host] = _at("telemetry_data", "endpoints", default={})


def read_aiperf_summary(name: str, record: Mapping[str, Any], clients: int | None) -> BenchRun:
    summary = validated(_Summary, record, f"{name}: ")
    counts = summary.request_count, summary.error_request_count
    served, failed = (round(count.avg) if count else 0 for count in counts)
    notes = check_served(name, served, served + failed)
    if summary.was_cancelled:
        raise InputError(f"{name} is a cancelled run. Run the benchmark again, to its end.")
    load = summary.load
    if not (load.concurrency or load.request_rate or clients):
        raise InputError(
            f"{name} names neither a concurrency nor a request rate. "
            "Give --concurrency, or the run's profile_export.jsonl."
        )
    inputs, outputs = (_lengths(name, summary, side, served) for side in ("input", "output"))
    pace = load.concurrency or clients, load.request_rate or inf, load.burstiness
    settings: dict[str, Any] = {}
    if load.concurrency or load.request_rate:
        settings["concurrency"] = load.concurrency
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
            "mean_tpot_ms": _ms(name, summary.inter_token_latency),
            "mean_e2el_ms": _ms(name, summary.request_latency),
        },
        settings,
        served_model=summary.model,
        identity=start and start.avg // 1e9,
        notes=notes,
    )


def read_aiperf_requests(path: Path, clients: int | None) -> BenchRun:
    table = read_table(path)
    trace = read_aiperf(table)
    result = of_trace(str(path), trace)
    starts_ns = table.integers("metadata.request_start_ns")
    timed = np.array(table.texts("metadata.benchmark_phase", blank="")) != "warmup"
    result = replace(result, identity=starts_ns[timed].min() // 1e9)
    if not (found := _waiting_clients(trace)) and not clients:
        return result
    # In a closed loop a request starts when another ends, which the simulation predicts.
    arrival_s = np.zeros(len(result.workload)) if found else result.workload.arrival_s
    workload = replace(result.workload, arrival_s=arrival_s, concurrency=found or clients)
    return replace(result, workload=workload, settings={"concurrency": workload.concurrency})


def _waiting_clients(trace: Trace) -> int | None:
    """The most requests in flight, if nearly every later one started just as another ended."""
    assert trace.measured
    served = ~np.isnan(trace.measured.e2e_s)
    starts_s, e2e_s = trace.workload.arrival_s[served], trace.measured.e2e_s[served]
    ends_s = np.sort(starts_s + e2e_s)
    in_flight = np.arange(1, len(starts_s) + 1) - np.searchsorted(ends_s, starts_s, "right")
    clients = int(in_flight.max(initial=0))
    if not 0 < clients < len(starts_s):
        return None
    idle_s = starts_s[clients:] - ends_s[:-clients]
    return clients if np.quantile(idle_s, 0.75) < _TURNAROUND * np.median(e2e_s) else None


def _lengths(name: str, summary: _Summary, side: str, count: int) -> Lengths:
    metric: _Metric | None = getattr(summary, f"{side}_sequence_length")
    if not (metric and metric.avg):
        raise InputError(f"{name} has no {side}_sequence_length. Give a text generation benchmark.")
    return Lengths(metric.avg * count, (metric.std or 0) / metric.avg)


def _ms(name: str, metric: _Metric | None) -> float | None:
    if metric is None:
        return None
    if (unit := metric.unit.strip().lower()) not in PER_SECOND:
        raise InputError(f"{name}: a latency's unit is '{metric.unit}', which is no unit of time.")
    return metric.avg * 1e3 / PER_SECOND[unit]
