"""From traffic options to requests.

A search calls `read_traffic` once, and then `reshape` for each rate that it tries.
"""

from dataclasses import replace

from servesim.options.traffic import Traffic
from servesim.workload.classes import mix, with_class_settings
from servesim.workload.generate import generate
from servesim.workload.images import Encoder, with_image_tokens
from servesim.workload.requests import Workload
from servesim.workload.reshape import reshape
from servesim.workload.trace import Trace

__all__ = ["build_trace", "build_workload", "read_traffic", "reshape"]


def build_workload(traffic: Traffic, encoder: Encoder | None = None) -> Workload:
    """The requests that `traffic` describes. A model's `encoder` adds the tokens of images."""
    return build_trace(traffic, encoder).workload


def build_trace(traffic: Traffic, encoder: Encoder | None = None) -> Trace:
    """The same, with the name of the file's format and any latencies that it records."""
    return reshape(read_traffic(traffic, encoder), traffic)


def read_traffic(traffic: Traffic, encoder: Encoder | None = None) -> Trace:
    """The whole trace, or the generated requests, before any window, limit, rate or clients.

    Each class of a mix already has its own.
    """
    if traffic.is_mix:
        return mix(traffic, lambda own: read_traffic(own, encoder))
    if traffic.metrics:
        from servesim.workload.scraped_load import scraped_load  # Loads prometheus_client.

        return scraped_load(traffic.metrics, traffic)
    if (path := traffic.trace_path) is None:
        return Trace(generate(traffic, encoder=encoder), "generated")
    from servesim.workload.formats import read_trace  # Loads pyarrow.

    if traffic.trace is None:
        pairs = read_trace(path, Traffic(trace=path)).workload
        return Trace(generate(traffic, pairs, encoder), "generated")
    trace = read_trace(path, traffic)
    workload = with_class_settings(trace.workload, traffic)
    return replace(trace, workload=with_image_tokens(workload, encoder) if encoder else workload)
