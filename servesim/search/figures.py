"""What a row says of a run: its figures, their intervals, and what stops a higher load."""

from dataclasses import replace
from itertools import pairwise
from math import floor, inf
from typing import Any

import numpy as np

from servesim.engine import PS_PER_S
from servesim.results.simulation import RunResult
from servesim.search.candidate import Candidate
from servesim.search.goodput import crossing
from servesim.search.settings import graph_cap
from servesim.search.sizing import Sizing
from servesim.search.trials import Runs, Trial, Trials, held_share
from servesim.search.verdict import GRAPH_CLIFF, REJECTIONS, Verdict

_OF_A_RUN = (
    *("output_throughput", "mean_ttft_ms", "mean_tpot_ms", "completed", "failed"),
    *("slo_attainment", "power_w", "energy_j_per_token"),
)
_OF_A_CLASS = ("slo_attainment", "p90_ttft_ms", "p99_ttft_ms", "p90_tpot_ms", "p99_tpot_ms")
_CLIFF = 1.15
"""One request over the largest graph makes a step at least this much slower."""
_LOWER_LOADS = (1, 0.85, 0.7, 0.5, 0.3, 0.1, 0.02)
_HIGHER_LOADS = (1, 1.12, 1.3, 1.6, 2, 3, 5, 10, 30)


def run_figures(run: RunResult, percentile: float) -> dict[str, Any]:
    metrics, gpus = run.metrics, run.deployment.spec.gpus * held_share(run)
    figures = {"output_tokens_per_gpu_s": metrics["output_throughput"] / gpus}
    for name in ("ttft_ms", "tpot_ms"):
        values = getattr(run.latencies, name)
        present = values[~np.isnan(values)]
        figures[name] = float(np.percentile(present, percentile)) if len(present) else None
    figures["tokens_per_user_s"] = metrics["mean_tpot_ms"] and 1e3 / metrics["mean_tpot_ms"]
    figures["request_rate"] = run.workload.request_rate
    if run.workload.concurrency:
        figures["request_rate"] = metrics["request_throughput"]
    figures |= {
        "mean_gpus": gpus,
        "held_share": held_share(run),
        "rejections": dict(run.rejections),
    }
    for name, own in (run.outcomes.by_class() or {}).items():
        figures |= {f"classes.{name}.{key}": own[key] for key in _OF_A_CLASS}
    return figures | {name: metrics[name] for name in _OF_A_RUN}


def details(run: RunResult) -> dict[str, Any]:
    """What is worth working out only for the run that a row shows."""
    stepping_s = sum(
        float(ran.duration_ps().sum(dtype=float)) / PS_PER_S * pool.spec.layout.stage_gpus
        for pool, _, ran in run.pools.values()
    )
    kernel_s = stepping_s * (1 - run.breakdown.host_share)
    busy = min(1, kernel_s / (run.mean_gpus * run.duration_s)) if kernel_s else 0
    shares = {kind: busy * share for kind, share in run.breakdown.by_op.items()}
    ends = {
        f"{name}_{end}": value
        for name, interval in run.intervals.items()
        for end, value in zip(("low", "high"), interval, strict=True)
    }
    gpu_time = shares | {"idle": 1 - busy}
    return ends | {"gpu_time": gpu_time}


def most_watts(runs: Runs, run: Trial) -> float:
    """What all its GPUs may well draw, in this run or in the busy stretches of its load."""
    trials, draws = runs.trials, []
    short = Runs(trials, trials.length(run.load, run.lifetime_s, is_full=False))
    for each in (runs, short) if runs.length.is_full else (runs,):
        draws.append(each.whole(run.candidate, run.load)[1].intervals["power_w"][1])
    return max(draws) * run.candidate.gpus


def cause(trials: Trials, failed: Trial) -> str:
    """Of a run's failure. A latency that is over its limit may be only the sign of it."""
    bottleneck, even = failed.verdict.bottleneck, trials.even_loads(failed.candidate)[-1]
    cap = graph_cap(even.pool.spec)
    if bottleneck == REJECTIONS or not 0 < cap < failed.usage[-1].usual_batch:
        return bottleneck
    return GRAPH_CLIFF if even.step_s(cap + 1) > _CLIFF * even.step_s(cap) else bottleneck


