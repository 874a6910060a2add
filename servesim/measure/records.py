"""What a worker process reports."""

from math import nan
from typing import NamedTuple

from servesim.ops import Op

UNSUPPORTED = "unsupported: "
"""Starts the failure of an op that no kernel was tried on."""
LOST_IN_NOISE = "its time is lost in the noise"

Arch = int | str
"""NVIDIA's compute capability, AMD's name as in `gfx942`, or 0 for a CPU."""


class Device(NamedTuple):
    name: str
    """The driver's name of a GPU, or a CPU's model and thread count."""
    arch: Arch
    memory_bytes: int
    most_ranks: int
    libraries: str


class KernelResult(NamedTuple):
    """One kernel's time for one op, or else why it has none."""

    op: Op
    kernel: str
    seconds: float = nan
    spread: float = nan
    failure: str = ""
    power_w: float = nan
