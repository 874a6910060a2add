"""The tasks of a search, as a worker runs them. Each depends on its arguments alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

from servesim.engine import Role
from servesim.errors import DoesNotFit, InputError
from servesim.search.bounds import EvenLoad, tuned
from servesim.search.candidate import Candidate, Dropped, PoolChoice
from servesim.search.goodput import LevelSearch, Trial
from servesim.search.sizing import Sizing
from servesim.search.trials import Trials, details

# How far a simulation may beat the even flow, which takes every request for the typical one. In
# a pipeline, prefills may also pass in batches of their own, beside the decodes.
_SLACK, _PIPELINE_SLACK = 1.05, 1.2
_SHORTFALL = 8  # A first guess at the levels by which it falls short instead.

Survey = dict[Role, list[PoolChoice]]


def survey(trials: Trials, candidate: Candidate, roles: Sequence[Role]) -> Survey | Dropped:
    """A pool's batch limits and capacities in each role, unless it cannot run."""
    pool, search = candidate.pools[0], trials.search
    limits_s = [(limit_ms or inf) / 1e3 for limit_ms in (search.ttft_ms, search.tpot_ms)]
    try:
        even = EvenLoad(
            trials.deployment(candidate).cluster().pools[0], trials.load.lengths, *limits_s
        )
        return {role: list(tuned(pool, role, even)) for role in roles}
    except InputError as error:
        return _unable(candidate, error)


def screen(
    trials: Trials, candidates: Sequence[Candidate], threshold: int | None, decodes: bool = True
) -> tuple[Trial | None, list[Dropped]]:
    """The best of these in screening runs, if it reaches `threshold`, and why each other lost."""
    sizing = trials.sizing if decodes else replace(trials.sizing, gpus=None, rate=None)
    best: Trial | None = None
    dropped = []
    for candidate in candidates:
        if best and best.verdict.meets:
            # A cap on slots looks too good in a short run, as its queue takes long to build.
            threshold = best.level + (3 if candidate.last.has_own_slots and not sizing.rate else 1)
        if reason := ruled_out(candidate, sizing, threshold):
            dropped.append(Dropped(candidate, "pruned", reason))
            continue
        levels = LevelSearch(
            candidate, sizing, partial(trials.short, sizing=sizing, decodes=decodes)
        )
        try:
            start = _first_guess(candidate, sizing) if threshold is None else threshold
            run, _ = levels.find(start, stride=3, within=3, lowest=threshold)
        except InputError as error:
            dropped.append(_unable(candidate, error))
            continue
        if threshold is not None and not run.verdict.meets:
            dropped.append(_failed(run, "screening"))
        elif best:
            loser, best = sorted((run, best), key=lambda run: run.score)
            dropped.append(beaten(loser, best))
        else:
            best = run
    return best, dropped


def measure(
    trials: Trials, candidate: Candidate, start: int | None, finely: bool
) -> Trial | Dropped:
    """The goodput in full runs, or the lowest load tried if none meets the limits.

    Unless `finely`, the level `start` is only lowered until it holds.
    """
    simulations = {}

    def try_run(candidate: Candidate, rate: float) -> Trial:
        run, simulations[candidate, rate] = trials.full(candidate, rate)
        return run

    levels = LevelSearch(candidate, trials.sizing, try_run)
    try:
        if start is None:
            run, above = levels.find(_first_guess(candidate, trials.sizing), stride=4, within=1)
        elif finely:
            run, above = levels.find(start, stride=1, within=1)
        else:
            run, above = levels.find(start, stride=4, within=4, highest=start)
    except InputError as error:
        return _unable(candidate, error)
    more = details(simulations[run.candidate, run.rate]) | {
        "binds": (above or run).verdict.bottleneck
    }
    return replace(run, figures=run.figures | more)


def recheck(trials: Trials, candidate: Candidate, threshold: int) -> Trial | Dropped:
    """Its goodput, if it holds at level `threshold` in a full run."""
    run, _ = trials.full(*trials.sizing.at(candidate, threshold))
    return (
        measure(trials, candidate, threshold, True) if run.verdict.meets else _failed(run, "full")
    )


def ruled_out(candidate: Candidate, sizing: Sizing, threshold: float | None) -> str | None:
    """Why the step cost alone shows that `candidate` cannot reach level `threshold`, if it does."""
    if threshold is None:
        return None
    if candidate.capacity.idle_ratio > _SLACK:
        return "even a lone request would miss the limits"
    slack = _PIPELINE_SLACK if candidate.strategy == "pipeline" else _SLACK
    if sizing.ceiling(candidate, slack) < threshold:
        return "even under an even flow of requests it would trail the best"
    return None


def beaten(loser: Trial, best: Trial) -> Dropped:
    reason = f"the best of {best.candidate.name} did better in screening runs"
    return Dropped(loser.candidate, "pruned", reason, loser.near_level)


def _failed(run: Trial, length: str) -> Dropped:
    reason = f"it fails a {length} run at {run.rate:.3g} requests/s, on {run.verdict.bottleneck}"
    return Dropped(run.candidate, "pruned", reason, run.near_level)


def _first_guess(candidate: Candidate, sizing: Sizing) -> int:
    if candidate.capacity.idle_ratio > 1:
        return sizing.span(candidate)[0]
    return sizing.ceiling(candidate) - _SHORTFALL


def _unable(candidate: Candidate, error: InputError) -> Dropped:
    status = "does not fit" if isinstance(error, DoesNotFit) else "cannot run"
    return Dropped(candidate, status, str(error))
