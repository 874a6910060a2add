"""When requests arrive."""

from dataclasses import replace

import numpy as np

from servesim.errors import InputError
from servesim.options.traffic import MAX_SPAN_S
from servesim.units import DAY_S
from servesim.workload.requests import Dependencies, Workload, previous_in_group
from servesim.workload.seeds import Stream, generator


def at_rate(workload: Workload, rate: float, burstiness: float = 1.0, seed: int = 0) -> Workload:
    """The same requests at exactly this mean rate per second.

    Arrival times are stretched or squeezed, which keeps their bursts. Requests that have none
    first get gamma gaps of shape `burstiness`, which `vllm bench serve` also scales to the rate.
    At an infinite rate, all are ready at once.
    """
    if rate == np.inf:
        return _all_at_once(workload) if workload.span_s else workload
    if workload.span_s == 0:
        workload = _with_gamma_gaps(workload, burstiness, seed)
    if (present_rate := workload.request_rate) is None:
        return workload  # A single request or chat has no gaps to scale.
    return stretched(workload, present_rate, rate)


def stretched(workload: Workload, present_rate: float, rate: float) -> Workload:
    stretch = present_rate / rate
    if workload.span_s * stretch > MAX_SPAN_S:
        raise InputError(
            f"At {rate:g} requests per second the load would last over the limit of "
            f"{MAX_SPAN_S // DAY_S} days. Raise --request-rate or lower --num-requests."
        )
    return replace(workload, arrival_s=workload.arrival_s * stretch)


def daily(workload: Workload, peak_to_trough: float, peak_hour: float) -> Workload:
    """The same span, over which the rate rises and falls as a cosine once a day, or at least once.

    Time is warped, so bursts stay as they were.
    """
    if not (span_s := workload.span_s):
        return workload
    days = max(1.0, span_s / DAY_S)
    swing = (peak_to_trough - 1) / (peak_to_trough + 1)
    day = np.linspace(0, days, int(1440 * days) + 1)
    sent = day + swing / (2 * np.pi) * np.sin(2 * np.pi * (day - peak_hour / 24))
    shares = (sent - sent[0]) / (sent[-1] - sent[0])
    return replace(
        workload, arrival_s=np.interp(workload.arrival_s / span_s, shares, day / days * span_s)
    )


def _all_at_once(workload: Workload) -> Workload:
    """Turns that only their recorded times kept apart now follow each other."""
    waits, at_once = workload.dependencies, np.zeros(len(workload))
    if workload.sessions and not waits:
        waits = Dependencies.chains(previous_in_group(workload.sessions.codes), at_once)
    return replace(workload, arrival_s=at_once, dependencies=waits)


def _with_gamma_gaps(workload: Workload, shape: float, seed: int) -> Workload:
    later = workload.session_starts[1:]
    gaps = np.zeros(len(workload))
    # A very bursty draw can underflow to 0, and gaps that are all 0 cannot be scaled.
    gaps[later] = generator(seed, Stream.ARRIVALS).standard_gamma(shape, len(later)) + 1e-100
    return replace(workload, arrival_s=np.cumsum(gaps))
