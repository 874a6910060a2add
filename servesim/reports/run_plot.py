"""The plot of one run."""

from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.ticker import MaxNLocator, PercentFormatter

from servesim.engine import PS_PER_S
from servesim.files import figures
from servesim.results.outcomes import Mask
from servesim.results.over_time import OverTime
from servesim.results.simulation import RunResult
from servesim.workload.requests import Floats

BINS = 120
MOST_LINES = 16
"""The replicas of a pool that are drawn one by one, as well as their mean."""

Panel = Callable[[Axes, RunResult, OverTime], None]


def plot_run(run: RunResult, path: Path) -> None:
    completed = run.metrics["completed"]
    panels = _time_panels(run) if completed else []
    heights_in = (2 * len(panels), 8 if completed else 2.5)
    with figures.saved_figure(path, 12, sum(heights_in)) as figure:
        figure.suptitle(fill(run.deployment.spec.title, 120))
        if not completed:
            reasons = list(run.rejections)
            _bars(figure.subplots(), "No request completed", reasons, [*run.rejections.values()])
        elif panels:
            rows = figure.add_gridspec(2, 1, height_ratios=heights_in)
            _draw_over_time(figure.add_subfigure(rows[0]), run, panels)
            _draw_summary(figure.add_subfigure(rows[1]), run)
        else:
            _draw_summary(figure, run)


def _time_panels(run: RunResult) -> list[Panel]:
    """Load, replicas and attainment, for a run in which the last two may change."""
    if run.is_autoscaled:
        return [_load, _fleet, _attainment]
    return [_load, _attainment] if run.meets_slo is not None or run.outcomes.lost.any() else []


