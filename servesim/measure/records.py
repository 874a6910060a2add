"""What a worker process reports."""

from math import nan
from typing import NamedTuple

from servesim.ops import Op

UNSUPPORTED = "unsupported: "
"""Starts the failure of an op that no kernel was tried on."""
LOST_IN_NOISE = "its time is lost in the noise"


class Device(NamedTuple):
    name: str
    """The driver's name of a GPU, or a CPU's model and thread count."""
    sm: int
    """Compute capability, or 0 for a CPU."""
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
