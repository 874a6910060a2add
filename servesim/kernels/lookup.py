"""Look-up in one table, across its shapes."""

from collections.abc import Callable
from functools import cached_property
from math import exp, log, log2
from typing import Any, NamedTuple

import numpy as np

from servesim.hardware.gpu import Gpu
from servesim.kernels.arrays import TableArrays
from servesim.kernels.roofline import LAUNCH_S, Roofline, ideal_s, roofline
from servesim.kernels.surface import Estimate, Point, Surface
from servesim.kernels.table import axis_columns, ops_of, shape_columns
from servesim.kernels.timing import Source, Timing, weakest
from servesim.ops import Op, Quant

NEIGHBOURS = 4
NEAR_OCTAVES = 1.5
"""How far its nearest measured shape may lie from a shape that counts as interpolated."""
OTHER_VARIANT_OCTAVES = 4.0
"""How far away another format, routing or rule lies."""

Shape = tuple[int | str, ...]


class Neighbourhood(NamedTuple):
    surfaces: list[tuple[float, Surface]]
    """With weights that sum to 1."""
    source: Source
    octaves: float
    """The distance to the nearest measured shape."""


class Lookup:
    """Answers for any op of the table's type, from the efficiency of the nearest measured ones.

    Where several engines timed an op, `engine`'s own row counts, but no more than `cap` times the
    fastest: a slower row is a fallback kernel or a launch gap that real servers avoid.
    """

    def __init__(
        self,
        table: TableArrays,
        gpu: Gpu,
        engine: str = "",
        cap: float = 1.0,
        baseline: Callable[[Op], float] | None = None,
    ) -> None:
        """`table` was measured on `gpu`. Its surfaces hold ln(time / `baseline`'s seconds)."""
        self._table, self._baseline = table, baseline
        self._gpu, self._engine, self._cap = gpu, engine, cap
        self._surfaces: dict[int, Surface] = {}
        self._neighbourhoods: dict[Shape, Neighbourhood] = {}

    def time(self, op: Op) -> Timing:
        near, point = self.neighbourhood(op), op.point
        estimates = [(weight, surface.read(point)) for weight, surface in near.surfaces]
        log_ratio = sum(weight * estimate.log_ratio for weight, estimate in estimates)
        least_s = max(roofline(op, self._gpu))
        seconds = max(exp(log_ratio) * (LAUNCH_S + least_s), least_s)
        nearest = estimates[0][1]
        return Timing(seconds, weakest(near.source, nearest.source), nearest.kernel)

    def neighbourhood(self, op: Op) -> Neighbourhood:
        shape = op.shape
        if shape not in self._neighbourhoods:
            self._neighbourhoods[shape] = self._find_neighbours(shape)
        return self._neighbourhoods[shape]

    def _find_neighbours(self, shape: Shape) -> Neighbourhood:
        variant_gap, squares = np.zeros((2, len(self._starts) - 1))
        offsets = []
        for value, column in zip(shape, self._shapes, strict=True):
            if isinstance(value, str):
                gaps = {other: _variant_gap(value, other) for other in set(column)}
                variant_gap += [gaps[other] for other in column]
            else:
                offsets.append(np.log2(np.maximum(column, 0.5) / max(value, 0.5)))
                squares += offsets[-1] ** 2
        candidates = np.flatnonzero(variant_gap == variant_gap.min())
        nearest = candidates[np.argsort(squares[candidates], kind="stable")[:NEIGHBOURS]]
        octaves = float(np.sqrt(squares[nearest[0]]) + variant_gap.min())
        if squares[nearest[0]] == 0:
            source = Source.ESTIMATED if octaves else Source.MEASURED
            return Neighbourhood([(1.0, self._surface(nearest[0]))], source, octaves)
        inside = all(row[candidates].min() <= 0 <= row[candidates].max() for row in offsets)
        source = Source.INTERPOLATED if inside and octaves <= NEAR_OCTAVES else Source.ESTIMATED
        weights = 1 / squares[nearest]
        shares = (weights / weights.sum()).tolist()
        surfaces = list(zip(shares, map(self._surface, nearest), strict=True))
        return Neighbourhood(surfaces, source, octaves)

    @cached_property
    def _starts(self) -> list[int]:
        """The first row of each shape, and then the end of the table."""
        count = len(self._table)
        changes = np.zeros(count - 1, dtype=bool)
        for name in shape_columns(self._table.op):
            values = self._table.columns[name]
            changes |= values[1:] != values[:-1]
        return [0, *(np.flatnonzero(changes) + 1).tolist(), count]

    @cached_property
    def _shapes(self) -> list[np.ndarray]:
        firsts = np.array(self._starts[:-1])
        return [self._table.cells(name, firsts) for name in shape_columns(self._table.op)]

    def _surface(self, index: int) -> Surface:
        if index not in self._surfaces:
            self._surfaces[index] = self._build_surface(slice(*self._starts[index : index + 2]))
        return self._surfaces[index]

    def _cells(self, rows: slice, *names: str) -> list[list[Any]]:
        return [self._table.cells(name, rows).tolist() for name in names]

    def _build_surface(self, rows: slice) -> Surface:
        kind, baseline = self._table.op, self._baseline
        axes, first = axis_columns(kind), slice(rows.start, rows.start + 1)
        template = next(ops_of(kind, self._cells(first, *axes, *shape_columns(kind))))
        points = zip(*self._cells(rows, *axes), strict=True)
        timings = zip(*self._cells(rows, "seconds", "kernel", "engine"), strict=True)
        by_point: dict[Point, list[tuple[float, str, str]]] = {}
        for point, row in zip(points, timings, strict=True):
            by_point.setdefault(point, []).append(row)

        def measured(point: Point) -> Estimate:
            fastest_s, fastest, _ = min(by_point[point])
            own = (row[:2] for row in by_point[point] if row[2] == self._engine)
            seconds, kernel = min(own, default=(fastest_s, fastest))
            seconds, kernel = min((seconds, kernel), (fastest_s * self._cap, fastest))
            op = template.at(*point)
            log_ratio = log(seconds / (baseline(op) if baseline else ideal_s(op, self._gpu)))
            return Estimate(log_ratio, Source.MEASURED, kernel)

        def limits(point: Point) -> Roofline:
            return roofline(template.at(*point), self._gpu)

        return Surface(list(by_point), measured, None if baseline else limits)


def _variant_gap(wanted: str, other: str) -> float:
    if wanted == other:
        return 0.0
    if not isinstance(wanted, Quant):
        return OTHER_VARIANT_OCTAVES
    quant = Quant(other)
    widths = abs(log2(wanted.weight_bytes / quant.weight_bytes))
    return OTHER_VARIANT_OCTAVES + widths + 2 * (wanted.precision != quant.precision)
