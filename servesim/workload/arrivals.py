"""When requests arrive."""

from dataclasses import replace

import numpy as np

from servesim.errors import InputError
from servesim.options.traffic import MAX_SPAN_S
from servesim.workload.requests import Workload


def at_rate(workload: Workload, rate: float, burstiness: float = 1.0, seed: int = 0) -> Workload:
    """The same requests at exactly this mean rate per second.

    Arrival times are stretched or squeezed, which keeps their bursts. Requests that have none
    first get gamma gaps of shape `burstiness`, which `vllm bench serve` also scales to the rate.
    At an infinite rate, all are ready at once.
    """
    if rate == np.inf:
        return replace(workload, arrival_s=np.zeros(len(workload))) if workload.span_s else workload
    if workload.span_s == 0:
        workload = _with_gamma_gaps(workload, burstiness, seed)
    if (present_rate := workload.request_rate) is None:
        return workload  # A single request or chat has no gaps to scale.
    stretch = present_rate / rate
    if workload.span_s * stretch > MAX_SPAN_S:
        raise InputError(
            f"At {rate:g} requests per second the load would last over the limit of "
            f"{MAX_SPAN_S // 86_400} days. Raise --request-rate or lower --num-requests."
        )
    return replace(workload, arrival_s=workload.arrival_s * stretch)


def _with_gamma_gaps(workload: Workload, shape: float, seed: int) -> Workload:
    later = workload.session_starts[1:]
    gaps = np.zeros(len(workload))
    # A very bursty draw can underflow to 0, and gaps that are all 0 cannot be scaled.
    gaps[later] = np.random.default_rng([seed, 0]).standard_gamma(shape, len(later)) + 1e-100
    return replace(workload, arrival_s=np.cumsum(gaps))
