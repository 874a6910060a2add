"""`servesim simulate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from servesim.analysis.figures import check_figure_path
from servesim.cli.flags import output
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.server import Server
from servesim.options.traffic import Traffic

_MEASURE = typer.Option(
    "--measure",
    help="First time the kernels that the run needs on this machine's GPU. They are cached.",
    rich_help_panel="Timings",
)


def simulate(
    server: Server,
    traffic: Traffic,
    json_path: Annotated[
        Path | None, output("--json", "Write the results, with vllm bench serve's keys.")
    ] = None,
    requests: Annotated[Path | None, output("--requests", "Write a CSV row per request.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the run, as PNG, SVG or PDF.")] = None,
    timeline: Annotated[
        Path | None, output("--timeline", "Write steps and requests as JSON for Perfetto.")
    ] = None,
    measure: Annotated[bool, _MEASURE] = False,
) -> None:
    """Predict one deployment's throughput and latency under a trace or a generated load."""
    from servesim.analysis.simulation import simulate
    from servesim.cli.run_report import print_report
    from servesim.cli.terminal import progress_bar
    from servesim.deployment.deployment import input_files

    check_figure_path(plot)
    check_outputs([json_path, requests, plot, timeline], [*input_files(server), traffic.trace_path])
    with progress_bar("Measuring, then simulating" if measure else "Simulating") as progress:
        run = simulate(server, traffic, measure=measure, progress=progress)
    # Files come first: a reader that closes the pipe early ends the command.
    if json_path:
        write_text(json_path, json.dumps(run.to_dict(), indent=2) + "\n")
    if requests:
        write_csv(requests, run.requests)
    if plot:
        run.plot(plot)
    print_report(run, left_out_of_timeline=run.timeline(timeline) if timeline else [])
