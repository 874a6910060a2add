"""A trace at a glance: rate over time, burstiness, lengths and reusable prefix."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from servesim.analysis.trace_statistics import TraceStatistics
from servesim.files.figures import BLUE, GREY, ORANGE, log_axis, saved_figure, show_no_data
from servesim.workload.requests import Classes, Floats, Workload

_MOST_CLASSES = 6
_SHARES = np.linspace(0, 1, 401)
_TIME_UNITS = (("days", 86_400), ("hours", 3_600), ("minutes", 60))


def plot_trace(summary: TraceStatistics, path: Path) -> None:
    with saved_figure(path, 11, 7) as figure:
        figure.suptitle(f"{summary.name}: {len(summary.workload):,} requests")
        panels = (_draw_rate, _draw_gaps, _draw_lengths, _draw_reuse)
        for place, draw in enumerate(panels, 1):
            draw(figure.add_subplot(2, 2, place), summary)


def _draw_rate(axes: Axes, summary: TraceStatistics) -> None:
    axes.set_title("Rate over time")
    timeline, span_s = summary.timeline, summary.workload.span_s
    if timeline.empty:
        show_no_data(axes, "No arrival times: all requests are ready at once.")
        return
    unit, unit_s = next((pair for pair in _TIME_UNITS if span_s > 3 * pair[1]), ("seconds", 1))
    rates, edges = timeline["arrivals_per_s"], np.append(timeline["start_s"], span_s) / unit_s
    if (classes := summary.workload.classes) and len(classes.names) <= _MOST_CLASSES:
        _stack_classes(axes, summary.workload, classes, edges, unit_s)
    else:
        axes.stairs(rates, edges, fill=True, color=BLUE, alpha=0.75)
    axes.axhline(rates.mean(), color="black", linestyle="--", linewidth=1, label="mean")
    what = "new sessions" if summary.workload.dependencies else "requests"
    axes.set(xlabel=f"time ({unit})", ylabel=f"{what} per second")
    axes.set(xlim=(0, edges[-1]), ylim=(0, 1.25 * rates.max()))
    axes.legend(loc="upper right", ncols=4)


def _stack_classes(
    axes: Axes, workload: Workload, classes: Classes, edges: Floats, unit_s: float
) -> None:
    openers, below = workload.openers, np.zeros(len(edges) - 1)
    for code, name in enumerate(classes.names):
        times = workload.arrival_s[openers[classes.codes[openers] == code]] / unit_s
        above = below + np.histogram(times, edges)[0] / np.diff(edges) / unit_s
        label = name.replace("$", r"\$")  # Or it would be set as mathematics.
        axes.stairs(above, edges, baseline=below, fill=True, alpha=0.75, label=label)
        below = above


def _draw_gaps(axes: Axes, summary: TraceStatistics) -> None:
    axes.set_title("Burstiness")
    if summary.burstiness is None:
        show_no_data(axes, "No gaps between arrivals to compare.")
        return
    gaps_s = np.diff(summary.workload.arrival_s[summary.workload.openers])
    longer = np.geomspace(1, max(1 / len(gaps_s), 1e-3), 400)
    label = f"this load (burstiness {summary.burstiness:.3g})"
    axes.plot(np.quantile(gaps_s, 1 - longer) / gaps_s.mean(), longer, label=label)
    axes.plot(-np.log(longer), longer, color=GREY, linestyle="--", label="Poisson (1)")
    log_axis(axes.yaxis)
    axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
    axes.set(xlabel="gap between arrivals, in mean gaps", ylabel="gaps that are longer")
    axes.legend(loc="upper right")


def _draw_lengths(axes: Axes, summary: TraceStatistics) -> None:
    axes.set_title("Lengths")
    workload = summary.workload
    for label, tokens, color, dashes in (
        ("input", workload.input_tokens, BLUE, "-"),
        ("output", workload.output_tokens, ORANGE, "--"),
    ):
        lengths = np.maximum(np.quantile(tokens, _SHARES), 1)  # A log axis has no 0.
        axes.plot(
            lengths, _SHARES, dashes, color=color, label=f"{label}, mean {tokens.mean():,.0f}"
        )
    axes.set_xscale("log")
    log_axis(axes.xaxis)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="tokens", ylabel="requests no longer than this")
    axes.legend()


def _draw_reuse(axes: Axes, summary: TraceStatistics) -> None:
    axes.set_title("Reusable prefix, if nothing is evicted")
    if summary.reusable_tokens is None:
        show_no_data(axes, "This load does not say which prompts begin alike.")
        return
    last = np.unique((_SHARES * (len(summary.workload) - 1)).astype(int))
    reused, sent = np.cumsum(summary.reusable_tokens), np.cumsum(summary.workload.input_tokens)
    axes.plot(last + 1, reused[last] / np.maximum(sent[last], 1))
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set(xlabel="requests sent", ylabel="share of input tokens so far", ylim=(0, 1))
