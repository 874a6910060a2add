"""From result files, and the flags that complete them, to the runs of a fit."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan
from pathlib import Path
from typing import Any

from servesim.calibration.cases import FITTED, SCORED, read_cases
from servesim.calibration.results.aiperf import (
    is_aiperf_request,
    is_aiperf_summary,
    read_aiperf_requests,
    read_aiperf_summary,
)
from servesim.calibration.results.bench_serve import is_bench_serve, read_bench_serve
from servesim.calibration.results.guidellm import read_guidellm
from servesim.calibration.results.repeats import add_once
from servesim.calibration.results.result import MAX_RUNS, BenchRun, check_size
from servesim.calibration.results.server import plain_flags, server_of
from servesim.errors import InputError
from servesim.files.guidellm import is_report
from servesim.files.streams import read_start
from servesim.files.tabular import first_records
from servesim.options.fitting import Benchmarked
from servesim.options.server import Server
from servesim.workload.load import build_workload
from servesim.workload.requests import Workload

STATISTICS = (
    ("mean_ttft_ms", "median_ttft_ms"),
    ("mean_tpot_ms", "median_tpot_ms", "mean_e2el_ms"),
)
"""The statistics of prefill and of decoding. A fit takes the first of each that a run has."""
TAIL = "p99_ttft_ms"

_OTHER_EXPORTS = {
    "Metric,": "AIPerf's CSV. Give its profile_export_aiperf.json or profile_export.jsonl",
    "Run Info,": "GuideLLM's CSV. Give its benchmarks.json",
}
"""By how they start. They repeat a part of what the run's JSON file holds."""


@dataclass(frozen=True)
class MeasuredRun:
    """Latencies at the client, with NaN for one that the result does not give."""

    name: str
    server: Server
    workload: Workload
    measured_ms: tuple[float, float]
    statistics: tuple[str, str] = ("mean_ttft_ms", "mean_tpot_ms")
    """Which of `STATISTICS` those are."""
    notes: tuple[str, ...] = ()
    p99_ttft_ms: float = nan

    @property
    def targets_ms(self) -> dict[str, float]:
        """What a fit aims at, by its key in a run's metrics: TTFT, TPOT and TTFT's tail."""
        return dict(zip(self.statistics, self.measured_ms, strict=True)) | {TAIL: self.p99_ttft_ms}


def read_runs(paths: Sequence[Path], flags: Benchmarked) -> list[MeasuredRun]:
    results: list[BenchRun] = []
    for path in paths:
        for result in _results(path, flags):
            add_once(results, result)
            check_size(len(results), sum(len(result.workload) for result in results))
    if not any(result.uses_length_spread for result in results):
        flags.refuse("length_spread", because="without a summary from vllm bench serve")
    return [_completed(result, flags) for result in results]


def _results(path: Path, flags: Benchmarked) -> Iterator[BenchRun]:
    records = first_records(path, MAX_RUNS + 1)
    if not records or "case" in records[0]:
        yield from _cases(path)
    elif is_aiperf_request(records[0]):
        yield read_aiperf_requests(path, flags.concurrency)
    else:
        for number, record in enumerate(records, 1):
            yield from _of_record(f"{path} #{number}" if records[1:] else str(path), record, flags)
            check_size(len(records), 0)


def _of_record(name: str, record: dict[str, Any], flags: Benchmarked) -> list[BenchRun]:
    if is_bench_serve(record):
        return [read_bench_serve(name, record, flags.length_spread)]
    if is_aiperf_summary(record):
        return [read_aiperf_summary(name, record, flags.concurrency)]
    if is_report(record):
        return read_guidellm(name, record)
    raise InputError(
        f"{name} is no benchmark result. Give one from vllm bench serve, SGLang's bench_serving, "
        "AIPerf or GuideLLM, or a CSV of cases as for servesim validate."
    )


def _cases(path: Path) -> Iterator[BenchRun]:
    for start, kind in _OTHER_EXPORTS.items():
        if read_start(path).startswith(start):
            raise InputError(f"{path} is {kind}.")
    cases = read_cases(path)
    check_size(len(cases), sum(case.traffic_options["num_requests"] for case in cases))
    for case in cases:
        name = f"{path} case {case.name}"
        try:
            workload = build_workload(case.traffic)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        latencies_ms = {SCORED[name][1]: case.measured[SCORED[name][0]] for name in FITTED}
        settings = case.server_options | {"concurrency": workload.concurrency}
        ids = frozenset([repr(case)])
        yield BenchRun(name, workload, latencies_ms, settings, ids=ids, is_case=True)


def _completed(result: BenchRun, flags: Benchmarked) -> MeasuredRun:
    if result.unusable:
        raise InputError(f"{result.name} {result.unusable}.")
    known = {key: value for key, value in result.latencies_ms.items() if value and value > 0}
    first, second = (next((key for key in keys if key in known), keys[0]) for keys in STATISTICS)
    measured_ms = known.get(first, nan), known.get(second, nan)
    if all(map(isnan, measured_ms)):
        raise InputError(f"{result.name} has no measured TTFT or TPOT, so there is nothing to fit.")
    try:
        given, notes = plain_flags(result, flags.given())
        server = server_of(result, given)
    except InputError as error:
        raise InputError(f"{result.name}: {error}") from None
    return MeasuredRun(
        result.name,
        server,
        result.workload,
        measured_ms,
        (first, second),
        (*result.notes, *notes),
        known.get(TAIL, nan),
    )
