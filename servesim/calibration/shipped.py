"""Regenerates the shipped constants: `python -m servesim.calibration.shipped [ROUNDS]`.

It prints the cross-validated errors, and writes `cost/constants.yaml`.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import groupby

import numpy as np
import pandas as pd
import yaml

from servesim.calibration.bands import fit_band
from servesim.calibration.cases import Case, read_cases
from servesim.calibration.linear import Linearised
from servesim.calibration.profile import solve_own
from servesim.calibration.sensitivity import slopes_of
from servesim.calibration.validation import GROUP, error_summary, mean_latencies_ms, result_frame
from servesim.cost.constants import SHIPPED, SPECS, Shipped, owner_of, resolve, shipped
from servesim.deployment.deployment import Deployment
from servesim.executor.tasks import run_tasks
from servesim.files.output import write_text
from servesim.hardware.gpu import load_gpu
from servesim.results.intervals import factors, risks
from servesim.results.simulation import simulate
from servesim.workload.requests import Floats

FOLDS = 5
RUN_WEIGHT = 1 / 3
"""Of the mean run, against the pull of the priors."""
LATENCIES = ("ttft", "tpot")
Values = Mapping[str, Mapping[str, float]]
Key = tuple[str, str]
"""An owner and a constant."""


def main(rounds: int = 2) -> None:
    cases = sorted(read_cases(), key=lambda case: (case.group, repr(case.server_options)))
    keys = sorted({key for case in cases for key in _keys(case)})
    prior = np.array([SPECS[name].default for _, name in keys], dtype=float)
    best = np.array([shipped().values.get(o, {}).get(n, SPECS[n].default) for o, n in keys])
    weights = _weights(cases)
    for _ in range(rounds):
        runs, risk = linearise(cases, keys, best)
        best = runs.solve(prior, weights)
    held_out = cross_validate(cases, runs, prior, weights)
    own = _after_three_runs(cases, runs, best)
    bands = {
        name: fit_band(risk, held_out[:, i], round(_width(own[:, i]) / _width(held_out[:, i]), 3))
        for i, name in enumerate(LATENCIES)
    }
    document = Shipped(values=_nested(keys, best), bands=bands).model_dump()
    header = "# Written by: python -m servesim.calibration.shipped\n"
    write_text(SHIPPED, header + yaml.safe_dump(document, sort_keys=False))
    _report(cases, held_out, risk)


def linearise(cases: list[Case], keys: list[Key], at: Floats) -> tuple[Linearised, pd.DataFrame]:
    # Runs of one server go to one worker, which then compiles each step cost once.
    tasks = [list(same) for _, same in groupby(cases, lambda case: case.server_options)]
    done = run_tasks(partial(_observe, _nested(keys, at)), tasks)
    errors, own_slopes, risk = zip(*(row for rows in done for row in rows), strict=True)
    slopes = np.zeros((len(cases), 2, len(keys)))
    for index, case in enumerate(cases):
        slopes[index][:, [keys.index(key) for key in _keys(case)]] = own_slopes[index]
    return Linearised([name for _, name in keys], at, np.array(errors), slopes), pd.DataFrame(risk)


def cross_validate(cases: list[Case], runs: Linearised, prior: Floats, weights: Floats) -> Floats:
    """Each run's errors under constants that were fitted without its group."""
    errors = np.empty_like(runs.errors)
    for held in _folds(cases):
        errors[held] = runs.errors_at(runs.of_runs(~held).solve(prior, weights[~held]))[held]
    return errors


def _observe(values: Values, cases: list[Case]) -> list[tuple[Floats, Floats, dict[str, float]]]:
    server = cases[0].server
    deployment = Deployment(server, resolve(values, server.engine, load_gpu(server.gpu)))
    rows = []
    for case in cases:
        run = simulate(deployment, case.traffic)
        errors = np.log(mean_latencies_ms(run) / [case.ttft_ms, case.tpot_ms])
        rows.append((errors, slopes_of(run), risks(run)))
    return rows


def _keys(case: Case) -> list[Key]:
    _, _, gpu, engine = case.group
    return [(owner_of(name, engine, load_gpu(gpu)), name) for name in SPECS]


def _nested(keys: list[Key], values: Floats) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for (owner, name), value in zip(keys, values, strict=True):
        nested.setdefault(owner, {})[name] = float(f"{round(value, 4):.4g}")
    return nested


def _weights(cases: list[Case]) -> Floats:
    """[run, latency]. Runs of a group err alike, so n of them count as √n.

    TTFT is the noisier latency, and most of all where the token budget was not recorded.
    """
    groups = pd.Series([(case.suite, case.group) for case in cases])
    independence = 1 / np.sqrt(groups.map(groups.value_counts()).to_numpy())
    recorded = np.array([["max_num_batched_tokens" in case.server_options] for case in cases])
    trust = np.where(recorded, [0.5, 1], [0.1, 0.5])
    weights: Floats = trust * independence[:, None] / independence.mean() * RUN_WEIGHT
    return weights


def _folds(cases: list[Case]) -> Iterator[np.ndarray]:
    """Groups are assigned engine by engine, so that every fold has each engine."""
    groups = sorted({case.group for case in cases}, key=lambda group: (group[3], group))
    folds = np.array([groups.index(case.group) % FOLDS for case in cases])
    return (folds == fold for fold in range(FOLDS))


def _after_three_runs(cases: list[Case], runs: Linearised, best: Floats) -> Floats:
    """The errors of each group's other runs, under a profile fitted to three picked at random."""
    random, errors = np.random.default_rng(0), []
    groups = pd.DataFrame([(case.suite, case.group) for case in cases]).groupby([0, 1])
    for members in groups.indices.values():
        indices = random.permutation(members).tolist()
        errors.append(runs.errors_at(solve_own(runs.of_runs(indices[:3]), best))[indices[3:]])
    return np.concatenate(errors)


def _width(errors: Floats) -> float:
    return float(np.quantile(np.abs(errors), 0.8))


def _report(cases: list[Case], held_out: Floats, risk: pd.DataFrame) -> None:
    predicted = np.exp(held_out) * [(case.ttft_ms, case.tpot_ms) for case in cases]
    ends = np.empty((len(cases), 2, 2))
    for held in _folds(cases):
        for latency in range(2):
            band = fit_band(risk[~held], held_out[~held, latency])
            ends[held, latency] = [factors(band, own) for own in risk[held].to_dict("records")]  # type: ignore[arg-type]
    frame = result_frame(
        cases, np.hstack([predicted, (ends * predicted[..., None]).reshape(-1, 4)])
    )
    for by in (["suite"], ["model"], ["gpu"], ["engine"], ["suite", *GROUP]):
        print(error_summary(frame, by).round(3).to_string(), end="\n\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
