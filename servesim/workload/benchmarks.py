"""Per-request results of benchmark clients, as traces with measured latencies."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from servesim.errors import InputError
from servesim.files.documents import Excerpt, validated
from servesim.files.guidellm import is_report, read_benchmarks
from servesim.files.tabular import InputTable, first_records
from servesim.options.base import MAX_TOKENS
from servesim.workload.arrivals import at_rate
from servesim.workload.requests import Floats, Ints, Workload
from servesim.workload.times import PER_SECOND
from servesim.workload.trace import Measured, Trace

_Tokens = Annotated[int, Field(ge=0, le=MAX_TOKENS)]
# Only a benchmark's result has these at its top level: vLLM's and SGLang's, and AIPerf's summary.
_RESULT_KEYS = {"input_lens", "total_input_tokens", "request_throughput"}
_TURNAROUND = 0.1
"""A waiting client sends its next request within this share of a request's latency."""


class _VllmResult(Excerpt):
    """What a replay needs of `vllm bench serve --save-detailed`."""

    saved_by: str = "vllm bench serve"
    input_lens: list[_Tokens] = Field(min_length=1)
    output_lens: list[_Tokens]
    ttfts: list[float | None]
    latencies: list[float | None] | None = None
    itls: list[list[float]]
    errors: list[str | None]
    start_times: list[float] | None = None
    request_rate: float = Field(math.inf, gt=0, allow_inf_nan=True)
    burstiness: float = Field(1.0, gt=0, allow_inf_nan=True)
    max_concurrency: int | None = Field(None, ge=1)
    ramp_up_strategy: str | None = None


@dataclass(frozen=True)
class AiperfExport:
    """`profile_export.jsonl`. It does not name its load, which only its times show."""

    trace: Trace
    """At the recorded times, without the warm-up."""
    first_start_ns: int
    most_in_flight: int
    is_closed_loop: bool


def vllm_result_in(path: Path) -> dict[str, Any] | None:
    """The result of a whole benchmark run, if that is what the file holds, under vLLM's keys."""
    runs = first_records(path, 2)
    if runs and is_report(runs[0]):
        runs = [run for report in runs for run in _guidellm_results(path, report)]
    if not runs or _RESULT_KEYS.isdisjoint(runs[0]):
        return None
    if "input_lens" not in runs[0]:
        raise InputError(
            f"{path} is a benchmark summary, with no single requests to replay. Run vllm bench "
            "serve with --save-detailed, or give AIPerf's profile_export.jsonl."
        )
    if len(runs) > 1:
        raise InputError(f"{path} holds several benchmark runs. Save the one to replay on its own.")
    return runs[0]


def _guidellm_results(path: Path, report: Mapping[str, Any]) -> list[dict[str, Any]]:
    benchmarks = read_benchmarks(str(path), report)
    if any(benchmark.totals.successful and benchmark.is_sampled for benchmark in benchmarks):
        raise InputError(
            f"{path} keeps only a sample of its requests, which cannot be replayed. "
            "Have GuideLLM save all of them."
        )
    return [benchmark.as_vllm_result(with_failures=True) for benchmark in benchmarks]


def refuse_unrecorded_times(name: str, document: Mapping[str, Any]) -> None:
    if document.get("request_rate") == "trace":
        raise InputError(
            f"{name} was sent at the times of a trace, which it does not record. "
            "Benchmark with --request-rate or --max-concurrency."
        )


def read_vllm_result(path: Path, document: Mapping[str, Any]) -> Trace:
    refuse_unrecorded_times(str(path), document)
    result = validated(_VllmResult, document, f"{path}: ")
    count = len(result.input_lens)
    for name, values in vars(result).items():
        if isinstance(values, list) and len(values) != count:
            raise InputError(f"{path} has {count} input_lens but {len(values)} {name}.")
    inputs, outputs = np.array(result.input_lens), np.array(result.output_lens)
    # The gaps are between streamed chunks, which may hold several tokens, so only their sum counts.
    ttft_s = np.array(result.ttfts, float)
    e2e_s = np.array(result.latencies or ttft_s + [sum(gaps) for gaps in result.itls], float)
    if result.ramp_up_strategy and not result.start_times:
        raise InputError(f"{path} ramps its rate up, but has no start_times. Run it at one rate.")
    unpaced = math.isinf(result.request_rate) and not result.ramp_up_strategy
    # In a closed loop a request starts when another ends, which the simulation predicts.
    recorded = None if unpaced and result.max_concurrency else result.start_times
    starts_s = np.array(recorded or [0.0] * count)
    workload = Workload(starts_s - starts_s.min(), inputs, outputs, result.max_concurrency)
    if not recorded and not unpaced:
        workload = at_rate(workload, result.request_rate, min(result.burstiness, 1e9))
    return _trace(path, result.saved_by, workload, ttft_s, e2e_s, result.errors)


def read_aiperf(table: InputTable) -> Trace:
    export = read_aiperf_export(table)
    trace, workload = export.trace, export.trace.workload
    if not export.is_closed_loop:
        return replace(trace, times="sent at its recorded times, not as a closed loop")
    at_once = np.zeros(len(workload))
    workload = replace(workload, arrival_s=at_once, concurrency=export.most_in_flight)
    return replace(trace, workload=workload, times="a closed loop, as its times show")


