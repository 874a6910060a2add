"""Regenerates the shipped constants: `python -m servesim.calibration.shipped [FIELD_CASES]`.

It prints the errors on runs that the constants had not seen, and writes `cost/constants.yaml`.
"""

import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml
from numpy.typing import NDArray

from servesim.calibration.bands import LEAST, fit_band
from servesim.calibration.cases import FIELD_CASES, FITTED, TIMED, Case, read_cases
from servesim.calibration.linear import Linearised, spreads
from servesim.calibration.power import publish_power
from servesim.calibration.profile import rounded, solve_own
from servesim.calibration.sensitivity import slopes_of
from servesim.calibration.validation import scored_figures, simulate_case
from servesim.cost.constants import SHIPPED, SPECS, Band, Shipped, owner_of, resolve, shipped
from servesim.executor.tasks import run_tasks
from servesim.files.output import write_text
from servesim.hardware.gpu import load_gpu
from servesim.results.intervals import risks
from servesim.workload.requests import Floats

ROUNDS, FOLDS = 2, 5
RUNS_PER_GROUP, MOST_REQUESTS = 12, 2600
NOISE = np.array([0.2, 0.05, 0.3])
"""How far the logarithm of each of `FITTED` typically lies from a sound prediction."""
GROUP_WEIGHT = 8.0
"""Against the pull of the priors."""
TRUST = {
    **dict.fromkeys(("single", "mtp"), (0.5, 1, 0.25)),
    **dict.fromkeys(("field", "other-gpus"), (0.25, 0.5, 0.12)),
    "chat": (0.12, 0.25, 0.06),
    "power": (0, 0.12, 0),
    "sweep": (0.1, 0.5, 0),
    "disagg": (0.04, 0.2, 0),
}
"""For each of `FITTED`. A suite counts for less, the less is known of its servers and loads."""
FIXED = {("hopper", "overhead_scale"), ("blackwell", "overhead_scale")}
"""These two families are what the others' constants are relative to."""
_FITTED_COLUMNS = [[*TIMED].index(name) for name in FITTED]
Values = Mapping[str, Mapping[str, float]]
Key = tuple[str, str]
"""An owner and a constant."""
Mask = NDArray[np.bool_]


class Observed(NamedTuple):
    """Some cases, simulated under one set of constants."""

    cases: list[Case]
    keys: list[Key]
    runs: Linearised
    errors: Floats
    """[run, figure of `TIMED`], as ln(predicted / measured)."""
    risk: pd.DataFrame

    def errors_at(self, values: Floats) -> Floats:
        """Other tails are taken to move as their means do, and throughput against TPOT."""
        moves = dict(zip(FITTED, (self.runs.slopes @ (values - self.runs.at)).T, strict=True))
        moves |= {
            "p90_ttft": moves["ttft"],
            "p99_tpot": moves["tpot"],
            "throughput": -moves["tpot"],
        }
        errors: Floats = self.errors + np.transpose([moves[name] for name in TIMED])
        return errors

    def solve(self, kept: Mask) -> Floats:
        """Each engine's prior is the engines' mean, so one without data follows its peers."""
        names = pd.Series([name for _, name in self.keys])
        prior = np.array([SPECS[name].default for name in names], dtype=float)
        runs, weights = self.runs.of_runs(kept), _weights(self.cases)[kept]
        runs = replace(runs, slopes=runs.slopes * [key not in FIXED for key in self.keys])
        solve = partial(runs.solve, spread=spreads(names), weights=weights, noise=NOISE)
        first = pd.Series(solve(prior)).where(np.abs(runs.slopes).sum((0, 1)) > 0)
        means = first.groupby(names).transform("mean").fillna(pd.Series(prior))
        by_engine = [SPECS[name].metadata["owner"] == "engine" for name in names]
        return solve(np.where(by_engine, means, prior))

    def held_out(self, parts: Iterable[Mask], among: Mask) -> Floats:
        """The errors of each part, under constants fitted to the rest of `among`."""
        errors = np.full_like(self.errors, np.nan)
        for part in parts:
            errors[part] = self.errors_at(self.solve(among & ~part))[part]
        return errors


