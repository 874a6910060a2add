"""A workload with what its file said about it, and the flags that cut, repeat or rescale it."""

from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from servesim.errors import InputError
from servesim.options.traffic import MAX_REQUESTS, MAX_SPAN_S, Traffic
from servesim.workload.arrivals import at_rate
from servesim.workload.requests import Floats, Ints, Workload
from servesim.workload.rows import looped, taken


@dataclass(frozen=True, eq=False)
class Measured:
    """What a benchmark client saw of each request. NaN where it failed, or has no TPOT."""

    ttft_s: Floats
    tpot_s: Floats
    e2e_s: Floats


@dataclass(frozen=True, eq=False)
class Trace:
    """`measured`, where there is one, has a row for each request of `workload`."""

    workload: Workload
    format: str
    measured: Measured | None = None
    times: str = ""
    """The column of arrival times and what it was taken for, as in `timestamp in ms`."""

    def to_dict(self) -> dict[str, Any]:
        """What every report says of its load. The rate is None where all is ready at once."""
        workload = self.workload
        return {
            "format": self.format,
            "times": self.times or None,
            "requests": len(workload),
            "images": int(workload.images.count_.sum()) if workload.images else 0,
            "span_s": workload.span_s,
            "request_rate": workload.request_rate,
        }

    @property
    def kind(self) -> str:
        """Such as `Mooncake (timestamp in ms)`."""
        return f"{self.format} ({self.times})" if self.times else self.format

    def describe(self) -> str:
        workload = self.workload
        pace = "all ready at once"
        if rate := workload.request_rate:
            pace = f"spanning {workload.span_s:,.3f} s, at {rate:,.4g} requests/s"
        clients = f", from {workload.concurrency:,} clients" if workload.concurrency else ""
        images = f", with {workload.images.count_.sum():,} images" if workload.images else ""
        return f"{self.kind}: {len(workload):,} requests {pace}{clients}{images}"

    def take(self, rows: Ints) -> "Trace":
        """These requests, in this order, with the first of them at time 0."""
        workload, measured = taken(self.workload, rows), self.measured
        if measured:
            measured = Measured(measured.ttft_s[rows], measured.tpot_s[rows], measured.e2e_s[rows])
        return replace(self, workload=workload, measured=measured)

    def in_time_order(self) -> "Trace":
        """Sorted by arrival. Requests that arrive together keep the order of the file."""
        arrival_s = self.workload.arrival_s
        if (arrival_s[1:] >= arrival_s[:-1]).all():
            return self
        return self.take(np.argsort(arrival_s, kind="stable"))


def reshape(trace: Trace, traffic: Traffic) -> Trace:
    """Apply `select`, then the rate, then the concurrency."""
    if traffic.trace is not None:
        _refuse_unused_flags(trace.workload, traffic)
    trace = select(trace, traffic)
    workload = trace.workload
    if traffic.request_rate is not None:
        workload = at_rate(workload, traffic.request_rate, traffic.burstiness, traffic.seed)
    if traffic.concurrency not in (None, workload.concurrency):
        workload = replace(workload, concurrency=traffic.concurrency)
    if traffic.ramp_s is not None:
        if not workload.has_clients:
            traffic.refuse("ramp_s", because="without --concurrency")
        workload = replace(workload, ramp_s=traffic.ramp_s)
    if traffic.warm_cache:
        if workload.prefixes is None:
            traffic.refuse("warm_cache", because="to requests that share no prefix")
        warm_requests = min(traffic.distinct_prompts or len(workload), len(workload))
        workload = replace(workload, warm_requests=warm_requests)
    if traffic.steady_state:
        if len(workload.session_starts) <= (workload.concurrency or 0):
            raise InputError("--steady-state needs more requests than clients.")
        workload = replace(workload, steady_state=True)
    if workload.span_s > MAX_SPAN_S:
        raise InputError(
            f"{traffic.trace} lasts over the limit of {MAX_SPAN_S // 86_400} days. "
            "Check its times and --time-unit, or cut it with --start-s and --end-s."
        )
    return _with_workload(trace, workload)


def select(trace: Trace, traffic: Traffic) -> Trace:
    """Apply the time window, `head`, repeats and the request limit, in turn."""
    trace = head(window(trace, traffic.start_s, traffic.end_s), traffic.head)
    repeats = traffic.repeat
    if traffic.num_requests:
        repeats = min(repeats, ceil(traffic.num_requests / len(trace.workload)))
    elif repeats * len(trace.workload) > MAX_REQUESTS:
        raise InputError(f"That is over the limit of {MAX_REQUESTS:,} requests. Lower --repeat.")
    return head(_with_workload(trace, looped(trace.workload, repeats)), traffic.num_requests)


def window(trace: Trace, start_s: float | None, end_s: float | None) -> Trace:
    """The requests that arrive from `start_s` until before `end_s`."""
    if start_s is None and end_s is None:
        return trace
    arrival_s = trace.workload.arrival_s
    rows = np.arange(*np.searchsorted(arrival_s, [start_s or 0, end_s or np.inf]))
    if len(rows) == 0:
        raise InputError(
            f"No request arrives between --start-s and --end-s. "
            f"The trace runs from 0 to {arrival_s[-1]:,.10g} s."
        )
    return trace.take(rows)


def head(trace: Trace, count: int | None) -> Trace:
    """The first `count` requests, or all if there are no more."""
    return trace.take(np.arange(count)) if count and count < len(trace.workload) else trace


def _with_workload(trace: Trace, workload: Workload) -> Trace:
    """What was measured under one load says nothing of another."""
    return trace if workload is trace.workload else replace(trace, workload=workload, measured=None)


def _refuse_unused_flags(workload: Workload, traffic: Traffic) -> None:
    if workload.span_s > 0:
        traffic.refuse("burstiness", "seed", because="to a trace that has arrival times")
        return
    traffic.refuse("start_s", "end_s", because="to a trace without arrival times")
    if not traffic.is_paced:
        traffic.refuse("seed", because="to a trace without a finite --request-rate")
