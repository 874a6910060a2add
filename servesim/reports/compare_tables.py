"""A comparison's rows as text, for the terminal and the HTML report."""

import pandas as pd

from servesim.reports.text import facts, show, table
from servesim.search.result import SearchResult

MOST_ROWS = 20

_FIGURES = {
    "output_tokens_per_gpu_s": "tok/s/GPU",
    "tokens_per_user_s": "tok/s/user",
    "ttft_ms": "TTFT ms",
    "tpot_ms": "TPOT ms",
    "cost_per_million_tokens": "$/M tok",
}


def print_comparison(result: SearchResult) -> None:
    rows = simulated_rows(result)[:MOST_ROWS]
    figures = rows.drop(columns=["Note", "Settings"])
    listing = table(*figures.columns)
    for row in figures.itertuples(index=False):
        listing.add_row(*row)
    show(result.title, style="bold")
    show(result.trials.load.describe(), soft_wrap=True)
    show("", listing, "", whole=True)
    show("Settings", style="bold")
    show(facts(zip(rows["Candidate"], rows["Settings"], strict=True)), "")
    show(f"Candidates: {tally(result)}. --csv lists each, with its reason.")
    for finding in result.findings():
        show(finding, soft_wrap=True)
    commands = {"Reproduce": result.measured["command"][0], "Launch": result.launch_command}
    for heading, command in commands.items():
        if command:
            show(f"\n{heading}", style="bold")
            show(command, soft_wrap=True)  # A broken line could not be pasted.


def simulated_rows(comparison: SearchResult) -> pd.DataFrame:
    """The interval is that of what the question asks for: GPUs, or load."""
    rows = comparison.measured
    shown = {"Candidate": rows["name"], "GPUs": rows["gpus"]}
    if comparison.unit == "users":
        shown["Users"] = rows["concurrency"]
    if not comparison.trials.asked and comparison.unit != "users":
        shown["req/s"] = rows["request_rate"].map(_number)
    if rows["meets_slo"].any():
        asked = "gpus" if comparison.trials.asked else "goodput"
        number = _whole if asked == "gpus" or comparison.unit == "users" else _number
        ends = rows[f"{asked}_low"].map(number) + "-" + rows[f"{asked}_high"].map(number)
        shown["80% interval"] = ends.where(rows["meets_slo"], "-")
    for name, heading in _FIGURES.items():
        if rows[name].notna().any():
            shown[heading] = rows[name].map(_number)
    search = comparison.search
    if search.is_autoscaled:
        shown["Mean GPUs"] = rows["mean_gpus"].map(_number)
    if search.rank_by == "energy" or search.power_budget_w:
        shown["W"] = (rows["power_w"] * rows["mean_gpus"]).map(_whole)
        shown["J/tok"] = rows["energy_j_per_token"].map(_number)
    shown["Binds"] = rows["binds"].where(rows["meets_slo"], "misses: " + rows["binds"])
    return pd.DataFrame(shown | {"Note": rows["note"], "Settings": rows["settings"]}).astype(str)


def tally(comparison: SearchResult) -> str:
    """As in `7 simulated in full, 500 pruned, 3 out of memory`."""
    counts = pd.Series([drop.status for drop in comparison.dropped]).value_counts()
    parts = [f"{len(comparison.runs):,} simulated in full"]
    parts += [f"{count:,} {status}" for status, count in counts.items()]
    return ", ".join(parts).replace("does not fit", "out of memory")


def _number(value: float | None) -> str:
    if value is None or pd.isna(value):
        return "-"
    return f"{value:,.{sum(abs(value) < edge for edge in (1, 10, 1000))}f}"


def _whole(value: float | None) -> str:
    """An end of an interval that no count reaches is left open."""
    return "" if value is None or pd.isna(value) else f"{value:,.0f}"
