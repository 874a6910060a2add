"""The public Python names, which `servesim` itself gives out."""

from servesim.analysis.compare.result import Comparison
from servesim.analysis.compare.search import compare
from servesim.analysis.explanation import Explanation, explain
from servesim.analysis.fitting.profile import ProfileFit, fit
from servesim.analysis.simulation import Simulation, simulate
from servesim.analysis.table_report import report_tables
from servesim.analysis.trace_summary import summarize_trace
from servesim.analysis.validation import Validation, validate
from servesim.deployment.deployment import Deployment
from servesim.deployment.measuring import measure as measure_kernels
from servesim.deployment.measuring import planned as plan_measurements
from servesim.errors import InputError
from servesim.kernels.importers.files import import_timings
from servesim.options.fitting import Benchmarked
from servesim.options.measuring import Measuring
from servesim.options.search import Demand, Search
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.options.traffic import Traffic
from servesim.options.validation import Check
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
    "Simulation",
    "Step",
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
    "simulate",
    "summarize_trace",
    "validate",
]
