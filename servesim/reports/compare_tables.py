"""A comparison's rows as text, for the terminal and the HTML report."""

import pandas as pd

from servesim.reports.text import show, table
from servesim.search.result import SearchResult

MOST_ROWS = 20

_FIGURES = {
    "request_rate": "req/s",
    "output_tokens_per_gpu_s": "tok/s/GPU",
    "tokens_per_user_s": "tok/s/user",
    "ttft_ms": "TTFT ms",
    "tpot_ms": "TPOT ms",
    "cost_per_million_tokens": "$/M tok",
}
_LIMITS = {
    "prefill_max_num_batched_tokens": "prefill",
    "max_num_batched_tokens": "tokens",
    "max_num_seqs": "seqs",
}


def print_comparison(result: SearchResult) -> None:
    rows = simulated_rows(result)
    listing = table(*rows.columns)
    for row in rows[:MOST_ROWS].itertuples(index=False):
        listing.add_row(*row)
    show(result.title, style="bold")
    show(result.trials.load.describe(), soft_wrap=True)
    show("", listing, "")
    show(f"Candidates: {tally(result)}. --csv lists each, with its reason.")
    for finding in result.findings():
        show(finding)
    commands = {"Reproduce": result.measured["command"][0], "Launch": result.launch_command}
    for heading, command in commands.items():
        if command:
            show(f"\n{heading}", style="bold")
            show(command, soft_wrap=True)  # A broken line could not be pasted.


def simulated_rows(comparison: SearchResult) -> pd.DataFrame:
    rows = comparison.measured
    shown = {"Candidate": rows["name"], "Batch limits": batch_limits(rows), "GPUs": rows["gpus"]}
    for name, heading in _FIGURES.items():
        if rows[name].notna().any():
            shown[heading] = rows[name].map(_number)
    shown["Binds"] = rows["binds"].where(rows["meets_slo"], "misses: " + rows["binds"])
    return pd.DataFrame(shown).astype(str)


def batch_limits(rows: pd.DataFrame) -> "pd.Series[str]":
    def worded(row: "pd.Series[int]") -> str:
        return ", ".join(f"{_LIMITS[str(k)]} {v}" for k, v in row.dropna().items()) or "default"

    return pd.Series([worded(row) for _, row in rows[[*_LIMITS]].iterrows()], rows.index, str)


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
