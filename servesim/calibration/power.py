"""Fits the constants of power to the runs that measured it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from scipy.optimize import least_squares

from servesim.calibration.bands import COVERAGE
from servesim.calibration.cases import Case
from servesim.calibration.profile import rounded
from servesim.calibration.validation import simulate_case
from servesim.cost.constants import resolve
from servesim.cost.power import FITTED_FAMILIES, SHIPPED, PowerConstants
from servesim.executor.tasks import run_tasks
from servesim.files.output import write_text
from servesim.hardware.gpu import load_gpu
from servesim.results.power import RunPower
from servesim.workload.requests import Floats

PRIORS = pd.DataFrame(
    {
        "memory_pj": (130, 65, 20, 400),
        "flop_pj": (1.5, 0.75, 0.2, 5),
        "link_pj": (80, 20, 10, 500),
        "knee": (4, 2, 1, 20),
    },
    index=["value", "spread", "low", "high"],
)
"""Runs say little of links, so their prior is narrow. It is from all-reduces timed on a B200."""
NOISE = 0.06
"""How far ln(power) typically lies from a sound prediction."""
GROUP_WEIGHT = 8.0
"""Against the pull of the priors."""
_GROUP = attrgetter("group")

Values = Mapping[str, Mapping[str, float]]


class Observed(NamedTuple):
    """A simulated case. Its steps do not depend on the constants of power."""

    case: Case
    power: RunPower
    output_throughput: float

    @property
    def is_fitted(self) -> bool:
        return all(pool.gpu.family in FITTED_FAMILIES for pool in self.power.pools.values())

    def errors(self, constants: PowerConstants) -> tuple[float, float]:
        """ln(predicted / measured) of power and of energy."""
        power, measured = replace(self.power, constants=constants), self.case.measured
        per_token_j = power.total_w / self.output_throughput
        return (
            np.log(power.gpu_w / measured["power_w"]),
            np.log(per_token_j / measured["energy_j_per_token"]),
        )


def publish_power(cases: Sequence[Case], values: Values) -> None:
    """Write the constants, and print their errors on groups that they had not seen.

    `values` are the constants of time. Without cases that measured power, nothing changes.
    """
    runs = observe(cases, values)
    if not (fitted := [run for run in runs if run.is_fitted]):
        return
    errors = pd.DataFrame(held_out(runs), columns=["power", "energy"])
    labels = pd.Series(map(_label, runs))
    width = errors["power"][[run.is_fitted for run in runs]].abs().quantile(COVERAGE)
    constants = solve(fitted).model_copy(update={"width": rounded(float(width))})
    header = "# Written by: python -m servesim.calibration.shipped\n"
    write_text(SHIPPED, header + yaml.safe_dump(constants.model_dump(), sort_keys=False))
    percent = 100 * errors.apply(np.expm1)
    both = percent.abs().join(percent.add_suffix(" ±"))
    frame = both.groupby(labels).median().assign(runs=labels.value_counts())
    print(f"Power: median error in percent, and its sign\n{frame.round(1).to_string()}\n")


def observe(cases: Sequence[Case], values: Values) -> list[Observed]:
    measured = sorted((case for case in cases if case.measured["power_w"] > 0), key=_GROUP)
    tasks = [list(group) for _, group in groupby(measured, _GROUP)]
    return [run for runs in run_tasks(partial(_observe, values), tasks) for run in runs]


def solve(runs: Sequence[Observed]) -> PowerConstants:
    """Each group weighs the same. A few servers waited for their host, so the loss is Cauchy."""
    groups = pd.Series([run.case.group for run in runs], dtype=object)
    weights = GROUP_WEIGHT / groups.map(groups.value_counts()).to_numpy(float)
    value, spread, low, high = PRIORS.to_numpy()

    def residuals(values: Floats) -> Floats:
        constants = _constants(values)
        errors = np.array([run.errors(constants)[0] for run in runs]) / NOISE
        losses = np.sign(errors) * np.sqrt(weights * np.log1p(errors**2))
        return np.concatenate([losses, (values - value) / spread])

    best = least_squares(residuals, value, bounds=(low, high), x_scale=spread, ftol=1e-4).x
    return _constants(np.array([rounded(each) for each in best]))


def held_out(runs: Sequence[Observed]) -> Floats:
    """[run, power or energy], under constants fitted to the other groups that are not set aside."""
    known = [run for run in runs if run.is_fitted and not run.case.is_set_aside]
    without = {
        group: solve([run for run in known if run.case.group != group])
        for group in {run.case.group for run in known}
    }
    of_all = solve(known)
    return np.array([run.errors(without.get(run.case.group, of_all)) for run in runs])


def _observe(values: Values, cases: list[Case]) -> list[Observed]:
    _, _, gpu, engine = cases[0].group
    constants = resolve(values, engine, load_gpu(gpu))
    runs = ((case, simulate_case(case, {}, constants)) for case in cases)
    return [
        Observed(case, run.power, run.metrics["output_throughput"])
        for case, run in runs
        if run.power
    ]


def _constants(values: Floats) -> PowerConstants:
    return PowerConstants(**dict(zip(PRIORS.columns, values.tolist(), strict=True)))


def _label(run: Observed) -> str:
    if not run.is_fitted:
        return "Other families of GPUs"
    return "Groups set aside" if run.case.is_set_aside else "Groups left out in turn"
