"""Plots of kernel tables against the roofline and the bundled timings."""

from collections.abc import Sequence
from pathlib import Path
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from servesim.analysis.table_report import TableReport
from servesim.errors import InputError
from servesim.files.figures import BLUE, GREY, ORANGE, log_axis, saved_figure, show_no_data
from servesim.kernels.table import axis_columns, shape_columns
from servesim.kernels.timing import Source

MAX_TABLES = 40


def plot_tables(reports: Sequence[TableReport], path: Path) -> None:
    """A row for each table: its longest curve, then all rows against each baseline."""
    reports = [report for report in reports if len(report.scores)]
    if not reports:
        raise InputError("There is nothing to plot: every kernel in these tables failed.")
    if len(reports) > MAX_TABLES:
        raise InputError(f"A plot holds at most {MAX_TABLES} tables. Choose one GPU with --gpu.")
    with saved_figure(path, 13, 3.2 * len(reports)) as figure:
        panels = figure.subplots(len(reports), 3, squeeze=False)
        for report, (curve, roofline, bundled) in zip(reports, panels, strict=True):
            _draw_curve(curve, report)
            _draw_ratios(roofline, report.scores, "roofline")
            _draw_ratios(bundled, report.scores, "bundled")


def _draw_curve(axes: Axes, report: TableReport) -> None:
    op = report.table.op
    *outer, load = axis_columns(op)
    fixed = [*outer, *shape_columns(op)]
    curves = report.scores.groupby(fixed, observed=True)
    key, rows = max(curves, key=lambda curve: (len(curve[1]), curve[1]["seconds"].max()))
    for name, column, style in (
        ("this table", "seconds", {"color": BLUE, "marker": "o", "zorder": 3}),
        ("bundled", "bundled_s", {"color": ORANGE, "marker": "s", "linestyle": "--"}),
        ("roofline", "roofline_s", {"color": GREY, "marker": "_", "linestyle": ":"}),
    ):
        if rows[column].notna().any():
            axes.plot(rows[load], rows[column] * 1e6, label=name, markersize=4, **style)
    shape = " ".join(f"{name}={value}" for name, value in zip(fixed, key, strict=True))
    axes.set(title=f"{op.table} on {report.table.gpu}", ylabel="Time (µs)")
    axes.set_xlabel(f"{load}\n{fill(shape, 55)}")
    _log_axes(axes)
    axes.legend(frameon=True)


def _draw_ratios(axes: Axes, rows: pd.DataFrame, baseline: str) -> None:
    ratios = rows["seconds"] / rows[f"{baseline}_s"]
    if ratios.isna().all():
        show_no_data(axes, f"No {baseline} time to compare with")
        return
    estimated = (rows["bundled_source"] == Source.ESTIMATED) & (baseline == "bundled")
    size, alpha = (2, 0.3) if len(rows) > 1000 else (5, 0.8)
    dots: dict[str, Any] = {"ms": size, "alpha": alpha, "mew": 0, "rasterized": True}
    for chosen, color, marker, label in (
        (estimated, ORANGE, "^", "the bundled time is an estimate"),
        (~estimated, BLUE, "o", None),
    ):
        if chosen.any():
            times_us = rows["seconds"][chosen] * 1e6
            axes.plot(times_us, ratios[chosen], marker, color=color, label=label, **dots)
    axes.axhline(1, color=GREY, linestyle=":")
    axes.set(title=f"All rows against the {baseline} time", xlabel="Time (µs)")
    axes.set_ylabel(f"Time ÷ {baseline} time")
    _log_axes(axes)
    if estimated.any():
        axes.legend(markerscale=6 / size, frameon=True)


def _log_axes(axes: Axes) -> None:
    axes.set(xscale="log", yscale="log")  # The ticks depend on the limits that this gives.
    log_axis(axes.xaxis)
    log_axis(axes.yaxis)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))  # Gigabytes in full would overlap.
