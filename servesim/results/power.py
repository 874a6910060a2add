"""The power and energy of the GPUs, in a run and in one step."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import exp, hypot, log
from typing import NamedTuple

import numpy as np

from servesim.cost.power import (
    FITTED_FAMILIES,
    PowerConstants,
    PowerModel,
    Work,
    shipped_power,
    step_work,
)
from servesim.cost.step import Item
from servesim.deployment.pool import CompiledPool
from servesim.engine import PS_PER_S, Batch, PoolRecords, Role
from servesim.frameworks.base import PoolSpec
from servesim.hardware.gpu import Gpu
from servesim.results.batches import thinned
from servesim.results.steps import batches_of, sample_places
from servesim.workload.requests import Floats, Ints

SAMPLED_STEPS = 8
"""Of those with prefills, and as many of the rest."""
UNFITTED_WIDTH = 0.3
"""A judgement of the interval's reach, in ln(watts), for GPUs outside the fitted families."""

Window = tuple[int, int]
"""From when and until when, in picoseconds."""


@dataclass(frozen=True, eq=False)
class Activity:
    """What one pool's GPUs did. Times are summed over the GPUs."""

    gpu: Gpu
    starting_s: float
    serving_s: float
    busy_s: Floats
    """The part of the serving time that each of some sampled steps stands for."""
    per_second: Floats
    """[step, part of `Work`]: the rates at which a GPU works in each of them."""

    @classmethod
    def of(cls, pool: CompiledPool, ran: PoolRecords, window: Window) -> "Activity":
        gpu, layout = pool.spec.gpu, pool.spec.layout
        records, scale = thinned(ran)
        start_ps, duration_ps = records.batches["start_ps"], records.duration_ps()
        weights_s = _within_s(start_ps, start_ps + duration_ps, window) * scale
        prefills = records.prefill_tokens() > 0
        busy_s, per_second = [], []
        for part in (prefills, ~prefills):
            for weight_s, place in sample_places(records, weights_s * part, SAMPLED_STEPS):
                batches = batches_of(pool, records, place)
                step_s = duration_ps[place] / records.batches["steps"][place] / PS_PER_S
                # In a pipeline a step also waits for stages whose GPUs work on other steps.
                running_s = min(step_s, pool.cost.seconds(batches))
                busy_s.append(weight_s * running_s / step_s * layout.stage_gpus)
                work = step_work(pool.cost.itemise(batches), batches, pool.spec)
                per_second.append(work.sum(axis=0) / running_s)
        lives = ran.lifetimes
        starting_s = _within_s(lives["started_ps"], lives["ready_ps"], window)
        serving_s = _within_s(lives["ready_ps"], lives["stopped_ps"], window)
        return cls(
            gpu,
            starting_s=float(starting_s.sum()) * layout.gpus,
            serving_s=float(serving_s.sum()) * layout.gpus,
            busy_s=np.array(busy_s),
            per_second=np.reshape(per_second, (-1, len(Work._fields))),
        )

    @property
    def gpu_s(self) -> float:
        return self.starting_s + self.serving_s

    def energy_j(self, constants: PowerConstants) -> float:
        """A starting replica's GPUs are idle, and a serving one's hold the model between steps."""
        model = PowerModel.of(self.gpu, constants)
        spec = model.spec
        working_j = float(self.busy_s @ (model.watts(self.per_second) - spec.loaded))
        # A sample may stand for a little more time than there was.
        serving_j = min(spec.loaded * self.serving_s + working_j, spec.limit * self.serving_s)
        return spec.idle * self.starting_s + serving_j


@dataclass(frozen=True, eq=False)
class RunPower:
    """Of the GPUs alone, over the time for which throughput is measured."""

    pools: Mapping[Role, Activity]
    seconds: float
    constants: PowerConstants

    @classmethod
    def of(
        cls, pools: Mapping[Role, tuple[CompiledPool, PoolRecords]], window: Window
    ) -> "RunPower | None":
        """None if a GPU's spec does not give its power, or if no GPU was held for any time."""
        if not all(pool.spec.gpu.power_w for pool, _ in pools.values()):
            return None
        activities = {name: Activity.of(pool, ran, window) for name, (pool, ran) in pools.items()}
        held = {name: activity for name, activity in activities.items() if activity.gpu_s}
        return cls(held, (window[1] - window[0]) / PS_PER_S, shipped_power()) if held else None

    @property
    def energy_j(self) -> float:
        return sum(pool.energy_j(self.constants) for pool in self.pools.values())

    @property
    def total_w(self) -> float:
        """The mean of all GPUs together."""
        return self.energy_j / self.seconds

    @property
    def gpu_w(self) -> float:
        """The mean of one GPU, while a replica has it."""
        return self.energy_j / sum(pool.gpu_s for pool in self.pools.values())

    @property
    def gpu_w_by_pool(self) -> dict[Role, float]:
        pools = self.pools.items()
        return {name: pool.energy_j(self.constants) / pool.gpu_s for name, pool in pools}

    def factors(self, throughput_factors: Sequence[float]) -> dict[str, tuple[float, float]]:
        """What power and energy are multiplied by to give the ends of their 80% intervals."""
        pools, energy_j = self.pools.values(), self.energy_j
        is_fitted = all(pool.gpu.family in FITTED_FAMILIES for pool in pools)
        width = max(self.constants.width, 0 if is_fitted else UNFITTED_WIDTH)
        specs = [(PowerModel.of(pool.gpu).spec, pool.gpu_s) for pool in pools]
        least = sum(spec.idle * gpu_s for spec, gpu_s in specs) / energy_j
        most = sum(spec.limit * gpu_s for spec, gpu_s in specs) / energy_j
        low, high = throughput_factors
        energy_width = hypot(width, log(high / low) / 2)
        return {
            "power_w": (max(exp(-width), least), min(exp(width), most)),
            "energy_j_per_token": (exp(-energy_width), exp(energy_width)),
        }


class StepPower(NamedTuple):
    """Of one GPU. The arrays have a value for each item, and then one for the host's time."""

    power_w: Floats
    """What each would draw if it ran back to back."""
    energy_j: Floats
    """Each one's part of the step's energy. A GPU's limit holds for a step, not for each kernel."""

    @classmethod
    def of(
        cls, pool: PoolSpec, items: Sequence[Item], batches: Sequence[Batch], step_s: float
    ) -> "StepPower":
        seconds = np.array([item.seconds for item in items])
        seconds = np.append(seconds, max(0.0, step_s - seconds.sum()))
        if not pool.gpu.power_w:
            return cls(seconds * np.nan, seconds * np.nan)
        model = PowerModel.of(pool.gpu)
        work = np.vstack([step_work(items, batches, pool), Work(0, 0, 0)])
        working_j = (model.watts(work.sum(axis=0) / step_s) - model.spec.loaded) * step_s
        demand_j = work @ model.joules
        return cls(
            model.watts(work / np.where(seconds, seconds, np.inf)[:, None]),
            model.spec.loaded * seconds + working_j * demand_j / (demand_j.sum() or 1),
        )


def _within_s(start_ps: Ints, end_ps: Ints, window: Window) -> Floats:
    seconds: Floats = (end_ps.clip(*window) - start_ps.clip(*window)) / PS_PER_S
    return seconds
