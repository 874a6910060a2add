"""Timings of a CPU, which only its own tables can give."""

from collections.abc import Iterable
from math import exp

from servesim.errors import InputError
from servesim.hardware.gpu import Gpu
from servesim.kernels.lookup import Lookup
from servesim.kernels.overlay import USER_KERNEL
from servesim.kernels.roofline import ideal_s, roofline
from servesim.kernels.table import Table
from servesim.kernels.timing import Timing
from servesim.ops import Op

NEAR_OCTAVES = 3
"""A load this far outside the rows is still extrapolated, since steps round their loads up."""
LONG_CALL_S = 1e-3
"""A call this long is nearly all work, so it extrapolates to any load."""


class CpuTimer:
    """Refuses an op that `tables` do not cover: no GPU's efficiency holds for a CPU."""

    def __init__(self, gpu: Gpu, tables: Iterable[Table]) -> None:
        self._gpu = gpu
        self._lookups = {
            arrays.op: (Lookup(arrays, gpu), Lookup(arrays, gpu, baseline=self._work))
            for arrays in map(Table.arrays, tables)
        }

    def __call__(self, op: Op) -> Timing:
        if not self._lookups:
            raise not_measured(self._gpu, "has no kernel tables")
        times, per_work = self._lookups.get(type(op), (None, None))
        if not (times and per_work) or times.neighbourhood(op).octaves:
            raise not_measured(self._gpu, f"has no timing of {op}")
        seconds, source, kernel = times.time(op)
        estimate = per_work.neighbourhood(op).surfaces[0][1].read(op.point)
        if estimate.outside_octaves > NEAR_OCTAVES and seconds < LONG_CALL_S:
            raise not_measured(self._gpu, f"has no timing near the load of {op}")
        if estimate.outside_octaves:
            # The spec's peaks are nominal, so at constant efficiency time would hardly grow.
            seconds = max(seconds, exp(estimate.log_ratio) * self._work(op))
        return Timing(seconds, source, USER_KERNEL + kernel)

    def _work(self, op: Op) -> float:
        return sum(roofline(op, self._gpu)) or ideal_s(op, self._gpu)


def not_measured(gpu: Gpu, problem: str) -> InputError:
    if_gpu = "" if gpu.name == "cpu" else " If it is a GPU, set sm, or for AMD vendor in its place."
    return InputError(
        f"{gpu.name} {problem}, and a CPU (sm: 0) cannot borrow a GPU's timings. Measure it with "
        "'simulate --measure', or with 'calibrate measure --output DIR' and the same "
        f"--gpu and server flags, and then give --tables DIR.{if_gpu}"
    )
