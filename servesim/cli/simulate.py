"""`servesim simulate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from servesim.analysis.figures import check_figure_path
from servesim.files.output import check_outputs, write_csv, write_text
from servesim.options.server import Server
from servesim.options.traffic import Traffic


def _output(name: str, help: str) -> object:
    return typer.Option(name, help=help, rich_help_panel="Output", show_default=False)


def simulate(
    server: Server,
    traffic: Traffic,
    config: Path | None,
    json_path: Annotated[
        Path | None, _output("--json", "Write the results, with vllm bench serve's keys.")
    ] = None,
    requests: Annotated[Path | None, _output("--requests", "Write a CSV row per request.")] = None,
    plot: Annotated[Path | None, _output("--plot", "Draw the run, as PNG, SVG or PDF.")] = None,
) -> None:
    """Predict one deployment's throughput and latency under a trace or a generated load."""
    from servesim.analysis.simulation import simulate
    from servesim.cli.run_report import print_report
    from servesim.cli.terminal import progress_bar
    from servesim.deployment.deployment import input_files

    check_figure_path(plot)
    check_outputs([json_path, requests, plot], [*input_files(server), traffic.trace_path, config])
    with progress_bar("Simulating") as progress:
        run = simulate(server, traffic, progress=progress)
    print_report(run)
    if json_path:
        write_text(json_path, json.dumps(run.to_dict(), indent=2) + "\n")
    if requests:
        write_csv(requests, run.requests)
    if plot:
        run.plot(plot)
