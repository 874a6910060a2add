"""The user's own tables, laid over the bundled timings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from math import exp
from pathlib import Path
from typing import NamedTuple

from servesim.errors import InputError
from servesim.files.bundled import KERNEL_TABLES
from servesim.hardware.gpu import Gpu, bundled_gpus
from servesim.kernels.eager import LAUNCH_REMOVED, graphed, without_launches
from servesim.kernels.locking import read_between_writes
from servesim.kernels.lookup import Lookup, Shape
from servesim.kernels.roofline import roofline
from servesim.kernels.store import merged, read_folder, required_paths
from servesim.kernels.table import Table, table_path
from servesim.kernels.timing import Source, Timer, Timing, weakest
from servesim.ops import Moe, Op, Routing

USER_KERNEL = "user: "
"""Starts the kernel name of a timing that the user's tables gave or corrected."""


class Trust(NamedTuple):
    """How far the user's rows count, in octaves. The less the base knows, the further."""

    between: float
    """Up to this far from rows on both sides, the table alone answers."""
    reach: float
    """This far outside the rows, in load and shape, their correction of the base has ended."""


OVER_MEASURED_SHAPE = Trust(between=1, reach=3)
OVER_ESTIMATED_SHAPE = Trust(between=2, reach=6)
OVER_NO_TABLE = Trust(between=3, reach=24)

SLACK = 1.5
"""How far a corrected time may lie outside the base's and the table's own. Without a bound, the
huge ratio at one faulty row of the base would multiply its sound neighbours."""


def with_user_tables(
    base: Timer, gpu: Gpu, folders: Sequence[Path], other_gpus: Sequence[Gpu] = ()
) -> Timer:
    """`base`, replaced where `folders` cover an op and corrected nearby."""
    overlays = {
        table.op: _overlay(base, gpu, table) for table in user_tables(gpu, folders, other_gpus)
    }
    return (lambda op: overlays.get(type(op), base)(op)) if overlays else base


def user_tables(gpu: Gpu, folders: Sequence[Path], other_gpus: Sequence[Gpu] = ()) -> list[Table]:
    """The timed rows of `gpu`, in one table for each type of op. Later folders win.

    Each folder must hold tables of `gpu`, or of one of the deployment's other GPUs, `beside`.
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


def _overlay(base: Timer, gpu: Gpu, table: Table) -> "Overlay":
    if table.rows["eager"].any():
        sound = graphed(table)
        table = without_launches(table, Overlay(base, gpu, sound) if len(sound.rows) else base)
    return Overlay(base, gpu, table)


class Overlay:
    """Times one type of op from the user's table of it and from `base`.

    Among close rows the table alone answers. Elsewhere `base` gives the form of the curve, scaled
    by its ratio to the nearest rows, and that correction fades with the distance from them.
    """

    def __init__(self, base: Timer, gpu: Gpu, table: Table) -> None:
        self._base, self._gpu = base, gpu
        self._own = Lookup(table, gpu)
        self._ratios = Lookup(table, gpu, yardstick=lambda op: base(op).seconds)
        self._trusts: dict[Shape, Trust] = {}
        self._routings: dict[Shape, Routing] = {}

    def __call__(self, op: Op) -> Timing:
        twin = self._best_covered_routing(op) if isinstance(op, Moe) else op
        timing = self._time(twin)
        if timing is None:
            return self._base(op)
        seconds, source, kernel = timing
        if twin != op:
            seconds *= self._base(op).seconds / self._base(twin).seconds
        if twin != op or kernel.endswith(LAUNCH_REMOVED):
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
        """None when `op` is out of the table's reach."""
        own, trust = self._own.time(op, self._gpu), self._trust(op)
        share = self._own_share(op, trust)
        if share == 1:
            return own
        near = self._ratios.neighbourhood(op)
        correction = influence = 0.0
        for weight, surface in near.surfaces:
            ratio = surface.read(op.point)
            pull = weight * _fade((near.octaves + ratio.beyond) / trust.reach)
            correction += pull * ratio.slowdown
            influence += pull
        if not influence:
            return None
        base = self._base(op)
        low_s, high_s = sorted((own.seconds, base.seconds))
        corrected_s = min(max(base.seconds * exp(correction), low_s / SLACK), high_s * SLACK)
        seconds = own.seconds**share * corrected_s ** (1 - share)
        unsupported = own.source == base.source == Source.ESTIMATED
        return Timing(seconds, Source.ESTIMATED if unsupported else Source.INTERPOLATED, own.kernel)

    def _own_share(self, op: Op, trust: Trust) -> float:
        near = self._own.neighbourhood(op)
        if near.octaves:
            return 0.0
        reading = near.surfaces[0][1].read(op.point)
        return _fade(reading.beyond) * _fade(reading.between / trust.between - 1)

    def _trust(self, op: Op) -> Trust:
        """Decided once for a shape, so that it cannot jump along the load."""
        if op.shape not in self._trusts:
            self._trusts[op.shape] = self._judge_base(op)
        return self._trusts[op.shape]

    def _judge_base(self, op: Op) -> Trust:
        points = self._own.neighbourhood(op).surfaces[0][1].points
        probes = (op.at(*points[index]) for index in (0, len(points) // 2, -1))
        if any(self._base(probe).source != Source.ESTIMATED for probe in probes):
            return OVER_MEASURED_SHAPE
        gpu = self._gpu
        has_table = table_path(KERNEL_TABLES, gpu.name, type(op)).is_file()
        return (
            OVER_ESTIMATED_SHAPE if has_table and gpu in bundled_gpus().values() else OVER_NO_TABLE
        )


def _fade(distance: float) -> float:
    """1 up to a distance of 0, and 0 from 1 on, with a smooth step between."""
    t = min(max(distance, 0.0), 1.0)
    return 1 - t * t * (3 - 2 * t)
