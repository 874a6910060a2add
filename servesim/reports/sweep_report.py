"""A sweep's runs as text, for the terminal and the HTML report."""

from collections.abc import Callable, Iterator
from textwrap import fill

import pandas as pd

from servesim.options.sweep import word_for
from servesim.reports.text import attainment, figure, limits, money, show, table
from servesim.search.sweep import SweepResult

MOST_ROWS = 200
MOST_CLASSES = 4
MOST_ERRORS = 8

Columns = dict[str, tuple[str, Callable[[float], str]]]
"""By key: the heading, and what gives a cell's text."""

_COLUMNS: Columns = {
    "request_throughput": ("req/s", figure),
    "output_throughput": ("output tok/s", figure),
    "mean_ttft_ms": ("mean TTFT", figure),
    "p99_ttft_ms": ("p99 TTFT", figure),
    "mean_tpot_ms": ("mean TPOT", figure),
    "p99_tpot_ms": ("p99 TPOT", figure),
    "slo_attainment": ("limits met", attainment),
    "cost_per_million_output_tokens": ("per M tokens", money),
}


def print_sweep(result: SweepResult) -> None:
    rows = run_rows(result)
    listing = table(*(fill(heading, 7, break_long_words=False) for heading in rows.columns))
    for row in rows[:MOST_ROWS].itertuples(index=False):
        listing.add_row(*row)
    show(result.title, style="bold")
    show("", listing, "", whole=True)
    if len(rows) > MOST_ROWS:
        show(f"And {len(rows) - MOST_ROWS:,} more runs, which --csv lists.")
    for line in remarks(result):
        show(line)


def varied_words(result: SweepResult) -> pd.DataFrame:
    """Each run's values as they would be typed, under the names of their flags."""
    flags = [column.replace("_", "-") for column in result.varied]
    return pd.DataFrame([[*map(word_for, values)] for values in result.plan.values], columns=flags)


def run_names(words: pd.DataFrame) -> list[str]:
    """As in `tp 2, engine sglang`."""
    return [
        ", ".join(map(" ".join, zip(words.columns, row, strict=True))) for row in words.to_numpy()
    ]


def run_rows(result: SweepResult) -> pd.DataFrame:
    runs, shown = result.runs, varied_words(result)
    columns: Columns = {"failed": ("failed", "{:,.0f}".format)} if runs["failed"].any() else {}
    if runs["gpus"].nunique() > 1:
        columns["gpus"] = ("GPUs", lambda gpus: f"{round(gpus, 1):,g}")
    columns |= _COLUMNS
    classes = runs.columns.str.extract(r"^classes\.(.*)\.slo_attainment$", expand=False).dropna()
    for name in classes[:MOST_CLASSES]:
        columns[f"classes.{name}.slo_attainment"] = (f"met in {name}", attainment)
    for name, (heading, text) in columns.items():
        if runs[name].notna().any():
            shown[heading] = runs[name].astype(float).map(text, na_action="ignore").fillna("-")
    return shown


def remarks(result: SweepResult) -> Iterator[str]:
    slos = {limits(point.targets) for point in result.plan.possible}
    shared = f" The limits are {min(slos)}." if len(slos) == 1 and min(slos) else ""
    yield f"Latencies are in ms.{shared}"
    loads = [outcome["trace"] for outcome in result.outcomes if isinstance(outcome, dict)]
    if len({(load["format"], load["times"], load["requests"]) for load in loads}) == 1:
        times = f" ({loads[0]['times']})" if loads[0]["times"] else ""
        yield f"Load: {loads[0]['format']}{times}, {loads[0]['requests']:,} requests in each run."
    names, errors = pd.Series(run_names(varied_words(result))), result.runs["error"]
    failed = list(names[errors != ""].groupby(errors, sort=False))
    for error, alike in failed[:MOST_ERRORS]:
        yield f"No result for {_first_of(alike)}: {error}"
    if len(failed) > MOST_ERRORS:
        yield "--csv gives the reasons for the other runs that have no result."
    yield from result.plan.notes()
    for note, places in result.notes.items():
        yield note if len(places) == len(loads) else f"For {_first_of(names[places])}: {note}"


def _first_of(names: "pd.Series[str]") -> str:
    return names.iloc[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")