def main(field_cases: Path = FIELD_CASES) -> None:
    every_case = [*read_cases(), *read_cases(field_cases)]
    cases = sample(every_case)
    values: Values = shipped().values
    for _ in range(ROUNDS):
        seen = observe(cases, values)
        values = _nested(seen.keys, seen.solve(np.full(len(cases), fill_value=True)))
    publish(seen)
    publish_power(every_case, values)


def publish(seen: Observed) -> None:
    """Fit to all cases, write the constants, and print how well such a fit does on others."""
    cases = seen.cases
    aside = np.array([case.is_set_aside for case in cases])
    every = np.ones_like(aside)
    best = seen.solve(every)
    errors = seen.held_out([aside, *(fold & ~aside for fold in folds(cases))], ~aside)
    bands = _bands(errors, _after_three_runs(cases, seen.runs, best), seen.risk)
    document = Shipped(values=_nested(seen.keys, best), bands=bands).model_dump()
    header = "# Written by: python -m servesim.calibration.shipped\n"
    write_text(SHIPPED, header + yaml.safe_dump(document, sort_keys=False))

    suites, sources = np.transpose([(case.suite, case.source) for case in cases])
    report("Groups left out in turn", errors[~aside], suites[~aside])
    report("Groups set aside", errors[aside], suites[aside])
    publishers = (sources == source for source in set(sources) - {""})
    errors = seen.held_out(publishers, every)
    report("Publishers left out in turn", errors[sources != ""], sources[sources != ""])


