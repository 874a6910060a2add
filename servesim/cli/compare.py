"""`servesim compare`."""

from pathlib import Path
from typing import Annotated

from servesim.cli.flags import output
from servesim.cli.terminal import progress_bar
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.compute import Compute
from servesim.options.search import Demand, Search


def compare(
    search: Search,
    traffic: Demand,
    compute: Compute,
    csv: Annotated[Path | None, output("--csv", "Write a CSV row per candidate.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the result, as PNG, SVG or PDF.")] = None,
    html: Annotated[Path | None, output("--html", "Write a self-contained report.")] = None,
    launch: Annotated[
        Path | None, output("--launch", "Write a shell script that starts the best candidate.")
    ] = None,
) -> None:
    from servesim.reports.compare_tables import print_comparison
    from servesim.search.search import compare, search_files

    check_outputs([csv, plot, html, launch], search_files(search, traffic))
    with progress_bar("Searching", logged=True) as progress:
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
    if launch and result.winner:
        result.write_launch(launch)
    print_comparison(result)
    if launch and not result.winner:
        result.write_launch(launch)  # It refuses, after the report that tells why.
