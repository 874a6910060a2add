"""Whether a run meets the limits in a steady state, and the search for the highest that does."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf, log
from typing import Any, NamedTuple

import numpy as np

from servesim.analysis.compare.candidate import Candidate
from servesim.analysis.compare.sizing import RUNG, rung_of
from servesim.analysis.latency import Latencies
from servesim.engine import PS_PER_S, Records
from servesim.options.search import Search
from servesim.workload.requests import Floats, Workload

QUEUE, REJECTIONS = "growing queue", "rejections"

# Overload by some share adds that share of a second to the wait, every second.
_MOST_GROWTH = 0.01


class Verdict(NamedTuple):
    strain: float
    """The worst of the latencies over its limit."""
    binds: str
    """TTFT, TPOT, `QUEUE` or `REJECTIONS`."""

    @property
    def meets(self) -> bool:
        return self.strain <= 1


@dataclass(frozen=True)
class Run:
    candidate: Candidate
    rate: float
    requests: int
    level: float
    """The rate for each GPU, or for each unit of price."""
    verdict: Verdict
    figures: dict[str, Any] = field(default_factory=dict)

    @property
    def rung(self) -> int:
        return rung_of(self.level)

    @property
    def merit(self) -> tuple[bool, float, float]:
        """Of runs at one level, and of those that fail, the one with more room is better."""
        meets = self.verdict.meets
        return meets, round(log(self.level), 4) if meets else 0, -self.verdict.strain


def judge(workload: Workload, records: Records, search: Search, lifetime_s: float) -> Verdict:
    """The limits must hold over the whole run, and also without its easy start and end."""
    latencies = Latencies.of(records.requests, workload.output_tokens)
    rejected = records.requests["rejection"] != 0
    if rejected.mean() > 1 - search.percentile / 100 + 1e-9:
        return Verdict(inf, REJECTIONS)
    sent_s, span_s = records.requests["sent_ps"] / PS_PER_S, workload.span_s
    start_s, end_s = min(2.5 * lifetime_s, 0.4 * span_s), span_s - min(lifetime_s, 0.15 * span_s)
    steady = (sent_s >= start_s) & (sent_s <= end_s)

    verdicts = [Verdict(0, QUEUE)]
    limits = {
        "TTFT": (latencies.ttft_ms, search.ttft_ms),
        "TPOT": (latencies.tpot_ms, search.tpot_ms),
    }
    for name, (values_ms, limit_ms) in limits.items():
        if limit_ms:
            parts = np.where(rejected, inf, values_ms), values_ms[steady]
            worst_ms = max(_percentile(part, search.percentile) for part in parts)
            verdicts.append(Verdict(worst_ms / limit_ms, name))
    growth = _growth(sent_s[steady & ~rejected], latencies.ttft_ms[steady & ~rejected] / 1e3)
    if growth > _MOST_GROWTH and max(verdicts).meets:
        return Verdict((1 + growth) ** 3, QUEUE)
    return max(verdicts)


def _percentile(values: Floats, percentile: float) -> float:
    present = values[~np.isnan(values)]
    return float(np.percentile(present, percentile, method="higher")) if len(present) else 0


def _growth(sent_s: Floats, wait_s: Floats) -> float:
    """Seconds of wait gained each second, from the first quarter of the requests to the last."""
    quarter = len(sent_s) // 4
    order = np.argsort(sent_s, kind="stable")
    if not quarter or sent_s[order[quarter]] == sent_s[order[-quarter]]:
        return 0
    early, late = order[:quarter], order[-quarter:]
    gained_s, taken_s = (np.median(s[late]) - np.median(s[early]) for s in (wait_s, sent_s))
    return float(gained_s / taken_s)


def climb(
    try_rung: Callable[[int], Run], start: int, span: tuple[int, int], stride: int, within: int
) -> tuple[Run | None, Run | None]:
    """A run that meets the limits, and one at most `within` rungs higher that does not.

    Either is None if the search came to that end of `span` first.
    """
    passed = failed = None
    low = high = rung = min(max(start, span[0]), span[1])
    while True:
        run = try_rung(rung)
        if run.verdict.meets:
            passed, low = run, rung
        else:
            failed, high = run, rung
        if passed and failed:
            if high - low <= within:
                return passed, failed
            below, above = abs(_log_strain(passed)), _log_strain(failed)
            share = min(max(below / (below + above), 0.25), 0.75)
            rung = min(max(low + round(share * (high - low)), low + 1), high - 1)
        elif rung == span[passed is not None]:
            return passed, failed
        else:
            # Near its limit, latency rises a few times as fast as load.
            guess = min(round(abs(_log_strain(run)) / log(RUNG) / 4), 4 * stride)
            rung += max(stride, guess) * (1 if passed else -1)
            rung, stride = min(max(rung, span[0]), span[1]), 2 * stride


def _log_strain(run: Run) -> float:
    return log(min(max(run.verdict.strain, 0.1), 10))