def read_aiperf_export(table: InputTable) -> AiperfExport:
    starts_ns = table.integers("metadata.request_start_ns", low=0)
    errors = table.texts("error.message", blank="")
    cancelled = table.booleans("metadata.was_cancelled", blank=False)
    errors = ["cancelled" if gone else error for error, gone in zip(errors, cancelled, strict=True)]
    served = np.array([not error for error in errors])
    inputs, outputs = (
        _aiperf_tokens(table, f"{side}_sequence_length", served) for side in ("input", "output")
    )
    workload = Workload((starts_ns - starts_ns.min()) / 1e9, inputs, outputs)
    # A run without streaming has no time to the first token.
    ttft_s = _aiperf_seconds(table, "time_to_first_token")
    e2e_s = _aiperf_seconds(table, "request_latency")
    trace = _trace(table.path, "AIPerf", workload, ttft_s, e2e_s, errors)
    phases = np.array(table.texts("metadata.benchmark_phase", blank="profiling"))
    if not len(timed := np.flatnonzero(phases != "warmup")):
        raise InputError(f"{table.path} holds warm-up requests only. Give a finished run.")
    # A client is taken from when its request is issued until the response is closed.
    issued_ns = table.floats("metadata.credit_issued_ns", blank=np.nan, low=0)
    closed_ns = table.floats("metadata.request_end_ns", blank=np.nan, low=0)
    issued_ns = np.where(np.isnan(issued_ns), starts_ns, issued_ns)
    closed_ns = np.where(np.isnan(closed_ns), starts_ns + np.nan_to_num(e2e_s) * 1e9, closed_ns)
    starts, ends = np.sort(issued_ns[timed]), np.sort(closed_ns[timed])
    in_flight = np.arange(1, len(timed) + 1) - np.searchsorted(ends, starts, "right")
    most = int(in_flight.max(initial=1))
    return AiperfExport(
        trace.take(timed[np.argsort(starts_ns[timed], kind="stable")]),
        int(starts_ns[timed].min()),
        most,
        _is_closed_loop(starts, ends, most),
    )


def _is_closed_loop(starts: Floats, ends: Floats, clients: int) -> bool:
    """Whether the clients began together, and then sent a request whenever one ended.

    `starts` and `ends` are each sorted. Steady arrivals also keep the number in flight near its
    peak, so it takes more than short pauses to tell.
    """
    if clients >= len(starts):
        return False
    pauses, gaps = starts[clients:] - ends[:-clients], np.diff(starts)
    if np.quantile(pauses, 0.75) >= _TURNAROUND * np.mean(ends - starts):
        return False
    if clients == 1:  # Sent by the clock, the starts would be more regular than the pauses.
        return bool(gaps.std() >= pauses.std())
    return bool(gaps[: clients - 1].mean() < gaps[clients - 1 :].mean() / 2)


def _aiperf_tokens(table: InputTable, metric: str, served: NDArray[np.bool_]) -> Ints:
    name = f"metrics.{metric}.value"
    if name not in table and served.any():
        raise table.missing(name)
    values = table.floats(name, blank=np.nan, low=0, high=MAX_TOKENS, whole=True)
    table.check(name, np.isnan(values) & served, "is blank in a request that did not fail")
    return np.nan_to_num(values).astype(np.int64)


def _aiperf_seconds(table: InputTable, metric: str) -> Floats:
    name = f"metrics.{metric}.unit"
    units = table.texts(name, blank="ms")
    table.check(name, np.array([unit not in PER_SECOND for unit in units]), "is not a unit of time")
    values = table.floats(f"metrics.{metric}.value", blank=np.nan, low=0)
    return values / np.array([PER_SECOND[unit] for unit in units], np.float64)


def _trace(
    path: Path,
    name: str,
    workload: Workload,
    ttft_s: Floats,
    e2e_s: Floats,
    errors: Sequence[str | None],
) -> Trace:
    """A failed request keeps its row, with no output. A run that mostly failed is refused."""
    outputs = workload.output_tokens
    failed = np.array([bool(error) for error in errors]) | (outputs == 0)
    if failed.mean() > 0.5:
        # A traceback's last line names its cause.
        causes = Counter(
            lines[-1] for error in errors if (lines := (error or "").strip().splitlines())
        )
        cause = f", most often with {causes.most_common(1)[0][0][:120]!r}" if causes else ""
        raise InputError(
            f"{path} is a failed run: {failed.sum():,} of its {len(failed):,} requests failed or "
            f"returned no tokens{cause}. Run the benchmark again."
        )
    outputs[failed] = 0
    ttft_s, e2e_s = np.where(failed, np.nan, ttft_s), np.where(failed, np.nan, e2e_s)
    tpot_s = (e2e_s - ttft_s) / np.where(outputs > 1, outputs - 1, np.nan)
    return Trace(workload, name, Measured(ttft_s, tpot_s, e2e_s))
