"""Simulations of one candidate at one load: in full, or short and on a part of its replicas."""

from dataclasses import dataclass, field, replace
from functools import cache
from math import ceil, inf, log, log2
from typing import Any, NamedTuple

from servesim.deployment.deployment import Deployment
from servesim.engine import Cluster, Role
from servesim.engine import run as run_engine
from servesim.engine.cost import PS_PER_MS
from servesim.errors import InputError
from servesim.executor.files import located, relocated
from servesim.model.load import load_model
from servesim.options.search import Search
from servesim.options.targets import Slo
from servesim.options.traffic import Traffic
from servesim.results.simulation import RunResult
from servesim.search.bounds import EvenLoad
from servesim.search.candidate import Candidate
from servesim.search.load import STRETCH_REQUESTS, Load
from servesim.search.sizing import LEVEL_STEP, Sizing, level_of
from servesim.search.verdict import Judge, Usage, Verdict
from servesim.workload.trace import Trace

MAX_RUN_REQUESTS = 5_000_000

_FULL_LIFETIMES, _SHORT_LIFETIMES = 10, 5
_CHEAP_LIFETIMES, _CHEAP_REQUESTS = 16, 6_000
"""A full run lasts longer while it has few requests, so that its start and end weigh less."""
_SHORT_SESSIONS = 2.5
"""A session's lifetime holds those of several requests, so fewer will do."""
_RAMP_LIFETIMES = 1.5
_COSTLY_REQUESTS = 10_000
_OUTGROWN = 1.9
"""Runs are lengthened once their load calls for this many times their requests."""


class Length(NamedTuple):
    """Of the runs in one task. It seldom changes, so that candidates meet the same requests."""

    requests: int
    ramp_s: float
    """The time over which the users of a closed loop start."""
    is_full: bool


@dataclass(frozen=True)
class Trial:
    candidate: Candidate
    load: float
    length: Length
    efficiency: float
    """The load for each GPU, or for each unit of price."""
    verdict: Verdict
    is_whole: bool
    """If not, it was stopped once it was sure to fail."""
    lifetime_s: float
    usage: tuple[Usage, ...]
    """Of each pool."""
    figures: dict[str, Any] = field(default_factory=dict)
    is_tuned: bool = True
    """If not, its tuning ended with changes left to try."""

    @property
    def level(self) -> int:
        return level_of(self.efficiency)

    @property
    def near_level(self) -> float:
        """About where the limits bind."""
        return self.level - log(self.verdict.excess, LEVEL_STEP)

    @property
    def score(self) -> tuple[bool, float, float]:
        """Of runs at one load per GPU, and of those that fail, the one with more room is better."""
        meets = self.verdict.meets
        return meets, round(log(self.efficiency), 4) if meets else 0, -self.verdict.excess


class Trials:
    """What the tasks of a search share."""

    def __init__(self, search: Search, traffic: Traffic) -> None:
        self.search = search
        # A worker reads the model, or downloads it, only for a load that has images.
        model = cache(lambda: load_model(located(search.model)))
        self.load = load = Load(traffic, search, lambda *size: model().views(*size))
        self.asked: float | None = traffic.request_rate or traffic.concurrency
        """The load to carry, if the question is how few GPUs will do."""
        if not (self.asked or search.gpus or search.layout or search.replicas):
            self.asked = load.users or load.own_rate
        limit_s = load.lengths.ttft_limit_s
        pause_s = load.lengths.think_s + (0 if limit_s == inf else limit_s) if load.users else None
        sizing = Sizing(search.gpus, None, search.prices(), search.whole_nodes, pause_s)
        demand = self.asked and self.asked * (1 + search.headroom)
        if demand and search.headroom:
            demand = sizing.rounded(demand)
        self.sizing = replace(sizing, demand=demand)

    def deployment(self, candidate: Candidate) -> Deployment:
        spec = candidate.spec
        return Deployment(replace(spec, options=relocated(spec.options)))

    def even_loads(self, candidate: Candidate) -> list[EvenLoad]:
        return [EvenLoad(pool, self.load.lengths) for pool in self.deployment(candidate).pools]

    def expected_lifetime_s(self, candidate: Candidate) -> float:
        """Of a request at the limits, or of a whole session."""
        lengths = self.load.lengths
        return lengths.turns * (candidate.capacity.lifetime_s + lengths.think_s)

    def length(self, load: float, lifetime_s: float, is_full: bool) -> Length:
        """Counts are half an octave apart, so that like candidates mostly get the same."""
        in_a_lifetime = load * (self.load.lengths.turns if self.load.users else lifetime_s)
        if _FULL_LIFETIMES * in_a_lifetime > MAX_RUN_REQUESTS:
            raise InputError(
                f"A steady run would need over the limit of {MAX_RUN_REQUESTS:,} requests. "
                "Search a part of the fleet, with lower --gpus, --request-rate or --concurrency."
            )
        least = self.load.least_requests
        if not is_full:
            least = (
                min(least, STRETCH_REQUESTS) if self.load.has_peaks else self.load.short_requests
            )
        short = _SHORT_SESSIONS if self.load.lengths.turns > 2 else _SHORT_LIFETIMES
        full = min(max(_CHEAP_REQUESTS / (in_a_lifetime or 1), _FULL_LIFETIMES), _CHEAP_LIFETIMES)
        wanted = in_a_lifetime * (full if is_full else short)
        half_octaves = (ceil if is_full else round)(2 * log2(max(1, wanted / least)))
        ramp_s = float(f"{_RAMP_LIFETIMES * lifetime_s:.2g}")
        return Length(round(least * 2 ** (half_octaves / 2)), ramp_s, is_full)

    def is_costly(self, run: Trial) -> bool:
        """Whether full runs of it are so long that few candidates can have them."""
        return self.length(run.load, run.lifetime_s, is_full=True).requests > _COSTLY_REQUESTS

    def traffic(self, load: float, length: Length) -> Traffic:
        return self.load.traffic(load, length.requests, length.ramp_s)


