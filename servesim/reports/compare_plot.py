"""A comparison as charts: cost, throughput against speed, GPU time, and latency against load."""

from pathlib import Path
from typing import Any

import pandas as pd

from servesim.reports.charts import Chart, Series, color
from servesim.reports.text import figure, money
from servesim.search.candidate import STRATEGIES
from servesim.search.result import SearchResult

MOST_BARS = 10
HOURS_PER_MONTH = 730

_IDLE_COLOR = "#CCCCCC"


def plot_comparison(comparison: SearchResult, path: Path) -> None:
    from servesim.reports.chart_plot import plot_charts

    charts = ComparisonCharts(comparison)
    plot_charts(comparison.title, [charts.cost(), charts.frontier(), *charts.causes()], path)


def row_names(rows: pd.DataFrame) -> "pd.Series[str]":
    """Rows that share a layout are told apart by their settings."""
    return rows["name"].mask(rows["name"].duplicated(), rows["name"] + ", " + rows["settings"])


class ComparisonCharts:
    """Each kind of GPU has one colour in all of them."""

    def __init__(self, comparison: SearchResult) -> None:
        self._comparison, measured = comparison, comparison.measured
        hardware = [
            " → ".join(dict.fromkeys(pool.gpu.name for pool in run.candidate.spec.pools))
            for run in comparison.runs
        ]
        self._colors = {name: color(place) for place, name in enumerate(dict.fromkeys(hardware))}
        rows = measured.assign(row=measured.index, hardware=hardware, label=row_names(measured))
        keys = ["name", "settings"]
        owners = rows[[*keys, "row", "hardware", "label"]].drop_duplicates(keys)
        self._rows, self._loads = _hovering(rows), _hovering(comparison.loads.merge(owners))

    def cost(self) -> Chart:
        """What the rows are ranked by, with its interval."""
        comparison, rows = self._comparison, self._leaders(self._rows.query("meets_slo"))
        loads = rows["concurrency"].fillna(0) if rows["concurrency"].any() else rows["request_rate"]
        carry_one_load = not comparison.search.gpus and loads.nunique() == 1
        column, scale = "goodput", 1
        title, unit = "Most load within the limits", comparison.unit.capitalize()
        if comparison.search.rank_by == "energy":
            column, title, unit = "energy_j_per_token", "Energy", "J per output token"
        elif comparison.prices and carry_one_load:
            column, scale, title, unit = "cost_per_hour", HOURS_PER_MONTH, "Cost", "$ a month"
        elif comparison.prices:
            column, title, unit = "cost_per_million_tokens", "Cost", "$ per million output tokens"
        elif carry_one_load:
            column, title, unit = "gpus", "GPUs needed", "GPUs"
        ends = {"y": column, "low": f"{column}_low", "high": f"{column}_high"}
        values = {end: scale * rows[name].astype(float) for end, name in ends.items()}
        points = rows.assign(x=rows["label"], **values)
        series = [
            Series(str(name), own, self._colors[str(name)])
            for name, own in points.groupby("hardware", sort=False)
        ]
        unit += ", with 80% intervals"
        return Chart(title, "bars", series, unit, if_empty="No candidate meets the limits")

    def frontier(self) -> Chart:
        """Tokens per GPU are those offered, which a run's idle start and end do not lower."""
        rows = self._rows
        named = rows["row"].isin(rows.drop_duplicates("hardware")["row"]) | (rows["row"] < 3)
        rows = rows.assign(caption=rows["label"].where(named, ""))
        rows = pd.concat([rows, self._loads.assign(caption="")]).drop_duplicates("command")
        served = rows["completed"] / (rows["completed"] + rows["failed"])
        tokens_per_s = rows["request_rate"] * served * self._comparison.trials.load.lengths.output
        rows = rows.assign(
            x=rows["tokens_per_user_s"].astype(float),
            y=(tokens_per_s / rows["mean_gpus"]).astype(float),
            hollow=~rows["meets_slo"].astype(bool),
        ).dropna(subset="x")
        series = []
        for hardware, shade in self._colors.items():
            own = rows[rows["hardware"] == hardware]
            series.append(Series("", _pareto(own)[["x", "y"]], shade, marker=None))
            for marker, strategy in enumerate(STRATEGIES):
                if len(alike := own[own["strategy"] == strategy]):
                    series.append(Series(f"{hardware}, {strategy}", alike, shade, marker, None))
        return Chart(
            "Throughput against speed (hollow: misses the limits)",
            "points",
            series,
            "Output tokens/s per GPU",
            "Tokens/s per user",
            if_empty="No request streamed a second token",
        )

    def causes(self) -> list[Chart]:
        return [self._latency("TTFT"), self._latency("TPOT"), self._gpu_time()]

    def _latency(self, name: str) -> Chart:
        search, column = self._comparison.search, f"{name.lower()}_ms"
        rows = self._loads if len(self._loads) else self._leaders(self._rows)
        load = "concurrency" if rows["concurrency"].any() else "request_rate"
        rows = rows.assign(x=rows[load].astype(float), y=rows[column].astype(float))
        series = []
        for place, (label, own) in enumerate(rows.groupby("label", sort=False)):
            shade = self._colors[own["hardware"].iloc[0]] if len(self._colors) > 1 else color(place)
            series.append(Series(str(label), own, shade, place, place))
        limit_ms = vars(search)[column]
        # Overload would flatten all that is below the limit.
        is_cut = limit_ms and rows["meets_slo"].any() and rows["y"].max() > 2 * limit_ms
        return Chart(
            f"p{search.percentile:g} {name} against load",
            "points",
            series,
            f"{name} (ms)",
            "Users" if load == "concurrency" else "Requests/s",
            limit=limit_ms,
            most=2 * limit_ms if is_cut else None,
            if_empty=f"No request had a {name}",
        )

    def _gpu_time(self) -> Chart:
        """A shorter bar is a better candidate. A GPU idles for the host, or to keep the limits."""
        per_gpu = self._rows["output_tokens_per_gpu_s"]
        # A far worse candidate would make the other bars too short to read.
        rows = self._leaders(self._rows[6 * per_gpu > per_gpu[0]])
        shares = [self._comparison.runs[place].figures["gpu_time"] for place in rows.index]
        times_ms = pd.DataFrame(shares, rows.index).mul(1e3 / per_gpu[rows.index], axis=0)
        series = []
        for place, kind in enumerate(times_ms.columns):
            if times_ms[kind].any():
                hover = rows["label"] + f"\n{kind}: " + times_ms[kind].map(figure) + " ms"
                points = rows.assign(x=rows["label"], y=times_ms[kind], hover=hover)
                series.append(Series(kind, points, _IDLE_COLOR if kind == "idle" else color(place)))
        unit = "GPU-milliseconds (shorter is better)"
        return Chart("GPU time per output token", "bars", series, unit, if_empty="None was served")

    @staticmethod
    def _leaders(rows: pd.DataFrame) -> pd.DataFrame:
        """The first rows, but never without the best of a kind of GPU or a row with a note."""
        needed = ~rows["hardware"].duplicated() | (rows["note"] != "")
        return rows[needed | ((~needed).cumsum() <= MOST_BARS - needed.sum())]


def _pareto(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values(["x", "y"], ascending=False)
    return rows[rows["y"] >= rows["y"].cummax()]


def _hovering(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.assign(hover=[_hover(row) for row in rows.to_dict("records")])


def _hover(row: dict[Any, Any]) -> str:
    lines = [
        row["name"],
        *([] if row["settings"] == "default" else row["settings"].split(", ")),
        f"{row['gpus']:,g} GPUs, at {figure(row['request_rate'])} requests/s",
        f"TTFT {figure(row['ttft_ms'])} ms, TPOT {figure(row['tpot_ms'])} ms",
    ]
    if pd.notna(per_million := row["cost_per_million_tokens"]):
        lines += [f"{money(row['cost_per_hour'])} an hour", f"{money(per_million)} per M tokens"]
    return "\n".join(lines if row["meets_slo"] else [*lines, "Misses the limits"])
