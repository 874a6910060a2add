"""The plot of one run."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from servesim.analysis import figures
from servesim.analysis.replicas import held_ps
from servesim.analysis.simulation import Simulation
from servesim.engine import PS_PER_S
from servesim.workload.requests import Floats

BINS = 120
MOST_LINES = 16
"""The replicas of a pool that are drawn one by one, beside their mean."""


def plot_run(run: Simulation, path: Path) -> None:
    with figures.new_figure(12, 7.5) as figure:
        figure.suptitle(run.deployment.title)
        (ttft, tpot, ops), (throughput, queue, kv) = figure.subplots(2, 3)
        measured = run.measured
        _distribution(ttft, "TTFT", run.latencies.ttft_ms, measured.ttft_s if measured else None)
        _distribution(tpot, "TPOT", run.latencies.tpot_ms, measured.tpot_s if measured else None)
        _time_by_op(ops, run)
        edges = np.linspace(0, run.duration_s or 1, BINS + 1)
        _throughput(throughput, run, edges)
        _replicas(queue, kv, run, edges)
        figures.save_figure(figure, path)


def _distribution(axes: Axes, name: str, predicted_ms: Floats, measured_s: Floats | None) -> None:
    series = {"predicted": predicted_ms}
    if measured_s is not None:
        series["measured"] = measured_s * 1e3
    shares = np.linspace(0, 1, 401)
    for (label, values), dashes in zip(series.items(), figures.DASHES, strict=False):
        if len(present := values[values > 0]):
            axes.plot(np.quantile(present, shares), shares, dashes, label=label)
    axes.set(title=name, xlabel="ms", ylabel="Requests at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    low, high = axes.dataLim.intervalx
    if axes.lines and high > 10 * low:
        figures.log_axis(axes.xaxis)
    if len(axes.lines) > 1:
        axes.legend()


def _time_by_op(axes: Axes, run: Simulation) -> None:
    shares = run.breakdown.by_op
    bars = axes.barh(list(shares), list(shares.values()))
    axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set(title="Kernel time by kind of op", xlim=(0, 1.15 * max(shares.values()) or 1))
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")


def _throughput(axes: Axes, run: Simulation, edges: Floats) -> None:
    rows = run.records.requests[run.served]
    first_s, finish_s = rows["first_token_ps"] / PS_PER_S, rows["finish_ps"] / PS_PER_S
    tokens = run.workload.output_tokens[run.served]
    axes.stairs(_spread(first_s, finish_s - first_s, tokens.astype(float), edges), edges, linewidth=1.6)
    axes.set(title="Output throughput", xlabel="Time (s)", ylabel="Tokens/s", ylim=(0, None))


def _replicas(queue: Axes, kv: Axes, run: Simulation, edges: Floats) -> None:
    pools = [pool for pool in (run.cluster.prefill, run.cluster.pool) if pool]
    styles = zip(figures.COLORS, figures.DASHES, strict=False)
    for pool, (name, (_, ran)), (color, dashes) in zip(
        pools, run.pools.items(), styles, strict=False
    ):
        rows, held_s = ran.stretches, held_ps(pool, ran) / PS_PER_S
        start_s, capacity = rows["start_ps"] / PS_PER_S, pool.settings.num_blocks * pool.ranks
        for axes, level in ((queue, rows["waiting"]), (kv, rows["blocks"] / capacity)):
            amounts = level * held_s
            for replica in range(min(pool.replicas, MOST_LINES) * (pool.replicas > 1)):
                own = rows["replica"] == replica
                line = _spread(start_s[own], held_s[own], amounts[own], edges)
                axes.stairs(line, edges, baseline=None, color=color, alpha=0.3, linewidth=0.7)
            mean = _spread(start_s, held_s, amounts, edges) / pool.replicas
            label = f"{name}, mean of {pool.replicas}" if pool.replicas > 1 else name
            style = {"color": color, "linestyle": dashes, "linewidth": 1.6, "label": label}
            axes.stairs(mean, edges, baseline=None, **style)  # type: ignore[arg-type]
    queue.set(title="Queue per replica", xlabel="Time (s)", ylabel="Requests", ylim=(0, None))
    kv.set(title="KV pool in use", xlabel="Time (s)", ylim=(0, 1.02))
    kv.yaxis.set_major_formatter(PercentFormatter(1))
    if len(run.replicas) > 1:
        queue.legend()


def _spread(start_s: Floats, length_s: Floats, amounts: Floats, edges: Floats) -> Floats:
    """The mean rate in each bin, when each amount accrues evenly over its interval."""
    length_s = length_s.clip(1e-3)
    rates, accrued = amounts / length_s, np.zeros(len(edges))
    for at_s, sign in ((start_s, 1), (start_s + length_s, -1)):
        bins = np.searchsorted(edges, at_s)
        slope, offset = (np.bincount(bins, w, len(edges) + 1)[:-1] for w in (rates, rates * at_s))
        accrued += sign * (slope.cumsum() * edges - offset.cumsum())
    rate: Floats = (np.diff(accrued) / np.diff(edges)).clip(0)
    return rate