class Runs:
    """Runs of one length. No deployment is run twice at one load."""

    def __init__(self, trials: Trials, length: Length, sizing: Sizing | None = None) -> None:
        self.trials, self.sizing, self.length = trials, sizing or trials.sizing, length
        self.requests = 0
        """How many have been simulated."""
        self._done: dict[tuple[Candidate, float], Trial] = {}
        self._best: tuple[Trial, RunResult] | None = None

    def at(self, candidate: Candidate, load: float, tolerance: float = inf) -> Trial:
        """The run stops once its excess is sure to be over `tolerance`."""
        if (candidate, load) not in self._done:
            run, result = self._run(candidate, load, tolerance)
            self._done[candidate, load] = run
            if run.is_whole and not (self._best and self._best[0].score > run.score):
                self._best = run, result
        return self._done[candidate, load]

    def lengthen_for(self, run: Trial) -> bool:
        """Whether a run was too short for its load, and so may have passed before its queue built.

        If so, the runs so far are forgotten, and later ones are long enough.
        """
        length = self.trials.length(run.load, run.lifetime_s, self.length.is_full)
        if length.requests < _OUTGROWN * self.length.requests:
            return False
        self.length, self._done, self._best = length, {}, None
        return True

    def whole(self, candidate: Candidate, load: float) -> tuple[Trial, RunResult]:
        """A run to its end. If it is a full one, the result is what `simulate` would give."""
        if self._best and (self._best[0].candidate, self._best[0].load) == (candidate, load):
            return self._best
        return self._run(candidate, load, inf)

    def _run(self, candidate: Candidate, load: float, tolerance: float) -> tuple[Trial, RunResult]:
        trials, length = self.trials, self.length
        deployment = trials.deployment(candidate)
        only_prefills = candidate.last.spec.role is Role.PREFILL
        cluster = _without_decoding(deployment) if only_prefills else deployment.cluster()
        if length.is_full:
            workload = trials.load.workload(trials.traffic(load, length)).from_zero()
        else:
            counts = _part(candidate, trials.load.short_requests / length.requests)
            share = counts[-1] / candidate.last.replicas
            workload = trials.load.short(load, length.requests, share, length.ramp_s)
            if only_prefills:
                workload = replace(workload, output_tokens=workload.output_tokens.clip(max=1))
            pools = zip(cluster.pools, counts, strict=True)
            cluster = replace(cluster, pool=tuple(replace(pool, replicas=n) for pool, n in pools))
        leniency = None if length.is_full else trials.load.leniency(length.requests)
        judge = Judge(workload, trials.search, tolerance, leniency)
        records = run_engine(cluster, workload, stop=judge.is_decided)
        rows = records.requests
        self.requests += int((rows["finish_ps"] > 0).sum())
        trace, slo = Trace(workload, "Workload"), Slo.taken_from(vars(trials.search))
        result = RunResult(deployment, cluster, trace, records, slo, {})
        run = Trial(
            candidate,
            load,
            length,
            efficiency=load / self.sizing.cost(candidate) / held_share(result),
            verdict=judge.verdict(rows),
            is_whole=not judge.is_lost,
            lifetime_s=judge.lifetime_s(rows),
            usage=tuple(map(Usage.of, records.pools)),
        )
        return run, result


def held_share(run: RunResult) -> float:
    """The GPUs that an autoscaler held on average, as a share of those that it started with."""
    return run.mean_gpus / run.deployment.spec.gpus if run.is_autoscaled else 1


def _without_decoding(alone: Deployment) -> Cluster:
    """A lone prefill pool, which the engine runs as a server whose replies come a little late."""
    (pool,) = alone.pools
    pool.spec = replace(pool.spec, role=Role.SERVER)
    cluster = alone.cluster()
    delay_ps = cluster.front_end.delay_ps + round(alone.constants.handoff_ms * PS_PER_MS)
    return replace(cluster, front_end=replace(cluster.front_end, delay_ps=delay_ps))


def _part(candidate: Candidate, least_share: float) -> list[int]:
    """The fewest replicas that are this share of each pool, and leave the router a choice."""
    counts = [pool.replicas for pool in candidate.pools]
    for last in range(max(2, ceil(least_share * counts[-1])), counts[-1]):
        exact = [count * last / counts[-1] for count in counts]
        if all(abs(round(each) / each - 1) < 0.01 for each in exact):
            return [round(each) for each in exact]
    return counts
