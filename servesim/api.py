"""The public Python names, which `servesim` itself gives out."""

from servesim.analysis.compare.result import Comparison
from servesim.analysis.compare.search import compare
from servesim.analysis.explanation import Explanation, explain
from servesim.analysis.simulation import Simulation, simulate
from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.options.search import Demand, Search
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.options.traffic import Traffic

__all__ = [
    "Comparison",
    "Demand",
    "Deployment",
    "Explanation",
    "InputError",
    "Search",
    "Server",
    "Simulation",
    "Step",
    "Traffic",
    "compare",
    "explain",
    "simulate",
]
