"""Compares predictions with measured runs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import nan
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from servesim.calibration.cases import BUNDLED_CASES, MEASURES, SCORED, Case, read_cases
from servesim.cost.constants import Constants, read_profile
from servesim.deployment.deployment import Deployment
from servesim.deployment.spec import input_files, resolve
from servesim.errors import InputError, unknown
from servesim.executor.files import relocated
from servesim.executor.tasks import run_tasks
from servesim.kernels.store import required_paths
from servesim.options.server import Server
from servesim.options.validation import Check
from servesim.results.intervals import intervals
from servesim.results.simulation import RunResult, simulate
from servesim.units import Progress
from servesim.workload.requests import Floats

PREDICTED = tuple(f"predicted_{column}" for column, _ in SCORED.values())
ENDS = {
    name: tuple(f"{name}_{end}{'_ms' if column.endswith('_ms') else ''}" for end in ("low", "high"))
    for name, (column, _) in SCORED.items()
}
"""The columns of each figure's 80% interval."""
OUTPUT = (*PREDICTED, *(column for ends in ENDS.values() for column in ends))
GROUP = ("model", "quant", "gpu", "engine")
_CASES_PER_TASK = 8
_RAISED_FRACTION = 0.96


@dataclass(frozen=True, eq=False)
class ValidationResult:
    results: pd.DataFrame
    """A row for each case: its labels, what was measured, and `predictions`."""

    @property
    def predictions(self) -> pd.DataFrame:
        return self.results[["case", *OUTPUT, "error"]]

    @property
    def has_measurements(self) -> bool:
        return bool(self.results[list(MEASURES)].notna().any(axis=None))

    def summary(self, by: Sequence[str] = ("suite",)) -> pd.DataFrame:
        return error_summary(self.results, by)


def validate(
    cases: Path | str | Sequence[Case] = BUNDLED_CASES,
    check: Check | None = None,
    progress: Progress | None = None,
) -> ValidationResult:
    """Simulate each case. One that cannot run has an `error`, and the rest go on."""
    check = check or Check()
    for folder in check.tables:
        required_paths(folder)
    if check.profile:
        read_profile(check.profile)
    chosen = _of_suites(read_cases(Path(cases)) if isinstance(cases, Path | str) else cases, check)
    tasks = [
        chosen[start : start + _CASES_PER_TASK] for start in range(0, len(chosen), _CASES_PER_TASK)
    ]
    done = run_tasks(
        partial(_predict_each, check),
        tasks,
        workers=check.workers,
        scheduler=check.scheduler,
        files=case_files(chosen, check),
        progress=progress,
    )
    values, errors = zip(*(row for rows in done for row in rows), strict=True)
    return ValidationResult(result_frame(chosen, values).assign(error=errors))


def case_files(cases: Sequence[Case], check: Check) -> list[Path]:
    """The user's files that the cases and `check` name."""
    pairs = {(case.server_options["model"], case.server_options["gpu"]) for case in cases}
    servers = (Server(model=m, gpu=g, tables=check.tables, profile=check.profile) for m, g in pairs)
    files = {file for server in servers for file in input_files(server)}
    files |= {path for case in cases if (path := case.traffic_options.get("lengths"))}
    return sorted(file for file in files if file.exists())


def refuse_rejections(run: RunResult) -> None:
    """A measured run served every request, so a rejection is no answer."""
    for status, count in run.rejections.items():
        raise InputError(f"{count:,} requests were {status}.")


def simulate_case(
    case: Case, timings: dict[str, Any], constants: Constants | None = None
) -> RunResult:
    """The run really ran. If its KV pool comes out too small for that, it is given more memory."""
    server = relocated(Server.taken_from(case.server_options | timings))

    def attempt(server: Server) -> RunResult:
        deployment = Deployment(resolve(server, lenient=True), constants)
        run = simulate(deployment, relocated(case.traffic))
        refuse_rejections(run)
        return run

    try:
        return attempt(server)
    except InputError:
        if server.num_gpu_blocks_override:
            raise
        return attempt(replace(server, gpu_memory_utilization=_RAISED_FRACTION))


def scored_figures(run: RunResult, figures: dict[str, tuple[str, str]] = SCORED) -> Floats:
    return np.array([run.metrics[key] for _, key in figures.values()], dtype=float)


def result_frame(cases: Sequence[Case], predicted: ArrayLike) -> pd.DataFrame:
    """`predicted` has a row for each case, with the columns `OUTPUT`."""
    labels = [(case.name, case.suite, case.source, *case.group) for case in cases]
    frame = pd.DataFrame(labels, columns=["case", "suite", "source", *GROUP])
    frame = frame.join(pd.DataFrame([case.measured for case in cases]))
    return frame.join(pd.DataFrame(np.asarray(predicted), columns=list(OUTPUT)))


def error_summary(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Medians of |predicted / measured − 1| over the runs answered, with the signed median, the
    90th percentile, the peer's error, and the share of measurements within their interval."""
    keys = [results[name] for name in by]
    columns = {"runs": results["case"].groupby(keys).size()}
    columns["answered"] = results["predicted_ttft_ms"].groupby(keys).count()
    for name, (column, _) in SCORED.items():
        measured = results[column]
        error = results[f"predicted_{column}"] / measured - 1
        low, high = (results[end] for end in ENDS[name])
        peer_error = (results[f"peer_{column}"] / measured - 1).abs()
        within = measured.between(low, high).astype(float).where(error.notna())
        columns |= {
            name: error.abs().groupby(keys).median(),
            f"{name}_signed": error.groupby(keys).median(),
            f"{name}_p90": error.abs().groupby(keys).quantile(0.9),
            f"{name}_peer": peer_error.groupby(keys).median(),
            f"{name}_within": within.groupby(keys).mean(),
            f"{name}_half_width": ((high - low) / (high + low)).groupby(keys).median(),
        }
    return pd.DataFrame(columns)


def _of_suites(cases: Sequence[Case], check: Check) -> list[Case]:
    suites, wanted = {case.suite for case in cases}, set(map(str.lower, check.suite))
    for suite in wanted - suites:
        raise unknown("suite", suite, suites)
    return [case for case in cases if case.suite in (wanted or suites)]


def _predict_each(check: Check, cases: Sequence[Case]) -> list[tuple[list[float], str]]:
    return [_predict(check, case) for case in cases]


def _predict(check: Check, case: Case) -> tuple[list[float], str]:
    try:
        run = simulate_case(case, {"tables": check.tables, "profile": check.profile})
        figures, ends = scored_figures(run), intervals(run)
    except InputError as error:
        return [nan] * len(OUTPUT), str(error)
    return [*figures, *(end for _, key in SCORED.values() for end in ends.get(key, (nan, nan)))], ""
