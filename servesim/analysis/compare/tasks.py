"""The tasks of a search, as a worker runs them. Each depends on its arguments alone."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf

from servesim.analysis.compare.bounds import Flow, Role, tuned
from servesim.analysis.compare.candidate import Candidate, Dropped, Pool
from servesim.analysis.compare.goodput import Ladder, Run
from servesim.analysis.compare.sizing import Sizing
from servesim.analysis.compare.trials import Trials, details
from servesim.deployment.pool import DoesNotFit
from servesim.errors import InputError

# How far a simulation may beat the even flow, which takes every request for the typical one. In
# a pipeline, prefills may also pass in batches of their own, beside the decodes.
_SLACK, _PIPELINE_SLACK = 1.05, 1.2
_SHORTFALL = 8  # A first guess at the rungs by which it falls short instead.

Survey = dict[Role, list[Pool]]


def survey(trials: Trials, candidate: Candidate, roles: Sequence[Role]) -> Survey | Dropped:
    """A pool's batch limits and capacities in each role, unless it cannot run."""
    pool, search, lengths = candidate.main, trials.search, trials.load.lengths
    limits_s = [(limit_ms or inf) / 1e3 for limit_ms in (search.ttft_ms, search.tpot_ms)]
    feeding = replace(candidate, main=replace(pool, token_budget=None), prefill=pool)
    shared = pool.attention_dp if candidate.engine == "sglang" else 1
    found: Survey = {}
    try:
        for role in roles:
            deployment = trials.deployment(feeding if role == "prefill" else candidate)
            cluster = deployment.cluster()
            flow = Flow(cluster.prefill or cluster.pool, lengths, *limits_s)
            found[role] = list(tuned(pool, role, flow, search, shared))
    except InputError as error:
        return _unable(candidate, error)
    return found


def race(
    trials: Trials, candidates: Sequence[Candidate], bar: int | None, decodes: bool = True
) -> tuple[Run | None, list[Dropped]]:
    """The best of these in short runs, and why each other lost. It must reach rung `bar`."""
    sizing = trials.sizing if decodes else replace(trials.sizing, gpus=None, rate=None)
    best: Run | None = None
    dropped = []
    for candidate in candidates:
        if best and best.verdict.meets:
            # A short run flatters a limit on requests, whose queue takes long to build.
            bar = best.rung + (3 if candidate.main.max_seqs and not sizing.rate else 1)
        if reason := hopeless(candidate, sizing, bar):
            dropped.append(Dropped(candidate, "pruned", reason))
            continue
        ladder = Ladder(candidate, sizing, partial(trials.short, sizing=sizing, decodes=decodes))
        try:
            start = _first_guess(candidate, sizing) if bar is None else bar
            run, _ = ladder.climb(start, stride=3, within=3, lowest=bar)
        except InputError as error:
            dropped.append(_unable(candidate, error))
            continue
        if bar is not None and not run.verdict.meets:
            dropped.append(_failed(run, "short"))
        elif best:
            loser, best = sorted((run, best), key=lambda run: run.merit)
            dropped.append(outrun(loser, best))
        else:
            best = run
    return best, dropped


def measure(trials: Trials, candidate: Candidate, start: int | None, finely: bool) -> Run | Dropped:
    """The goodput in full runs, or the lowest load tried if none meets the limits.

    Unless `finely`, the rung `start` is only lowered until it holds.
    """
    simulations = {}

    def try_run(candidate: Candidate, rate: float) -> Run:
        run, simulations[candidate, rate] = trials.full(candidate, rate)
        return run

    ladder = Ladder(candidate, trials.sizing, try_run)
    try:
        if start is None:
            run, above = ladder.climb(_first_guess(candidate, trials.sizing), stride=4, within=1)
        elif finely:
            run, above = ladder.climb(start, stride=1, within=1)
        else:
            run, above = ladder.climb(start, stride=4, within=4, highest=start)
    except InputError as error:
        return _unable(candidate, error)
    more = details(simulations[run.candidate, run.rate]) | {"binds": (above or run).verdict.binds}
    return replace(run, figures=run.figures | more)


def challenge(trials: Trials, candidate: Candidate, bar: int) -> Run | Dropped:
    """Its goodput, if it holds at rung `bar` in a full run."""
    run, _ = trials.full(*trials.sizing.at(candidate, bar))
    return measure(trials, candidate, bar, True) if run.verdict.meets else _failed(run, "full")


def hopeless(candidate: Candidate, sizing: Sizing, bar: float | None) -> str | None:
    """Why the step cost alone shows that `candidate` cannot reach rung `bar`, if it does."""
    if bar is None:
        return None
    if candidate.capacity.idle_strain > _SLACK:
        return "even a lone request would miss the limits"
    slack = _PIPELINE_SLACK if candidate.strategy == "pipeline" else _SLACK
    if sizing.ceiling(candidate, slack) < bar:
        return "even under an even flow of requests it would trail the best"
    return None


def outrun(loser: Run, best: Run) -> Dropped:
    reason = f"the best of {best.candidate.name} did better in short runs"
    return Dropped(loser.candidate, "pruned", reason, loser.near_rung)


def _failed(run: Run, length: str) -> Dropped:
    reason = f"it fails a {length} run at {run.rate:.3g} requests/s, on {run.verdict.binds}"
    return Dropped(run.candidate, "pruned", reason, run.near_rung)


def _first_guess(candidate: Candidate, sizing: Sizing) -> int:
    if candidate.capacity.idle_strain > 1:
        return sizing.span(candidate)[0]
    return sizing.ceiling(candidate) - _SHORTFALL


def _unable(candidate: Candidate, error: InputError) -> Dropped:
    status = "does not fit" if isinstance(error, DoesNotFit) else "cannot run"
    return Dropped(candidate, status, str(error))
