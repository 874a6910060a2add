"""A sweep as charts: lines against the load or another number, or else a bar for each run."""

from math import isfinite
from pathlib import Path
from typing import Any

import pandas as pd

from servesim.files.figures import COLORS
from servesim.reports.charts import Chart, Series, color, spans_decades
from servesim.reports.sweep_report import run_names, varied_words
from servesim.reports.text import figure
from servesim.search.sweep import SweepResult

MOST_SERIES = 32
"""Lines or bars in a chart."""

_LOADS = {"request_rate": "Requests/s", "concurrency": "Clients"}
_FIGURES = {
    "mean_ttft_ms": ("Mean TTFT", "ms"),
    "p99_ttft_ms": ("p99 TTFT", "ms"),
    "mean_tpot_ms": ("Mean TPOT", "ms"),
    "p99_tpot_ms": ("p99 TPOT", "ms"),
    "output_throughput": ("Output throughput", "Tokens/s"),
    "slo_attainment": ("Requests that meet the limits", "%"),
    "request_goodput": ("Goodput", "Requests/s"),
    "gpus": ("GPUs, on average", "GPUs"),
    "cost_per_million_output_tokens": ("Cost", "$ per million output tokens"),
    "energy_j_per_token": ("Energy", "J per output token"),
}


def plot_sweep(result: SweepResult, path: Path) -> None:
    from servesim.reports.chart_plot import plot_charts

    charts = sweep_charts(result)
    note = ", with 80% intervals" if "low" in charts[0].points else ""
    plot_charts(result.title + note, charts, path)


def sweep_charts(result: SweepResult) -> list[Chart]:
    runs, axis = result.runs, _axis(result)
    shown = [key for key in _FIGURES if runs[key].notna().any()]
    if runs["gpus"].nunique() == 1:
        shown.remove("gpus")
    return [_chart(result, key, axis) for key in shown]


def _axis(result: SweepResult) -> int | None:
    """The place of the flag to draw lines against. Two values of any but the load are an A/B."""
    numeric = [
        (each.name in _LOADS, len(each.values), place)
        for place, each in enumerate(result.plan.varied)
        if all(map(_is_number, each.values))
        and len(each.values) > (1 if each.name in _LOADS else 2)
    ]
    return max(numeric)[-1] if numeric else None


def _is_number(value: Any) -> bool:
    """Lengths are text, as they may be ranges."""
    if isinstance(value, str):
        return value.isdecimal()
    return isinstance(value, int | float) and not isinstance(value, bool) and isfinite(value)


def _chart(result: SweepResult, key: str, axis: int | None) -> Chart:
    (title, unit), words = _FIGURES[key], varied_words(result)
    ends = {"y": key, "low": f"{key}_low", "high": f"{key}_high"}
    points = pd.DataFrame({end: result.runs[c] for end, c in ends.items() if c in result.runs})
    points = points.astype(float) * (100 if unit == "%" else 1)
    names = run_names(words)
    hover = [
        f"{name}\n{title}: {figure(point['y'])} {unit}{_interval(point)}"
        for name, point in zip(names, points.to_dict("records"), strict=True)
    ]
    points = points.assign(hover=hover, row=points.index)
    limit = _shared_limit(result, key)
    if axis is None:
        title += _cut(len(points), "runs")
        bars = points.assign(x=names)[:MOST_SERIES]
        return Chart(title, "bars", [Series("", bars)], unit, limit=limit)

    varied, flag = result.plan.varied[axis], words.columns[axis]
    points["x"] = words[flag].astype(float)
    lines = points.sort_values("x").groupby(pd.Series(run_names(words.drop(columns=flag))))
    labels = list(dict.fromkeys(run_names(words.drop(columns=flag))))
    hidden = ["low", "high"] if len(labels) > 3 else []  # So many bands would hide the lines.
    series = [
        Series(
            label,
            lines.get_group(label).drop(columns=hidden, errors="ignore"),
            color(place),
            marker=place,
            dashes=place + place // len(COLORS),
        )
        for place, label in enumerate(labels[:MOST_SERIES])
    ]
    return Chart(
        title + _cut(len(labels), "lines"),
        "points",
        series,
        unit,
        _LOADS.get(varied.name, flag),
        limit=limit,
        log_x=spans_decades(points["x"]),
        log_y=unit == "ms" and spans_decades(points["y"]),
    )


def _interval(point: dict[Any, float]) -> str:
    if pd.isna(point.get("low")):
        return ""
    return f"\n80% interval: {figure(point['low'])} to {figure(point['high'])}"


def _shared_limit(result: SweepResult, key: str) -> float | None:
    """The limit on this latency, if all runs have the same."""
    name = key.partition("_")[2]
    limits: set[float | None] = {vars(point.targets).get(name) for point in result.plan.possible}
    return limits.pop() if len(limits) == 1 else None


def _cut(count: int, what: str) -> str:
    return f" (the first {MOST_SERIES} of {count:,} {what})" if count > MOST_SERIES else ""
