"""The terminal report of one run."""

from collections.abc import Iterator, Mapping

from rich.table import Table

from servesim.analysis.latency import PERCENTILES
from servesim.analysis.simulation import Simulation
from servesim.cli.terminal import console, facts, figure, table

GIB = 2**30
MOST_REPLICAS = 16
_LATENCIES = {"TTFT": "ttft", "TPOT": "tpot", "ITL": "itl", "E2E": "e2el"}


def print_report(run: Simulation) -> None:
    output = console()
    output.print(run.deployment.title, style="bold")
    output.print("", facts(_load(run)))
    if run.metrics["completed"]:
        output.print("", _latencies(run))
    output.print("", facts(_resources(run)))
    if len(run.replicas) > 1:
        output.print("", _replicas(run))


def _load(run: Simulation) -> Iterator[tuple[str, str]]:
    metrics = run.metrics
    yield "Requests", f"{metrics['completed']:,} completed in {figure(run.duration_s)} s"
    for status, count in run.rejections.items():
        yield "", f"{count:,} {status}"
    yield "Tokens", f"{metrics['total_input_tokens']:,} in, {metrics['total_output_tokens']:,} out"
    rate = metrics["output_throughput"]
    yield (
        "Throughput",
        f"{figure(metrics['request_throughput'])} requests/s, {figure(rate)} output tokens/s "
        f"({figure(rate / run.deployment.gpus)} per GPU)",
    )


def _latencies(run: Simulation) -> Table:
    statistics = ("mean", *PERCENTILES)
    rows = table("Latency (ms)", *statistics)
    for label, name in _LATENCIES.items():
        rows.add_row(label, *(figure(run.metrics[f"{s}_{name}_ms"]) for s in statistics))
    return rows


def _resources(run: Simulation) -> Iterator[tuple[str, str]]:
    metrics, memory = run.metrics, run.memory
    parts = {"weights": memory.weights, "KV": memory.kv_pool}
    parts |= {"activations": memory.activations + memory.runtime, "unused": memory.unused}
    sizes = ", ".join(f"{name} {size / GIB:,.1f}" for name, size in parts.items() if size > 0)
    yield "GPU memory", f"{memory.total / GIB:.1f} GiB: {sizes}"
    yield (
        "KV capacity",
        f"{run.kv_capacity_tokens:,} tokens per replica, {run.replicas['peak_kv_use'].max():.0%} "
        f"used at peak, {metrics['preemptions']:,} preemptions",
    )
    if hits := metrics["prefix_hit_tokens"]:
        yield "Prefix hits", f"{hits:,} tokens, {hits / metrics['total_input_tokens']:.1%} of input"
    if metrics["completed"]:
        yield "Kernel time", _shares(run.breakdown.by_op)
        yield "Timings", _shares(run.breakdown.by_source)
        yield "Host time", f"{run.breakdown.host_share:.0%} of step time, with the GPU waiting"


def _replicas(run: Simulation) -> Table:
    rows = table("Replica", "requests", "busy", "queue", "KV use", "hit rate", "transfer ms")
    for pool, replicas in run.replicas.groupby("pool", sort=False):
        named = {f"{pool} {row['replica']}": row for _, row in replicas.iterrows()}
        if len(named) > MOST_REPLICAS:
            named = {
                f"{pool}, {name} of {len(named)}": replicas.agg(name, numeric_only=True)
                for name in ("min", "mean", "max")
            }
        for name, row in named.items():
            rows.add_row(
                name,
                f"{row['requests']:,.0f}",
                f"{row['busy']:.0%}",
                f"{row['mean_queue']:,.1f}",
                f"{row['mean_kv_use']:.0%}",
                f"{row['hit_rate']:.0%}",
                figure(row["mean_transfer_ms"] or None),
            )
    return rows


def _shares(shares: Mapping[str, float]) -> str:
    ranked = sorted(shares.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {share:.0%}" for name, share in ranked if share)
