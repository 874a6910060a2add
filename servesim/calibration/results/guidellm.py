"""The runs in a GuideLLM report."""

from collections.abc import Mapping
from dataclasses import replace
from math import inf
from pathlib import Path
from typing import Any

from servesim.calibration.results.result import BenchRun, Lengths, check_served, of_trace, rebuilt
from servesim.errors import InputError
from servesim.files.guidellm import Benchmark, read_benchmarks
from servesim.workload.benchmarks import read_vllm_result

MAX_CUT_OFF_SHARE = 0.2
"""Requests that the end of a run cut off loaded the server, but their lengths are not known."""


def read_guidellm(name: str, record: Mapping[str, Any]) -> list[BenchRun]:
    """A sweep overloads the server on purpose, so one load that fails does not refuse the rest."""
    benchmarks = read_benchmarks(name, record)
    runs, faults = [], []
    for number, benchmark in enumerate(benchmarks, 1):
        label = f"{name} #{number}" if benchmarks[1:] else name
        try:
            notes = _check_finished(label, benchmark)
        except InputError as fault:
            faults.append(fault)
        else:
            run = _of_benchmark(label, benchmark)
            runs.append(replace(run, notes=notes + run.notes))
    if not runs:
        raise faults[0]
    left_out = (f"another load is left out. {str(fault).rstrip('.')}" for fault in faults)
    return [replace(runs[0], notes=(*runs[0].notes, *left_out)), *runs[1:]]


def _check_finished(name: str, benchmark: Benchmark) -> tuple[str, ...]:
    totals = benchmark.totals
    ended = totals.successful + totals.errored
    sent = ended + totals.incomplete
    cut_off = f"{totals.incomplete:,} of its {sent:,} requests were cut off by the run's end"
    if totals.incomplete > MAX_CUT_OFF_SHARE * sent:
        raise InputError(
            f"{name} is too short for its load: {cut_off}. Run it for longer, or limit the "
            "number of requests in place of the time."
        )
    notes = check_served(name, totals.successful, ended)
    return (*notes, f"{cut_off}, and are left out") if totals.incomplete else notes


def _of_benchmark(name: str, benchmark: Benchmark) -> BenchRun:
    if benchmark.is_sampled:
        run = _of_metrics(name, benchmark)
    else:
        requests = benchmark.as_vllm_result(with_failures=False)
        run = of_trace(name, read_vllm_result(Path(name), requests))
    settings: dict[str, Any] = {"concurrency": benchmark.strategy.clients}
    if benchmark.backend.startswith("vllm_python"):  # It runs vLLM in its own process.
        settings["engine"] = "vllm"
    ids = frozenset(filter(None, [benchmark.id_]))
    return replace(run, settings=settings, served_model=benchmark.model, ids=ids)


def _of_metrics(name: str, benchmark: Benchmark) -> BenchRun:
    metrics, strategy, count = benchmark.metrics, benchmark.strategy, benchmark.totals.successful
    lengths = metrics.prompt_token_count, metrics.output_token_count
    if not all(tokens.mean for tokens in lengths):
        raise InputError(f"{name} has no counts of tokens. Give a text generation benchmark.")
    inputs, outputs = (Lengths.around(tokens.mean, tokens.std_dev, count) for tokens in lengths)
    burstiness = inf if strategy.type_ == "constant" else 1
    run = BenchRun(
        name,
        rebuilt(count, inputs, outputs, strategy.clients, strategy.rate or inf, burstiness),
        {
            "mean_ttft_ms": metrics.time_to_first_token_ms.mean,
            "p99_ttft_ms": metrics.time_to_first_token_ms.p99,
            "mean_tpot_ms": metrics.inter_token_latency_ms.mean,
            "mean_e2el_ms": metrics.request_latency.mean * 1e3,
        },
        notes=("it keeps only a sample of its requests, so they are rebuilt from its means",),
    )
    if strategy.is_steady:
        return run
    reason = "has a load that varies, and only a sample of its requests. Save all of them"
    return replace(run, unusable=reason)
