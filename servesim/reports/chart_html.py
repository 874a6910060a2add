"""Draws charts with Plotly, for a page."""

import json
from html import escape
from math import log10
from typing import Any

import pandas as pd
from plotly import graph_objects as go

from servesim.reports.charts import Chart, Series

_MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x", "star")
_DASHES = ("solid", "dash", "dashdot", "dot")
_BAR_PX = 44


def plotly_figure(chart: Chart) -> dict[str, Any]:
    """Plotly reads tags in its text, so all text is escaped."""
    figure = go.Figure(
        layout={
            "template": "none",
            "font": {"family": "system-ui, sans-serif", "size": 13},
            "margin": {"l": 8, "r": 16, "t": 28, "b": 8},
            "showlegend": bool(chart.labels),
            "legend": {"orientation": "h", "yref": "container", "y": 0, "traceorder": "normal"},
            "hoverlabel": {"align": "left"},
            "dragmode": False,  # On a phone, a drag must scroll the page.
            "xaxis": {"automargin": True, "exponentformat": "none", "separatethousands": True},
            "yaxis": {"automargin": True, "exponentformat": "none", "separatethousands": True},
        }
    )
    (_draw_bars if chart.kind == "bars" else _draw_points)(figure, chart)
    figure.layout.height += 20 * len(chart.labels)
    document: dict[str, Any] = json.loads(figure.to_json())
    return document


def _draw_points(figure: Any, chart: Chart) -> None:
    for series in chart.series:
        points, color = series.points, series.color
        styles = {"markers": series.marker, "lines": series.dashes}
        symbol = _MARKERS[(series.marker or 0) % len(_MARKERS)]
        hollow = points["hollow"] if "hollow" in points else [False] * len(points)
        figure.add_scatter(
            x=points["x"].tolist(),
            y=points["y"].tolist(),
            mode="+".join(name for name, style in styles.items() if style is not None),
            marker={"symbol": [symbol + "-open" if h else symbol for h in hollow], "size": 9},
            marker_color=color,
            line={"color": color, "dash": _DASHES[(series.dashes or 0) % len(_DASHES)]},
            error_y=_error_bars(points, color),
            cliponaxis=chart.most is not None,
            **_common(series),
        )
    axes = (figure.layout.xaxis, figure.layout.yaxis)
    for axis, label, is_log in zip(
        axes, (chart.x_label, chart.y_label), (chart.log_x, chart.log_y), strict=True
    ):
        axis.update(title={"text": _text(label), "standoff": 8})
        axis.update(
            {"type": "log", "minorloglabels": "complete"} if is_log else {"rangemode": "tozero"}
        )
    if chart.most:
        figure.update_yaxes(range=[0, 1.12 * chart.most])
    if chart.limit:
        figure.add_hline(chart.limit, line_width=1, line_color="black")
        at = log10(chart.limit) if chart.log_y else chart.limit
        figure.add_annotation(
            text=chart.limit_label, x=0, xref="paper", y=at, yanchor="bottom", showarrow=False
        )
    figure.layout.height = 360


def _draw_bars(figure: Any, chart: Chart) -> None:
    """A bar's name goes above it, as a phone has no room beside it."""
    names = chart.names
    for series in chart.series:
        points = series.points
        figure.add_bar(
            x=points["y"].tolist(),
            y=[names.index(name) for name in points["x"]],
            orientation="h",
            width=0.42,
            marker_color=series.color,
            error_x=_error_bars(points, "black"),
            **_common(series),
        )
    place = {"x": 0, "xanchor": "left", "yanchor": "bottom", "yshift": 7, "showarrow": False}
    figure.update_layout(
        annotations=[{"text": _text(name), "y": at, **place} for at, name in enumerate(names)],
        barmode="stack",
        xaxis={"title": {"text": _text(chart.bar_label), "standoff": 8}, "rangemode": "tozero"},
        yaxis={"visible": False, "range": [len(names) - 0.6, -0.8]},
        height=90 + _BAR_PX * len(names),
    )
    if chart.limit:
        figure.add_vline(chart.limit, line_width=1, line_color="black", line_dash="dash")


def _common(series: Series) -> dict[str, Any]:
    """`customdata` lets the page's filter find the points of a row."""
    points = series.points
    return {
        "name": _text(series.label),
        "showlegend": bool(series.label),
        "hoverinfo": "text" if "hover" in points else "skip",
        "hovertext": [*map(_text, points.get("hover", ()))],
        "customdata": [*map(int, points.get("row", ()))],
    }


def _error_bars(points: pd.DataFrame, color: str) -> dict[str, Any] | None:
    if "low" not in points:
        return None
    above, below = points["high"] - points["y"], points["y"] - points["low"]
    return {"array": above.tolist(), "arrayminus": below.tolist(), "color": color, "thickness": 1}


def _text(text: str) -> str:
    return escape(text, quote=False).replace("\n", "<br>")
