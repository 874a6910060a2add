"""`servesim simulate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from servesim.cli.flags import output
from servesim.cli.terminal import progress_bar
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.server import Server
from servesim.options.targets import Targets
from servesim.options.traffic import Traffic

MEASURE = typer.Option(
    "--measure",
    help="First time the kernels that the run needs on this machine's GPU. They are cached.",
    rich_help_panel="Timings",
)


def simulate(
    server: Server,
    traffic: Traffic,
    targets: Targets,
    json_path: Annotated[
        Path | None, output("--json", "Write the results, with vllm bench serve's keys.")
    ] = None,
    requests: Annotated[Path | None, output("--requests", "Write a CSV row per request.")] = None,
    sessions: Annotated[Path | None, output("--sessions", "Write a CSV row per session.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the run, as PNG, SVG or PDF.")] = None,
    timeline: Annotated[
        Path | None, output("--timeline", "Write steps and requests as JSON for Perfetto.")
    ] = None,
    launch: Annotated[
        Path | None, output("--launch", "Write a shell script that starts this deployment.")
    ] = None,
    measure: Annotated[bool, MEASURE] = False,
) -> None:
    from servesim.deployment.spec import input_files
    from servesim.reports.run_report import print_report
    from servesim.reports.timeline import write_timeline
    from servesim.results.simulation import simulate

    check_outputs(
        [json_path, requests, sessions, plot, timeline, launch],
        [*input_files(server), *traffic.files],
    )
    with progress_bar("Measuring, then simulating" if measure else "Simulating") as progress:
        run = simulate(server, traffic, **vars(targets), measure=measure, progress=progress)
    # Files come first: a reader that closes the pipe early ends the command.
    if json_path:
        write_text(json_path, json.dumps(run.to_dict(), indent=2) + "\n")
    if requests:
        from servesim.workload.export import write_columns

        write_columns(run.request_columns(), requests)
    if sessions:
        write_csv(sessions, run.sessions)
    if launch:
        run.write_launch(launch)
    if plot:
        from servesim.reports.run_plot import plot_run

        plot_run(run, plot)
    print_report(run, left_out_of_timeline=write_timeline(run, timeline) if timeline else [])
