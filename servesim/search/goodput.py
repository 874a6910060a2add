"""The search for the highest level at which a candidate meets the limits."""

from collections.abc import Callable
from math import inf, log
from typing import NamedTuple

from servesim.engine import Limit
from servesim.search.candidate import Candidate
from servesim.search.sizing import LEVEL_STEP, level_of
from servesim.search.trials import Runs, Trial
from servesim.search.verdict import Verdict

_TOLERANCE = 1.25
"""A run that fails by less goes to its end, as it shows how far off the edge is."""


class Edge(NamedTuple):
    run: Trial
    """One that meets the limits or, if none does, the lowest that was tried."""
    above: Trial | None
    """One that is a little harder and fails. None if there is no such run."""


def bracket(
    verdict_at: Callable[[int], Verdict], start: int, within: int, lowest: int, highest: int
) -> tuple[int | None, int | None]:
    """A level that meets the limits, and one at most `within` higher that does not, if any do."""
    low = high = None
    level, stride = min(max(start, lowest), highest), within
    while True:
        verdict = verdict_at(level)
        low, high = (level, high) if verdict.meets else (low, level)
        if low is None or high is None:
            if level <= lowest if low is None else level >= highest:
                return low, high
            guess = round(abs(log(verdict.excess, LEVEL_STEP)))
            level += min(max(guess, stride), 4 * stride + 12) * (1 if verdict.meets else -1)
            level, stride = min(max(level, lowest), highest), 2 * stride
        elif high - low <= within:
            return low, high
        else:
            share = min(max(crossing(verdict_at(low), verdict_at(high)), 0.25), 0.75)
            level = min(max(low + round(share * (high - low)), low + 1), high - 1)


def crossing(passed: Verdict, failed: Verdict) -> float:
    """How far from the first run to the second the limits bind, from 0 to 1."""
    name = "tpot" if failed.bottleneck == "TPOT" else "ttft"
    below, above = getattr(passed, name), getattr(failed, name)
    return log(below) / log(below / above) if 0 < below <= 1 < above < inf else 0.5


def find_edge(
    runs: Runs, candidate: Candidate, load: float, within: int, floor: float = -inf
) -> Edge:
    """From a first guess: the most load, or the fewest replicas, but no level below `floor`."""
    sizing = runs.sizing
    floor = max(floor, sizing.lowest_level(candidate))
    if sizing.demand:
        return _fewest(runs, _grown(runs, runs.at(candidate, load, _TOLERANCE), floor), within)

    def run_at(level: int) -> Trial:
        return runs.at(*sizing.at(candidate, level), _TOLERANCE)

    start, top = level_of(load / sizing.cost(candidate)), sizing.ceiling(candidate, slack=10)
    low, high = bracket(lambda level: run_at(level).verdict, start, within, int(floor), top)
    if low is None:
        return Edge(run_at(int(floor)), None)
    if runs.lengthen_for(run := run_at(low)):
        return find_edge(runs, candidate, run.load, within, floor)
    return Edge(run, None if high is None else run_at(high))


def climb(runs: Runs, run: Trial, within: int) -> Edge:
    """The edge of a candidate that has just met the limits."""
    edge = find_edge(runs, run.candidate, run.load, within, run.level)
    if runs.length != run.length and not edge.run.verdict.meets:
        return find_edge(runs, run.candidate, run.load, within)
    return (
        edge if runs.length != run.length or edge.run.score >= run.score else Edge(run, edge.above)
    )


def _grown(runs: Runs, run: Trial, floor: float) -> Trial:
    """With more and more replicas in the pool that is at fault, until it passes."""
    sizing, least = runs.sizing, 1.0
    while not run.verdict.meets:
        factor = max(min(run.verdict.excess, _TOLERANCE), least)
        larger = sizing.scaled(run.candidate, _at_fault(run), factor)
        if larger == run.candidate:
            larger = sizing.scaled(run.candidate, -1 - _at_fault(run), factor)
        if larger == run.candidate or level_of(run.load / sizing.cost(larger)) < floor:
            break
        run, least = runs.at(larger, run.load, _TOLERANCE), least**2 * 1.03
    return run


def _at_fault(run: Trial) -> int:
    """The first pool or the last."""
    is_full = run.usage[-1].limits & {Limit.REQUEST_SLOTS, Limit.KV_POOL}
    is_slow = run.verdict.bottleneck == "TPOT"
    return -1 if is_slow or (is_full and run.usage[-1].busy > run.usage[0].busy / 2) else 0


def _fewest(runs: Runs, run: Trial, within: int) -> Edge:
    """With each pool in turn cut as far as it still passes."""
    edge = Edge(run, None)
    for at in reversed(range(len(run.candidate.pools))) if run.verdict.meets else ():
        run, above = _cut(runs, edge.run, at, within)
        failed = [each for each in (above, edge.above) if each]
        edge = Edge(run, max(failed, key=lambda each: each.score, default=None))
    return edge


def _cut(runs: Runs, run: Trial, at: int, within: int) -> Edge:
    def run_at(level: int) -> Trial:
        smaller = runs.sizing.scaled(run.candidate, at, LEVEL_STEP**-level)
        return runs.at(smaller, run.load, _TOLERANCE) if level else run

    most = level_of(runs.sizing.most_cut(run.candidate, at))
    low, high = bracket(lambda level: run_at(level).verdict, 0, within, 0, most)
    return Edge(run_at(low or 0), None if high is None else run_at(high))
