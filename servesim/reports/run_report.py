"""The terminal report of one run."""

from collections.abc import Iterator, Sequence
from math import isnan
from typing import TYPE_CHECKING

from rich.table import Table

from servesim.engine import Role
from servesim.reports import run_tables
from servesim.reports.text import (
    LABEL_WIDTH,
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
from servesim.results.columns import selected
from servesim.results.latency import STATISTICS
from servesim.results.replicas import fleet_sizes
from servesim.results.sessions import session_figures
from servesim.results.simulation import RunResult
from servesim.units import GIB

if TYPE_CHECKING:
    import pandas as pd

_LATENCIES = {"TTFT": "ttft", "TPOT": "tpot", "ITL": "itl", "E2E": "e2el"}
_LIMITS = {
    "token_budget": "the token budget",
    "compute": "GPU compute",
    "request_slots": "request slots",
    "kv_pool": "KV memory",
    "adapter_slots": "adapter slots",
    "queue_limit": "the queue limit",
    "startup": "the start-up time",
    "link": "the KV link",
    "batch_wait": "batching of prefills",
    "front_end": "the front end",
}
_TIERS = {"gpu": "the GPU", "cpu": "CPU memory", "disk": "disk", "shared": "the shared tier"}
_STREAMING_RISK = 9000
"""Chunks a second at which the slowest measured API servers top out."""

Facts = Iterator[tuple[str, str]]


def print_report(run: RunResult, left_out_of_timeline: Sequence[str] = ()) -> None:
    show(run.deployment.spec.title, style="bold")
    timeline = [("Timeline", " ".join(left_out_of_timeline))] if left_out_of_timeline else []
    for section in (*_sections(run), [("Note", note) for note in run.notes], timeline):
        shown = section if isinstance(section, Table) else facts(section, LABEL_WIDTH)
        if shown.rows:
            show("", shown)


def _sections(run: RunResult) -> Iterator[Table | Facts]:
    completed = run.metrics["completed"]
    yield _load(run)
    yield _attainment_and_cost(run)
    if completed:
        yield _latencies(run)
        yield _tails(run)
        if run.trace.scraped and run.versus_measured is not None:
            yield _scraped(run.versus_measured)
    if run.classes:
        yield run_tables.class_table(run.classes)
        if run.meets_slo is not None:
            yield run_tables.class_limits_table(run.classes)
    if run.workload.sessions:
        yield _sessions(run)
        if len(run.session_columns["session"]) <= run_tables.MOST_ROWS:
            yield run_tables.session_table(run.session_columns)
    yield _waiting(run)
    yield _resources(run)
    yield _power(run)
    if completed and len(run.replica_columns["replica"]) > 1:
        yield run_tables.replica_table(run)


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
        gpus = round(run.mean_gpus, 1)
        per_gpu = f", {figure(rate / run.mean_gpus)} on each of {gpus:,g} GPUs" if gpus != 1 else ""
        yield "Throughput", f"{figure(rate)} output tokens/s{per_gpu}"
        yield "", f"80% interval: {_interval(run, 'output_throughput')}"
        last = run.cluster.pools[-1]
        servers = run.mean_serving(last.role) * last.ranks
        if rate / servers / last.settings.stream_interval > _STREAMING_RISK:
            yield "", "Some API servers cannot stream this fast. Raise --stream-interval."
    if hours := metrics["gpu_hours"]:
        yield "GPU-hours", figure(hours) if hours >= 0.1 else f"{hours:.5f}"


def _power(run: RunResult) -> Facts:
    if not (power := run.power):
        return
    total = f", {figure(power.total_w / 1e3)} kW in all" if run.mean_gpus > 1.05 else ""
    yield "Power", f"{figure(power.gpu_w)} W a GPU{total}"
    if len(pools := power.gpu_w_by_pool) > 1:
        yield "", ", ".join(f"{name} {figure(watts)} W" for name, watts in pools.items())
    if per_token_j := run.metrics["energy_j_per_token"]:
        yield "Energy", f"{figure(per_token_j)} J per output token"
        watts, joules = _interval(run, "power_w"), _interval(run, "energy_j_per_token")
        yield "", f"80% intervals: {watts} W, {joules} J"


def _attainment_and_cost(run: RunResult) -> Facts:
    metrics = run.metrics
    if (met := metrics["slo_attainment"]) is not None:
        within = "the limits of their class" if run.classes else limits(run.slo)
        yield "Attainment", f"{attainment(met)} of all requests meet {within}"
        yield "Goodput", f"{figure(metrics['request_goodput'])} requests/s"
    if (per_million := metrics["cost_per_million_output_tokens"]) is not None:
        hourly = (run.cost or 0) / run.duration_s * 3600
        yield "Cost", f"{money(per_million)} per million output tokens, {money(hourly)} an hour"
    for name, (_, pool, _) in run.pools.items():
        if pool.scaling and run.duration_s:
            yield "Autoscaling", (f"{name}: " if run.cluster.link else "") + _scaling(run, name)


def _scaling(run: RunResult, name: Role) -> str:
    own = selected(run.replica_columns, run.replica_columns["pool"] == name)
    fewest, most = fleet_sizes(run.pools[name].records.lifetimes, run.outcomes.end_ps)
    held_s, starting_s = ((own[end] - own["started_s"]).sum() for end in ("stopped_s", "ready_s"))
    sizes = f"{fewest:,} to {most:,} replicas, {figure(held_s / run.duration_s)} on average"
    return f"{sizes}; starting them took {percent(starting_s / held_s)} of its GPU-hours"


def _sessions(run: RunResult) -> Facts:
    found = session_figures(run.session_columns)
    yield "Sessions", f"{found['count']:,}, of which {found['completed']:,} completed every request"
    if found["completed"]:
        times = (f"{name} {figure(found[f'{name}_duration_s'])}" for name in STATISTICS)
        yield "", f"duration, with pauses: {', '.join(times)} s"


def _latencies(run: RunResult) -> Table:
    rows = table("Latency, ms", *STATISTICS, "80% interval of mean")
    versus = run.versus_measured if run.measured else None
    for label, name in _LATENCIES.items():
        keys = _keys(name)
        if versus is not None and keys[0] in versus.index:
            _add_versus(rows, versus.loc[keys], label, "measured", _interval(run, keys[0]))
        else:
            rows.add_row(label, *(figure(run.metrics[k]) for k in keys), _interval(run, keys[0]))
    return rows


def _scraped(versus: "pd.DataFrame") -> Table:
    rows = table("In the server's buckets, ms", *STATISTICS)
    for label, name in _LATENCIES.items():
        if _keys(name)[0] in versus.index:
            _add_versus(rows, versus.loc[_keys(name)], label, "scraped")
    return rows


def _keys(latency: str) -> list[str]:
    return [f"{statistic}_{latency}_ms" for statistic in STATISTICS]


def _add_versus(rows: Table, versus: "pd.DataFrame", label: str, source: str, *more: str) -> None:
    rows.add_row(label, *map(figure, versus["predicted"]), *more)
    rows.add_row(f"  {source}", *map(figure, versus["measured"]))
    errors = ("-" if isnan(error) else f"{error:+.0%}" for error in versus["error"])
    rows.add_row("  error", *errors, style="dim")


def _tails(run: RunResult) -> Facts:
    for label, name in _LATENCIES.items():
        tails = {tail: _interval(run, f"{tail}_{name}_ms") for tail in ("p90", "p99")}
        ends = [f"{tail} {interval}" for tail, interval in tails.items() if interval]
        if ends:
            yield f"{label} tail", f"80% intervals: {', '.join(ends)} ms"


def _interval(run: RunResult, key: str) -> str:
    return " to ".join(map(figure, run.intervals.get(key, ())))


def _waiting(run: RunResult) -> Facts:
    if parts := {name.replace("_", " "): ms for name, ms in run.ttft_split_ms.items()}:
        if not run.cluster.link:
            del parts["transfer"]
        yield "Mean TTFT", " + ".join(f"{name} {figure(ms)}" for name, ms in parts.items()) + " ms"
    if found := run.bottleneck:
        where = f" of the {found.pool} pool" if run.cluster.link and found.limit != "link" else ""
        effect = f"requests waited {figure(found.mean_wait_ms)} ms on average"
        if found.limit == "queue_limit":
            effect = f"{percent(run.metrics['shed'] / len(run.workload))} of requests were shed"
        yield "Limit", f"{_LIMITS[found.limit]}{where}: {effect}"
        yield "", found.remedy
    elif run.duration_s:
        yield "Limit", "none held requests back for long"


def _resources(run: RunResult) -> Facts:
    metrics, memory = run.metrics, run.memory
    parts = {"weights": memory.weights, "KV": memory.kv_pool}
    parts |= {"engine": memory.overhead, "unused": memory.unused}
    sizes = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in parts.items() if size > 0)
    yield "GPU memory", f"{memory.total / GIB:.1f} GiB: {sizes}"
    main = selected(run.replica_columns, run.replica_columns["pool"] != "prefill")
    replica = "decode replica" if run.cluster.link else "replica"
    use = f", {percent(main['peak_kv_use'].max())} used at peak" if metrics["completed"] else ""
    yield "KV capacity", f"{run.kv_capacity_tokens:,} tokens per {replica}{use}"
    if not metrics["completed"]:
        yield "Context", f"at most {run.cluster.pools[-1].settings.max_model_len:,} tokens"
        return
    if metrics["preemptions"]:
        yield "Preemptions", f"{metrics['preemptions']:,}"
    if hits := metrics["prefix_hit_tokens"]:
        yield "Prefix hits", f"{hits:,} tokens, {hits / metrics['total_input_tokens']:.1%} of input"
        if (tiers := run.outcomes.hits_by_tier())["gpu"] < hits:
            yield "", "from " + shares({_TIERS[tier]: own / hits for tier, own in tiers.items()})
    yield "Kernel time", shares(run.breakdown.by_op)
    yield "Timings", shares(run.breakdown.by_source)
    yield "Host time", f"{percent(run.breakdown.host_share)} of step time, with the GPU waiting"
