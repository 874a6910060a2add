"""Fits the constants to a few runs of one user's server."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from servesim.calibration.linear import Linearised, spreads
from servesim.calibration.runs import MeasuredRun, read_runs
from servesim.calibration.sensitivity import TPOT, TTFT, slopes_of
from servesim.calibration.validation import refuse_rejections
from servesim.cost.constants import SPECS, Constants, Profile, load_constants
from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.executor.tasks import open_executor
from servesim.files.output import write_text
from servesim.hardware.gpu import Gpu, load_gpu
from servesim.options.fitting import Benchmarked
from servesim.results.simulation import RunResult, simulate
from servesim.units import Progress
from servesim.workload.requests import Floats

MAX_ROUNDS = 4
FEW_RUNS = 4
"""With this few runs, leaving one out moves the linearisation point, so each refit starts anew."""
OWN_NOISE = np.array([0.12, 0.08, 0.2])
"""Beyond these errors in the logarithm of each of `FITTED`, a run counts for less and less."""
OWN_WEIGHT = np.array([3.0, 3.0, 1.0])
"""Against the pull to the shipped values. A tail rests on a few requests, which one stall moves."""
OWN_SPREADS = {
    **{"overhead_scale": 0.125, "kernel_scale": 0.5, "small_kernel_us": 0.5},
    **{"front_end_ms": 2, "host_step_us": 2.5, "expert_evenness": 2, "moe_scatter_passes": 3},
}
"""Factors on the priors' spreads. Servers differ little in their kernels, and much in their hosts
and in how their text is routed to experts."""

_SETTLED = 0.01
"""A round that would move no latency by more than this share is not run."""
_E2E = "mean_e2el_ms"
_SLOWER = 0.1
_MUCH_SLOWER = 0.15
"""A run whose TPOT is this far above the prediction may be bound by its host."""

_Task = tuple[MeasuredRun, Floats]
_Each = Callable[[Callable[[_Task], Floats], Sequence[_Task]], Floats]
"""Applies a function to each pair of a run and values of the constants."""


@dataclass(frozen=True, eq=False)
class ProfileFit:
    """Errors are predicted / measured − 1, as [run, latency], and all are simulated."""

    profile: Profile
    runs: Sequence[MeasuredRun]
    before: Floats
    after: Floats
    left_out: Floats
    """Of each run, with the constants fitted to the others. NaN if there are no others."""

    @property
    def errors(self) -> pd.DataFrame:
        """A row for each measured statistic of each run."""
        frame = pd.DataFrame(
            {
                "run": [run.name for run in self.runs for _ in run.targets_ms],
                "statistic": np.ravel([[*run.targets_ms] for run in self.runs]),
                "measured_ms": np.ravel([[*run.targets_ms.values()] for run in self.runs]),
                **{name: getattr(self, name).ravel() for name in ("before", "after", "left_out")},
            }
        )
        return frame.dropna(subset="measured_ms").reset_index(drop=True)

    @property
    def constants(self) -> pd.DataFrame:
        """`shipped`, `fitted`, and the `shift` between them in spreads, the largest first."""
        shipped = _shipped_values(*_engine_and_gpu(self.runs))
        fitted = np.array([self.profile.constants[name] for name in SPECS])
        columns = {
            "shipped": shipped,
            "fitted": fitted,
            "shift": (fitted - shipped) / _own_spreads(SPECS),
        }
        return pd.DataFrame(columns, [*SPECS]).sort_values("shift", key=abs, ascending=False)

    def save(self, path: Path | str) -> None:
        write_text(Path(path), yaml.safe_dump(self.profile.model_dump(), sort_keys=False))


def fit(
    results: Sequence[Path | str] | Path | str,
    benchmarked: Benchmarked | None = None,
    progress: Progress | None = None,
) -> ProfileFit:
    """Fit a profile to benchmark result files. `benchmarked` supplies what they do not say."""
    flags = benchmarked or Benchmarked()
    paths = [results] if isinstance(results, Path | str) else results
    return fit_profile(read_runs([*map(Path, paths)], flags), flags.workers, progress)


def fit_profile(
    runs: Sequence[MeasuredRun], workers: int | None = None, progress: Progress | None = None
) -> ProfileFit:
    engine, gpu = _engine_and_gpu(runs)
    prior, done = _shipped_values(engine, gpu), count(1)
    few = len(runs) <= FEW_RUNS
    with open_executor(1 if len(runs) == 1 else workers) as execute:

        def each(function: Callable[[_Task], Floats], tasks: Sequence[_Task]) -> Floats:
            rows = {}
            for index, row in execute(function, tasks):
                rows[index] = row
                if progress:
                    progress(next(done), (MAX_ROUNDS + 2) * len(runs) * (len(runs) if few else 1))
            return np.array([rows[index] for index in range(len(tasks))])

        def without(index: int) -> Floats:
            kept = [other for other in range(len(runs)) if other != index]
            if not few:
                return solve_own(best.of_runs(kept), prior)
            return _best(each, [runs[other] for other in kept], first.of_runs(kept)).at

        first = _linearise(each, runs, prior)
        best = _best(each, runs, first)
        left_out = np.full_like(first.errors, np.nan)
        if len(runs) > 1:
            left_out = each(_errors, [(run, without(index)) for index, run in enumerate(runs)])
    # A single run cannot be left out. The error on others lies between that with and without it.
    unseen = left_out if len(runs) > 1 else (np.abs(first.errors) + np.abs(best.errors)) / 2
    constants = dict(zip(SPECS, best.at.tolist(), strict=True))
    profile = Profile(engine=engine, gpu=gpu.name, constants=constants, errors=_medians(unseen))
    return ProfileFit(profile, runs, *np.expm1([first.errors, best.errors, left_out]))


def solve_own(runs: Linearised, shipped_values: Floats) -> Floats:
    values = runs.solve(shipped_values, _own_spreads(runs.names), OWN_WEIGHT, OWN_NOISE)
    return np.array([rounded(value) for value in values])


def rounded(constant: float) -> float:
    """As it is written to a file."""
    return float(f"{round(constant, 4):.4g}")


def _best(each: _Each, runs: Sequence[MeasuredRun], shipped: Linearised) -> Linearised:
    linearise, prior = partial(_linearise, each, runs), shipped.at
    starts = [shipped, *map(linearise, _host_bound_values(runs, shipped))]
    best = min(starts, key=lambda start: _cost(prior, start.moved_to(solve_own(start, prior))))
    return _descend(linearise, best, prior)


def _host_bound_values(runs: Sequence[MeasuredRun], shipped: Linearised) -> Iterator[Floats]:
    """Values under which the scheduler, or the API server, sets the pace of the slow runs.

    While the GPU hides the host's time, no slope leads there.
    """
    slow = [
        run for run, error in zip(runs, shipped.errors, strict=True) if error[TPOT] < -_MUCH_SLOWER
    ]
    steps_us = [
        (1e3 * run.measured_ms[TPOT], _clients(run)) for run in slow if run.statistics[TPOT] != _E2E
    ]
    if not steps_us:
        return
    guesses = {
        "host_step_us": min(step_us for step_us, _ in steps_us),
        "stream_us": min(step_us / clients for step_us, clients in steps_us),
    }
    for name, value in guesses.items():
        if value <= SPECS[name].metadata["bounds"][1]:
            yield np.where([name == each for each in SPECS], rounded(value), shipped.at)


def _clients(run: MeasuredRun) -> float:
    """About how many requests decode at once on each replica."""
    workload = run.workload
    decoding_s = workload.output_tokens.sum() * run.measured_ms[TPOT] / 1e3
    in_all = workload.concurrency or (
        decoding_s / workload.span_s if workload.span_s else len(workload)
    )
    return max(1.0, float(in_all) / (run.server.replicas or 1))


def _cost(prior: Floats, runs: Linearised) -> float:
    return runs.cost(prior, _own_spreads(runs.names), OWN_WEIGHT, OWN_NOISE)


def _own_spreads(names: Collection[str]) -> Floats:
    return np.multiply(spreads(names), [OWN_SPREADS.get(name, 1) for name in names])


def _descend(
    linearise: Callable[[Floats], Linearised], best: Linearised, prior: Floats
) -> Linearised:
    """Take each step only if simulation confirms that it helps. If not, halve the step."""
    values = solve_own(best, prior)
    for _ in range(MAX_ROUNDS):
        if _cost(prior, tried := linearise(values)) < _cost(prior, best):
            best, values = tried, solve_own(tried, prior)
        else:
            values = ((best.at + values) / 2).round(4)
        if np.nanmax(np.abs(best.errors_at(values) - best.errors)) < _SETTLED:
            break
    return best


def _engine_and_gpu(runs: Sequence[MeasuredRun]) -> tuple[str, Gpu]:
    servers = {
        (run.server.engine, load_gpu(name))
        for run in runs
        for name in (run.server.gpu, run.server.prefill_gpu)
        if name
    }
    if not servers:
        raise InputError("Give at least one benchmark result.")
    if len(servers) > 1:
        found = ", ".join(sorted(f"{engine} on {gpu.name}" for engine, gpu in servers))
        raise InputError(f"A profile is for one engine and GPU, but the runs have {found}.")
    return servers.pop()


def _shipped_values(engine: str, gpu: Gpu) -> Floats:
    return np.array(list(vars(load_constants(engine, gpu)).values()), dtype=float)


def _medians(errors: Floats) -> dict[Any, float]:
    return {
        name: round(float(np.nanmedian(np.abs(column))), 4)
        for name, column in zip(("ttft", "tpot"), errors.T, strict=False)
        if not np.isnan(column).all()
    }


def _linearise(each: _Each, runs: Sequence[MeasuredRun], values: Floats) -> Linearised:
    rows = each(_errors_and_slopes, [(run, values) for run in runs])
    return Linearised([*SPECS], values, rows[..., 0], rows[..., 1:])


def _errors(task: _Task) -> Floats:
    run, values = task
    return _log_errors(run, _simulate(run, Constants(*values.tolist())))


def _errors_and_slopes(task: _Task) -> Floats:
    """[latency, the error and then its slope with each constant]."""
    run, constants = task[0], Constants(*task[1].tolist())
    simulated = _simulate(run, constants)
    errors, slopes = _log_errors(run, simulated), np.nan_to_num(slopes_of(simulated))
    if run.statistics[TPOT] == _E2E:
        share = simulated.metrics["mean_ttft_ms"] / simulated.metrics["mean_e2el_ms"]
        slopes[TPOT] = share * slopes[TTFT] + (1 - share) * slopes[TPOT]
    if run.workload.span_s or any(key.startswith("median") for key in run.statistics):
        # The slopes are those of means, with the schedule held. But under timed arrivals, slower
        # steps make larger batches and longer queues. One slower run says by how much.
        slower = replace(constants, kernel_scale=constants.kernel_scale + _SLOWER)
        moved = np.nan_to_num(_log_errors(run, _simulate(run, slower)) - errors)
        held = slopes[:, [*SPECS].index("kernel_scale")] * _SLOWER
        if held[TPOT] > 0:
            slopes += np.outer(np.maximum(moved - held, -held / 2) / held[TPOT], slopes[TPOT])
    return np.column_stack([errors, slopes])


def _simulate(run: MeasuredRun, constants: Constants) -> RunResult:
    try:
        simulated = simulate(Deployment(run.server, constants), run.workload)
        refuse_rejections(simulated)
    except InputError as error:
        raise InputError(f"{run.name}: {error}") from None
    return simulated


def _log_errors(run: MeasuredRun, simulated: RunResult) -> Floats:
    predicted_ms = np.array([simulated.metrics[key] for key in run.targets_ms], dtype=float)
    errors: Floats = np.log(predicted_ms / [*run.targets_ms.values()])
    if np.isnan(errors).all():
        raise InputError(f"{run.name} has only a TPOT, but its replies are one token long.")
    return errors
