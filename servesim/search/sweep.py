"""Simulates each combination of some flags' values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from servesim.errors import InputError
from servesim.executor.files import relocated
from servesim.executor.tasks import run_tasks
from servesim.options.base import Options
from servesim.options.compute import Compute
from servesim.options.server import Server
from servesim.options.sweep import DEFAULT, Vary, option_name, read_vary
from servesim.options.targets import Price, Targets
from servesim.options.traffic import Traffic
from servesim.results.simulation import simulate
from servesim.search.sweep_plan import Plan, Point
from servesim.units import Progress

Outcome = dict[str, Any] | InputError
"""What `simulate --json` writes, or why there is no such run."""

_OPTIONAL_OBJECTS = ("bottleneck", "versus_measured", "classes", "sessions")
"""Keys of the JSON result that are not scalars, though they may be null."""


@dataclass(frozen=True, eq=False)
class SweepResult:
    plan: Plan
    outcomes: Sequence[Outcome]
    """One for each of the plan's points."""

    @property
    def varied(self) -> list[str]:
        """The first columns of `runs`."""
        return [each.column for each in self.plan.varied]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each run, with the last flag changing fastest. What `--csv` writes."""
        plan = self.plan
        values = ([DEFAULT if value is None else value for value in row] for row in plan.values)
        figures = [
            _figures(outcome, point.spec.gpus)
            if isinstance(point, Point) and isinstance(outcome, dict)
            else {}
            for point, outcome in zip(plan.points, self.outcomes, strict=True)
        ]
        # A run that failed must not turn a column of counts into floats.
        whole = {name: "Int64" for row in figures for name, v in row.items() if type(v) is int}
        frames = pd.DataFrame(values, columns=self.varied), pd.DataFrame(figures).astype(whole)
        return pd.concat(frames, axis=1).assign(
            error=[str(each) if isinstance(each, InputError) else "" for each in self.outcomes],
            simulate_command=[
                point.command if isinstance(point, Point) else "" for point in plan.points
            ],
        )

    def to_list(self) -> list[dict[str, Any]]:
        """What `--json` writes: each run's `command`, and its `result` or its `error`."""
        return [
            {"command": command or None, "error": error or None, "result": None if error else found}
            for command, error, found in zip(
                self.runs["simulate_command"], self.runs["error"], self.outcomes, strict=True
            )
        ]

    @property
    def title(self) -> str:
        """What all runs share, and what varies."""
        specs = [point.spec for point in self.plan.possible]
        parts = [{spec.title for spec in specs}]
        if len(parts[0]) > 1:
            parts = [
                {spec.model.name for spec in specs},
                {spec.pools[-1].release_name for spec in specs},
                {pool.gpu.name for spec in specs for pool in spec.pools},
            ]
        shared = ", ".join(names.pop() for names in parts if len(names) == 1)
        varied = " and ".join(column.replace("_", "-") for column in self.varied)
        return f"{shared or 'Runs'}, by {varied}"

    @property
    def notes(self) -> dict[str, list[int]]:
        """What `simulate` would say of how it took the options and the load, and in which runs."""
        places: dict[str, list[int]] = {}
        for place, outcome in enumerate(self.outcomes):
            for note in outcome["notes"] if isinstance(outcome, dict) else ():
                places.setdefault(note, []).append(place)
        return places


def sweep(
    server: Server | Mapping[str, Any],
    traffic: Traffic | Mapping[str, Any],
    vary: Vary,
    *,
    ttft_ms: float | None = None,
    tpot_ms: float | None = None,
    price: Price = None,
    measure: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> SweepResult:
    """Simulate each combination of the values in `vary`, such as `{"request_rate": [2, 4, 8]}`.

    Varied values beat those given elsewhere. `server` and `traffic` may be dicts of their
    arguments, which need be complete only with the varied ones. Runs go to `workers` local
    processes, or to the Dask cluster at `scheduler`.
    """
    targets = Targets.of(ttft_ms, tpot_ms, price)
    plan = plan_sweep(server, traffic, targets, vary)
    return run_sweep(plan, Compute(workers=workers, scheduler=scheduler), measure, progress)


def plan_sweep(
    server: Server | Mapping[str, Any],
    traffic: Traffic | Mapping[str, Any],
    targets: Targets,
    vary: Vary,
) -> Plan:
    flags = targets.given()
    for given in (server, traffic):
        named = given.given() if isinstance(given, Options) else given
        flags |= {option_name(key, "setting"): value for key, value in named.items()}
    return Plan(flags, read_vary(vary))


def run_sweep(
    plan: Plan, compute: Compute, measure: bool = False, progress: Progress | None = None
) -> SweepResult:
    if measure:  # Two processes on one GPU would disturb each other's timings.
        compute.refuse("workers", "scheduler", because="with --measure")
        compute = Compute(workers=1)
    simulated = run_tasks(
        partial(_simulate, measure=measure),
        plan.possible,
        **vars(compute),
        files=plan.files(),
        progress=progress,
    )
    if all(isinstance(outcome, InputError) for outcome in simulated):
        raise InputError(f"No run is possible. The first fails with: {simulated[0]}")
    in_turn = iter(simulated)
    outcomes = [next(in_turn) if isinstance(point, Point) else point for point in plan.points]
    return SweepResult(plan, outcomes)


def _simulate(point: Point, measure: bool) -> Outcome:
    spec = replace(point.spec, options=relocated(point.spec.options))
    try:
        run = simulate(spec, relocated(point.traffic), **vars(point.targets), measure=measure)
        return run.to_dict()
    except InputError as error:
        return InputError(str(error))  # The original's traceback would keep the run in memory.


def _figures(result: dict[str, Any], first_gpus: int) -> dict[str, Any]:
    """The scalars of a JSON result and of its classes, with its intervals and its bottleneck."""
    figures = _scalars(result)
    for name, own in (result.get("classes") or {}).items():
        figures |= {f"classes.{name}.{key}": value for key, value in _scalars(own).items()}
    for key, (low, high) in result["intervals"].items():
        figures |= {f"{key}_low": low, f"{key}_high": high}
    figures["bottleneck"] = result["bottleneck"] and result["bottleneck"]["limit"]
    hours = result["duration"] / 3600  # An autoscaler changes the GPUs, so their mean is given.
    return figures | {"gpus": round(result["gpu_hours"] / hours, 6) if hours else 1.0 * first_gpus}


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value
        for key, value in values.items()
        if not isinstance(value, dict | list) and key not in _OPTIONAL_OBJECTS
    }
