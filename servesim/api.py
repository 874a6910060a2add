"""The public Python names, which `servesim` itself gives out."""

from servesim.analysis.simulation import Simulation, simulate
from servesim.deployment.deployment import Deployment
from servesim.errors import InputError
from servesim.options.server import Server
from servesim.options.traffic import Traffic

__all__ = ["Deployment", "InputError", "Server", "Simulation", "Traffic", "simulate"]
