"""The terminal report of one run."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pandas as pd
from rich.table import Table

from servesim.reports.text import (
    attainment,
    facts,
    figure,
    limits,
    money,
    percent,
    shares,
    show,
    table,
)
from servesim.results.latency import PERCENTILES
from servesim.results.simulation import RunResult
from servesim.units import GIB

MOST_REPLICAS = 16
_STATISTICS = ("mean", *PERCENTILES)
_LATENCIES = {"TTFT": "ttft", "TPOT": "tpot", "ITL": "itl", "E2E": "e2el"}
_LIMITS = {
    "token_budget": "the token budget",
    "compute": "GPU compute",
    "request_slots": "request slots",
    "kv_pool": "KV memory",
    "link": "the KV link",
    "batch_wait": "batching of prefills",
    "front_end": "the front end",
}
_LABEL_WIDTH = 11
_STREAMING_RISK = 9000
"""Chunks a second at which the slowest measured API servers top out."""

Facts = Iterator[tuple[str, str]]


def print_report(run: RunResult, left_out_of_timeline: Sequence[str] = ()) -> None:
    show(run.deployment.spec.title, style="bold")
    show("", facts(_load(run), _LABEL_WIDTH))
    if judged := [*_attainment(run), *_cost(run)]:
        show("", facts(judged, _LABEL_WIDTH))
    if run.metrics["completed"]:
        show("", _latencies(run))
        show("", facts(_tails(run), _LABEL_WIDTH))
        show("", facts(_waiting(run), _LABEL_WIDTH))
    show("", facts(_resources(run), _LABEL_WIDTH))
    if run.metrics["completed"] and len(run.replicas) > 1:
        show("", _replicas(run))
    if notes := run.notes:
        show("", facts([("Note", note) for note in notes], _LABEL_WIDTH))
    if left_out_of_timeline:
        show("", facts([("Timeline", " ".join(left_out_of_timeline))], _LABEL_WIDTH))


def _load(run: RunResult) -> Facts:
    metrics = run.metrics
    completed, rate = metrics["completed"], metrics["output_throughput"]
    yield "Load", run.trace.describe()
    if completed:
        pace = f"{figure(run.duration_s)} s, {figure(metrics['request_throughput'])} per second"
        yield "Requests", f"{completed:,} completed in {pace}"
    else:
        yield "Requests", "none completed"
    for status, count in run.rejections.items():
        yield "", f"{count:,} {status}"
    if completed:
        inputs, outputs = metrics["total_input_tokens"], metrics["total_output_tokens"]
        yield "Tokens", f"{inputs:,} in, {outputs:,} out"
        gpus = run.deployment.spec.gpus
        per_gpu = f", {figure(rate / gpus)} on each of {gpus:,} GPUs" if gpus > 1 else ""
        yield "Throughput", f"{figure(rate)} output tokens/s{per_gpu}"
        yield "", f"80% interval: {_interval(run, 'output_throughput')}"
        last = run.cluster.pools[-1]
        if rate / last.replicas / last.ranks / last.settings.stream_interval > _STREAMING_RISK:
            yield (
                "",
                "Some API servers cannot stream this fast. Raise --stream-interval.",
            )


def _attainment(run: RunResult) -> Facts:
    metrics = run.metrics
    if (met := metrics["slo_attainment"]) is not None:
        yield "Attainment", f"{attainment(met)} of all requests meet {limits(run.slo)}"
        yield "Goodput", f"{figure(metrics['request_goodput'])} requests/s"


def _cost(run: RunResult) -> Facts:
    metrics = run.metrics
    if (per_million := metrics["cost_per_million_output_tokens"]) is not None:
        hourly = (run.cost or 0) / run.duration_s * 3600
        yield "Cost", f"{money(per_million)} per million output tokens, {money(hourly)} an hour"
    if metrics["gpu_hours"]:
        yield "GPU-hours", figure(metrics["gpu_hours"])


def _latencies(run: RunResult) -> Table:
    rows, versus = table("Latency, ms", *_STATISTICS, "80% interval of mean"), run.versus_measured
    for label, name in _LATENCIES.items():
        keys = [f"{statistic}_{name}_ms" for statistic in _STATISTICS]
        if versus is None or keys[0] not in versus.index:
            rows.add_row(
                label, *(figure(run.metrics[key]) for key in keys), _interval(run, keys[0])
            )
            continue
        rows.add_row(label, *map(figure, versus.loc[keys, "predicted"]), _interval(run, keys[0]))
        rows.add_row("  measured", *map(figure, versus.loc[keys, "measured"]))
        errors = ("-" if pd.isna(error) else f"{error:+.0%}" for error in versus.loc[keys, "error"])
        rows.add_row("  error", *errors, style="dim")
    return rows


def _tails(run: RunResult) -> Facts:
    for label, name in _LATENCIES.items():
        tails = {tail: _interval(run, f"{tail}_{name}_ms") for tail in ("p90", "p99")}
        ends = [f"{tail} {interval}" for tail, interval in tails.items() if interval]
        if ends:
            yield f"{label} tail", f"80% intervals: {', '.join(ends)} ms"


def _interval(run: RunResult, key: str) -> str:
    return " to ".join(map(figure, run.intervals.get(key, ())))


def _waiting(run: RunResult) -> Facts:
    parts = {name.replace("_", " "): ms for name, ms in run.ttft_split_ms.items()}
    if not run.cluster.link:
        del parts["transfer"]
    yield "Mean TTFT", " + ".join(f"{name} {figure(ms)}" for name, ms in parts.items()) + " ms"
    if found := run.bottleneck:
        where = f" of the {found.pool} pool" if run.cluster.link and found.limit != "link" else ""
        wait = f"{figure(found.mean_wait_ms)} ms"
        yield "Limit", f"{_LIMITS[found.limit]}{where}: requests waited {wait} on average"
        yield "", found.remedy
    else:
        yield "Limit", "none held requests back for long"


def _resources(run: RunResult) -> Facts:
    metrics, memory = run.metrics, run.memory
    parts = {"weights": memory.weights, "KV": memory.kv_pool}
    parts |= {"engine": memory.overhead, "unused": memory.unused}
    sizes = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in parts.items() if size > 0)
    yield "GPU memory", f"{memory.total / GIB:.1f} GiB: {sizes}"
    main = run.replicas[run.replicas["pool"] != "prefill"]
    replica = "decode replica" if run.cluster.link else "replica"
    use = f", {percent(main['peak_kv_use'].max())} used at peak" if metrics["completed"] else ""
    yield "KV capacity", f"{run.kv_capacity_tokens:,} tokens per {replica}{use}"
    if not metrics["completed"]:
        yield "Context", f"at most {run.cluster.pools[-1].settings.max_model_len:,} tokens"
        return
    if metrics["preemptions"]:
        yield "Preemptions", f"{metrics['preemptions']:,}"
    if hits := metrics["prefix_hit_tokens"]:
        text = f"{hits:,} tokens, {hits / metrics['total_input_tokens']:.1%} of input"
        if loaded := run.records.requests["offload_hit_tokens"].sum():
            text += f"; {percent(loaded / hits)} of them from CPU memory"
        yield "Prefix hits", text
    yield "Kernel time", shares(run.breakdown.by_op)
    yield "Timings", shares(run.breakdown.by_source)
    yield "Host time", f"{percent(run.breakdown.host_share)} of step time, with the GPU waiting"


def _replicas(run: RunResult) -> Table:
    columns: dict[str, Callable[[Any], str]] = {
        "requests": lambda row: f"{row['requests']:,.0f}",
        "busy": lambda row: percent(row["busy"]),
        "queue": lambda row: f"{row['mean_queue']:,.1f}",
        "KV use": lambda row: percent(row["mean_kv_use"]),
    }
    if run.metrics["prefix_hit_tokens"]:
        columns["hit rate"] = lambda row: percent(row["hit_rate"]) if row["hit_rate"] else "-"
    if run.cluster.link:
        columns["transfer ms"] = lambda row: figure(row["mean_transfer_ms"])
    rows = table("Replica".ljust(_LABEL_WIDTH), *columns)
    for pool, replicas in run.replicas.groupby("pool", sort=False):
        if len(replicas) > MOST_REPLICAS:
            named = {
                f"{pool}, {name} of {len(replicas)}": replicas.agg(name, numeric_only=True)
                for name in ("min", "mean", "max")
            }
        else:
            named = {f"{pool} {row['replica']}": row for _, row in replicas.iterrows()}
        for name, row in named.items():
            rows.add_row(name, *(cell(row) for cell in columns.values()))
    return rows
