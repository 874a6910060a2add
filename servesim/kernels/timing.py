"""A time, and where it came from."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

from servesim.ops import Op

UPPER_BOUND = ", upper bound"
"""Ends the name of a measured kernel that is slower than any that an engine runs."""


class Source(StrEnum):
    MEASURED = "measured"
    """This very op was timed on this GPU."""
    INTERPOLATED = "interpolated"
    """Ops on all sides of it were."""
    ESTIMATED = "estimated"
    """It lies beyond what was timed, or borrows from another format or GPU, or from a formula."""


class Timing(NamedTuple):
    seconds: float
    source: Source
    kernel: str


Timer = Callable[[Op], Timing]

_WEAKEST_LAST = list(Source)


def weakest(*sources: Source) -> Source:
    return max(sources, key=_WEAKEST_LAST.index)
