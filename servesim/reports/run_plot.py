"""The plot of one run."""

from pathlib import Path
from textwrap import fill

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from servesim.engine import PS_PER_S, Pool, PoolRecords
from servesim.engine.records import duration_ps
from servesim.files import figures
from servesim.results.batches import in_slices, slices
from servesim.results.replicas import kv_share
from servesim.results.simulation import RunResult
from servesim.workload.requests import Floats

BINS = 120
MOST_LINES = 16
"""The replicas of a pool that are drawn one by one, as well as their mean."""


def plot_run(run: RunResult, path: Path) -> None:
    completed = run.metrics["completed"]
    with figures.saved_figure(path, 12, 8 if completed else 2.5) as figure:
        figure.suptitle(fill(run.deployment.spec.title, 120))
        if completed:
            _panels(figure, run)
        else:
            reasons = list(run.rejections)
            _bars(figure.subplots(), "No request completed", reasons, [*run.rejections.values()])


def _panels(figure: Figure, run: RunResult) -> None:
    axes = figure.subplot_mosaic("abc;abd;efg", height_ratios=(0.8, 1.2, 2.4))
    measured, split, by_op = run.measured, run.ttft_split_ms, run.breakdown.by_op
    _distribution(axes["a"], "TTFT", run.latencies.ttft_ms, measured.ttft_s if measured else None)
    _distribution(axes["b"], "TPOT", run.latencies.tpot_ms, measured.tpot_s if measured else None)
    parts = [name.replace("_", " ") for name in split]
    _bars(axes["c"], "Mean TTFT, in ms", parts, [*split.values()])
    _bars(axes["d"], "Kernel time", list(by_op), [*by_op.values()], "{:.0%}")
    edges = np.linspace(0, run.duration_s, BINS + 1)
    _throughput(axes["e"], run, edges)
    _replicas(axes["f"], axes["g"], run, edges)


def _bars(
    axes: Axes, title: str, labels: list[str], values: list[float], form: str = "{:,.0f}"
) -> None:
    axes.bar_label(axes.barh(labels, values), fmt=form, padding=3)
    axes.set(title=title, xlim=(0, 1.25 * max(values)), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()
    axes.grid(visible=False)


def _distribution(axes: Axes, name: str, predicted_ms: Floats, measured_s: Floats | None) -> None:
    series = {"predicted": predicted_ms}
    if measured_s is not None:
        series["measured"] = measured_s * 1e3
    shares = np.linspace(0, 1, 401)
    unit, unit_ms = ("s", 1e3) if (predicted_ms > 5e3).any() else ("ms", 1)
    for (label, values), dashes in zip(series.items(), figures.DASHES, strict=False):
        if len(present := values[values > 0]):
            axes.plot(np.quantile(present, shares) / unit_ms, shares, dashes, label=label)
    axes.set(title=name, xlabel=unit, ylabel="Requests at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.ticklabel_format(axis="x", useOffset=False)
    low, high = axes.dataLim.intervalx
    if axes.lines and high > 10 * low:
        figures.log_axis(axes.xaxis)
    if len(axes.lines) > 1:
        axes.legend(loc="upper left")
    if not axes.lines:
        figures.show_no_data(axes, "No reply had a second token")


def _throughput(axes: Axes, run: RunResult, edges: Floats) -> None:
    firsts, later = np.zeros((2, BINS))
    for some in slices(len(run.workload)):
        first_ps = run.records.requests[some]["first_token_ps"][run.served[some]]
        firsts += np.histogram(first_ps / PS_PER_S, BINS, (0, edges[-1]))[0]
    for some in slices(len(run.records.pools[-1].batches)):
        rows = run.records.pools[-1].batches[some]
        decodes = rows["decodes"] * rows["steps"].astype(float)
        later += _spread(rows["start_ps"] / PS_PER_S, duration_ps(rows) / PS_PER_S, decodes, edges)
    # A decode may give several tokens, so the steps give the shape and the requests the total.
    later *= (run.metrics["total_output_tokens"] - firsts.sum()) / (later.sum() or 1)
    rate = (firsts + later) / np.diff(edges)
    axes.stairs(rate, edges, baseline=None, linewidth=1.6)
    axes.set(title="Output throughput", xlabel="Time (s)", ylabel="Tokens/s", ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.10g}")


def _replicas(queue: Axes, kv: Axes, run: RunResult, edges: Floats) -> None:
    styles = zip(figures.COLORS, figures.DASHES, strict=False)
    for (name, (_, pool, ran)), (color, dashes) in zip(run.pools.items(), styles, strict=False):
        label = f"{name}, mean of {pool.replicas}" if pool.replicas > 1 else name
        for axes, (mean, *each) in zip((queue, kv), _levels(pool, ran, edges), strict=True):
            for line in each:
                axes.stairs(line, edges, baseline=None, color=color, alpha=0.25, linewidth=0.6)
            axes.stairs(mean, edges, baseline=None, color=color, ls=dashes, lw=1.6, label=label)
    top = max(queue.get_ylim()[1], 1)
    queue.set(title="Queue per replica", xlabel="Time (s)", ylabel="Requests")
    queue.set_ylim(-0.01 * top, top)
    kv.set(title="KV pool in use", xlabel="Time (s)", ylim=(-0.01, 1.02))
    kv.yaxis.set_major_formatter(PercentFormatter(1))
    if len(run.replicas) > 1:
        queue.legend()


def _levels(pool: Pool, ran: PoolRecords, edges: Floats) -> Floats:
    """[queue or KV use, the pool's mean and then some of its replicas, bin]."""
    drawn = min(pool.replicas, MOST_LINES) if pool.replicas > 1 else 0
    levels = np.zeros((2, 1 + drawn, BINS))
    for rows, _, held_ps in in_slices(ran):
        start_s, held_s = rows["start_ps"] / PS_PER_S, held_ps / PS_PER_S
        for lines, level in zip(levels, (rows["waiting"], kv_share(pool, rows)), strict=True):
            amounts = level * held_s
            lines[0] += _spread(start_s, held_s, amounts, edges) / pool.replicas
            for replica in range(drawn):
                own = rows["replica"] == replica
                lines[1 + replica] += _spread(start_s[own], held_s[own], amounts[own], edges)
    return levels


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