def _draw_over_time(figure: FigureBase, run: RunResult, panels: list[Panel]) -> None:
    # A bin needs some dozens of requests for its share to mean anything.
    bins = min(max(len(run.workload) // 40, 20), 2 * BINS)
    # Rejected requests may come after the last token.
    over_time = OverTime(run, bins, run.records.requests["finish_ps"].max() / PS_PER_S)
    for axes, draw in zip(figure.subplots(len(panels), sharex=True), panels, strict=True):
        draw(axes, run, over_time)
        axes.label_outer()
        if len(axes.patches) > 1:
            labels = [str(patch.get_label()) for patch in axes.patches]
            axes.legend(axes.patches, labels, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_summary(figure: FigureBase, run: RunResult) -> None:
    axes = figure.subplot_mosaic("abc;abd;efg", height_ratios=(0.8, 1.2, 2.4))
    split, by_op = run.ttft_split_ms, run.breakdown.by_op
    _distribution(axes["a"], run, "TTFT")
    _distribution(axes["b"], run, "TPOT")
    parts = [name.replace("_", " ") for name in split]
    _bars(axes["c"], "Mean TTFT, in ms", parts, [*split.values()])
    _bars(axes["d"], "Kernel time", list(by_op), [*by_op.values()], "{:.0%}")
    over_time = OverTime(run, BINS, run.duration_s)
    _throughput(axes["e"], over_time)
    _queues(axes["f"], axes["g"], run, over_time)


def _bars(
    axes: Axes, title: str, labels: list[str], values: list[float], form: str = "{:,.0f}"
) -> None:
    axes.bar_label(axes.barh(labels, values), fmt=form, padding=3)
    axes.set(title=title, xlim=(0, 1.25 * max(values)), xticks=[])
    axes.spines["bottom"].set_visible(False)
    axes.invert_yaxis()
    axes.grid(visible=False)


def _distribution(axes: Axes, run: RunResult, name: str) -> None:
    key = name.lower()
    series = {"predicted": vars(run.latencies)[f"{key}_ms"]}
    if run.measured:
        series["measured"] = vars(run.measured)[f"{key}_s"] * 1e3
    shares = np.linspace(0, 1, 401)
    unit, unit_ms = ("s", 1e3) if (series["predicted"] > 5e3).any() else ("ms", 1)
    for (label, values), dashes in zip(series.items(), figures.DASHES, strict=False):
        if len(present := values[values > 0]):
            axes.plot(np.quantile(present, shares) / unit_ms, shares, dashes, label=label)
    if scraped := (run.trace.scraped or {}).get(key):  # It is known at its buckets' bounds alone.
        below = scraped.cumulative[:-1] / scraped.count
        edges = slice(max(below.searchsorted(0, "right") - 1, 0), below.searchsorted(1) + 1)
        axes.plot(scraped.bounds[:-1][edges] * 1e3 / unit_ms, below[edges], "o", label="scraped")
    axes.set(title=name, xlabel=unit, ylabel="Requests at or below")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.ticklabel_format(axis="x", useOffset=False)
    low, high = axes.dataLim.intervalx
    if axes.lines and high > 10 * low:
        figures.log_axis(axes.xaxis)
    if len(axes.lines) > 1:
        axes.legend(loc="lower right")
    if not axes.lines:
        figures.show_no_data(axes, "No reply had a second token")


def _throughput(axes: Axes, over_time: OverTime) -> None:
    _steps(axes, over_time, over_time.output_tokens_per_s())
    axes.set(title="Output throughput", ylabel="Tokens/s", ylim=(0, None))
    axes.yaxis.set_major_formatter("{x:,.10g}")


def _queues(queue: Axes, kv: Axes, run: RunResult, over_time: OverTime) -> None:
    for (name, (*_, ran)), style in zip(run.pools.items(), _styles(), strict=False):
        count = len(ran.lifetimes)
        drawn = min(count, MOST_LINES) if count > 1 else 0
        label = f"{name}, mean of replicas" if count > 1 else name
        levels = over_time.queue_and_kv_use(name, drawn)
        for axes, (mean, *each) in zip((queue, kv), levels, strict=True):
            for line in each:
                _steps(axes, over_time, line, color=style["color"], alpha=0.25, linewidth=0.6)
            _steps(axes, over_time, mean, label=label, **style)
    top = max(1.15 * queue.dataLim.ymax, 1)  # The legend needs room.
    queue.set(title="Queue per replica", ylabel="Requests", ylim=(-0.01 * top, top))
    _in_percent(kv, "KV pool in use")
    if len(run.replicas) > 1:
        queue.legend()


def _load(axes: Axes, run: RunResult, over_time: OverTime) -> None:
    for (label, among), style in zip(_groups(run).items(), _styles(), strict=False):
        _steps(axes, over_time, over_time.sent_per_s(among), label=label, **style)
    if (lost := run.outcomes.lost).any():
        style = {"label": "shed or timed out", "color": figures.GREY, "alpha": 0.4, "linewidth": 0}
        _steps(axes, over_time, over_time.sent_per_s(lost), fill=True, baseline=0, **style)
    axes.set(title="Load", ylabel="Requests/s", ylim=(0, None))


def _fleet(axes: Axes, run: RunResult, over_time: OverTime) -> None:
    for name, style in zip(run.pools, _styles(), strict=False):
        pool = f"{name}: " if len(run.pools) > 1 else ""
        ready = over_time.replicas(name, "ready_s", "draining_s")
        _steps(axes, over_time, ready, label=f"{pool}ready", **style)
        held = over_time.replicas(name, "started_s", "stopped_s")
        shade = {"color": style["color"], "alpha": 0.3, "linewidth": 0, "fill": True}
        _steps(axes, over_time, held, baseline=ready, label=f"{pool}starting or draining", **shade)
    axes.set(title="Replicas", ylim=(0, 1.08 * axes.dataLim.ymax))
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))


def _attainment(axes: Axes, run: RunResult, over_time: OverTime) -> None:
    met = run.served if run.meets_slo is None else run.meets_slo
    for (label, among), style in zip(_groups(run).items(), _styles(), strict=False):
        _steps(axes, over_time, over_time.share(met, among), label=label, **style)
    what = "complete" if run.meets_slo is None else "meet their limits"
    _in_percent(axes, f"Requests that {what}, by when they were sent")


def _groups(run: RunResult) -> dict[str, Mask | slice]:
    """The requests that get a line of their own."""
    classes = run.workload.classes
    if not classes or len(classes.names) > len(figures.COLORS):
        return {"all requests": slice(None)}
    return {name: classes.codes == code for code, name in enumerate(classes.names)}


def _styles() -> Iterator[dict[str, Any]]:
    pairs = zip(figures.COLORS, cycle(figures.DASHES))
    return ({"color": color, "linestyle": dashes} for color, dashes in pairs)


def _steps(axes: Axes, over_time: OverTime, values: Floats, **style: Any) -> None:
    """Draw a value for each bin of time."""
    end_s = over_time.edges_s[-1]
    unit, unit_s = ("h", 3600) if end_s > 10_000 else ("min", 60) if end_s > 600 else ("s", 1)
    style = {"baseline": None, "linewidth": 1.6} | style
    axes.stairs(values, over_time.edges_s / unit_s, **style)
    axes.set_xlabel(f"Time ({unit})")


def _in_percent(axes: Axes, title: str) -> None:
    axes.set(title=title, ylim=(-0.01, 1.03))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
