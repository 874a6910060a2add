"""A workload with what its file said about it, and the flags that cut or repeat it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from math import ceil
from typing import Any

import numpy as np

from servesim.errors import InputError
from servesim.options.traffic import MAX_REQUESTS, Traffic
from servesim.workload.histogram import Histogram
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
    scraped: Mapping[str, Histogram] | None = None
    """A live server's latencies under this load, in seconds: any of ttft, tpot, itl and e2el."""
    classes_rate: float | None = None
    """In a mix, the sum of the classes' rates, which is what `request_rate` sets."""

    def to_dict(self) -> dict[str, Any]:
        """What every report says of its load. The rate is None where all is ready at once."""
        workload = self.workload
        return {
            "format": self.format,
            "times": self.times or None,
            "requests": len(workload),
            "sessions": len(workload.session_starts) if workload.sessions else None,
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
        count = f"{len(workload):,} requests"
        if workload.sessions:
            count += f" in {len(workload.session_starts):,} sessions,"
        return f"{self.kind}: {count} {pace}{clients}{images}"

    def take(self, rows: Ints) -> "Trace":
        """These requests, in this order, with the first of them at time 0."""
        workload, measured = taken(self.workload, rows), self.measured
        if measured:
            measured = Measured(measured.ttft_s[rows], measured.tpot_s[rows], measured.e2e_s[rows])
        return replace(self, workload=workload, measured=measured)

    def with_workload(self, workload: Workload) -> "Trace":
        """What was measured under one load says nothing of another."""
        if workload is self.workload:
            return self
        return replace(self, workload=workload, measured=None)

    def in_time_order(self) -> "Trace":
        """Sorted by arrival. Requests that arrive together keep the order of the file."""
        arrival_s = self.workload.arrival_s
        if (arrival_s[1:] >= arrival_s[:-1]).all():
            return self
        return self.take(np.argsort(arrival_s, kind="stable"))


def one_pass(trace: Trace, traffic: Traffic) -> Trace:
    """What the time window and `head` keep."""
    return head(window(trace, traffic.start_s, traffic.end_s), traffic.head)


def select(trace: Trace, traffic: Traffic) -> Trace:
    """Apply the time window, `head`, repeats and the request limit, in turn."""
    return repeated(one_pass(trace, traffic), traffic.repeat, traffic.num_requests)


def repeated(trace: Trace, repeats: int, count: int | None) -> Trace:
    """The first `count` requests of so many passes."""
    if count:
        repeats = min(repeats, ceil(count / len(trace.workload)))
    elif repeats * len(trace.workload) > MAX_REQUESTS:
        raise InputError(f"That is over the limit of {MAX_REQUESTS:,} requests. Lower --repeat.")
    return head(trace.with_workload(looped(trace.workload, repeats)), count)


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
