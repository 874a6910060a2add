"""The user's own tables, which replace or correct the bundled timings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import exp
from pathlib import Path
from typing import NamedTuple

from servesim.errors import InputError
from servesim.files.bundled import KERNEL_TABLES
from servesim.hardware.gpu import Gpu, load_gpu
from servesim.kernels.eager import LAUNCH_REMOVED, graphed, without_launches
from servesim.kernels.locking import read_between_writes
from servesim.kernels.lookup import Lookup, Shape
from servesim.kernels.roofline import roofline
from servesim.kernels.store import merged, read_folder, required_paths
from servesim.kernels.table import Table, table_path
from servesim.kernels.timing import UPPER_BOUND, Source, Timer, Timing, weakest
from servesim.ops import Moe, Op, Routing

USER_KERNEL = "user: "
"""Starts the kernel name of a timing that the user's tables gave or corrected."""


class Influence(NamedTuple):
    """How far from the user's rows they apply, in octaves. It is further over a weaker base."""

    exact_octaves: float
    """Up to this far from rows on both sides, the table alone answers."""
    fade_octaves: float
    """This far outside the rows, in load and shape, their correction of the base has ended."""


OVER_MEASURED_SHAPE = Influence(exact_octaves=1, fade_octaves=3)
OVER_ESTIMATED_SHAPE = Influence(exact_octaves=2, fade_octaves=6)
OVER_NO_TABLE = Influence(exact_octaves=3, fade_octaves=24)

MAX_OVERSHOOT = 1.5
"""How far a corrected time may lie outside the base's and the table's own. Without a bound, the
huge ratio at one faulty row of the base would multiply its correct neighbours."""


def with_user_tables(
    base: Timer, gpu: Gpu, folders: Sequence[Path], other_gpus: Sequence[Gpu] = ()
) -> Timer:
    """`base`, replaced where `folders` cover an op and corrected nearby."""
    tables = (_without_loose_bounds(t, base) for t in user_tables(gpu, folders, other_gpus))
    overlays = {table.op: Overlay(base, gpu, table) for table in tables if len(table.rows)}
    return (lambda op: overlays.get(type(op), base)(op)) if overlays else base


def user_tables(gpu: Gpu, folders: Sequence[Path], other_gpus: Sequence[Gpu] = ()) -> list[Table]:
    """The timed rows of `gpu`, in one table for each type of op. Later folders win.

    Each folder must hold tables of `gpu`, or of one of the deployment's `other_gpus`.
    """
    parts: dict[type[Op], list[Table]] = {}
    for folder in folders:
        stored = read_between_writes(folder, partial(required_paths, folder))
        names = sorted({other.name for other in (gpu, *other_gpus)})
        if stored.keys().isdisjoint(names):
            raise InputError(
                f"{folder} holds tables of {', '.join(stored)}, and none of {' or '.join(names)}. "
                "Choose that GPU with --gpu, or leave the folder out."
            )
        for op, table in read_folder(folder, gpu.name).items():
            parts.setdefault(op, []).append(table)
    tables = (_timed_rows(*group) for group in parts.values())
    return [table for table in tables if len(table.rows)]


@lru_cache(maxsize=64)
def _timed_rows(*tables: Table) -> Table:
    table = merged(tables) if len(tables) > 1 else tables[0]
    return replace(table, rows=table.rows.dropna(subset="seconds"))


def _without_loose_bounds(table: Table, base: Timer) -> Table:
    """An upper bound tells something only where it is below the time that was expected."""
    rows = table.rows
    bounds = rows[rows["kernel"].str.endswith(UPPER_BOUND)]
    expected_s = [base(op).seconds for op in replace(table, rows=bounds).ops()]
    loose = bounds.index[bounds["seconds"] > expected_s]
    return replace(table, rows=rows.drop(index=loose)) if len(loose) else table


