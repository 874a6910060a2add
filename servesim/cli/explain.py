"""`servesim explain`."""

from pathlib import Path
from typing import Annotated

from servesim.analysis.figures import check_figure_path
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
    """Show where one step's time goes, op by op, and where GPU memory goes."""
    from servesim.analysis.explanation import explain
    from servesim.cli.step_report import print_explanation
    from servesim.deployment.deployment import input_files

    check_figure_path(plot)
    check_outputs([csv, plot], input_files(server))
    explanation = explain(server, step)
    if csv:
        write_csv(csv, explanation.ops)
    if plot:
        explanation.plot(plot)
    print_explanation(explanation)
