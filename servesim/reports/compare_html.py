"""A comparison as one HTML page, with no script and nothing to fetch."""

from base64 import b64encode
from html import escape
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from servesim.reports import compare_tables as tables
from servesim.reports.compare_plot import plot_comparison
from servesim.search.result import SearchResult

MOST_LISTED = 2_000

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; color: #1a1a1a; max-width: 72rem;
       margin: 2rem auto; padding: 0 1rem; }}
h1 {{ font-size: 1.4rem; }}
h2 {{ font-size: 1.1rem; margin-top: 2rem; }}
img {{ width: 100%; }}
pre {{ background: #f4f4f4; padding: 0.75rem; white-space: pre-wrap; overflow-wrap: anywhere; }}
section {{ overflow-x: auto; }}
table {{ border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }}
th, td {{ border-bottom: 1px solid #ddd; padding: 0.3rem 0.6rem; text-align: left; }}
.figures :is(th, td):nth-child(n + 3) {{ text-align: right; }}
summary {{ cursor: pointer; }}
</style>
<h1>{title}</h1>
<p>{load}</p>
{findings}
<section>{simulated}</section>
<h2>Why</h2>
<img alt="Throughput against speed, GPU time by kind of op, and latency against load"
     src="data:image/svg+xml;base64,{picture}">
{launch}
<h2>Reproduce each row</h2>
<pre>{commands}</pre>
<h2>All candidates</h2>
<details><summary>{tally}</summary><section>{others}</section></details>
</html>
"""


def render(comparison: SearchResult) -> str:
    launch, measured = comparison.launch_command, comparison.measured
    with TemporaryDirectory() as folder:
        plot_comparison(comparison, path := Path(folder, "comparison.svg"))
        picture = b64encode(path.read_bytes()).decode()
    return _PAGE.format(
        title=escape(comparison.title),
        load=escape(comparison.trials.load.describe()),
        findings="\n".join(f"<p>{escape(line)}</p>" for line in comparison.findings()),
        simulated=_table(tables.simulated_rows(comparison), "figures"),
        picture=picture,
        launch=f"<h2>Launch the best</h2>\n<pre>{escape(launch)}</pre>" if launch else "",
        commands=escape("\n\n".join(measured["command"])),
        tally=escape(tables.tally(comparison)),
        others=_others(comparison.candidates[len(measured) :]),
    )


def _others(rows: pd.DataFrame) -> str:
    rest, rows = len(rows) - MOST_LISTED, rows[:MOST_LISTED]
    listed = {"Candidate": rows["name"], "Batch limits": tables.batch_limits(rows)}
    listed |= {"Status": rows["status"], "Reason": rows["reason"]}
    more = f"<p>And {rest:,} more, which --csv lists.</p>" if rest > 0 else ""
    return _table(pd.DataFrame(listed), "others") + more


def _table(rows: pd.DataFrame, kind: str) -> str:
    return rows.to_html(index=False, border=0, classes=kind, escape=True)
