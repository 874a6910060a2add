"""The tasks of a search, as a worker runs them. Each depends on its arguments alone."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from math import ceil, gcd, inf
from typing import Any, NamedTuple

import numpy as np

from servesim.analysis.compare.bounds import Flow, Role, tuned
from servesim.analysis.compare.candidate import Candidate, Pool, Servers
from servesim.analysis.compare.goodput import Run, climb, judge
from servesim.analysis.compare.load import Load
from servesim.analysis.compare.sizing import Sizing
from servesim.analysis.executor import relocated
from servesim.analysis.simulation import Simulation, simulate
from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import DoesNotFit
from servesim.engine import PS_PER_S
from servesim.engine import run as run_engine
from servesim.errors import InputError
from servesim.options.search import Search
from servesim.options.traffic import Traffic

SLACK = 1.05
"""How far a simulation may beat the even flow, which takes every request for the typical one."""
LONE_REQUEST = "a lone request would miss the limits"
MAX_RUN_REQUESTS = 5_000_000

_SHORTFALL = 8  # A first guess at the rungs between the even flow and a simulation.
_SHORT_LIFETIMES = 5
_SHORT_REQUESTS = (300, 600)


class Dropped(NamedTuple):
    """A candidate that has no figures."""

    candidate: Candidate
    status: str
    reason: str


@dataclass(frozen=True)
class Job:
    """What all tasks share. Jobs are equal if their options, files and run length are."""

    fingerprint: str
    search: Search = field(compare=False)
    traffic: Traffic = field(compare=False)
    lifetimes: float = 20
    """How many times as long as a request a full run lasts."""


def work(task: tuple[Job, Callable[..., Any], tuple[Any, ...]]) -> Any:
    job, method, arguments = task
    return method(_bench(job.fingerprint, job, relocated(job.search)), *arguments)


@lru_cache(maxsize=2)
def _bench(_fingerprint: str, job: Job, search: Search) -> "Bench":
    return Bench(replace(job, search=search, traffic=relocated(job.traffic)))


class Bench:
    def __init__(self, job: Job) -> None:
        self.job, self.search = job, job.search
        self.load, self.servers = Load(job.traffic, job.search.percentile), Servers(job.search)
        self.sizing = Sizing(job.search.gpus, job.traffic.request_rate, job.search.prices())

    def survey(
        self, candidate: Candidate, roles: Sequence[Role]
    ) -> dict[Role, list[Pool]] | Dropped:
        """A pool's batch limits and capacities in each role, unless it cannot run."""
        pool, search, lengths = candidate.main, self.search, self.load.lengths
        limits_s = [(limit_ms or inf) / 1e3 for limit_ms in (search.ttft_ms, search.tpot_ms)]
        found: dict[Role, list[Pool]] = {}
        try:
            for role in roles:
                deployment = self._deployment(_pair(candidate) if role == "prefill" else candidate)
                cluster = deployment.cluster(lengths.prompt + lengths.output)
                flow = Flow(cluster.prefill or cluster.pool, lengths, *limits_s)
                shared = pool.attention_dp if candidate.engine == "sglang" else 1
                found[role] = list(tuned(pool, role, flow, search, shared))
        except InputError as error:
            return _unable(candidate, error)
        return found

    def race(
        self, candidates: Sequence[Candidate], bar: int | None, prefill_only: bool = False
    ) -> tuple[Run | None, list[Dropped]]:
        """The best of these in short runs, and why each other lost. It must reach rung `bar`."""
        sizing = replace(self.sizing, gpus=None, rate=None) if prefill_only else self.sizing
        best: Run | None = None
        dropped = []
        for candidate in candidates:
            if best and best.verdict.meets:
                bar = best.rung + 1
            lowest, highest = sizing.span(candidate)
            if reason := hopeless(candidate, sizing, bar):
                dropped.append(Dropped(candidate, "pruned", reason))
                continue
            try_short = self._runner(sizing, self._prefill_run if prefill_only else self._short_run)
            start = sizing.ceiling(candidate) - _SHORTFALL if bar is None else bar
            lowest = lowest if bar is None else bar
            start = lowest if candidate.capacity.idle_strain > 1 else start
            try:
                run = self._best(sizing, candidate, try_short, start, (lowest, highest), 3, 3)[0]
            except InputError as error:
                dropped.append(_unable(candidate, error))
                continue
            if not run.verdict.meets and bar is not None:
                reason = f"{run.verdict.binds} fails a short run at {run.rate:.3g} requests/s"
                dropped.append(Dropped(run.candidate, "pruned", reason))
                continue
            if best:
                run, best = sorted((run, best), key=lambda run: run.merit)
                dropped.append(
                    Dropped(run.candidate, "pruned", f"{best.candidate.name} did better")
                )
            else:
                best = run
        return best, dropped

    def measure(self, candidate: Candidate, start: int | None, finely: bool) -> Run | Dropped:
        """The goodput in full runs, or the lowest load tried if none meets the limits.

        Unless `finely`, a rung that short runs found is only lowered until it holds.
        """
        sizing, simulations = self.sizing, {}

        def full_run(candidate: Candidate, rate: float, level: float) -> Run:
            run, simulations[candidate, rate] = self._full_run(
                candidate, rate, level, self.requests(candidate, rate, self.job.lifetimes)
            )
            return run

        within = 1 if finely else 4
        stride = 4 if start is None else within
        start = sizing.ceiling(candidate) - _SHORTFALL if start is None else start
        lowest, highest = sizing.span(candidate)
        try:
            run, above = self._best(
                sizing,
                candidate,
                self._runner(sizing, full_run),
                start,
                (lowest, highest if finely else start),
                stride,
                within,
            )
        except InputError as error:
            return _unable(candidate, error)
        simulation = simulations[run.candidate, run.rate]
        figures = run.figures | {"binds": (above or run).verdict.binds} | _details(simulation)
        return replace(run, figures=figures)

    def sample(self, candidate: Candidate, rate: float) -> Run:
        """One run that is long enough for its latencies, for the plots."""
        requests = self.requests(candidate, rate, _SHORT_LIFETIMES)
        return self._full_run(candidate, rate, rate / self.sizing.cost(candidate), requests)[0]

    def requests(self, candidate: Candidate, rate: float, lifetimes: float) -> int:
        requests = ceil(rate * self._lifetime_s(candidate) * lifetimes)
        if requests > MAX_RUN_REQUESTS:
            raise InputError(
                f"A steady run would need over the limit of {MAX_RUN_REQUESTS:,} requests. "
                "Search a part of the fleet, with lower --gpus or --request-rate."
            )
        return requests

    @staticmethod
    def _runner(
        sizing: Sizing, run: Callable[[Candidate, float, float], Run]
    ) -> Callable[[Candidate, float], Run]:
        return cache(lambda candidate, rate: run(candidate, rate, rate / sizing.cost(candidate)))

    @staticmethod
    def _best(
        sizing: Sizing,
        candidate: Candidate,
        try_run: Callable[[Candidate, float], Run],
        start: int,
        span: tuple[int, int],
        stride: int,
        within: int,
    ) -> tuple[Run, Run | None]:
        passed, failed = climb(
            lambda rung: try_run(*sizing.at(candidate, rung)), start, span, stride, within
        )
        if not passed:
            assert failed
            return failed, None
        while True:
            runs = (try_run(fewer, passed.rate) for fewer in sizing.smaller(passed.candidate))
            if not (leaner := next((run for run in runs if run.verdict.meets), None)):
                return passed, failed
            passed = leaner

    def _full_run(
        self, candidate: Candidate, rate: float, level: float, requests: int
    ) -> tuple[Run, Simulation]:
        deployment, load = self._deployment(candidate), self.load
        shown = steady = simulate(deployment, load.workload(load.traffic(rate, requests)))
        if len(shown.workload) < requests:
            steady = simulate(deployment, load.lasting(rate, requests))
        lifetime_s = self._lifetime_s(candidate)
        verdicts = (
            judge(run.workload, run.records, self.search, lifetime_s) for run in {shown, steady}
        )
        figures = _figures(shown, self.search.percentile)
        return Run(candidate, rate, requests, level, max(verdicts), figures), shown

    def _short_run(
        self, candidate: Candidate, rate: float, level: float, most_output: int | None = None
    ) -> Run:
        """Under round-robin routing, one in n of the replicas serves every nth request alone."""
        deployment, lengths = self._deployment(candidate), self.load.lengths
        apart = deployment.server.router in (None, "round-robin") and lengths.turns == 1
        every = gcd(*(pool.replicas for pool in candidate.pools)) if apart else 1
        full = self.load.count(self.requests(candidate, rate, self.job.lifetimes))
        # The start of a trace says less of the rest than that of generated load does.
        least, most = _SHORT_REQUESTS[0], _SHORT_REQUESTS[1] * (8 if self.job.traffic.trace else 1)
        requests = min(max(full, least * every), most * every) * (2 if most_output else 1)
        requests = max(requests, self.requests(candidate, rate, _SHORT_LIFETIMES))
        workload = self.load.lasting(rate, requests, every)
        search = self.search
        if most_output:
            outputs = np.minimum(workload.output_tokens, most_output)
            workload, search = (
                replace(workload, output_tokens=outputs),
                replace(search, tpot_ms=None),
            )
        cluster = deployment.cluster(lengths.prompt + lengths.output)
        main, prefill = (
            pool and replace(pool, replicas=pool.replicas // every)
            for pool in (cluster.pool, cluster.prefill)
        )
        assert main
        records = run_engine(replace(cluster, pool=main, prefill=prefill), workload)
        verdict = judge(workload, records, search, self._lifetime_s(candidate))
        return Run(candidate, rate, requests, level, verdict)

    def _prefill_run(self, candidate: Candidate, rate: float, level: float) -> Run:
        return self._short_run(candidate, rate, level, most_output=2)

    def _lifetime_s(self, candidate: Candidate) -> float:
        """Of a request at the limits, or of a whole chat."""
        lengths = self.load.lengths
        return lengths.turns * (candidate.capacity.lifetime_s + lengths.think_s)

    def _deployment(self, candidate: Candidate) -> Deployment:
        return Deployment(relocated(self.servers.of(candidate)))


def hopeless(candidate: Candidate, sizing: Sizing, bar: int | None) -> str | None:
    """Why the step cost alone shows that `candidate` cannot reach rung `bar`, if it does."""
    if bar is None:
        return None
    if candidate.capacity.idle_strain > SLACK:
        return LONE_REQUEST
    # In a pipeline, prefills may also pass in batches of their own, beside the decodes.
    piped = candidate.strategy == "pipeline"
    if sizing.ceiling(candidate, SLACK * (1.15 if piped else 1)) < bar:
        return "even at an even flow it would trail the best"
    return None


def _pair(candidate: Candidate) -> Candidate:
    """A pool as the prefill pool of a copy of itself."""
    pool = candidate.main
    return replace(candidate, main=replace(pool, token_budget=None), prefill=pool)


def _unable(candidate: Candidate, error: InputError) -> Dropped:
    status = "does not fit" if isinstance(error, DoesNotFit) else "cannot run"
    return Dropped(candidate, status, str(error))


def _figures(run: Simulation, percentile: float) -> dict[str, Any]:
    metrics = run.metrics
    figures = {"output_tokens_per_gpu_s": metrics["output_throughput"] / run.deployment.gpus}
    for name in ("ttft_ms", "tpot_ms"):
        values = getattr(run.latencies, name)
        present = values[~np.isnan(values)]
        figures[name] = float(np.percentile(present, percentile)) if len(present) else None
    figures["tokens_per_user_s"] = metrics["mean_tpot_ms"] and 1e3 / metrics["mean_tpot_ms"]
    kept = ("output_throughput", "mean_ttft_ms", "mean_tpot_ms", "completed", "failed")
    return figures | {name: metrics[name] for name in kept}


def _details(run: Simulation) -> dict[str, Any]:
    """What only the run that a row shows is worth working out."""
    stepping_s = sum(
        float(ran.duration_ps().sum(dtype=float)) / PS_PER_S * pool.rank.stage_gpus
        for pool, ran in run.pools.values()
    )
    kernel_s = stepping_s * (1 - run.breakdown.host_share)
    busy = min(1, kernel_s / (run.deployment.gpus * run.duration_s)) if kernel_s else 0
    shares = {kind: busy * share for kind, share in run.breakdown.by_op.items()}
    return {"gpu_time": shares | {"idle": 1 - busy}}
