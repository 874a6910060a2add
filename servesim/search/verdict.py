"""Whether a run meets the limits in a steady state, and how full its batches were."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

import numpy as np

from servesim.engine import PS_PER_S, Limit, PoolRecords
from servesim.engine.records import Rows
from servesim.options.search import Search
from servesim.results.latency import Latencies
from servesim.results.outcomes import Mask, class_slos
from servesim.workload.requests import Floats, Workload

QUEUE, REJECTIONS, GRAPH_CLIFF = "growing queue", "rejections", "graph cliff"

# Overload by some share adds that share of a second to the wait, every second.
_MOST_GROWTH = 0.005
_SHORT_GROWTH = 4  # Chance moves the waits more in a short run.
# In a closed loop a queue cannot grow. It may take this share of a request's time.
_MOST_WAIT = 0.1
# Near its limit, TTFT rises about as this power of the load.
_TTFT_POWER = 3
_MOST_EXCESS = 10


class Verdict(NamedTuple):
    """Each latency over its limit, in the class where that is highest."""

    ttft: float
    tpot: float
    queue: float = 0
    """Above 1 if the queue grows."""
    worst_class: str = ""

    @property
    def meets(self) -> bool:
        return max(self[:3]) <= 1

    @property
    def excess(self) -> float:
        """About how many times the load is over what the limits allow."""
        return min(max(self.ttft ** (1 / _TTFT_POWER), self.tpot, self.queue, 0.1), _MOST_EXCESS)

    @property
    def bottleneck(self) -> str:
        """TTFT, TPOT, `QUEUE` or `REJECTIONS`. A growing queue is the cause of a long TTFT."""
        if inf in (self.ttft, self.tpot, self.queue):
            return REJECTIONS
        if self.tpot > 1 and self.tpot >= self.ttft ** (1 / _TTFT_POWER):
            return "TPOT"
        if self.queue > 1 or not (self.ttft or self.tpot):
            return QUEUE
        return "TTFT" if self.ttft > self.tpot else "TPOT"


class ClassLimits(NamedTuple):
    name: str
    members: Mask
    ttft_ms: float
    tpot_ms: float


def limits_of(workload: Workload, search: Search) -> Iterator[ClassLimits]:
    """For each class that has requests. A limit that nobody gave is infinite."""
    classes = workload.classes
    slos = (
        zip(classes.names, class_slos(workload, search), strict=True) if classes else [("", search)]
    )
    for code, (name, slo) in enumerate(slos):
        members = classes.codes == code if classes else np.ones(len(workload), np.bool_)
        if members.any():
            yield ClassLimits(name, members, slo.ttft_ms or inf, slo.tpot_ms or inf)


class Judge:
    """The limits must hold with and without a run's easy start and end, and no queue may grow."""

    def __init__(
        self,
        workload: Workload,
        search: Search,
        tolerance: float = inf,
        leniency: float | None = None,
    ) -> None:
        """A run may be stopped once its excess is sure to be over `tolerance`.

        A short run has a `leniency`: the factor by which its share of misses may be higher, as it
        is the busy part of the load.
        """
        self._workload, self._tolerance = workload, tolerance
        self._classes = list(limits_of(workload, search))
        self._percentile = max(50, 100 - (leniency or 1) * (100 - search.percentile))
        self._missing_share = 1 - self._percentile / 100 + 1e-9
        self._most_growth = _MOST_GROWTH * (_SHORT_GROWTH * leniency if leniency else 1)
        # In a short run, the sessions that are left when the last one opens tell nothing more.
        self._last_opener = workload.openers[-1] if leniency and workload.dependencies else None
        self.is_lost = False

    def is_decided(self, rows: Rows) -> bool:
        """By the requests that have ended so far."""
        if self._tolerance < inf:
            latencies, unserved = self._latencies(rows), rows["rejection"] != 0
            factors = self._tolerance**_TTFT_POWER, self._tolerance
            for _, members, *limits_ms in self._classes:
                allowed = self._missing_share * np.count_nonzero(members)
                for values, limit_ms, factor in zip(latencies, limits_ms, factors, strict=True):
                    misses = members & (unserved | (values > limit_ms * factor))
                    self.is_lost |= bool(np.count_nonzero(misses) > allowed)
        last = self._last_opener
        return self.is_lost or (last is not None and bool(rows["finish_ps"][last]))

    def verdict(self, rows: Rows) -> Verdict:
        latencies, unserved = self._latencies(rows), rows["rejection"] != 0
        served = ~unserved & (rows["finish_ps"] > 0)
        if any(unserved[each.members].mean() > self._missing_share for each in self._classes):
            return Verdict(0, 0, inf)
        sent_s, lifetime_s = rows["sent_ps"] / PS_PER_S, self.lifetime_s(rows)
        span_s = float(sent_s[self._workload.openers].max())
        warm = served & (sent_s >= min(2.5 * lifetime_s, 0.4 * span_s)) & (sent_s <= span_s)
        steady = warm & (sent_s <= span_s - min(lifetime_s, 0.15 * span_s))

        by_class = []
        for name, members, *limits_ms in self._classes:
            ratios = [
                self._tail(np.where(unserved, inf, values), members, steady) / limit_ms
                if limit_ms < inf
                else 0
                for values, limit_ms in zip(latencies, limits_ms, strict=True)
            ]
            queue = self._queue(rows, warm & members, has_limit=limits_ms[0] < inf)
            by_class.append(Verdict(ratios[0], ratios[1], queue, name))
        ttft, tpot, queue = np.max([each[:3] for each in by_class], axis=0).tolist()
        return Verdict(ttft, tpot, queue, max(by_class, key=lambda each: each.excess).worst_class)

    def lifetime_s(self, rows: Rows) -> float:
        """Of a request that does not queue, where long ones count for more, or of a session."""
        workload, served = self._workload, (rows["rejection"] == 0) & (rows["finish_ps"] > 0)
        if not served.any():
            return 0
        running_ps = (rows["finish_ps"] - rows["scheduled_ps"])[served]
        own_s = float(np.average(running_ps, weights=workload.output_tokens[served])) / PS_PER_S
        if not workload.dependencies:
            return own_s
        turns = len(workload) / len(workload.session_starts)
        return turns * float(running_ps.mean() / PS_PER_S + workload.dependencies.think_s.mean())

    def _latencies(self, rows: Rows) -> tuple[Floats, Floats]:
        """NaN for a request that has not ended."""
        latencies = Latencies.of(rows, self._workload.output_tokens)
        pending = rows["finish_ps"] == 0
        latencies.ttft_ms[pending] = latencies.tpot_ms[pending] = np.nan
        return latencies.ttft_ms, latencies.tpot_ms

    def _tail(self, values: Floats, members: Mask, steady: Mask) -> float:
        return max(
            _percentile(values[part], self._percentile) for part in (members, members & steady)
        )

    def _queue(self, rows: Rows, judged: Mask, has_limit: bool) -> float:
        sent_s = rows["sent_ps"][judged] / PS_PER_S
        wait_s = rows["first_token_ps"][judged] / PS_PER_S - sent_s
        if not self._workload.concurrency:
            growth = _growth(sent_s, wait_s)
            return 1 + growth if growth > self._most_growth else 0
        if has_limit or not judged.any():
            return 0
        queued_ps = (rows["scheduled_ps"] - rows["seen_ps"])[judged].mean()
        queued_ps += (rows["first_token_ps"] - rows["transferred_ps"])[judged].mean()
        share = float(queued_ps / (rows["finish_ps"] - rows["sent_ps"])[judged].mean())
        return (1 - _MOST_WAIT) / max(1 - share, 0.1) if share > _MOST_WAIT else 0


