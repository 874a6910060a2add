"""Interpolation along the load, for one shape of op."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import log2
from typing import NamedTuple

from servesim.kernels.timing import Source, weakest

Point = tuple[int, ...]


class Reading(NamedTuple):
    slowdown: float
    """ln(time / ideal time). Unlike time it is smooth, and carries over to similar ops."""
    source: Source
    kernel: str
    between: float = 0.0
    """About how many octaves of load away the nearest measurements are, inside the grid."""
    beyond: float = 0.0
    """How many octaves of load it lies outside the grid."""


class Surface:
    """Readings on a ragged grid of loads: linear in log load inside it, and level beyond it."""

    def __init__(self, points: Sequence[Point], measured: Callable[[Point], Reading]) -> None:
        """`measured` is called only for the points that a look-up needs, and once for each."""
        self._measured = measured
        self.points = points
        self._readings: dict[Point, Reading] = {}
        branches: dict[Point, set[int]] = {}
        for point in points:
            for depth, value in enumerate(point):
                branches.setdefault(point[:depth], set()).add(value)
        self._knots: Mapping[Point, list[int]] = {k: sorted(v) for k, v in branches.items()}

    def read(self, point: Point) -> Reading:
        return self._read((), point)

    def _read(self, fixed: Point, free: Point) -> Reading:
        if not free:
            if fixed not in self._readings:
                self._readings[fixed] = self._measured(fixed)
            return self._readings[fixed]
        knots, x = self._knots[fixed], free[0]
        at = partial(self._read, free=free[1:])
        right = bisect_left(knots, x)
        if right < len(knots) and knots[right] == x:
            return at((*fixed, x))
        if right in (0, len(knots)):
            knot = knots[-1 if right else 0]
            edge = at((*fixed, knot))
            beyond = edge.beyond + abs(log2(max(x, 0.5) / knot))
            return edge._replace(source=Source.ESTIMATED, beyond=beyond)
        x0, x1 = knots[right - 1], knots[right]
        low, high = at((*fixed, x0)), at((*fixed, x1))
        span = log2(x1 / x0)
        weight = log2(x / x0) / span
        return Reading(
            low.slowdown + weight * (high.slowdown - low.slowdown),
            weakest(Source.INTERPOLATED, low.source, high.source),
            high.kernel,
            low.between + weight * (high.between - low.between) + span * min(weight, 1 - weight),
            low.beyond + weight * (high.beyond - low.beyond),
        )
