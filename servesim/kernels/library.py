"""The bundled timings of every op on any GPU."""

from functools import cache, partial
from pathlib import Path

from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES, bundled
from servesim.hardware.gpu import Gpu, Link, load_gpu
from servesim.kernels.borrowing import (
    as_efficient_as,
    gemm_share,
    nearest_in_kernels,
    nearest_in_link,
)
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import LAUNCH_S, roofline
from servesim.kernels.table import read_table, table_path
from servesim.kernels.timing import Source, Timer, Timing
from servesim.ops import Collective, Op

# What an op reaches when no GPU has a table for it: of the best GEMM's rate, and of a bandwidth.
FORMULA_COMPUTE_SHARE = 0.625
FORMULA_BANDWIDTH_SHARE = 0.8

_read_once = cache(read_table)


class Library:
    """Times an op from this GPU's table, or else from the most similar GPU's, or by formula."""

    def __init__(
        self, gpu: Gpu, engine: str = "", folder: Path = KERNEL_TABLES, cap: float | None = None
    ) -> None:
        """`cap` replaces `engine_cap`."""
        self._gpu, self._engine, self._folder, self._cap = gpu, engine, folder, cap
        self._timers: dict[tuple[type[Op], Link | None], Timer] = {}

    def __call__(self, op: Op) -> Timing:
        key = type(op), self._gpu.link_among(op.ranks) if isinstance(op, Collective) else None
        if key not in self._timers:
            self._timers[key] = self._find_timer(*key)
        return self._timers[key](op)

    def _find_timer(self, op: type[Op], link: Link | None) -> Timer:
        nearest = self._nearest(op, link)
        if nearest is None:
            return self._by_formula
        path, gpu = table_path(self._folder, nearest.name, op), self._gpu
        lookup = _lookup(path, self._engine, self._cap or engine_cap(nearest, op))
        if nearest.runs_like(gpu):
            return partial(lookup.time, gpu=gpu)
        alike = as_efficient_as(gpu, nearest)

        def borrowed(op: Op) -> Timing:
            seconds, _, kernel = lookup.time(op, alike)
            return Timing(max(seconds, *roofline(op, gpu)), Source.ESTIMATED, kernel)

        return borrowed

    def _nearest(self, op: type[Op], link: Link | None) -> Gpu | None:
        """The GPU whose table answers: this one, or else the most similar."""
        gpu = self._gpu
        names = [
            name for name in bundled(GPU_SPECS) if table_path(self._folder, name, op).is_file()
        ]
        if gpu.name in names and load_gpu(gpu.name).runs_like(gpu):
            return load_gpu(gpu.name)
        if not names:
            return None
        measured = map(load_gpu, names)
        return nearest_in_link(gpu, link, measured) if link else nearest_in_kernels(gpu, measured)

    def _by_formula(self, op: Op) -> Timing:
        limits = roofline(op, self._gpu)
        compute_s = limits.compute / (FORMULA_COMPUTE_SHARE * gemm_share(self._gpu))
        transfer_s = max(limits.memory, limits.network) / FORMULA_BANDWIDTH_SHARE
        return Timing(LAUNCH_S + max(compute_s, transfer_s), Source.ESTIMATED, "roofline")


def engine_cap(gpu: Gpu, op: type[Op]) -> float:
    """How many times the fastest engine's row an engine's own row may be."""
    if issubclass(op, Collective):
        return 1.2
    # Before Blackwell each engine has its own kernels. On it they share libraries, of which
    # servers pick the fastest.
    return 1 if gpu.is_blackwell else 2


@cache
def _lookup(path: Path, engine: str, cap: float) -> Lookup:
    table = _read_once(path)
    return Lookup(table, load_gpu(table.gpu), engine, cap)
