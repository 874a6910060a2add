"""Measures spans of ops until interpolation is good, or the time is up."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from pathlib import Path

import pandas as pd

from servesim.hardware.gpu import Gpu
from servesim.measure.lab import Lab, OutOfTimeError
from servesim.measure.logbook import Logbook, fastest
from servesim.measure.plan import Span, likely_s, work
from servesim.ops import Op
from servesim.units import Progress


@dataclass(frozen=True, eq=False)
class Outcome:
    gpu: Gpu
    folder: Path
    measured: int
    """How many ops this run tried. The rest were in the folder already."""
    left: int
    """How many the time budget left untried."""
    shapes: pd.DataFrame
    """A row for each `shape`: how many `loads` were timed, the `fastest` kernels, the least and
    the most seconds (`least_s`, `most_s`), and the `failures`."""


@dataclass
class Campaign:
    lab: Lab
    gpu: Gpu
    folder: Path
    longest_call_s: float = 1.0
    """A load is left to extrapolation if smaller ones show that it would take longer."""
    retry_failed: bool = False

    def __post_init__(self) -> None:
        self._book = Logbook(self.folder, self.gpu, self.lab.device)
        self._tried: set[Op] = set()

    def run(
        self, spans: Sequence[Span], budget_s: float | None = None, progress: Progress | None = None
    ) -> Outcome:
        deadline = time.monotonic() + (budget_s or inf)
        try:
            while todo := self._missing(spans):
                for place, op in enumerate(todo):
                    if progress:
                        progress(len(self._tried), len(self._tried) + len(todo) - place)
                    if self._is_affordable(op, spans):
                        self._book.add(list(self.lab.run(op, deadline)))
                        self._tried.add(op)
        except OutOfTimeError:
            pass
        finally:
            self._book.save()
        shapes = pd.DataFrame([self._summary(span) for span in spans])
        return Outcome(self.gpu, self.folder, len(self._tried), len(self._missing(spans)), shapes)

    def _missing(self, spans: Sequence[Span]) -> list[Op]:
        """Cheapest first, so that a short budget leaves no shape with nothing."""
        wanted = (
            span.low.at(*point)
            for span in spans
            for point in span.points(self._book.times(span.low), self.gpu)
        )
        missing = (op for op in dict.fromkeys(wanted) if not self._is_done(op))
        affordable = (op for op in missing if self._is_affordable(op, spans))
        return sorted(affordable, key=lambda op: (work(op, self.gpu), op.point))

    def _is_done(self, op: Op) -> bool:
        results = self._book.results(op).get(op.point, {}).values()
        if self.retry_failed and op not in self._tried and any(r.failure for r in results):
            return False
        return bool(results)

    def _is_affordable(self, op: Op, spans: Sequence[Span]) -> bool:
        asked_for = any(span.low == op for span in spans)
        return asked_for or likely_s(op, self._book.times(op), self.gpu) <= self.longest_call_s

    def _summary(self, span: Span) -> dict[str, object]:
        results = self._book.results(span.low)
        points = span.points(self._book.times(span.low), self.gpu)
        tried = [results[point].values() for point in sorted(points) if point in results]
        best = [*filter(None, map(fastest, tried))]
        failures = {r.kernel: r.failure for each in tried for r in each if r.failure}
        return {
            "shape": str(span),
            "loads": len(best),
            "fastest": ", ".join(dict.fromkeys(result.kernel for result in best)),
            "least_s": min((result.seconds for result in best), default=None),
            "most_s": max((result.seconds for result in best), default=None),
            "failures": [f"{kernel}: {why}".removeprefix(": ") for kernel, why in failures.items()],
        }
