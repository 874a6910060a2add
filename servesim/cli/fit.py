"""`servesim calibrate fit`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from servesim.cli.flags import output
from servesim.cli.terminal import progress_bar
from servesim.files.output import check_outputs
from servesim.options.fitting import Benchmarked
from servesim.reports.text import figure, show, table

if TYPE_CHECKING:
    import pandas as pd

    from servesim.calibration.profile import ProfileFit

_RESULTS = typer.Argument(
    help="Results of vllm bench serve, SGLang's bench_serving, AIPerf or GuideLLM, or a CSV as "
    "for validate.",
    show_default=False,
)
_STAGES = {"before": "before", "after": "fitted", "left_out": "left out"}
_MOST_CONSTANTS = 6
_LEAST_SHIFT = 0.1
_UNEXPLAINED = 1.5
"""A run that is still wrong by this factor after the fit was probably set up differently."""


def fit(
    benchmarked: Benchmarked,
    results: Annotated[list[Path], _RESULTS],
    profile: Annotated[Path, output("--output", "Write the profile, as YAML.")],
) -> None:
    from servesim.calibration.profile import fit_profile
    from servesim.calibration.runs import read_runs
    from servesim.deployment.spec import input_files

    check_outputs([profile], results)
    runs = read_runs(results, benchmarked)
    check_outputs([profile], [file for run in runs for file in input_files(run.server)])
    with progress_bar("Fitting") as progress:
        fitted = fit_profile(runs, benchmarked.workers, progress)
    fitted.save(profile)
    _report(fitted, profile)


def _report(fitted: "ProfileFit", path: Path) -> None:
    from servesim.deployment.spec import resolve

    profile = fitted.profile
    for server in dict.fromkeys(resolve(run.server).title for run in fitted.runs):
        show(server)
    show("\nErrors are predicted / measured − 1. Left out: fitted to the other runs.\n")
    for statistic, errors in fitted.errors.groupby("statistic", sort=False):
        show(_errors(str(statistic), errors), "")
    moved = fitted.constants.head(_MOST_CONSTANTS).query(f"abs(shift) >= {_LEAST_SHIFT}")
    if len(moved):
        rows = table("Moved most", "shipped", "fitted")
        for name, row in moved.iterrows():
            rows.add_row(str(name), figure(row["shipped"]), figure(row["fitted"]))
        show(rows, "")
    for remark in _remarks(fitted):
        show(remark)
    show(f"Wrote {path}. Give it as --profile for {profile.engine} on {profile.gpu}.")


def _errors(statistic: str, errors: "pd.DataFrame") -> Table:
    stages = [stage for stage in _STAGES if errors[stage].notna().any()]
    kind, latency, _ = statistic.split("_")
    label = f"{kind.capitalize()} {latency.removesuffix('l').upper()}"
    rows = table(label, "measured, ms", *(_STAGES[stage] for stage in stages))
    rows.columns[0].no_wrap, rows.columns[0].overflow = False, "fold"
    for _, row in errors.iterrows():
        rows.add_row(row["run"], figure(row["measured_ms"]), *(f"{row[s]:+.1%}" for s in stages))
    if len(errors) > 1:
        rows.add_row("Median size", "", *(f"{errors[s].abs().median():.1%}" for s in stages))
    return rows


def _remarks(fitted: "ProfileFit") -> Iterator[str]:
    errors = fitted.errors
    yield from (f"{run.name}: {note}." for run in fitted.runs for note in run.notes)
    explained = (errors["after"] + 1).between(1 / _UNEXPLAINED, _UNEXPLAINED)
    if names := ", ".join(errors.loc[~explained, "run"].unique()):
        yield (
            f"Still far off: {names}. Check that the flags describe the server, and that the "
            "benchmark ran warm, without stalls."
        )
    if len(fitted.runs) == 1:
        yield "One run cannot check its own fit. Give three or more, spread over the load."
    elif errors["left_out"].abs().mean() > errors["before"].abs().mean():
        yield "Runs left out were predicted no better than without a profile. Add runs."
