"""The public Python names, which `servesim` itself gives out.

Results know nothing of plots. The classes here join the two, and load a plot's code on first use.
"""

from collections.abc import Callable
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from servesim.analysis.table_report import report_tables
from servesim.analysis.trace_summary import summarize_trace
from servesim.calibration import validation
from servesim.calibration.profile import ProfileFit, fit
from servesim.deployment.deployment import Deployment
from servesim.deployment.measuring import measure as measure_kernels
from servesim.deployment.measuring import planned as plan_measurements
from servesim.errors import InputError
from servesim.kernels.importers.files import import_timings
from servesim.options.fitting import Benchmarked
from servesim.options.measuring import Measuring
from servesim.options.search import Demand, Search
from servesim.options.server import Server
from servesim.options.serving import Serving
from servesim.options.step import Step
from servesim.options.traffic import Traffic
from servesim.options.validation import Check
from servesim.results import explanation, simulation
from servesim.search import result, search
from servesim.search import sweep as sweeping
from servesim.server.serving import serve
from servesim.workload.export import export_trace

__all__ = [
    "Benchmarked",
    "Check",
    "Comparison",
    "Demand",
    "Deployment",
    "Explanation",
    "InputError",
    "Measuring",
    "ProfileFit",
    "Search",
    "Server",
    "Serving",
    "Simulation",
    "Step",
    "Sweep",
    "Traffic",
    "Validation",
    "compare",
    "explain",
    "export_trace",
    "fit",
    "import_timings",
    "measure_kernels",
    "plan_measurements",
    "report_tables",
    "serve",
    "simulate",
    "summarize_trace",
    "sweep",
    "validate",
]

Arguments = ParamSpec("Arguments")
Public = TypeVar("Public")


class Simulation(simulation.RunResult):
    def plot(self, path: Path | str) -> None:
        """Draw the run, as PNG, SVG or PDF."""
        from servesim.reports.run_plot import plot_run

        plot_run(self, Path(path))

    def timeline(self, path: Path | str) -> list[str]:
        """Write a trace for Perfetto. Returns a sentence on each thing that it leaves out."""
        from servesim.reports.timeline import write_timeline

        return write_timeline(self, Path(path))


class Explanation(explanation.StepResult):
    def plot(self, path: Path | str) -> None:
        """Draw the ops under the GPU's roofline, as PNG, SVG or PDF."""
        from servesim.reports.roofline_plot import plot_roofline

        plot_roofline(self, Path(path))


class Comparison(result.SearchResult):
    def plot(self, path: Path | str) -> None:
        """Draw the comparison, as PNG, SVG or PDF."""
        from servesim.reports.compare_plot import plot_comparison

        plot_comparison(self, Path(path))

    def to_html(self) -> str:
        """One self-contained page."""
        from servesim.reports.compare_html import render

        return render(self)


class Sweep(sweeping.SweepResult):
    def plot(self, path: Path | str) -> None:
        """Draw the runs, as PNG, SVG or PDF."""
        from servesim.reports.sweep_charts import plot_sweep

        plot_sweep(self, Path(path))

    def to_html(self) -> str:
        """One self-contained page."""
        from servesim.reports.sweep_html import render

        return render(self)


class Validation(validation.ValidationResult):
    def plot(self, path: Path | str) -> None:
        """Draw predicted against measured, as PNG, SVG or PDF."""
        from servesim.reports.validation_plot import plot_validation

        plot_validation(self.results, Path(path))


def _returning(
    public: type[Public], function: Callable[Arguments, Any]
) -> Callable[Arguments, Public]:
    @wraps(function)
    def call(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Public:
        plain = function(*args, **kwargs)
        return public(*(getattr(plain, spec.name) for spec in fields(plain)))

    return call


simulate = _returning(Simulation, simulation.simulate)
explain = _returning(Explanation, explanation.explain)
compare = _returning(Comparison, search.compare)
sweep = _returning(Sweep, sweeping.sweep)
validate = _returning(Validation, validation.validate)
