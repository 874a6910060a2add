"""Where a run's GPU time went."""

from collections.abc import Iterable
from dataclasses import dataclass

from servesim.deployment.pool import CompiledPool
from servesim.engine import PoolRecords
from servesim.kernels.timing import Source
from servesim.ops import Kind
from servesim.results.batches import thinned
from servesim.results.steps import sample_steps

SAMPLED_STEPS = 128


@dataclass(frozen=True)
class Breakdown:
    """Shares of kernel time. Each sums to 1, unless nothing ran."""

    by_op: dict[str, float]
    by_source: dict[str, float]
    host_share: float
    """The share of step time in which no kernel runs."""


def break_down(pools: Iterable[tuple[CompiledPool, PoolRecords]]) -> Breakdown:
    by_op = {kind.value: 0.0 for kind in Kind}
    by_source = {source.value: 0.0 for source in Source}
    stepping = 0.0
    for pool, ran in pools:
        records, scale = thinned(ran)
        weights = records.duration_ps().astype(float) * (scale * pool.spec.layout.stage_gpus)
        stepping += float(weights.sum())
        for weight, batches in sample_steps(pool, records, weights, SAMPLED_STEPS):
            steps = weight / pool.cost.seconds(batches)
            for item in pool.cost.itemise(batches):
                by_op[item.op.kind] += steps * item.seconds
                by_source[item.source] += steps * item.seconds
    kernels = sum(by_op.values())
    return Breakdown(
        {kind: time / (kernels or 1) for kind, time in by_op.items()},
        {source: time / (kernels or 1) for source, time in by_source.items()},
        1 - kernels / stepping if stepping else 0.0,
    )
