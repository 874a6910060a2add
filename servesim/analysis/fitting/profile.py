"""Fits the constants to a few runs of one user's server."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from servesim.analysis.fitting.linear import Linearised, slopes_of
from servesim.analysis.simulation import simulate
from servesim.analysis.validation import mean_latencies_ms
from servesim.deployment.constants import SPECS, Constants, Profile, load_constants
from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.options.server import Server
from servesim.workload.requests import Floats, Workload

ROUNDS = 2
OWN_NOISE = np.array([0.1, 0.03])
"""Runs of one server agree with each other better than runs of many do."""
OWN_WEIGHT = 2.0


@dataclass(frozen=True)
class MeasuredRun:
    """Means at the client. NaN for one that the result does not give."""

    name: str
    server: Server
    workload: Workload
    ttft_ms: float
    tpot_ms: float


@dataclass(frozen=True)
class ProfileFit:
    """Errors are predicted / measured − 1, as [run, (TTFT, TPOT)]."""

    profile: Profile
    before: Floats
    after: Floats
    left_out: Floats
    """Of each run, with the constants fitted to the others."""


def fit_profile(
    runs: Sequence[MeasuredRun], progress: Callable[[int, int], None] | None = None
) -> ProfileFit:
    servers = {(run.server.engine, load_gpu(run.server.gpu)) for run in runs}
    if len(servers) != 1:
        found = ", ".join(sorted(f"{engine} on {gpu.name}" for engine, gpu in servers))
        raise InputError(f"A profile is for one engine and GPU, but the runs have {found}.")
    ((engine, gpu),) = servers
    values = prior = np.array(list(vars(load_constants(engine, gpu)).values()), dtype=float)
    rounds: list[Linearised] = []
    for done in range(ROUNDS + 1):
        if rounds:
            values = solve_own(rounds[-1], prior)
        rounds.append(_linearise(runs, values))
        if progress:
            progress(done + 1, ROUNDS + 1)
    last, others = rounds[-1], ~np.eye(len(runs), dtype=bool)
    left_out = rounds[0].errors
    if len(runs) > 1:
        refits = (solve_own(last.of_runs(kept), prior) for kept in others)
        left_out = np.array([last.errors_at(refit)[run] for run, refit in enumerate(refits)])
    errors = {
        name: round(float(np.nanmedian(np.abs(column))), 4)
        for name, column in zip(("ttft", "tpot"), left_out.T, strict=True)
        if not np.isnan(column).all()
    }
    constants = {name: float(f"{value:.4g}") for name, value in zip(SPECS, values, strict=True)}
    profile = Profile.model_validate(
        {"engine": engine, "gpu": gpu.name, "constants": constants, "errors": errors}
    )
    return ProfileFit(profile, *np.expm1([rounds[0].errors, last.errors, left_out]))


def solve_own(runs: Linearised, shipped_values: Floats) -> Floats:
    return runs.solve(shipped_values, OWN_WEIGHT, OWN_NOISE)


def _linearise(runs: Sequence[MeasuredRun], values: Floats) -> Linearised:
    constants, errors, slopes = Constants(*values.tolist()), [], []
    for run in runs:
        try:
            simulated = simulate(Deployment(run.server, constants), run.workload)
            errors.append(np.log(mean_latencies_ms(simulated) / [run.ttft_ms, run.tpot_ms]))
        except InputError as error:
            raise InputError(f"{run.name}: {error}") from None
        slopes.append(np.nan_to_num(slopes_of(simulated)))
    return Linearised(list(SPECS), values, np.array(errors), np.array(slopes))
