"""The tasks of a search, as a worker runs them. Each depends on its arguments alone."""

from dataclasses import replace
from math import ceil, floor, inf, sqrt

from servesim.errors import DoesNotFit, InputError
from servesim.options.server import MAX_REPLICAS
from servesim.search.autoscaling import cheapest_scaling
from servesim.search.candidate import OVER_BUDGET, Candidate, Dropped, PoolChoice
from servesim.search.figures import cause, details, goodput_interval, most_watts, run_figures
from servesim.search.goodput import Edge, climb, crossing, find_edge
from servesim.search.settings import FIRST_SETTINGS, SETTINGS, with_budgets_for_slots
from servesim.search.sizing import LEVEL_STEP
from servesim.search.starts import started
from servesim.search.trials import Runs, Trial, Trials
from servesim.search.tuning import Tuner

MOST_IDLE_RATIO = 1.05
"""Above this, the step cost is trusted that not even a lone request meets the limits."""

_SHORTFALL = 8  # A first guess at the levels by which a simulation falls short of an even flow.
_LIGHT_LOAD = 0.01
_GOODPUTS = ("goodput_low", "goodput", "goodput_high")
_SCREENING_RUNS = 4
_TUNING_REQUESTS, _FULL_TUNING_REQUESTS = 150_000, 100_000
_FINAL_RUNS, _FINAL_REQUESTS = 50, 300_000
"""The recommended row may have so many more full runs, or else as many as hold these requests."""


class _OverBudget(InputError):
    """No count of a candidate's replicas both carries the load and keeps within the power."""


def survey(trials: Trials, alone: Candidate) -> PoolChoice | Dropped:
    """A lone pool's starting settings and capacity, unless it cannot run."""
    try:
        return started(trials, alone)
    except InputError as error:
        return _unable(alone, error)


def screen_prefills(trials: Trials, alone: Candidate) -> PoolChoice:
    """A prefill pool, with the capacity that it shows in runs without decoding.

    More replicas share bursts better, so it has about as many as it would end up with.
    """
    pool, sizing = alone.last, trials.sizing
    wanted = (sizing.gpus or 1) / 2 / pool.size
    if sizing.demand:
        wanted = sizing.demand / pool.capacity.rate
    alone = alone.with_replicas(
        [min(pool.pinned_replicas, default=ceil(min(wanted, MAX_REPLICAS)))]
    )
    load = sizing.rounded(alone.capacity.rate * sqrt(pool.capacity.usable))
    length = trials.length(load, pool.capacity.lifetime_s, is_full=False)
    runs = Runs(trials, length, replace(sizing, gpus=None, demand=None, whole_nodes=False))
    run, above = find_edge(runs, alone, load, 8, floor=runs.sizing.ceiling(alone, slack=0.2))
    if not run.verdict.meets:
        return replace(
            pool, capacity=replace(pool.capacity, rate=run.load / alone.last.replicas / 2)
        )
    more = (above.load - run.load) * crossing(run.verdict, above.verdict) if above else 0
    return alone.last.carrying(run.load + more).with_replicas(1)


def screen(trials: Trials, candidate: Candidate, floor: int | None) -> Trial | Dropped:
    """Its best short run, after a little tuning. It is dropped if that is below level `floor`."""
    sizing, candidate = trials.sizing, with_budgets_for_slots(candidate)
    guess = sizing.ceiling(candidate, candidate.capacity.usable) - _SHORTFALL
    first, load = sizing.at(candidate, guess if floor is None else floor)
    length = trials.length(load, trials.expected_lifetime_s(candidate), is_full=False)
    runs = Runs(trials, length)
    try:
        if candidate.capacity.idle_ratio > MOST_IDLE_RATIO:
            return _lightest(runs, candidate)
        run = find_edge(runs, first, load, 4, -inf if floor is None else floor).run
        if not run.verdict.meets and floor is None:
            run = _lightest(runs, candidate)
        if not (run.figures.get("is_idle") or _needs_little_tuning(trials, run)):
            most_requests = _SCREENING_RUNS * trials.load.short_requests
            run = Tuner(runs, FIRST_SETTINGS, True, most_requests).tuned(run, within=4)
        run = _within_power(runs, Edge(run, None), within=4).run
    except InputError as error:
        return _unable(candidate, error)
    if floor is None or run.verdict.meets:
        return run
    reason = f"it fails a screening run at {run.load:.3g} {trials.load.unit}"
    return Dropped(run.candidate, "pruned", f"{reason}, on {run.verdict.bottleneck}")


def tune(trials: Trials, run: Trial) -> Trial:
    """Its best short run, with every setting tuned."""
    runs = Runs(trials, run.length)
    if run.figures.get("is_idle"):
        return run
    if _needs_little_tuning(trials, run):
        return Tuner(runs, SETTINGS, True, _SCREENING_RUNS * run.length.requests).tuned(run)
    most_requests = _TUNING_REQUESTS / trials.load.work
    run = Tuner(runs, SETTINGS, True, most_requests).tuned(run)
    return Tuner(runs, SETTINGS, False, most_requests / 3).tuned(run)


def measure(trials: Trials, screened: Trial, finely: bool, error: int) -> Trial | Dropped:
    """A row's run, with its figures. Its goodput is found to 5%, or `finely` to 1%.

    It is likely to lie `error` levels above that in its short runs.
    """
    runs = Runs(trials, trials.length(screened.load, screened.lifetime_s, is_full=True))
    try:
        return _with_figures(
            runs, _within_power(runs, _full_edge(runs, screened, finely, error), 2)
        )
    except InputError as error:
        return _unable(screened.candidate, error)