def _percentile(values: Floats, percentile: float) -> float:
    present = values[~np.isnan(values)]
    return float(np.percentile(present, percentile, method="higher")) if len(present) else 0


def _growth(sent_s: Floats, wait_s: Floats) -> float:
    """Seconds of wait gained each second, from the first fifth of the requests to the last.

    It goes by the shortest waits, since a queue that follows bursts still empties between them.
    """
    fifth, order = len(sent_s) // 5, np.argsort(sent_s, kind="stable")
    if not fifth:
        return 0
    early, late = order[:fifth], order[-fifth:]
    taken_s = sent_s[late].mean() - sent_s[early].mean()
    gained_s = _percentile(wait_s[late], 5) - _percentile(wait_s[early], 5)
    return float(gained_s / taken_s) if taken_s else 0


@dataclass(frozen=True)
class Usage:
    """What a pool's steps held, on their fullest rank. It shows which settings could matter."""

    usual_batch: int = 1
    """Most of the tokens were decoded in batches up to this size."""
    peak_batch: int = 1
    limits: frozenset[Limit] = frozenset()
    """Those that made requests wait."""
    busy: float = 0
    """The share of its steps in which some did."""

    @classmethod
    def of(cls, ran: PoolRecords) -> "Usage":
        batches = ran.batches
        limits = frozenset(map(Limit, np.flatnonzero(np.bincount(batches["limit"])).tolist()))
        decodes = (batches if ran.busiest is None else ran.busiest)["decodes"]
        tokens = np.bincount(decodes, batches["steps"] * decodes.astype(float)).cumsum()
        busy = float(np.count_nonzero(batches["waiting"]) / max(1, len(batches)))
        if len(tokens) < 2:
            return cls(limits=limits, busy=busy)
        return cls(
            max(1, int(np.searchsorted(tokens, 0.8 * tokens[-1]))), len(tokens) - 1, limits, busy
        )
