"""Interpolation along the load, for one shape of op."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import exp, log, log2
from typing import NamedTuple

from servesim.kernels.roofline import LAUNCH_S, Roofline
from servesim.kernels.timing import Source

Point = tuple[int, ...]


class Estimate(NamedTuple):
    log_ratio: float
    """ln(time / ideal time). Unlike time it is smooth, and carries over to similar ops."""
    source: Source
    kernel: str
    gap_octaves: float = 0.0
    """About how many octaves of load away the nearest measurements are, inside the grid."""
    outside_octaves: float = 0.0
    """How many octaves of load it lies outside the grid."""


class Surface:
    """Interpolates on a ragged grid of loads. Outside the grid, `log_ratio` stays constant.

    Between two loads, time is a fixed cost plus a multiple of the work: the sum of the op's
    `limits`, since real kernels overlap arithmetic and memory traffic only in part. Without
    `limits` the values are plain ratios, and are linear in log load.
    """

    def __init__(
        self,
        points: Sequence[Point],
        measured: Callable[[Point], Estimate],
        limits: Callable[[Point], Roofline] | None = None,
    ) -> None:
        """`measured` is called only for the points that a look-up needs, and once for each."""
        self.points = points
        self._measured = cache(measured)
        self._limits = limits and lru_cache(maxsize=1024)(limits)
        branches: dict[Point, set[int]] = {}
        for point in points:
            for depth, value in enumerate(point):
                branches.setdefault(point[:depth], set()).add(value)
        self._knots = {fixed: sorted(values) for fixed, values in branches.items()}

    def read(self, point: Point, axis: int = 0) -> Estimate:
        """The coordinates before `axis` already lie on the grid."""
        if axis == len(point):
            return self._measured(point)
        fixed, x, free = point[:axis], point[axis], point[axis + 1 :]
        knots = self._knots[fixed]
        right = bisect_left(knots, x)
        if right < len(knots) and knots[right] == x:
            return self.read(point, axis + 1)
        if right in (0, len(knots)):
            knot = knots[-1 if right else 0]
            edge = self.read((*fixed, knot, *free), axis + 1)
            outside_octaves = edge.outside_octaves + abs(log2(max(x, 0.5) / knot))
            return Estimate(
                edge.log_ratio, Source.ESTIMATED, edge.kernel, edge.gap_octaves, outside_octaves
            )
        return self._interpolate(
            (*fixed, knots[right - 1], *free), point, (*fixed, knots[right], *free), axis
        )

    def _interpolate(self, left: Point, point: Point, right: Point, axis: int) -> Estimate:
        low, high = self.read(left, axis + 1), self.read(right, axis + 1)
        octaves = log2(right[axis] / left[axis])
        weight = log2(point[axis] / left[axis]) / octaves
        if self._limits is None:
            log_ratio = _mix(low.log_ratio, high.log_ratio, weight)
        else:
            start, here, end = self._limits(left), self._limits(point), self._limits(right)
            if more_work := sum(end) - sum(start):
                share = (sum(here) - sum(start)) / more_work
            else:
                share = (point[axis] - left[axis]) / (right[axis] - left[axis])
            low_s = exp(low.log_ratio) * (LAUNCH_S + max(start))
            high_s = exp(high.log_ratio) * (LAUNCH_S + max(end))
            log_ratio = log(_mix(low_s, high_s, share) / (LAUNCH_S + max(here)))
        outside_octaves = _mix(low.outside_octaves, high.outside_octaves, weight)
        gap_octaves = _mix(low.gap_octaves, high.gap_octaves, weight) + octaves * min(
            weight, 1 - weight
        )
        source = Source.ESTIMATED if outside_octaves else Source.INTERPOLATED
        return Estimate(log_ratio, source, high.kernel, gap_octaves, outside_octaves)


def _mix(low: float, high: float, share: float) -> float:
    return low + share * (high - low)