def goodput_interval(trials: Trials, run: Trial, result: RunResult, most: float) -> list[float]:
    """The load that a deployment carries: at its cautious end, as predicted, and at the other.

    If every step takes k times as long, a load of 1 / k gives the same run with every latency k
    times as long. So each end follows from where the latencies are 1 / k of their limits. The time
    before and between pools gets the wider interval of TTFT. `most` is a load that is too high.
    """
    slower = _step_error(result)
    outside = _outside_error_ms(result) / 1e3 / trials.load.lengths.ttft_limit_s
    curve = LatencyCurve(trials, run, tolerance=1.1 * slower)
    predicted = curve.edge(1, 0)
    own = max(1, min(predicted, 0.99 * most / run.load)) if trials.sizing.demand else 1
    scale = own / predicted
    pace = 1 if trials.load.users else slower
    low, high = curve.edge(slower, outside) / pace, curve.edge(1 / slower, -outside / slower) * pace
    ends = [run.load * share for share in (min(low * scale, own), own, max(high * scale, own))]
    return [*map(floor, ends)] if trials.load.users else ends


class LatencyCurve:
    """A deployment's latencies against its load, from short runs scaled to match its full run."""

    def __init__(self, trials: Trials, run: Trial, tolerance: float) -> None:
        self._run, self._tolerance = run, tolerance
        self._runs = Runs(trials, trials.length(run.load, run.lifetime_s, is_full=False))
        self._short = self._runs.at(run.candidate, run.load).verdict

    def edge(self, factor: float, delay: float) -> float:
        """As a share of the full run's load, if latencies grow by a factor and TTFT by a delay."""

        def verdict_at(share: float) -> Verdict:
            verdict = self._verdict(share)
            ttft = verdict.ttft and max(verdict.ttft * factor + delay, 1e-3)
            return verdict._replace(ttft=ttft, tpot=verdict.tpot * factor)

        rises = verdict_at(1).meets
        for near, far in pairwise(_HIGHER_LOADS if rises else _LOWER_LOADS):
            if verdict_at(far).meets is not rises:
                low, high = sorted((near, far))
                return low + (high - low) * crossing(verdict_at(low), verdict_at(high))
        return _HIGHER_LOADS[-1] if rises else 0

    def _verdict(self, share: float) -> Verdict:
        full, short = self._run.verdict, self._short
        if share == 1 or inf in short[:3]:
            return full._replace(ttft=full.ttft * share, tpot=full.tpot * share)
        load = self._runs.sizing.rounded(share * self._run.load)
        other = self._runs.at(self._run.candidate, load, self._tolerance if share > 1 else inf)
        ttft, tpot = (
            own and own * whole / (part or whole)
            for own, whole, part in zip(other.verdict[:2], full[:2], short[:2], strict=True)
        )
        queue = max(other.verdict.queue, 0 if other.is_whole else self._tolerance)
        return Verdict(ttft, tpot, queue if share > 1 else 0)


def sized_for(sizing: Sizing, run: Trial, goodput: float) -> Candidate | None:
    """What carries a run's load if its deployment has this goodput. None if nothing does."""
    if not goodput:
        return None
    pools = tuple(replace(pool, pinned_replicas=()) for pool in run.candidate.pools)
    free = sizing.carrying(replace(run.candidate, pools=pools), goodput)
    needed = sizing.enough(free, sizing.demand or run.figures["goodput"])
    # Full runs found that it can spare no replica, and needs no more.
    bounded = min if goodput > run.figures["goodput"] else max
    return bounded(run.candidate, needed, key=sizing.price_of)


def _step_error(result: RunResult) -> float:
    """How many times slower than predicted the steps may well be."""
    name = "mean_tpot_ms" if result.metrics["mean_tpot_ms"] else "mean_ttft_ms"
    return float(result.intervals[name][1] / result.metrics[name])


def _outside_error_ms(result: RunResult) -> float:
    """What the front end and the KV transfer may add to TTFT, beyond that factor."""
    factor = result.intervals.get("p90_ttft_ms", (0, inf))[1] / result.metrics["p90_ttft_ms"]
    outside_ms = result.ttft_split_ms["front_end"] + result.ttft_split_ms["transfer"]
    return float(max(0, min(factor, 3) - _step_error(result)) * outside_ms)
