"""`servesim compare`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from servesim.cli.flags import output
from servesim.files.figures import check_figure_path
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.compute import Compute
from servesim.options.search import Demand, Search

if TYPE_CHECKING:
    from servesim.search.result import SearchResult

MOST_ROWS = 20


def compare(
    search: Search,
    traffic: Demand,
    compute: Compute,
    csv: Annotated[Path | None, output("--csv", "Write a CSV row per candidate.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the result, as PNG, SVG or PDF.")] = None,
    html: Annotated[Path | None, output("--html", "Write a self-contained report.")] = None,
) -> None:
    from servesim.cli.terminal import progress_bar
    from servesim.search.search import compare, search_files

    check_figure_path(plot)
    check_outputs([csv, plot, html], search_files(search, traffic))
    with progress_bar("Searching") as progress:
        result = compare(
            search, traffic, **vars(compute), sweep=bool(plot or html), progress=progress
        )
    if csv:
        write_csv(csv, result.candidates)
    if plot:
        from servesim.reports.compare_plot import plot_comparison

        plot_comparison(result, plot)
    if html:
        from servesim.reports.compare_html import render

        write_text(html, render(result))
    _print(result)


def _print(result: "SearchResult") -> None:
    from servesim.reports.compare_tables import leaders, tally
    from servesim.reports.text import console, table

    terminal, rows = console(), leaders(result)
    listing = table(*rows.columns)
    for row in rows[:MOST_ROWS].itertuples(index=False):
        listing.add_row(*row)
    terminal.print(result.title, style="bold")
    terminal.print(result.trials.load.describe(), soft_wrap=True)
    terminal.print("", listing, "")
    terminal.print(f"Candidates: {tally(result)}. --csv lists each, with its reason.")
    for finding in result.findings():
        terminal.print(finding)
    commands = {"Reproduce": result.measured["command"][0], "Launch": result.launch_command}
    for heading, command in commands.items():
        if command:
            terminal.print(f"\n{heading}", style="bold")
            terminal.print(command, soft_wrap=True)  # A broken line could not be pasted.
