"""The bundled timings of every op on any GPU."""

from functools import cache
from math import log
from pathlib import Path

from servesim.files.bundled import KERNEL_TABLES
from servesim.hardware.gpu import Gpu, bundled_gpus, load_gpu
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import LAUNCH_S, roofline
from servesim.kernels.table import read_table, table_path
from servesim.kernels.timing import Source, Timing
from servesim.ops import Collective, Op

FORMULA_EFFICIENCY = {"compute": 0.5, "memory": 0.8, "network": 0.8}
"""The share of the roofline that an op reaches when no GPU has a table for it."""

_read_once = cache(read_table)


class Library:
    """Times an op from this GPU's table, or else from the most similar GPU's, or by formula."""

    def __init__(
        self, gpu: Gpu, engine: str = "", folder: Path = KERNEL_TABLES, cap: float | None = None
    ) -> None:
        """`cap` replaces `engine_cap`."""
        self._gpu, self._engine, self._folder, self._cap = gpu, engine, folder, cap
        self._lookups: dict[type[Op], Lookup | None] = {}

    def __call__(self, op: Op) -> Timing:
        if type(op) not in self._lookups:
            self._lookups[type(op)] = self._find_lookup(type(op))
        if lookup := self._lookups[type(op)]:
            return lookup.time(op, self._gpu)
        limits = roofline(op, self._gpu)
        seconds = LAUNCH_S + max(limits) / FORMULA_EFFICIENCY[limits.bound]
        return Timing(seconds, Source.ESTIMATED, "roofline")

    def _find_lookup(self, op: type[Op]) -> Lookup | None:
        def has_table(name: str) -> bool:
            return table_path(self._folder, name, op).is_file()

        name = self._gpu.name
        if not (has_table(name) and load_gpu(name) == self._gpu):
            with_table = (gpu for gpu in bundled_gpus().values() if has_table(gpu.name))
            nearest = min(with_table, key=self._distance_to, default=None)
            if nearest is None:
                return None
            name = nearest.name
        cap = self._cap or engine_cap(load_gpu(name), op)
        return _lookup(table_path(self._folder, name, op), self._engine, cap)

    def _distance_to(self, other: Gpu) -> float:
        """Architecture counts most, since it decides which kernels run."""
        gpu = self._gpu
        ratios = (
            gpu.memory_gb_s / other.memory_gb_s,
            gpu.tflops.bf16 / other.tflops.bf16,
            gpu.link_gb_s / other.link_gb_s,
        )
        return 3 * (gpu.sm != other.sm) + sum(abs(log(ratio)) for ratio in ratios)


def engine_cap(gpu: Gpu, op: type[Op]) -> float:
    """How many times the fastest engine's row an engine's own row may be."""
    if issubclass(op, Collective):
        return 1.2
    # Before Blackwell each engine has its own kernels. On it they share libraries, of which
    # servers pick the fastest.
    return 2 if gpu.sm < 100 else 1


@cache
def _lookup(path: Path, engine: str, cap: float) -> Lookup:
    table = _read_once(path)
    return Lookup(table, load_gpu(table.gpu), engine, cap)
