"""Whether a run meets the limits in a steady state, and the search for the highest that does."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from servesim.engine import PS_PER_S, Records
from servesim.options.search import Search
from servesim.results.latency import Latencies
from servesim.search.candidate import Candidate
from servesim.search.sizing import LEVEL_STEP, Sizing, level_of
from servesim.workload.requests import Floats, Workload

QUEUE, REJECTIONS = "growing queue", "rejections"

# Overload by some share adds that share of a second to the wait, every second.
_MOST_GROWTH = 0.005


class Verdict(NamedTuple):
    ratio: float
    """The worst of the latencies over its limit."""
    bottleneck: str
    """TTFT, TPOT, `QUEUE` or `REJECTIONS`."""

    @property
    def meets(self) -> bool:
        return self.ratio <= 1


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    rate: float
    requests: int
    efficiency: float
    """The rate for each GPU, or for each unit of price."""
    verdict: Verdict
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def level(self) -> int:
        return level_of(self.efficiency)

    @property
    def near_level(self) -> float:
        """About where the limits bind. Near them, latency rises a few times as fast as load."""
        return self.level - _log_ratio(self) / log(LEVEL_STEP) / 4

    @property
    def score(self) -> tuple[bool, float, float]:
        """Of runs at one load per GPU, and of those that fail, the one with more room is better."""
        meets = self.verdict.meets
        return meets, round(log(self.efficiency), 4) if meets else 0, -self.verdict.ratio


def judge(workload: Workload, records: Records, search: Search, lifetime_s: float) -> Verdict:
    """The limits must hold with and without the run's easy start and end, and no queue grow."""
    latencies = Latencies.of(records.requests, workload.output_tokens)
    rejected = records.requests["rejection"] != 0
    if rejected.mean() > 1 - search.percentile / 100 + 1e-9:
        return Verdict(inf, REJECTIONS)
    sent_s, span_s = records.requests["sent_ps"] / PS_PER_S, workload.span_s
    warm = ~rejected & (sent_s >= min(2.5 * lifetime_s, 0.4 * span_s)) & (sent_s <= span_s)
    steady = warm & (sent_s <= span_s - min(lifetime_s, 0.15 * span_s))

    worst = Verdict(0, QUEUE)
    for name in ("ttft_ms", "tpot_ms"):
        if limit_ms := vars(search)[name]:
            values_ms = vars(latencies)[name]
            parts = np.where(rejected, inf, values_ms), values_ms[steady]
            worst_ms = max(_percentile(part, search.percentile) for part in parts)
            worst = max(worst, Verdict(worst_ms / limit_ms, name[:4].upper()))
    growth = _growth(sent_s[warm], latencies.ttft_ms[warm] / 1e3)
    return Verdict((1 + growth) ** 3, QUEUE) if worst.meets and growth > _MOST_GROWTH else worst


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


class LevelSearch:
    """One candidate at each level. No deployment is run twice at one rate."""

    def __init__(
        self, candidate: Candidate, sizing: Sizing, try_run: Callable[[Candidate, float], Trial]
    ) -> None:
        self._candidate, self._sizing, self._try_run = candidate, sizing, cache(try_run)

    def find(
        self,
        start: int,
        stride: int,
        within: int,
        lowest: int | None = None,
        highest: int | None = None,
    ) -> tuple[Trial, Trial | None]:
        """A run that meets the limits, and one at most `within` levels higher that does not.

        If none meets them, the first is the lowest that was tried. If all do, the second is None.
        """
        span = self._sizing.span(self._candidate)
        ends = span[0] if lowest is None else lowest, span[1] if highest is None else highest
        passed = failed = None
        low = high = level = min(max(start, ends[0]), ends[1])
        while True:
            run = self._try_run(*self._sizing.at(self._candidate, level))
            if run.verdict.meets:
                passed, low = run, level
            else:
                failed, high = run, level
            if passed and failed and high - low > within:
                below, above = -_log_ratio(passed), _log_ratio(failed)
                share = min(max(below / (below + above), 0.25), 0.75)
                level = min(max(low + round(share * (high - low)), low + 1), high - 1)
            elif passed and (failed or level >= ends[1]):
                return self._trimmed(passed), failed
            elif not passed and level <= ends[0]:
                return run, None
            else:
                guess = round(abs(run.near_level - run.level))
                level += min(max(guess, stride), 4 * stride) * (1 if passed else -1)
                level, stride = min(max(level, ends[0]), ends[1]), 2 * stride

    def _trimmed(self, run: Trial) -> Trial:
        """Levels shrink both pools together, and so may leave one of them too large."""
        while True:
            runs = (self._try_run(fewer, run.rate) for fewer in self._sizing.smaller(run.candidate))
            if not (leaner := next((each for each in runs if each.verdict.meets), None)):
                return run
            run = leaner


def _log_ratio(run: Trial) -> float:
    return log(min(max(run.verdict.ratio, 0.1), 10))
