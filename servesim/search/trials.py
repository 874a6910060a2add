"""One simulation of one candidate at one rate: in full, or short and on a part of it."""

from dataclasses import replace
from functools import cache
from math import ceil, gcd
from typing import Any

import numpy as np

from servesim.deployment.deployment import Deployment
from servesim.engine import PS_PER_S
from servesim.engine import run as run_engine
from servesim.errors import InputError
from servesim.executor.files import located, relocated
from servesim.model.load import load_model
from servesim.options.search import Search
from servesim.options.traffic import Traffic
from servesim.results.intervals import intervals
from servesim.results.simulation import RunResult, simulate
from servesim.search.candidate import Candidate
from servesim.search.goodput import Trial, judge
from servesim.search.load import Load
from servesim.search.sizing import Sizing

MAX_RUN_REQUESTS = 5_000_000

_SHORT_LIFETIMES = 5
_SHORT_REQUESTS = 600
_SHORT_TRACE_REQUESTS = 5_000  # The start of a trace says less of the rest.


class Trials:
    """A full run lasts `lifetimes` times as long as a request."""

    def __init__(self, search: Search, traffic: Traffic, lifetimes: float) -> None:
        self.search, self.lifetimes = search, lifetimes
        # A worker reads the model, or downloads it, only for a load that has images.
        model = cache(lambda: load_model(located(search.model)))
        self.load = Load(traffic, search.percentile, lambda *size: model().views(*size))
        self.sizing = Sizing(search.gpus, traffic.request_rate, search.prices())
        of_trace = min(self.load.least_requests, _SHORT_TRACE_REQUESTS) if traffic.trace else 0
        self._short_requests = max(of_trace, _SHORT_REQUESTS)

    def deployment(self, candidate: Candidate) -> Deployment:
        spec = candidate.spec
        return Deployment(replace(spec, options=relocated(spec.options)))

    def requests(self, candidate: Candidate, rate: float, lifetimes: float | None = None) -> int:
        """Those sent in so many lifetimes, or else in a full run."""
        requests = ceil(rate * self._lifetime_s(candidate) * (lifetimes or self.lifetimes))
        if requests > MAX_RUN_REQUESTS:
            raise InputError(
                f"A steady run would need over the limit of {MAX_RUN_REQUESTS:,} requests. "
                "Search a part of the fleet, with lower --gpus or --request-rate."
            )
        return requests if lifetimes else max(requests, self.load.least_requests)

    def full(
        self, candidate: Candidate, rate: float, requests: int | None = None
    ) -> tuple[Trial, RunResult]:
        """What `simulate` would do."""
        requests = requests or self.requests(candidate, rate)
        load, search = self.load, self.search
        shown = simulate(self.deployment(candidate), load.workload(load.traffic(rate, requests)))
        verdict = judge(shown.workload, shown.records, search, self._lifetime_s(candidate))
        efficiency, figures = rate / self.sizing.cost(candidate), _figures(shown, search.percentile)
        return Trial(candidate, rate, requests, efficiency, verdict, figures), shown

    def sample(self, candidate: Candidate, rate: float) -> Trial:
        """A run that is long enough for its latencies, but not for its throughput."""
        requests = max(self.requests(candidate, rate, _SHORT_LIFETIMES), _SHORT_REQUESTS)
        return self.full(candidate, rate, requests)[0]

    def short(self, candidate: Candidate, rate: float, sizing: Sizing, decodes: bool) -> Trial:
        """Under round-robin routing, one in n of the replicas serves every nth request alone."""
        deployment, lengths = self.deployment(candidate), self.load.lengths
        apart = candidate.options.router in (None, "round-robin") and lengths.turns == 1
        every = gcd(*(pool.replicas for pool in candidate.pools)) if apart else 1
        # A part that sees the whole of a full run's arrivals errs least.
        requests = min(self.requests(candidate, rate), self._short_requests * every)
        least = _SHORT_REQUESTS // (2 if decodes else 1) * every
        requests = max(requests, least, self.requests(candidate, rate, _SHORT_LIFETIMES))
        workload = self.load.lasting(rate, requests, every)
        if not decodes:
            workload = replace(workload, output_tokens=np.minimum(workload.output_tokens, 1))
        cluster = deployment.cluster()
        pools = tuple(replace(pool, replicas=pool.replicas // every) for pool in cluster.pools)
        records = run_engine(replace(cluster, pool=pools), workload)
        verdict = judge(workload, records, self.search, self._lifetime_s(candidate))
        return Trial(candidate, rate, requests, rate / sizing.cost(candidate), verdict)

    def _lifetime_s(self, candidate: Candidate) -> float:
        """Of a request at the limits, or of a whole chat."""
        lengths = self.load.lengths
        return lengths.turns * (candidate.capacity.lifetime_s + lengths.think_s)


def details(run: RunResult) -> dict[str, Any]:
    """What is worth working out only for the run that a row shows."""
    stepping_s = sum(
        float(ran.duration_ps().sum(dtype=float)) / PS_PER_S * pool.spec.layout.stage_gpus
        for pool, _, ran in run.pools.values()
    )
    kernel_s = stepping_s * (1 - run.breakdown.host_share)
    busy = min(1, kernel_s / (run.deployment.spec.gpus * run.duration_s)) if kernel_s else 0
    shares = {kind: busy * share for kind, share in run.breakdown.by_op.items()}
    ends = {
        f"{name}_{end}": value
        for name, interval in intervals(run).items()
        for end, value in zip(("low", "high"), interval, strict=True)
    }
    return ends | {"gpu_time": shares | {"idle": 1 - busy}}


def _figures(run: RunResult, percentile: float) -> dict[str, Any]:
    metrics = run.metrics
    figures = {"output_tokens_per_gpu_s": metrics["output_throughput"] / run.deployment.spec.gpus}
    for name in ("ttft_ms", "tpot_ms"):
        values = getattr(run.latencies, name)
        present = values[~np.isnan(values)]
        figures[name] = float(np.percentile(present, percentile)) if len(present) else None
    figures["tokens_per_user_s"] = metrics["mean_tpot_ms"] and 1e3 / metrics["mean_tpot_ms"]
    kept = ("output_throughput", "mean_ttft_ms", "mean_tpot_ms", "completed", "failed")
    return figures | {name: metrics[name] for name in kept}
