"""The user's traffic at any load and for any length of time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from math import ceil, inf, log
from typing import NamedTuple

import numpy as np

from servesim.errors import InputError
from servesim.options.search import MIN_REQUESTS, Search
from servesim.options.traffic import MAX_REQUESTS, Traffic
from servesim.search.verdict import limits_of
from servesim.workload.images import Encoder
from servesim.workload.load import read_traffic, reshape
from servesim.workload.prefixes import reusable_tokens
from servesim.workload.requests import Ints, Workload
from servesim.workload.rows import taken
from servesim.workload.trace import Trace, select

STRETCH_REQUESTS = 3_000
"""A short run of a trace has at least these, for all the replicas together."""

# The variance of the gaps between a replica's arrivals, over their squared mean. A router that
# shares requests among a few replicas evens them out.
_GAP_VARIANCE = 0.3
_IDS_FOR_A_REQUEST = 20
_SHORT_REQUESTS, _TAIL_REQUESTS = (600, 3_000), 10
_DAY_REQUESTS = 20_000  # A day is squeezed into these, unless the user gives its length.
_WHOLE_TRACE = {"start_s": None, "end_s": None, "head": None, "repeat": 1, "num_requests": None}


class Stretch(NamedTuple):
    """Some sessions in a row."""

    start: int
    end: int
    peak: float
    """Their tokens a second, over the mean of the whole load."""


@dataclass(frozen=True)
class TypicalRequest:
    """The typical request in tokens, and its limits."""

    prompt: float
    reusable: float
    """The part of the prompt that a perfect prefix cache would hold."""
    output: float
    running_output: float
    """The mean output of the requests in a batch, where long ones stay longer."""
    context: float
    """Their mean length so far."""
    longest_prompt: int
    is_uneven: bool
    """Whether requests differ much in length."""
    turns: float
    think_s: float
    ttft_limits: tuple[tuple[float, float], ...]
    """For each class: the uncached prompt at the percentile that must meet its limit, and that."""
    tpot_limit_s: float
    """The tightest, as all classes share their steps."""
    wait_factor: float
    """At half load: the wait at that percentile, over the time of one prefill."""
    prompt_peak: float = 1
    output_peak: float = 1
    """The tokens a second in a busy stretch, over their mean."""

    @classmethod
    def of(cls, workload: Workload, search: Search) -> "TypicalRequest":
        prompts, outputs = workload.input_tokens, np.maximum(workload.output_tokens, 1)
        reusable, waits = reusable_tokens(workload), workload.dependencies
        fresh, classes = np.maximum(prompts - reusable, 1), list(limits_of(workload, search))
        variances = [float(each.var() / each.mean() ** 2) for each in (fresh, outputs)]
        tail = -log(max(1 - search.percentile / 100, 1 / len(workload)))
        return cls(
            prompt=max(1, float(prompts.mean())),
            reusable=float(reusable.mean()),
            output=float(outputs.mean()),
            running_output=float(np.average(outputs, weights=outputs)),
            context=float(np.average(prompts + outputs / 2, weights=outputs)),
            longest_prompt=int(prompts.max()),
            is_uneven=max(variances) > 0.2,
            turns=len(workload) / len(workload.session_starts),
            think_s=float(waits.think_s.mean()) if waits else 0,
            ttft_limits=tuple(
                (float(np.percentile(fresh[each.members], search.percentile)), each.ttft_ms / 1e3)
                for each in classes
            ),
            tpot_limit_s=min(each.tpot_ms for each in classes) / 1e3,
            wait_factor=tail * (_GAP_VARIANCE + min(variances[0], 1)) / 2,
        )

    @property
    def ttft_limit_s(self) -> float:
        return min(limit_s for _, limit_s in self.ttft_limits)

    @property
    def shares_prefixes(self) -> bool:
        return self.reusable > 0.02 * self.prompt


class Load:
    """A load is a rate of requests, or in a closed loop a number of users."""

    def __init__(self, traffic: Traffic, search: Search, encoder: Encoder | None = None) -> None:
        self._traffic, self._search, self._encoder = traffic, search, encoder
        self._trace = None if traffic.trace is None else read_traffic(traffic, encoder)
        self._selected, self._part = lru_cache(2)(self._select), lru_cache(8)(self._take_part)
        own = select(self._trace, traffic).workload if self._trace else None
        stated = traffic.stated_rate
        if traffic.metrics:
            own = read_traffic(traffic, encoder).workload
        elif traffic.is_mix and not stated:
            stated = read_traffic(traffic, encoder).classes_rate
        self.users = traffic.concurrency or (own.concurrency if own else None)
        """Those of a closed loop."""
        self.own_rate = stated or (own.request_rate if own else None)
        """That of the options, or of a trace with arrival times."""
        if self.users and traffic.request_rate:
            raise InputError(
                f"The load is a closed loop of {self.users} clients, which has no rate to scale. "
                "Leave out --request-rate."
            )
        requests = None
        # An autoscaler has delays of its own, so for it a day is not squeezed.
        is_timed = traffic.duration_s or (traffic.peak_to_trough and search.is_autoscaled)
        if not (self._trace or (is_timed and self.own_rate)):
            usual = _DAY_REQUESTS if traffic.peak_to_trough else MIN_REQUESTS
            requests = traffic.num_requests or usual
        self._sample = self.workload(self.traffic(self.users or self.own_rate or 1, requests))
        self.least_requests = requests or len(self._sample)
        """In a full run: the whole trace, or as many as the user asked for."""
        if not self.users and self._sample.request_rate is None:
            raise InputError("The load has a single request or chat, and so no rate. Give more.")

    @cached_property
    def lengths(self) -> TypicalRequest:
        lengths = TypicalRequest.of(self._sample, self._search)
        if stretches := self._stretches(self._sample, STRETCH_REQUESTS):
            prompts, outputs = (max(1, float(stretch.peak)) for stretch in stretches)
            return replace(lengths, prompt_peak=prompts, output_peak=outputs)
        return lengths

    @cached_property
    def short_requests(self) -> int:
        """The fewest in a short run: enough for its percentile."""
        least, most = _SHORT_REQUESTS
        tail = _TAIL_REQUESTS / max(1 - self._search.percentile / 100, 1e-9)
        return min(max(round(tail), least), most, self.least_requests)

    @property
    def work(self) -> float:
        """How long a request takes to simulate, where one without prefix ids takes 1."""
        prefixes = self._sample.prefixes
        return 1 + len(prefixes.ids) / len(self._sample) / _IDS_FOR_A_REQUEST if prefixes else 1

    @property
    def unit(self) -> str:
        return "users" if self.users else "requests/s"

    @property
    def has_peaks(self) -> bool:
        """Whether some stretches of it may be busier than others by more than chance."""
        return bool(self._trace or self._traffic.peak_to_trough or self._traffic.is_mix)

    @property
    def has_images(self) -> bool:
        return self._sample.images is not None

    @property
    def has_classes(self) -> bool:
        return self._sample.classes is not None

    @property
    def has_priorities(self) -> bool:
        return self._sample.priorities is not None

    def describe(self) -> str:
        scale = "number of users" if self.users else "rate"
        if self._trace is None:
            return f"Load: generated, at each candidate's {scale}."
        kept = select(self._trace, self._traffic)
        return f"Load: {kept.describe()}; scaled to each candidate's {scale}."

    def traffic(self, load: float, requests: int | None = None, ramp_s: float = 0) -> Traffic:
        """The options for `simulate`: so many `requests`, or enough passes of a trace for them."""
        given = self._traffic
        if self._trace is None or given.duration_s or given.peak_to_trough:
            values = vars(given.at(load, requests))
            if self._trace and requests:
                values = values | {"repeat": MAX_REQUESTS}
        else:
            values = vars(given) | {"request_rate": load} | self._passes(requests or 0)
        if self.users:
            rate = inf if self.own_rate else None  # Users do not wait for a trace's times.
            ramp = given.ramp_s or ramp_s or None
            values = values | {"concurrency": round(load), "request_rate": rate, "ramp_s": ramp}
        return Traffic.taken_from(values)

    def workload(self, traffic: Traffic) -> Workload:
        """Exactly what `simulate` runs for these options."""
        if self._trace is None or traffic.duration_s or traffic.peak_to_trough:
            return reshape(self._trace or read_traffic(traffic, self._encoder), traffic).workload
        selected = self._selected(*(vars(traffic)[name] for name in _WHOLE_TRACE))
        return reshape(selected, Traffic.taken_from(vars(traffic) | _WHOLE_TRACE)).workload

    def short(self, load: float, requests: int, share: float, ramp_s: float) -> Workload:
        """The busiest stretch of so many requests, of which a share of the sessions is kept."""
        part = self._part(requests, share)
        if self.users:
            return replace(part, concurrency=max(1, round(load * share)), ramp_s=ramp_s)
        return replace(part, arrival_s=part.arrival_s / load)

    def leniency(self, requests: int) -> float:
        """About how many times its share of the misses falls in a short run of this length."""
        peak = max(self.lengths.prompt_peak, self.lengths.output_peak)
        return max(1, min(peak**3, self.least_requests / requests))

    def _passes(self, requests: int) -> dict[str, int | None]:
        given = self._traffic
        if not requests or (passes := ceil(requests / self.least_requests)) == 1:
            return {}
        if given.num_requests and given.repeat == 1:  # Repeat only what was kept.
            return {"head": self.least_requests, "num_requests": None, "repeat": passes}
        count = given.num_requests and passes * self.least_requests
        return {"num_requests": count, "repeat": given.repeat * passes}

    def _select(self, *values: object) -> Trace:
        assert self._trace
        cuts = dict(zip(_WHOLE_TRACE, values, strict=True))
        return select(self._trace, Traffic.taken_from(vars(self._traffic) | cuts))

    def _stretches(self, workload: Workload, requests: int) -> list[Stretch]:
        """None if all of the load is needed, or if one stretch is like another."""
        if self.has_peaks and workload.span_s and requests < len(workload) and not self.users:
            return list(_busy_stretches(workload, requests, self._search.percentile))
        return []

    def _take_part(self, requests: int, share: float) -> Workload:
        """At one request a second, and so without a warm start, which depends on the rate."""
        traffic = self.traffic(1, max(requests, self.least_requests if self.has_peaks else 0))
        whole = self.workload(replace(traffic, warm_start=False))
        sessions, is_kept = _sessions(whole), np.ones(len(whole.session_starts), np.bool_)
        if stretches := sorted(self._stretches(whole, requests)):
            (start, end, _), (next_start, next_end, _) = stretches
            overlap = max(0, end - next_start)
            first = max(0, start - overlap)
            is_kept[:first] = is_kept[end:next_start] = is_kept[next_end:] = False
        gaps_s = np.diff(whole.arrival_s[whole.session_starts], prepend=0)
        arrival_s = whole.arrival_s - np.cumsum(gaps_s * ~is_kept)[sessions]
        is_kept &= np.diff(np.ceil(np.cumsum(is_kept) * share - 1e-9), prepend=0) > 0
        return taken(replace(whole, arrival_s=arrival_s), np.flatnonzero(is_kept[sessions]))


def _busy_stretches(workload: Workload, requests: int, percentile: float) -> Iterator[Stretch]:
    """One with many prompt tokens a second and one with many output tokens, each half as long.

    Neither is the very busiest where the trace is so long that the percentile can ignore that.
    """
    start_s = workload.arrival_s[workload.session_starts]
    half = ceil(requests / len(workload) * len(start_s) / 2)
    span_s = start_s[half:] - start_s[:-half] + 1e-9
    for tokens in (workload.input_tokens - reusable_tokens(workload), workload.output_tokens):
        before = np.bincount(_sessions(workload), tokens).cumsum()
        per_s = (before[half:] - before[:-half]) / span_s
        first = np.argsort(per_s, kind="stable")[round((len(per_s) - 1) * (0.5 + percentile / 200))]
        yield Stretch(first, first + half, per_s[first] * workload.span_s / max(1, before[-1]))


def _sessions(workload: Workload) -> Ints:
    return workload.sessions.codes if workload.sessions else np.arange(len(workload))
