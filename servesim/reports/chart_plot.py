"""Draws charts with Matplotlib."""

from collections.abc import Sequence
from itertools import cycle
from math import ceil
from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase

from servesim.files import figures
from servesim.files.figures import BLACK, DASHES, GREY, MARKERS
from servesim.reports.charts import Chart

_HATCHES = ("", "//", "..", "\\\\", "xx", "--", "oo")


def plot_charts(title: str, charts: Sequence[Chart], path: Path) -> None:
    """Two to a row. Charts that all have the same series share one legend."""
    rows, legends = ceil(len(charts) / 2), {chart.labels for chart in charts}
    bars = max((chart.points["x"].nunique() for chart in charts if chart.kind == "bars"), default=0)
    height_in = max(4.2 if len(legends) > 1 else 3.2, 1.2 + 0.25 * bars)
    with figures.saved_figure(path, 13, 0.8 + rows * height_in) as figure:
        figure.suptitle(fill(title, 120), fontweight="bold")
        grid = figure.add_gridspec(rows, 2)
        for place, chart in enumerate(charts):
            cell = grid[place:] if chart is charts[-1] else grid[place]
            axes = figure.add_subfigure(cell).subplots()
            axes.set_title(chart.title)
            if chart.points.empty:
                figures.show_no_data(axes, chart.if_empty)
                continue
            (_draw_bars if chart.kind == "bars" else _draw_points)(axes, chart)
            if chart.labels and len(legends) > 1:
                _add_legend(axes.figure, axes, 90)
        if len(legends) == 1 and charts[0].labels:
            _add_legend(figure, figure.axes[0], 180)


def _add_legend(figure: FigureBase, axes: Axes, characters: int) -> None:
    handles, labels = axes.get_legend_handles_labels()
    columns = max(1, characters // (8 + max(map(len, labels))))
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1)


def _draw_points(axes: Axes, chart: Chart) -> None:
    for series in chart.series:
        points, color = series.points, series.color
        marker = "" if series.marker is None else MARKERS[series.marker % len(MARKERS)]
        dashes = "" if series.dashes is None else DASHES[series.dashes % len(DASHES)]
        axes.plot(points["x"], points["y"], marker + dashes, color=color, label=series.label)
        if "low" in points:
            axes.fill_between(points["x"], points["low"], points["high"], fc=color, alpha=0.12)
        if "hollow" in points:
            hollow = points[points["hollow"]]
            axes.plot(hollow["x"], hollow["y"], marker, color=color, markerfacecolor="white")
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    if chart.limit:
        axes.axhline(chart.limit, color=BLACK, linewidth=1)
        left = axes.get_yaxis_transform()
        axes.annotate(chart.limit_label, (0, chart.limit), (4, 3), left, "offset points")
    for axis, is_log in ((axes.xaxis, chart.log_x), (axes.yaxis, chart.log_y)):
        if is_log:
            figures.log_axis(axis)
        else:
            axis.set_major_formatter("{x:,.10g}")
    if not chart.log_x:
        axes.set_xlim(left=0)
    if not chart.log_y:
        axes.set_ylim(0, 1.12 * (chart.most or axes.dataLim.ymax or 1))
    if "caption" in chart.points:
        axes.set_xlim(right=1.35 * axes.dataLim.xmax)
        _write_captions(axes, chart.points[chart.points["caption"].fillna("") != ""])


def _write_captions(axes: Axes, points: pd.DataFrame) -> None:
    """Captions go right of their points, and move down until they clear each other."""
    width, height = axes.get_xlim()[1], axes.get_ylim()[1]
    taken: list[tuple[float, float]] = []
    for _, point in points.sort_values("y", ascending=False).iterrows():
        x, y = point["x"] + 0.04 * width, point["y"] + 0.03 * height
        y = min([y, *(at - 0.055 * height for left, at in taken if abs(left - x) < 0.4 * width)])
        taken.append((x, y))
        axes.annotate(
            point["caption"],
            (point["x"], point["y"]),
            (x, y),
            va="center",
            fontsize=8.5,
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0, 0.5)},
        )


def _draw_bars(axes: Axes, chart: Chart) -> None:
    names = pd.Index(list(chart.totals))
    totals, ends = np.zeros((2, len(names)))
    is_stacked = chart.points["x"].duplicated().any()
    for series, hatch in zip(chart.series, cycle(_HATCHES if is_stacked else ("",))):
        points = series.points.dropna(subset="y")
        places = names.get_indexer(pd.Index(points["x"]))
        style: dict[str, Any] = {
            "fc": series.color,
            "ec": "white",
            "hatch": hatch,
            "label": series.label,
        }
        axes.barh(places, points["y"], 0.7, totals[places], **style)
        totals[places] += points["y"]
        if "low" in points:
            axes.hlines(places, points["low"], points["high"], color=BLACK, linewidth=1.2)
            ends[places] = points["high"].fillna(0)
    ends = np.maximum(ends, totals)
    for place, total in enumerate(chart.totals.values()):
        axes.annotate(total, (ends[place], place), (4, 0), textcoords="offset points", va="center")
    if chart.limit:
        axes.axvline(chart.limit, color=BLACK, linewidth=1, linestyle="--")
    axes.set_yticks(range(len(names)), [fill(name, 44) for name in names])
    axes.set(xlabel=chart.bar_label, xlim=(0, 1.15 * (max(ends.max(), chart.limit or 0) or 1)))
    axes.set_ylim(max(len(names), 3) - 0.4, -0.6)
    axes.xaxis.set_major_formatter("{x:,.10g}")
    axes.grid(False, axis="y")