def sample(cases: list[Case]) -> list[Case]:
    """A few runs of each group, spread over its loads."""
    chosen: list[Case] = []
    ordered = sorted(cases, key=lambda case: (_label(case), case.traffic.concurrency or 0))
    for _, group in groupby(ordered, _label):
        members = [*group]
        members = [case for case in members if _is_quick(case)] or members[:1]
        most = RUNS_PER_GROUP if max(TRUST[members[0].suite]) > 0.2 else RUNS_PER_GROUP // 3
        count = min(most, len(members))
        chosen += [members[len(members) * (2 * at + 1) // (2 * count)] for at in range(count)]
    return chosen


def observe(cases: list[Case], values: Values) -> Observed:
    keys = sorted({key for case in cases for key in _keys(case)})
    at = np.array([values.get(owner, {}).get(name, SPECS[name].default) for owner, name in keys])
    # Runs of a group go to one worker, which then reads each table once.
    tasks = [list(group) for _, group in groupby(cases, _label)]
    done = run_tasks(partial(_observe, _nested(keys, at)), tasks)
    rows, own_slopes, risk = zip(*(row for rows in done for row in rows), strict=True)
    errors, slopes = np.array(rows), np.zeros((len(cases), len(FITTED), len(keys)))
    for index, case in enumerate(cases):
        slopes[index][:, [keys.index(key) for key in _keys(case)]] = own_slopes[index]
    runs = Linearised([name for _, name in keys], at, errors[:, _FITTED_COLUMNS], slopes)
    return Observed(cases, keys, runs, errors, pd.DataFrame(risk))


def folds(cases: list[Case]) -> Iterator[Mask]:
    """Groups are assigned engine by engine, so that every fold has each engine."""
    groups = sorted({case.group for case in cases}, key=lambda group: (group[3], group))
    assigned = np.array([groups.index(case.group) % FOLDS for case in cases])
    return (assigned == fold for fold in range(FOLDS))


def report(title: str, errors: Floats, labels: NDArray[np.str_]) -> None:
    percent = pd.DataFrame(100 * np.expm1(errors), labels, [*TIMED])
    absolute, signed = (each.groupby(level=0).median() for each in (percent.abs(), percent))
    frame = absolute.join(signed.add_suffix(" ±")).assign(runs=percent.index.value_counts())
    print(f"{title}: median error in percent, and its sign\n{frame.round(1).to_string()}\n")


def _observe(values: Values, cases: list[Case]) -> list[tuple[Floats, Floats, dict[str, float]]]:
    _, _, gpu, engine = cases[0].group
    rows = []
    for case in cases:
        run = simulate_case(case, {}, resolve(values, engine, load_gpu(gpu)))
        measured = [case.measured[column] for column, _ in TIMED.values()]
        errors = dict(zip(TIMED, np.log(scored_figures(run, TIMED) / measured), strict=True))
        if case.suite == "power":  # Its closed loops give TPOT only through their throughput.
            errors["tpot"] = -errors["throughput"]
        rows.append((np.array([*errors.values()]), np.nan_to_num(slopes_of(run)), risks(run)))
    return rows


def _is_quick(case: Case) -> bool:
    """The long open loops have short requests, and no lighter runs to stand for them."""
    return not case.traffic.concurrency or case.traffic_options["num_requests"] <= MOST_REQUESTS


def _label(case: Case) -> tuple[str, ...]:
    return *case.group, case.suite, case.source


def _keys(case: Case) -> list[Key]:
    _, _, gpu, engine = case.group
    return [(owner_of(name, engine, load_gpu(gpu)), name) for name in SPECS]


def _nested(keys: list[Key], values: Floats) -> dict[str, dict[str, float]]:
    nested: dict[str, dict[str, float]] = {}
    for (owner, name), value in zip(keys, values, strict=True):
        nested.setdefault(owner, {})[name] = rounded(value) + 0.0
    return nested


def _weights(cases: list[Case]) -> Floats:
    """[run, latency]. Runs of a group err alike, so each group of a suite weighs the same."""
    groups = pd.Series(map(_label, cases))
    share = GROUP_WEIGHT / groups.map(groups.value_counts()).to_numpy()
    weights: Floats = np.array([TRUST[case.suite] for case in cases]) * share[:, None]
    return weights


def _bands(errors: Floats, with_profiles: Floats, risk: pd.DataFrame) -> dict[str, Band]:
    sizes = pd.DataFrame(np.abs(errors), columns=[*TIMED]).drop(columns="throughput")
    # Few publishers give p90. For the others it is taken to lie between the mean and p99.
    sizes["p90_ttft"] = sizes["p90_ttft"].fillna((sizes["ttft"] + sizes["p99_ttft"]) / 2)

    def band(name: str, least: Mapping[str, float] = LEAST) -> Band:
        known, mean = sizes[name].notna(), int("tpot" in name)
        left = round(min(1, _width(with_profiles[:, mean]) / _width(errors[:, mean])), 3)
        return fit_band(risk[known], sizes[name][known].to_numpy(), left, least)

    bands = {name: band(name) for name in map(str, sizes)}
    # On its few runs alone, p90 would come out surer than both the mean and p99.
    mean, tail = bands["ttft"].width, bands["p99_ttft"].width
    return bands | {"p90_ttft": band("p90_ttft", {key: min(mean[key], tail[key]) for key in mean})}


def _after_three_runs(cases: list[Case], runs: Linearised, best: Floats) -> Floats:
    """The errors of each group's other runs, under a profile fitted to three picked at random."""
    random, errors = np.random.default_rng(0), []
    for members in pd.DataFrame({"group": map(_label, cases)}).groupby("group").indices.values():
        indices = random.permutation(members).tolist()
        errors.append(runs.errors_at(solve_own(runs.of_runs(indices[:3]), best))[indices[3:]])
    return np.concatenate(errors)


def _width(errors: Floats) -> float:
    return float(np.nanquantile(np.abs(errors), 0.8))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
