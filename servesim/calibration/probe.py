"""Predicts a run's mean latencies under other constants, without simulating it again.

With the schedule held as it was, a mean latency is a weighted sum of step times, where a step's
weight is the waiting that requests did during it. So a few sampled steps, costed again, say how
the latency moves. Only the front end's queue needs a second simulation.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from servesim.calibration.validation import mean_latencies_ms
from servesim.cost.constants import Constants
from servesim.deployment.deployment import Deployment
from servesim.deployment.spec import DeploymentSpec
from servesim.engine import Batch, PoolRecords
from servesim.engine.cost import PS_PER_MS
from servesim.results.simulation import RunResult, simulate
from servesim.results.steps import sample_steps
from servesim.workload.requests import Floats, Ints

STEPS_PER_PART = 4
TTFT, TPOT = 0, 1
_FRONT_END_NUDGE = 1.3


class SampledStep(NamedTuple):
    pool: int
    batches: list[Batch]
    metric: int
    count_: float
    """How many such steps the mean request waits for, in its TTFT or in each token's gap."""


@dataclass(frozen=True)
class Probe:
    spec: DeploymentSpec
    constants: Constants
    means_ms: Floats
    """TTFT and TPOT, as simulated with `constants`."""
    steps: list[SampledStep]
    mean_input: float
    front_end_gain: float
    """How much TTFT grows with the front end's time for one request."""

    def slopes(self, nudged: Mapping[str, Constants]) -> Floats:
        """[latency, name]: the change of ln(latency) per unit of each named constant."""
        parts_ms, before = self._parts_ms(self.constants), vars(self.constants)
        columns = [
            (self._parts_ms(constants) - parts_ms) / (vars(constants)[name] - before[name])
            for name, constants in nudged.items()
        ]
        slopes: Floats = np.transpose(columns / self.means_ms)
        return slopes

    def _parts_ms(self, constants: Constants) -> Floats:
        pools = Deployment(self.spec, constants).pools
        parts = np.zeros(2)
        for pool, batches, metric, count in self.steps:
            step_ms = pools[pool].cost.seconds(batches) * 1e3
            per_token = metric == TPOT and not any(batch.chunks for batch in batches)
            parts[metric] += count * step_ms / (pools[pool].acceptance_length if per_token else 1)
        service_ms = _service_ms(constants, self.mean_input)
        delay_ms = constants.front_end_ms + constants.handoff_ms * self.spec.is_disaggregated
        parts[TTFT] += delay_ms + self.front_end_gain * service_ms
        return parts


def probe(run: RunResult) -> Probe:
    spec, constants, workload = run.deployment.spec, run.deployment.constants, run.workload
    slower = replace(
        constants,
        front_end_request_us=constants.front_end_request_us * _FRONT_END_NUDGE + 50,
        front_end_token_us=constants.front_end_token_us * _FRONT_END_NUDGE,
    )
    means_ms, mean_input = mean_latencies_ms(run), float(workload.input_tokens.mean())
    gain = 1.0
    if not spec.is_disaggregated:  # There TTFT is the queue of a prefill pool, and runs are long.
        nudged_ms = mean_latencies_ms(simulate(Deployment(spec, slower), workload))
        extra_ms = _service_ms(slower, mean_input) - _service_ms(constants, mean_input)
        gain = max(0.0, (nudged_ms[TTFT] - means_ms[TTFT]) / extra_ms)
    return Probe(spec, constants, means_ms, list(_steps(run)), mean_input, gain)


def _service_ms(constants: Constants, input_tokens: float) -> float:
    return (constants.front_end_request_us + constants.front_end_token_us * input_tokens) / 1e3


def _steps(run: RunResult) -> Iterator[SampledStep]:
    rows, outputs = run.records.requests[run.served], run.workload.output_tokens[run.served]
    per_request = np.full(len(rows), 1 / len(rows))
    per_gap = (outputs > 1) / (outputs - 1).clip(1) / max(1, (outputs > 1).sum())
    waits = [
        (-1, TPOT, "first_token_ps", "finish_ps", per_gap),
        (-1, TTFT, "transferred_ps", "first_token_ps", per_request),
        (0, TTFT, "seen_ps", "prefilled_ps", per_request),
    ]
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
