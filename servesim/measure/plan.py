"""Which loads of a shape to time: powers of 4 first, then more where interpolation does badly."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import inf, isnan, log
from statistics import fmean

from servesim.hardware.gpu import Gpu
from servesim.kernels.roofline import ideal_s, roofline
from servesim.kernels.surface import Estimate, Point, Surface
from servesim.kernels.timing import Source
from servesim.ops import Kind, Op

Times = Mapping[Point, float]
"""The best seconds at each load of one shape that was tried. NaN where no kernel worked."""

COARSE_LOADS = [4**power for power in range(32)]
TOLERANCE = 0.05
"""How far a load's time may lie from what its neighbours predict."""
FINEST_RATIO = {1: 1.25, 2: 2.0}
"""By an op's number of axes: how close two loads may get."""
LINEAR_S = 0.05
"""The time of a call this long is linear in its load, so no loads are added around it."""


@dataclass(frozen=True)
class LoadRange:
    """One shape of op, from its smallest load to its largest."""

    low: Op
    high: Op
    most_tokens: float = inf
    """The largest batch × length that attention meets, when the batch is over 1."""
    routine: str = ""
    """For a case of a test list, the routine that it names."""

    def points(self, times: Times, gpu: Gpu) -> list[Point]:
        """The loads to time, given the `times` so far. Their results may add more loads."""
        timed = {point: seconds for point, seconds in times.items() if not isnan(seconds)}
        return list(_LoadPicker(self, timed, gpu).points(()))

    def coarse_loads(self, fixed: Point) -> list[int]:
        """The coarse loads on the axis after `fixed`. Round ends let workloads share timings."""
        low, high = self.low.point[len(fixed)], self.high.point[len(fixed)]
        if low == high:
            return [low]
        if fixed and fixed[0] > 1:
            # This batch also serves the smaller ones, down to the load below, and their lengths.
            below = max(load for load in COARSE_LOADS if load < fixed[0])
            high = max(low, int(min(high, self.most_tokens / below)))
        low, high = 1 << low.bit_length() - 1, 1 << (high - 1).bit_length()
        return sorted({low, high, *(load for load in COARSE_LOADS if low < load < high)})

    def __str__(self) -> str:
        low, high = vars(self.low), vars(self.high)
        ranges = (f"{k}={v}" if v == high[k] else f"{k}={v}..{high[k]}" for k, v in low.items())
        text = " ".join([self.low.table, *ranges])
        return f"{self.routine}: {text}" if self.routine else text


def work(op: Op, gpu: Gpu) -> float:
    return sum(roofline(op, gpu))


def likely_s(op: Op, times: Times, gpu: Gpu) -> float:
    """A guess from the smaller loads that were timed, or 0 if there are none."""
    below = (p for p, seconds in times.items() if not isnan(seconds) and is_at_least(op.point, p))
    guesses = (times[p] * work(op, gpu) / (work(op.at(*p), gpu) or inf) for p in below)
    return min(guesses, default=0.0)


def is_at_least(point: Point, other: Point) -> bool:
    """Whether `point` is at least `other` on every axis."""
    return all(mine >= theirs for mine, theirs in zip(point, other, strict=True))


@dataclass(frozen=True)
class _LoadPicker:
    """Picks from the times alone, so that a run which resumes makes the same choices."""

    load_range: LoadRange
    times: Times
    gpu: Gpu

    def points(self, fixed: Point) -> Iterator[Point]:
        if len(fixed) == self.load_range.low.axes:
            yield fixed
            return
        coarse = self.load_range.coarse_loads(fixed)
        triples = list(zip(coarse, coarse[1:], coarse[2:], strict=False))
        rough = {triple[1] for triple in triples if self._mispredicted(fixed, *triple)}
        loads = list(coarse)
        for low, high in pairwise(coarse):
            if {low, high} & rough or not triples or self._is_tiled:
                loads += self._between(fixed, low, high)
        for load in loads:
            yield from self.points((*fixed, load))

    @property
    def _is_tiled(self) -> bool:
        """A matmul's time climbs in steps of a tile, which the coarse loads fill and so hide."""
        return self.load_range.low.kind in (Kind.GEMM, Kind.MOE)

    def _between(self, fixed: Point, low: int, high: int) -> Iterator[int]:
        close = high <= max(low + 1, low * FINEST_RATIO[self.load_range.low.axes])
        if close or self.times.get((*fixed, low), 0) > LINEAR_S:
            return
        off_tile = self._is_tiled and high == 4 * low
        middle = 3 * low if off_tile else min(2 * low, (low + high) // 2)
        yield middle
        if self._mispredicted(fixed, low, middle, high):
            yield from self._between(fixed, low, middle)
            yield from self._between(fixed, middle, high)

    def _mispredicted(self, fixed: Point, low: int, middle: int, high: int) -> bool:
        """Whether a look-up between `low` and `high` misses what was timed at `middle`."""
        sides, targets = self._under((*fixed, low)) + self._under((*fixed, high)), (*fixed, middle)
        if not sides:
            return False
        surface = Surface(
            sides, self._estimate, lambda p: roofline(self.load_range.low.at(*p), self.gpu)
        )
        estimates = ((surface.read(p), self._estimate(p)) for p in self._under(targets))
        errors = [
            abs(a.log_ratio - b.log_ratio) for a, b in estimates if a.source != Source.ESTIMATED
        ]
        return bool(errors) and fmean(errors) > TOLERANCE

    def _under(self, prefix: Point) -> list[Point]:
        return [point for point in self.times if point[: len(prefix)] == prefix]

    def _estimate(self, point: Point) -> Estimate:
        log_ratio = log(self.times[point] / ideal_s(self.load_range.low.at(*point), self.gpu))
        return Estimate(log_ratio, Source.MEASURED, "")