class Overlay:
    """Times one type of op from the user's table of it and from `base`.

    Among close rows the table alone answers. Elsewhere `base` gives the form of the curve, scaled
    by its ratio to the nearest rows, and that correction fades with the distance from them.
    """

    def __init__(self, base: Timer, gpu: Gpu, table: Table) -> None:
        if table.rows["eager"].any():
            in_graph = graphed(table)
            expected = Overlay(base, gpu, in_graph) if len(in_graph.rows) else base
            table = without_launches(table, expected)
        self._base, self._gpu = base, gpu
        arrays = table.arrays()
        self._own = Lookup(arrays, gpu)
        self._ratios = Lookup(arrays, gpu, baseline=lambda op: base(op).seconds)
        self._influences: dict[Shape, Influence] = {}
        self._routings: dict[Shape, Routing] = {}

    def __call__(self, op: Op) -> Timing:
        covered = self._best_covered_routing(op) if isinstance(op, Moe) else op
        timing = self._time(covered)
        if timing is None:
            return self._base(op)
        seconds, source, kernel = timing
        if covered != op:
            seconds *= self._base(op).seconds / self._base(covered).seconds
        if covered != op or kernel.endswith(LAUNCH_REMOVED):
            source = weakest(source, Source.INTERPOLATED)
        return Timing(max(seconds, *roofline(op, self._gpu)), source, USER_KERNEL + kernel)

    def _best_covered_routing(self, op: Moe) -> Moe:
        if op.shape not in self._routings:
            self._routings[op.shape] = min(
                (op.routing, *Routing),
                key=lambda routing: self._own.neighbourhood(replace(op, routing=routing)).octaves,
            )
        return replace(op, routing=self._routings[op.shape])

    def _time(self, op: Op) -> Timing | None:
        """None when `op` is too far from every row of the table."""
        own, influence = self._own.time(op), self._influence(op)
        share = self._own_share(op, influence)
        if share == 1:
            return own
        near = self._ratios.neighbourhood(op)
        correction = total_weight = 0.0
        for weight, surface in near.surfaces:
            ratio = surface.read(op.point)
            faded = weight * _fade((near.octaves + ratio.outside_octaves) / influence.fade_octaves)
            correction += faded * ratio.log_ratio
            total_weight += faded
        if not total_weight:
            return None
        base = self._base(op)
        low_s, high_s = sorted((own.seconds, base.seconds))
        corrected_s = min(
            max(base.seconds * exp(correction), low_s / MAX_OVERSHOOT), high_s * MAX_OVERSHOOT
        )
        seconds = own.seconds**share * corrected_s ** (1 - share)
        unsupported = own.source == base.source == Source.ESTIMATED
        return Timing(seconds, Source.ESTIMATED if unsupported else Source.INTERPOLATED, own.kernel)

    def _own_share(self, op: Op, influence: Influence) -> float:
        near = self._own.neighbourhood(op)
        if near.octaves:
            return 0.0
        estimate = near.surfaces[0][1].read(op.point)
        return _fade(estimate.outside_octaves) * _fade(
            estimate.gap_octaves / influence.exact_octaves - 1
        )

    def _influence(self, op: Op) -> Influence:
        """Decided once for a shape, so that it cannot jump along the load."""
        if op.shape not in self._influences:
            self._influences[op.shape] = self._find_influence(op)
        return self._influences[op.shape]

    def _find_influence(self, op: Op) -> Influence:
        points = self._own.neighbourhood(op).surfaces[0][1].points
        probes = (op.at(*points[index]) for index in (0, len(points) // 2, -1))
        if any(self._base(probe).source != Source.ESTIMATED for probe in probes):
            return OVER_MEASURED_SHAPE
        gpu = self._gpu
        has_table = table_path(KERNEL_TABLES, gpu.name, type(op)).is_file()
        is_own = has_table and load_gpu(gpu.name).runs_like(gpu)
        return OVER_ESTIMATED_SHAPE if is_own else OVER_NO_TABLE


def _fade(distance: float) -> float:
    """1 up to a distance of 0, and 0 from 1 on, with a smooth step between."""
    t = min(max(distance, 0.0), 1.0)
    return 1 - t * t * (3 - 2 * t)
