"""Predicts a run's latencies under other constants, without simulating it again.

With the schedule held as it was, a mean latency is a weighted sum of step times, where a step's
weight is the waiting that requests did during it. So a few sampled steps, costed again, say how
the latency moves. Only the front end's queue needs a second simulation.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from servesim.calibration.cases import FITTED, SCORED
from servesim.cost.constants import SPECS, Constants
from servesim.deployment.deployment import Deployment
from servesim.engine import Batch, FrontEnd, PoolRecords
from servesim.engine.cost import PS_PER_MS
from servesim.results.simulation import RunResult, simulate
from servesim.results.steps import sample_steps
from servesim.workload.requests import Floats, Ints

STEPS_PER_PART = 4
TTFT, TPOT, TAIL = range(3)
_TAIL_SHARE = 0.03
"""The slowest requests, whose waits stand for that of the 99th percentile."""
_FRONT_END_NUDGE = 1.3
_NUDGE = 0.2
"""In spreads of each constant."""


class SampledStep(NamedTuple):
    pool: int
    batches: list[Batch]
    metric: int
    count_: float
    """How many such steps the mean request waits for, in its TTFT or in each token's gap."""


def slopes_of(run: RunResult) -> Floats:
    """[latency, constant]: how the logarithm of each of `FITTED` moves with each of `SPECS`."""
    constants = run.deployment.constants
    latencies_ms = partial(_latencies_ms, run, list(_steps(run)), _front_end_gain(run))
    before_ms, columns = latencies_ms(constants), []
    for name, spec in SPECS.items():
        value, step = getattr(constants, name), _NUDGE * spec.metadata["spread"]
        nudged = value + step if value + step <= spec.metadata["bounds"][1] else value - step
        after_ms = latencies_ms(replace(constants, **{name: nudged}))
        columns.append((after_ms - before_ms) / (nudged - value))
    slopes: Floats = np.transpose(columns / fitted_latencies_ms(run))
    return slopes


def fitted_latencies_ms(run: RunResult) -> Floats:
    return np.array([run.metrics[SCORED[name][1]] for name in FITTED], dtype=float)


def _latencies_ms(
    run: RunResult, steps: list[SampledStep], front_end_gain: Floats, constants: Constants
) -> Floats:
    """The parts of the latencies that depend on `constants`."""
    deployment, parts = Deployment(run.deployment.spec, constants), np.zeros(len(FITTED))
    pools = deployment.pools
    for pool, batches, metric, count in steps:
        step_ms = pools[pool].cost.seconds(batches) * 1e3
        per_token = metric == TPOT and not any(batch.chunks for batch in batches)
        parts[metric] += count * step_ms / (pools[pool].acceptance_length if per_token else 1)
    front_end = deployment.cluster().front_end
    parts[[TTFT, TAIL]] += front_end.delay_ps / PS_PER_MS + front_end_gain * _service_ms(
        run, front_end
    )
    return parts


def _front_end_gain(run: RunResult) -> Floats:
    """How much TTFT and its tail grow with the front end's time for one request."""
    spec, constants = run.deployment.spec, run.deployment.constants
    if spec.is_disaggregated:  # There TTFT is the queue of a prefill pool, and runs are long.
        return np.ones(2)
    constants = replace(
        constants,
        front_end_request_us=constants.front_end_request_us * _FRONT_END_NUDGE + 50,
        front_end_token_us=constants.front_end_token_us * _FRONT_END_NUDGE,
    )
    slower = simulate(Deployment(spec, constants), run.workload)
    extra_ms = _service_ms(run, slower.cluster.front_end) - _service_ms(run, run.cluster.front_end)
    grown_ms = fitted_latencies_ms(slower) - fitted_latencies_ms(run)
    return np.maximum(0.0, grown_ms[[TTFT, TAIL]] / extra_ms)


def _service_ms(run: RunResult, front_end: FrontEnd) -> float:
    input_tokens = float(run.workload.input_tokens.mean())
    return (front_end.request_ps + front_end.token_ps * input_tokens) / PS_PER_MS


def _steps(run: RunResult) -> Iterator[SampledStep]:
    rows, outputs = run.records.requests[run.served], run.workload.output_tokens[run.served]
    per_request = np.full(len(rows), 1 / len(rows))
    per_gap = (outputs > 1) / (outputs - 1).clip(1) / max(1, (outputs > 1).sum())
    ttft_ps = rows["first_token_ps"] - rows["sent_ps"]
    in_tail = ttft_ps >= np.quantile(ttft_ps, 1 - _TAIL_SHARE)
    waits = [(-1, TPOT, "first_token_ps", "finish_ps", per_gap)]
    for metric, shares in ((TTFT, per_request), (TAIL, in_tail / in_tail.sum())):
        waits.append((-1, metric, "transferred_ps", "first_token_ps", shares))
        waits.append((0, metric, "seen_ps", "prefilled_ps", shares))
    for index, metric, since, until, shares in waits:
        pool, records = run.deployment.pools[index], run.records.pools[index]
        waited_ms = _waited_ps(records, rows[since], rows[until], shares) / PS_PER_MS
        if not waited_ms.any():
            continue
        # Batches of all replicas and stages overlap; a request waits for only one at a time.
        waited_ms *= float((rows[until] - rows[since]) @ shares) / PS_PER_MS / waited_ms.sum()
        prefills = records.prefill_tokens() > 0
        for part, per_token in ((prefills, False), (~prefills, metric == TPOT)):
            for weight_ms, batches in sample_steps(pool, records, waited_ms * part, STEPS_PER_PART):
                count = weight_ms / (pool.cost.seconds(batches) * 1e3)
                yield SampledStep(index, batches, metric, count * pool.acceptance_length**per_token)


def _waited_ps(records: PoolRecords, since_ps: Ints, until_ps: Ints, shares: Floats) -> Floats:
    """For each batch, the waiting that fell within it, summed over requests by their shares."""
    edges_ps = np.concatenate([since_ps, until_ps])
    order = np.argsort(edges_ps, kind="stable")
    edges_ps, level = edges_ps[order], np.concatenate([shares, -shares])[order].cumsum()
    so_far = np.concatenate([[0], (level[:-1] * np.diff(edges_ps)).cumsum()])
    start_ps = records.batches["start_ps"]
    before, after = (
        np.interp(at, edges_ps, so_far) for at in (start_ps, start_ps + records.duration_ps())
    )
    waited: Floats = np.where(after - before > 1, after - before, 0)
    return waited
