"""From traffic options to requests.

A search calls `read_traffic` once, and then `reshape` for each rate that it tries.
"""

from servesim.options.traffic import Traffic
from servesim.workload.generate import generate
from servesim.workload.requests import Workload
from servesim.workload.trace import Trace, reshape

__all__ = ["build_trace", "build_workload", "read_traffic", "reshape"]


def build_workload(traffic: Traffic) -> Workload:
    """The requests that `traffic` describes."""
    return build_trace(traffic).workload


def build_trace(traffic: Traffic) -> Trace:
    """The same, with the name of the file's format and any latencies that it records."""
    return reshape(read_traffic(traffic), traffic)


def read_traffic(traffic: Traffic) -> Trace:
    """The whole trace, or the generated requests, before any window, limit, rate or clients."""
    if (path := traffic.trace_path) is None:
        return Trace(generate(traffic), "generated")
    from servesim.workload.formats import read_trace  # Loads pyarrow.

    if traffic.trace is not None:
        return read_trace(path, traffic)
    pairs = read_trace(path, Traffic(trace=path)).workload
    return Trace(generate(traffic, pairs), "generated")
