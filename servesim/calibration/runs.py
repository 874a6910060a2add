"""From result files, and the flags that complete them, to the runs of a fit."""

import re
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from math import isnan, nan
from pathlib import Path
from typing import Any

from servesim.calibration.cases import read_cases
from servesim.calibration.results.aiperf import read_aiperf_requests, read_aiperf_summary
from servesim.calibration.results.bench_serve import is_vllm_summary, read_bench_serve
from servesim.calibration.results.result import MAX_RUNS, BenchRun, check_size
from servesim.deployment.spec import resolve
from servesim.errors import InputError
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.files.tabular import first_records
from servesim.options.base import flag
from servesim.options.fitting import Benchmarked
from servesim.options.server import Server
from servesim.workload.load import build_workload
from servesim.workload.requests import Workload

STATISTICS = (
    ("mean_ttft_ms", "median_ttft_ms"),
    ("mean_tpot_ms", "median_tpot_ms", "mean_e2el_ms"),
)
"""The statistics of prefill and of decoding. A fit takes the first of each that a run has."""

_SERVED_NAME = re.compile(
    r"(?:meta-)?(?P<model>.*?)(?:-(?:instruct|chat|hf|v0\.1|\d{4}))*(?:-(?:nv|mx)?(?P<quant>fp[48]))?"
)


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


def read_runs(paths: Sequence[Path], flags: Benchmarked) -> list[MeasuredRun]:
    runs: list[MeasuredRun] = []
    names: dict[Hashable, str] = {}
    requests = 0
    for result in _results(paths, flags):
        requests += len(result.workload)
        check_size(len(runs) + 1, requests)
        runs.append(run := _completed(result, flags))
        # A run that is left out must not stay in the fit under another name.
        identity = result.identity or (str(run.measured_ms), len(run.workload))
        if identity in names:
            raise InputError(f"{names[identity]} and {run.name} are the same run. Give it once.")
        names[identity] = run.name
    return runs


def _results(paths: Sequence[Path], flags: Benchmarked) -> Iterator[BenchRun]:
    spread_used = False
    for path in paths:
        records = first_records(path, MAX_RUNS + 1)
        if not records or "case" in records[0]:
            yield from _cases(path)
        elif "metadata" in records[0] and "metrics" in records[0]:
            yield read_aiperf_requests(path, flags.concurrency)
        else:
            check_size(len(records), 0)
            for number, record in enumerate(records, 1):
                spread_used |= is_vllm_summary(record)
                yield _of_record(f"{path} #{number}" if records[1:] else str(path), record, flags)
    if not spread_used:
        flags.refuse("length_spread", because="without a summary from vllm bench serve")


def _of_record(name: str, record: dict[str, Any], flags: Benchmarked) -> BenchRun:
    if "total_input_tokens" in record or "input_lens" in record:
        return read_bench_serve(name, record, flags.length_spread)
    if "request_count" in record or "error_request_count" in record:
        return read_aiperf_summary(name, record, flags.concurrency)
    raise InputError(
        f"{name} is no benchmark result. Give one from vllm bench serve, SGLang's bench_serving "
        "or AIPerf, or a CSV of cases as for servesim validate."
    )


def _cases(path: Path) -> Iterator[BenchRun]:
    cases = read_cases(path)
    check_size(len(cases), sum(case.traffic_options["num_requests"] for case in cases))
    for case in cases:
        name = f"{path} case {case.name}"
        try:
            workload = build_workload(case.traffic)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        latencies_ms = {"mean_ttft_ms": case.ttft_ms, "mean_tpot_ms": case.tpot_ms}
        settings = case.server_options | {"concurrency": workload.concurrency}
        yield BenchRun(name, workload, latencies_ms, settings, identity=repr(case))


def _completed(result: BenchRun, flags: Benchmarked) -> MeasuredRun:
    known = {key: value for key, value in result.latencies_ms.items() if value and value > 0}
    first, second = (next((key for key in keys if key in known), keys[0]) for keys in STATISTICS)
    measured_ms = known.get(first, nan), known.get(second, nan)
    if all(map(isnan, measured_ms)):
        raise InputError(f"{result.name} has no measured TTFT or TPOT, so there is nothing to fit.")
    try:
        server = _server(result, flags.given())
    except InputError as error:
        raise InputError(f"{result.name}: {error}") from None
    return MeasuredRun(
        result.name, server, result.workload, measured_ms, (first, second), result.notes
    )


def _server(result: BenchRun, given: dict[str, Any]) -> Server:
    for name, value in result.settings.items():
        if name in given and str(given[name]).lower() != str(value).lower():
            raise _contradiction(name, given[name], value or "none")
    options = {**result.likely, **result.settings, **given}
    if result.served_model:
        options = _named_model(result.served_model, given) | options
    return resolve(Server.taken_from(options), lenient=True).server()


def _named_model(served: str, given: dict[str, Any]) -> dict[str, str]:
    """A server may call its model anything, so only a bundled model's name counts."""
    model, quant = _parse_name(served)
    flagged = _parse_name(given.get("model", ""))[0]
    if model and flagged and model != flagged:
        raise _contradiction("model", given["model"], served)
    if quant and quant not in given.get("quant", quant):
        raise _contradiction("quant", given["quant"], served)
    if not (model or "model" in given):
        raise InputError(f"its model, {served}, is not a bundled one. Give --model.")
    if quant and "quant" not in given and (flagged or "model" not in given):
        raise InputError(f"its model, {served}, is quantised. Name the format with --quant.")
    return {"model": model} if model else {}


def _parse_name(name: str) -> tuple[str | None, str | None]:
    """The bundled model, and the precision, in a name such as `meta-llama/Llama-3.1-405B-FP8`."""
    parts = _SERVED_NAME.fullmatch(Path(" ".join(name[-200:].split())).name.lower())
    assert parts
    return parts["model"] if parts["model"] in bundled(MODEL_SPECS) else None, parts["quant"]


def _contradiction(name: str, given: object, stated: object) -> InputError:
    return InputError(
        f"{flag(name)} is {given}, but the file says {stated}. Correct the flag or leave it out."
    )
