"""The cheapest autoscaling settings under which a fixed fleet's layout still meets the limits."""

from bisect import bisect_left
from math import ceil

from servesim.options.server import PREFILL
from servesim.search.candidate import Candidate
from servesim.search.trials import Runs, Trial

_TARGETS = (0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.65, 0.8, 0.95)
_FLOORS = 8
"""The least count is tried in up to so many steps, from one replica to the whole fleet."""
_HIGHER_TARGETS = 2


def cheapest_scaling(runs: Runs, fixed: Trial, load: float) -> Trial:
    """Or the safest settings, if none pass.

    A higher target and a lower floor each save GPU-hours. It finds the highest target that needs
    no floor, and then for the next few targets the lowest floor.
    """
    given = dict(fixed.candidate.scaling)
    targets = (given["scale_target"],) if "scale_target" in given else _TARGETS
    steps = min(_FLOORS, max(pool.replicas for pool in fixed.candidate.pools))
    floors = [0.0] if "min_replicas" in given else [step / steps for step in range(steps + 1)]
    tried = []

    def meets(target: float, floor: float) -> bool:
        tried.append(runs.at(_scaling(fixed.candidate, target, floor), load, tolerance=1))
        return tried[-1].verdict.meets

    too_high = bisect_left(targets, True, key=lambda target: not meets(target, 0))
    for target in targets[too_high:][:_HIGHER_TARGETS]:
        bisect_left(floors, True, key=lambda floor: meets(target, floor))
    return max(tried, key=lambda run: run.score)


def _scaling(fixed: Candidate, target: float, floor: float) -> Candidate:
    """It starts with the fixed fleet, as the load may start at its peak, and never outgrows it."""
    given = dict(fixed.scaling)
    settings, counts = {"scale_target": target} | given, []
    for pool, prefix in zip(fixed.pools, (PREFILL, "")[-len(fixed.pools) :], strict=True):
        least, most = (
            given.get(prefix + n, given.get(n)) for n in ("min_replicas", "max_replicas")
        )
        most = most or max(pool.replicas, least or 0)
        counts.append(min(max(pool.replicas, least or 0), most))
        least = max(1, ceil(floor * counts[-1])) if least is None else least
        settings |= {prefix + "min_replicas": least, prefix + "max_replicas": most}
    return fixed.with_replicas(counts).tuned(**settings)
