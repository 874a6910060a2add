"""`servesim explain`."""

from pathlib import Path
from typing import Annotated

from servesim.cli.flags import output
from servesim.files.output import check_outputs, write_csv
from servesim.options.server import Server
from servesim.options.step import Step


def explain(
    server: Server,
    step: Step,
    csv: Annotated[Path | None, output("--csv", "Write a row per op.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw the roofline, as PNG, SVG or PDF.")] = None,
) -> None:
    from servesim.deployment.spec import input_files
    from servesim.reports.step_report import print_explanation
    from servesim.results.explanation import explain

    check_outputs([csv, plot], input_files(server))
    explanation = explain(server, step)
    if csv:
        write_csv(csv, explanation.ops)
    if plot:
        from servesim.reports.roofline_plot import plot_roofline

        plot_roofline(explanation, plot)
    print_explanation(explanation)
