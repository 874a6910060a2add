"""Compares predictions with measured runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import nan
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from servesim.calibration.cases import BUNDLED_CASES, MEASURES, Case, read_cases
from servesim.cost.constants import read_profile
from servesim.deployment.spec import input_files, resolve
from servesim.errors import InputError, unknown
from servesim.executor.files import relocated
from servesim.executor.tasks import run_tasks
from servesim.kernels.store import required_paths
from servesim.options.server import Server
from servesim.options.validation import Check
from servesim.results.intervals import intervals
from servesim.results.latency import statistics
from servesim.results.simulation import RunResult, simulate
from servesim.units import Progress
from servesim.workload.requests import Floats

PREDICTED = (
    *("predicted_ttft_ms", "predicted_tpot_ms"),
    *("ttft_low_ms", "ttft_high_ms", "tpot_low_ms", "tpot_high_ms"),
)
GROUP = ("model", "quant", "gpu", "engine")
_CASES_PER_TASK = 8


@dataclass(frozen=True, eq=False)
class ValidationResult:
    results: pd.DataFrame
    """A row for each case: its labels, what was measured, and `predictions`."""

    @property
    def predictions(self) -> pd.DataFrame:
        return self.results[["case", *PREDICTED, "error"]]

    @property
    def has_measurements(self) -> bool:
        return bool(self.results[["ttft_ms", "tpot_ms"]].notna().any(axis=None))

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
    pairs = {(case.group[0], case.group[2]) for case in cases}
    servers = (Server(model=m, gpu=g, tables=check.tables, profile=check.profile) for m, g in pairs)
    return sorted({file for server in servers for file in input_files(server) if file.exists()})


def mean_latencies_ms(run: RunResult) -> Floats:
    """TTFT and TPOT. A measured run served every request, so a rejection is no answer."""
    for status, count in run.rejections.items():
        raise InputError(f"{count:,} requests were {status}.")
    both = (run.latencies.ttft_ms, run.latencies.tpot_ms)
    return np.array([statistics(values).get("mean", nan) for values in both])


def result_frame(cases: Sequence[Case], predicted: ArrayLike) -> pd.DataFrame:
    """`predicted` has a row for each case, with the columns `PREDICTED`."""
    rows = [(c.name, c.suite, *c.group, *(getattr(c, name) for name in MEASURES)) for c in cases]
    known = pd.DataFrame(rows, columns=["case", "suite", *GROUP, *MEASURES])
    return known.join(pd.DataFrame(np.asarray(predicted), columns=list(PREDICTED)))


def error_summary(results: pd.DataFrame, by: Sequence[str]) -> pd.DataFrame:
    """Medians of |predicted / measured − 1| over the runs answered, with the signed median, the
    90th percentile, the peer's error, and the share of measurements within their interval."""
    keys = [results[name] for name in by]
    columns = {"runs": results["case"].groupby(keys).size()}
    columns["answered"] = results["predicted_ttft_ms"].groupby(keys).count()
    for name in ("tpot", "ttft"):
        measured = results[f"{name}_ms"]
        error = results[f"predicted_{name}_ms"] / measured - 1
        low, high = results[f"{name}_low_ms"], results[f"{name}_high_ms"]
        peer_error = (results[f"peer_{name}_ms"] / measured - 1).abs()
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
    timings = {"tables": check.tables, "profile": check.profile}
    try:
        server = relocated(Server.taken_from(case.server_options | timings))
        run = simulate(resolve(server, lenient=True), case.traffic)
        means_ms, ends = mean_latencies_ms(run), intervals(run)
    except InputError as error:
        return [nan] * len(PREDICTED), str(error)
    return [*means_ms, *ends["mean_ttft_ms"], *ends.get("mean_tpot_ms", (nan, nan))], ""
