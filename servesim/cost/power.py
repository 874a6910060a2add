"""What a GPU draws, from the bytes that its kernels move and the arithmetic that they do."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from servesim.cost.step import Item
from servesim.engine import Batch
from servesim.files.documents import SpecFile, read_spec
from servesim.frameworks.base import PoolSpec
from servesim.hardware.gpu import Gpu, Power, load_gpu
from servesim.ops import Collective, Kind, Moe, Op
from servesim.workload.requests import Floats

SHIPPED = Path(__file__).with_name("power.yaml")

FITTED_FAMILIES = ("hopper", "blackwell")
_REFERENCE_GPU = "h100"


class PowerConstants(SpecFile):
    """The energies are those at full clocks, in `FITTED_FAMILIES`. docs/power.md explains each."""

    memory_pj: float
    flop_pj: float
    link_pj: float
    knee: float
    width: float = 0
    """How far the 80% interval of a run's power reaches to each side, in ln(watts)."""


@cache
def shipped_power() -> PowerConstants:
    return read_spec(PowerConstants, SHIPPED)


class Work(NamedTuple):
    """What takes energy on one GPU, beyond holding a model."""

    memory_bytes: float
    flops: float
    """In bf16. A format with twice the peak counts half, as it draws the same at its peak."""
    link_bytes: float

    @classmethod
    def of(cls, op: Op, gpu: Gpu, expert_tile: int | None = None) -> "Work":
        flops = op.padded_flops(expert_tile) if expert_tile and isinstance(op, Moe) else op.flops
        flops *= gpu.peak_flops("bf16") / gpu.peak_flops(op.precision)
        return cls(op.bytes_moved, flops, op.link_bytes if isinstance(op, Collective) else 0)


def step_work(items: Sequence[Item], batches: Sequence[Batch], pool: PoolSpec) -> Floats:
    """A row of `Work` for each of a step's items, as the mean over its attention-DP ranks.

    Items are the fullest rank's. The others read the same weights for fewer tokens, but experts
    serve the tokens of all.
    """
    tokens = [batch.decodes + sum(new for new, _ in batch.chunks) for batch in batches]
    mean_share = sum(tokens) / len(tokens) / max(tokens)
    shares = [(1, 1 if item.op.kind is Kind.MOE else mean_share, 1) for item in items]
    calls = np.array([Work.of(item.op, pool.gpu, pool.expert_tile) for item in items], dtype=float)
    work: Floats = calls * shares * [[item.times] for item in items]
    return work


class PowerModel(NamedTuple):
    """One GPU's watts at any rates of work."""

    spec: Power
    joules: Floats
    """For each unit of each part of `Work`, at full clocks."""
    knee: float

    @classmethod
    def of(cls, gpu: Gpu, constants: PowerConstants | None = None) -> "PowerModel":
        """For a GPU whose spec gives its power."""
        constants = constants or shipped_power()
        joules = np.array([constants.memory_pj, constants.flop_pj, constants.link_pj]) * 1e-12
        if gpu.family not in FITTED_FAMILIES:
            # Its limit is taken to be sized to its memory and tensor cores as an H100's is.
            joules[:2] *= _range_over_peaks(gpu) / _range_over_peaks(load_gpu(_REFERENCE_GPU))
        return cls(_power_of(gpu), joules, constants.knee)

    def watts(self, per_second: Floats) -> Floats:
        """For each row of `Work` per second, kept up for some milliseconds.

        Near its limit a GPU lowers its clocks and voltage, so the same work takes less energy.
        """
        range_w = self.spec.limit - self.spec.loaded
        demand = per_second @ self.joules / (range_w or 1)
        share = demand / (1 + demand**self.knee) ** (1 / self.knee)
        watts: Floats = self.spec.loaded + range_w * share
        return watts


def _power_of(gpu: Gpu) -> Power:
    assert gpu.power_w, f"{gpu.name} has no power_w"
    return gpu.power_w


def _range_over_peaks(gpu: Gpu) -> Floats:
    spec = _power_of(gpu)
    return np.array([(spec.limit - spec.loaded) / n for n in (gpu.memory_gb_s, gpu.tflops.bf16)])