def tune_further(trials: Trials, row: Trial) -> Trial | Dropped:
    """The recommended row, whose tuning was cut short."""
    runs = Runs(trials, row.length)
    most_requests = min(_FINAL_RUNS * row.length.requests, _FINAL_REQUESTS / trials.load.work)
    try:
        edge = _tuned_edge(runs, Edge(replace(row, figures={}), None), most_requests)
        return _with_figures(runs, _within_power(runs, edge, 2))
    except InputError as error:
        return _unable(row.candidate, error)


def autoscale(trials: Trials, fixed: Trial) -> Trial | Dropped:
    """The row for a fixed fleet under an autoscaler. At its largest it has the fleet's goodput."""
    assert trials.sizing.demand
    runs = Runs(trials, fixed.length)
    try:
        run = cheapest_scaling(runs, fixed, trials.sizing.demand)
    except InputError as error:
        return _unable(fixed.candidate.tuned(**dict(fixed.candidate.scaling)), error)
    names = ("binds", *_GOODPUTS) if run.verdict.meets else ()
    run = replace(run, figures={name: fixed.figures[name] for name in names})
    return _with_figures(runs, Edge(run, None))


def sample(trials: Trials, run: Trial, share: float) -> Trial:
    """At a share of a row's load. It is long enough for its latencies, but not its throughput."""
    load = trials.sizing.rounded(float(f"{run.load * share:.3g}"))
    length = trials.length(load, run.lifetime_s, is_full=False)._replace(is_full=True)
    other, result = Runs(trials, length).whole(run.candidate, load)
    return replace(other, figures=run_figures(result, trials.search.percentile))


def _needs_little_tuning(trials: Trials, run: Trial) -> bool:
    """Runs are dear, and the answer is a count of replicas, which a small gain does not change."""
    return bool(trials.sizing.demand) and run.verdict.meets and trials.is_costly(run)


def _lightest(runs: Runs, candidate: Candidate) -> Trial:
    """At next to no load. If that passes, the most that passes."""
    sizing = runs.sizing
    small = sizing.least(candidate) if sizing.demand else candidate
    run = runs.at(small, sizing.rounded(float(f"{_LIGHT_LOAD * sizing.bound(small):.2g}")))
    if not run.verdict.meets:
        return replace(run, figures={"is_idle": True})
    return find_edge(runs, *sizing.at(candidate, sizing.lowest_level(candidate)), within=4).run


def _full_edge(runs: Runs, screened: Trial, finely: bool, error: int) -> Edge:
    candidate, load = screened.candidate, screened.load
    if screened.figures.get("is_idle") and not runs.at(candidate, load).verdict.meets:
        return Edge(replace(runs.at(candidate, load), figures=screened.figures), None)
    is_costly = runs.trials.is_costly(screened)
    load = runs.sizing.demand or load * LEVEL_STEP ** min(max(error, -15), 15)
    edge = find_edge(runs, candidate, load, 1 + is_costly if finely else 5)
    if _needs_little_tuning(runs.trials, edge.run) or not (finely and edge.run.verdict.meets):
        return edge
    if is_costly:
        return edge._replace(run=replace(edge.run, is_tuned=False))
    return _tuned_edge(runs, edge, _FULL_TUNING_REQUESTS / runs.trials.load.work)


def _tuned_edge(runs: Runs, edge: Edge, most_requests: float) -> Edge:
    tuner = Tuner(runs, SETTINGS, False, most_requests)
    best = tuner.tuned(edge.run, within=1)
    run, above = edge if best is edge.run and edge.above else climb(runs, best, within=1)
    return Edge(replace(run, is_tuned=not tuner.ran_out), above)


def _within_power(runs: Runs, edge: Edge, within: int) -> Edge:
    """With fewer replicas, and less load, for as long as it draws too much."""
    budget_w, sizing = runs.trials.search.power_budget_w, runs.sizing
    while budget_w and edge.run.verdict.meets and (watts := most_watts(runs, edge.run)) > budget_w:
        candidate = edge.run.candidate
        most = floor(candidate.gpus * budget_w / watts)
        if not (fewer := sizing.gpus and sizing.sizes(replace(candidate, most_gpus=most))):
            raise _OverBudget(f"it may draw {watts:,.0f} W, over {budget_w:,.0f}")
        edge = find_edge(runs, fewer[0], edge.run.load * fewer[0].gpus / candidate.gpus, within)
    return edge


def _with_figures(runs: Runs, edge: Edge) -> Trial:
    """The row is at the load that was asked for, or at what leaves the headroom."""
    trials, sizing, (run, above) = runs.trials, runs.sizing, edge
    load = run.load
    if run.verdict.meets and trials.search.headroom:
        load = trials.asked or load / (1 + trials.search.headroom)
        load = max(1, floor(load)) if trials.load.users else sizing.rounded(load)
    shown, result = runs.whole(run.candidate, load)
    figures = {"binds": cause(trials, above or run)} | run.figures
    figures |= run_figures(result, trials.search.percentile) | details(result)
    if run.verdict.meets and "goodput" not in figures:
        most = run.load * above.efficiency / run.efficiency if above else inf
        ends = goodput_interval(trials, run, result, most)
        figures |= dict(zip(_GOODPUTS, ends, strict=True))
    return replace(run if run.verdict.meets else shown, load=load, figures=figures)


def _unable(candidate: Candidate, error: InputError) -> Dropped:
    status = {DoesNotFit: "does not fit", _OverBudget: OVER_BUDGET}.get(type(error), "cannot run")
    return Dropped(candidate, status, str(error))
