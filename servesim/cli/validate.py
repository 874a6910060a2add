"""`servesim validate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from servesim.cli.flags import output
from servesim.cli.terminal import progress_bar
from servesim.errors import InputError
from servesim.files.output import check_outputs, write_csv
from servesim.options.validation import Check
from servesim.reports.text import show, table

if TYPE_CHECKING:
    import pandas as pd

    from servesim.calibration.validation import ValidationResult

_MOST_ERRORS = 5
_COLUMNS = {"tpot": "TPOT", "tpot_signed": "signed", "tpot_p90": "p90", "tpot_peer": "peer"}
_COLUMNS |= {"ttft": "TTFT", "ttft_signed": "signed", "ttft_peer": "peer"}
_TAIL_COLUMNS = {"p90_ttft": "p90 TTFT", "p99_ttft": "p99 TTFT", "p99_ttft_signed": "signed"}
_TAIL_COLUMNS |= {"p99_ttft_peer": "peer", "p99_tpot": "p99 TPOT", "throughput": "throughput"}
_POWER_COLUMNS = {"power": "power", "power_signed": "signed"}
_POWER_COLUMNS |= {"energy": "energy", "energy_signed": "signed"}


def validate(
    check: Check,
    cases: Annotated[
        Path | None, typer.Argument(help="A CSV of runs. Default: the bundled public ones.")
    ] = None,
    predictions: Annotated[Path | None, output("--output", "Write a CSV row per case.")] = None,
    plot: Annotated[Path | None, output("--plot", "Draw predicted against measured.")] = None,
) -> None:
    from servesim.calibration.cases import BUNDLED_CASES, read_cases
    from servesim.calibration.validation import case_files, validate

    path = cases or BUNDLED_CASES
    rows = read_cases(path)
    if plot and not any(row.measured[name] > 0 for row in rows for name in ("ttft_ms", "tpot_ms")):
        raise InputError(f"--plot needs the column ttft_ms or tpot_ms, which {path} lacks.")
    check_outputs([predictions, plot], [path, *case_files(rows, check)])
    with progress_bar("Simulating") as progress:
        validation = validate(rows, check, progress)
    if predictions:
        write_csv(predictions, validation.predictions)
    if plot:
        from servesim.reports.validation_plot import plot_validation

        plot_validation(validation.results, plot)
    _report(validation, written=predictions is not None)


def _report(validation: "ValidationResult", written: bool) -> None:
    from servesim.calibration.validation import GROUP

    results = validation.results
    failed = results[results["error"] != ""]
    show(f"Answered {len(results) - len(failed):,} of {len(results):,} cases.")
    for _, row in failed.head(_MOST_ERRORS).iterrows():
        show(f"Case {row['case']}: {row['error']}")
    if validation.has_measurements:
        show("\nMedian errors, as |predicted / measured − 1|.")
        groups, suites = validation.summary(("suite", *GROUP)), validation.summary()
        for label, summary, columns in (
            ("Group", groups, _COLUMNS),
            ("Group", groups, _POWER_COLUMNS),
            *(("Suite", suites, each) for each in (_COLUMNS, _TAIL_COLUMNS, _POWER_COLUMNS)),
        ):
            if (rows := _errors(label, summary, columns)).rows:
                show("", rows)
    elif not written:
        show(validation.predictions.round(2).to_string(index=False), soft_wrap=True)


def _errors(label: str, summary: "pd.DataFrame", columns: dict[str, str]) -> Table:
    """Without the rows and columns for which nothing was measured."""
    shown = [name for name in columns if summary[name].notna().any()]
    rows = table(label, "runs", *(columns[name] for name in shown))
    for _, row in summary.dropna(how="all", subset=shown).reset_index().iterrows():
        cells = (format(row[name], "+.1%" if name.endswith("signed") else ".1%") for name in shown)
        names = " ".join(row.iloc[: summary.index.nlevels])
        rows.add_row(names, f"{row['answered']:,}", *("-" if "nan" in c else c for c in cells))
    return rows
