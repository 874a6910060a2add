"""`servesim sweep`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from servesim.cli.flags import output
from servesim.cli.simulate import MEASURE
from servesim.cli.terminal import progress_bar
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.compute import Compute
from servesim.options.server import Server
from servesim.options.targets import Targets
from servesim.options.traffic import Traffic

_VARY = typer.Option(
    help="Any other flag and its values, as in request-rate=2,4,8. They beat the flag itself, "
    "and the value 'default' leaves it unset. Repeatable.",
    rich_help_panel="Sweep",
    show_default=False,
)


def sweep(
    server: Annotated[dict[str, Any], Server],
    traffic: Annotated[dict[str, Any], Traffic],
    targets: Targets,
    compute: Compute,
    vary: Annotated[list[str] | None, _VARY] = None,
    csv: Annotated[Path | None, output("--csv", "Write a CSV row per run.")] = None,
    json_path: Annotated[
        Path | None, output("--json", "Write each run's command and full result.")
    ] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the runs, as PNG, SVG or PDF.")] = None,
    html: Annotated[Path | None, output("--html", "Write a self-contained report.")] = None,
    measure: Annotated[bool, MEASURE] = False,
) -> None:
    from servesim.reports.sweep_report import print_sweep
    from servesim.search.sweep import plan_sweep, run_sweep

    plan = plan_sweep(server, traffic, targets, vary or ())
    check_outputs([csv, json_path, plot, html], plan.files())
    with progress_bar("Simulating", logged=True) as progress:
        result = run_sweep(plan, compute, measure, progress)
    if csv:
        write_csv(csv, result.runs)
    if json_path:
        write_text(json_path, json.dumps(result.to_list(), indent=2) + "\n")
    if plot:
        from servesim.reports.sweep_charts import plot_sweep

        plot_sweep(result, plot)
    if html:
        from servesim.reports.sweep_html import render

        write_text(html, render(result))
    print_sweep(result)
