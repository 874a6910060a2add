"""A comparison as one HTML page, which opens with the decision."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pandas as pd

from servesim.reports import compare_tables as tables
from servesim.reports.compare_plot import HOURS_PER_MONTH, ComparisonCharts, row_names
from servesim.reports.page import render_page
from servesim.reports.text import figure, money
from servesim.search.result import SearchResult

MOST_LISTED = 2_000


class Figure(NamedTuple):
    label: str
    value: str
    interval: str


class Choice(NamedTuple):
    """A row that the page sets out by itself."""

    roles: list[str]
    name: str
    settings: str
    figures: list[Figure]


def render(comparison: SearchResult) -> str:
    charts, measured = ComparisonCharts(comparison), comparison.measured
    others = comparison.candidates[len(measured) :]
    listed = ["name", "settings", "status", "reason"]
    return render_page(
        "compare.html",
        title=comparison.title,
        choices=_choices(comparison),
        findings=list(comparison.findings()),
        assumptions=list(comparison.assumptions()),
        hours_per_month=HOURS_PER_MONTH if comparison.prices else None,
        decisive=[charts.cost(), charts.frontier()],
        rows=tables.simulated_rows(comparison),
        causes=charts.causes(),
        launch=comparison.launch_command,
        commands=zip(row_names(measured), measured["command"], strict=True),
        tally=tables.tally(comparison),
        others=others[listed][:MOST_LISTED].rename(columns=str.capitalize),
        unlisted=max(len(others) - MOST_LISTED, 0),
    )


def _choices(comparison: SearchResult) -> list[Choice]:
    """A row that has several roles is shown once."""
    rows = (row for _, row in comparison.measured.iterrows())
    roles = {
        "Recommended": comparison.recommendation,
        "Runner-up": comparison.runner_up,
        "Riskier, but may be better": comparison.riskier,
        "Best with one pool and no pipeline": comparison.plain,
        "Best without draft tokens": comparison.without_drafts,
        "Best with an autoscaler": comparison.autoscaled,
        "Best fixed fleet": next((row for row in rows if "fixed" in row["note"]), None),
    }
    choices: dict[Any, Choice] = {}
    for role, row in roles.items():
        if row is None:
            continue
        if row.name not in choices:
            figures = list(_figures(row, comparison.unit))
            choices[row.name] = Choice([role], row["name"], row["settings"], figures)
        elif row.name != 0:  # The recommendation is the best of every kind that it belongs to.
            choices[row.name].roles.append(role)
    return list(choices.values())


def _figures(row: "pd.Series[Any]", unit: str) -> Iterator[Figure]:
    columns: list[tuple[str, str, Callable[[float], str]]] = [
        ("Cost per hour", "cost_per_hour", money),
        ("Per month", "cost_per_hour", lambda hourly: money(hourly * HOURS_PER_MONTH)),
        ("Per M output tokens", "cost_per_million_tokens", money),
        ("GPUs", "gpus", lambda gpus: f"{round(gpus, 1):,g}"),
        (f"Most {unit}", "goodput", figure),
        ("J per output token", "energy_j_per_token", figure),
    ]
    for label, name, text in columns:
        if pd.isna(row[name]):
            continue
        low, high = row[f"{name}_low"], row[f"{name}_high"]
        if pd.isna(low) or (pd.notna(high) and low == high == row[name]):
            interval = ""
        else:
            interval = f"{text(low)} or more" if pd.isna(high) else f"{text(low)} to {text(high)}"
        yield Figure(label, text(row[name]), interval)
        if name == "gpus" and text(row["mean_gpus"]) != text(row["gpus"]):
            yield Figure("GPUs on average", text(row["mean_gpus"]), "")
