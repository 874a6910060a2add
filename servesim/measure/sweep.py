"""Measures each shape over its range of loads until interpolation is good or time is up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import pandas as pd

from servesim.hardware.gpu import Gpu
from servesim.measure.plan import LoadRange, likely_s, work
from servesim.measure.profiler import OutOfTimeError, Profiler
from servesim.measure.result_store import ResultStore, fastest
from servesim.ops import Op
from servesim.units import Progress


@dataclass(frozen=True, eq=False)
class SweepOutcome:
    gpu: Gpu
    folder: Path
    measured: int
    """How many ops this run tried. The rest were in the folder already."""
    left: int
    """How many the time budget left untried."""
    shapes: pd.DataFrame
    """A row for each `shape`: how many `loads` were timed, the `fastest` kernels, the least and
    the most seconds (`least_s`, `most_s`), the most watts (`most_w`), and the `failures`."""


@dataclass
class KernelSweep:
    profiler: Profiler
    gpu: Gpu
    folder: Path
    longest_call_s: float = 1.0
    """A load is left to extrapolation if smaller ones show that it would take longer."""
    retry_failed: bool = False

    def __post_init__(self) -> None:
        self._store = ResultStore(self.folder, self.gpu, self.profiler.device)
        self._tried: set[Op] = set()

    def run(
        self,
        ranges: Sequence[LoadRange],
        budget_s: float | None = None,
        progress: Progress | None = None,
    ) -> SweepOutcome:
        deadline = time.monotonic() + (budget_s or inf)
        try:
            while todo := self._missing(ranges):
                for place, op in enumerate(todo):
                    if progress:
                        progress(len(self._tried), len(self._tried) + len(todo) - place)
                    if self._is_affordable(op, ranges):
                        self._store.add(list(self.profiler.run(op, deadline)))
                        self._tried.add(op)
        except OutOfTimeError:
            pass
        finally:
            self._store.save()
        shapes = pd.DataFrame([self._summary(load_range) for load_range in ranges])
        return SweepOutcome(
            self.gpu, self.folder, len(self._tried), len(self._missing(ranges)), shapes
        )

    def _missing(self, ranges: Sequence[LoadRange]) -> list[Op]:
        """Cheapest first, so that a short budget leaves no shape with nothing."""
        wanted = (
            load_range.low.at(*point)
            for load_range in ranges
            for point in load_range.points(self._store.times(load_range.low), self.gpu)
        )
        missing = (op for op in dict.fromkeys(wanted) if not self._is_done(op))
        affordable = (op for op in missing if self._is_affordable(op, ranges))
        return sorted(affordable, key=lambda op: (work(op, self.gpu), op.point))

    def _is_done(self, op: Op) -> bool:
        results = self._store.results(op).get(op.point, {}).values()
        if self.retry_failed and op not in self._tried and any(r.failure for r in results):
            return False
        return bool(results)

    def _is_affordable(self, op: Op, ranges: Sequence[LoadRange]) -> bool:
        asked_for = any(load_range.low == op for load_range in ranges)
        return asked_for or likely_s(op, self._store.times(op), self.gpu) <= self.longest_call_s

    def _summary(self, load_range: LoadRange) -> dict[str, object]:
        results = self._store.results(load_range.low)
        points = load_range.points(self._store.times(load_range.low), self.gpu)
        tried = [results[point].values() for point in sorted(points) if point in results]
        best = [*filter(None, map(fastest, tried))]
        failures = {r.kernel: r.failure for each in tried for r in each if r.failure}
        return {
            "shape": str(load_range),
            "loads": len(best),
            "fastest": ", ".join(dict.fromkeys(result.kernel for result in best)),
            "least_s": min((result.seconds for result in best), default=None),
            "most_s": max((result.seconds for result in best), default=None),
            "most_w": max((r.power_w for r in best if r.power_w > 0), default=None),
            "failures": [f"{kernel}: {why}".removeprefix(": ") for kernel, why in failures.items()],
        }
