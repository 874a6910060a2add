"""Draws charts with Plotly, for a page."""

import json
from html import escape
from math import log10
from textwrap import fill
from typing import Any

import pandas as pd
from plotly import graph_objects as go

from servesim.reports.charts import Chart, Series

_MARKERS = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross", "x", "star")
_DASHES = ("solid", "dash", "dashdot", "dot")
_BAR_PX, _LINE_PX = 16, 18
_PHONE_CHARACTERS = 46
_BESIDE = {"ax": 22, "ay": -12, "xanchor": "left", "standoff": 6, "arrowwidth": 1}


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
    figure.update_xaxes(_axis(chart.x_label, chart.log_x, chart.points["x"]))
    figure.update_yaxes(_axis(chart.y_label, chart.log_y, chart.points["y"]))
    if chart.most:
        figure.update_yaxes(range=[0, 1.12 * chart.most])
    if chart.limit:
        figure.add_hline(chart.limit, line_width=1, line_color="black")
        figure.update_yaxes(autorangeoptions_include=[chart.limit / 1.1, chart.limit * 1.1])
        at = log10(chart.limit) if chart.log_y else chart.limit
        figure.add_annotation(
            text=chart.limit_label, x=0, xref="paper", y=at, yanchor="bottom", showarrow=False
        )
    if "caption" in chart.points:  # Hovering names the others.
        for point in chart.points.query("row == 0 and caption != ''").to_dict("records"):
            text = _text(fill(point["caption"], _PHONE_CHARACTERS // 2))
            figure.add_annotation(text=text, x=point["x"], y=point["y"], **_BESIDE)
    figure.layout.height = 360


def _draw_bars(figure: Any, chart: Chart) -> None:
    """A bar's name goes above it, as a phone has no room beside it."""
    names = list(chart.totals)
    for series in chart.series:
        points = series.points
        figure.add_bar(
            x=points["y"].tolist(),
            y=[names.index(name) for name in points["x"]],
            orientation="h",
            marker_color=series.color,
            error_x=_error_bars(points, "black"),
            **_common(series),
        )
    labels = [fill(f"{name}: {total}", _PHONE_CHARACTERS) for name, total in chart.totals.items()]
    row_px = _BAR_PX + 12 + _LINE_PX * max(label.count("\n") + 1 for label in labels)
    figure.update_traces(width=(width := _BAR_PX / row_px))
    place = {"x": 0, "xanchor": "left", "align": "left", "yanchor": "bottom", "showarrow": False}
    figure.update_layout(
        annotations=[
            {"text": _text(label), "y": at - width / 2, **place} for at, label in enumerate(labels)
        ],
        barmode="stack",
        xaxis=_axis(chart.bar_label, False, chart.points["y"]),
        yaxis={"visible": False, "range": [len(names) - 0.6, -0.9]},
        height=100 + row_px * len(names),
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


def _axis(label: str, is_log: bool, values: "pd.Series[float]") -> dict[str, Any]:
    title = {"text": _text(label), "standoff": 8, "font": {"size": 13}}
    if not is_log:
        return {"title": title, "rangemode": "tozero"}
    ticks = 1 if values.max() > 1000 * values.min() else "D2"  # D2 is 1, 2 and 5.
    return {"title": title, "type": "log", "dtick": ticks, "minorloglabels": "complete"}


def _text(text: str) -> str:
    return escape(text, quote=False).replace("\n", "<br>")
