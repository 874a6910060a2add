"""80% intervals, from how far predictions fell from runs that their constants had not seen."""

from math import exp, log

from servesim.cost.constants import Band, read_profile, shipped
from servesim.engine import PS_PER_S, Limit
from servesim.frameworks.base import PoolSpec
from servesim.results.batches import in_slices
from servesim.results.metrics import RunMetrics

VALIDATED_BLOCKS = {"gqa", "mla", "indexer", "gated_delta", "mlp", "moe", "shared_expert"}
VALIDATED_FORMATS = {"bf16", "fp8", "fp8_block", "nvfp4", "mxfp4"}
VALIDATED_FAMILIES = {"hopper", "blackwell"}
OTHER_FAMILIES = {"amd", "geforce"}
VALIDATED_PROMPT_TOKENS = 8192
_MEDIAN_TO_80 = 1.9
"""For a normal distribution, the 80th percentile of the absolute error over its median."""


def risks(run: RunMetrics) -> dict[str, float]:
    """What makes a prediction less sure, each from 0 to 1."""
    workload = run.workload
    prompts, outputs = workload.input_tokens[run.served], workload.output_tokens[run.served]
    pools = run.deployment.spec.pools
    validated = all(map(_is_validated, pools))
    # The risk grows from the longest validated prompts to four times their length.
    too_long = min(max(log(prompts.mean() / VALIDATED_PROMPT_TOKENS, 4), 0.0), 1.0)
    equal_outputs = outputs.min() == outputs.max()
    return {
        "any": 1.0,
        "estimated": run.breakdown.by_source["estimated"],
        "unseen": too_long if validated else 1.0,
        "saturation": _saturation(run),
        "host_time": max(0.0, run.breakdown.host_share),
        "other_gpus": float(any(pool.gpu.family in OTHER_FAMILIES for pool in pools)),
        "two_pools": float(run.deployment.spec.is_disaggregated),
        # Equal requests from waiting clients move in waves, whose size the least delay can change.
        "waves": float(equal_outputs and (workload.concurrency or 0) > 1),
    }


def intervals(run: RunMetrics) -> dict[str, tuple[float, float]]:
    """For the means and tails of TTFT and TPOT, throughput, power and energy, if a run has them."""
    if not run.served.any():
        return {}
    path, own = run.deployment.spec.options.profile, risks(run)
    errors = read_profile(path).errors if path else None
    bands = shipped().bands
    scaled: dict[str, tuple[float, ...]] = {}
    for name, band in bands.items():
        statistic, _, latency = name.rpartition("_")
        error = None if errors is None else errors.get("ttft" if latency == "ttft" else "tpot", 0)
        scaled[f"{statistic or 'mean'}_{latency}_ms"] = factors(band, own, error)
    # Arrivals set the length of a run that keeps up with them; else the server's speed does.
    sent_s = 0 if run.workload.has_clients else run.workload.span_s
    durations_s = [
        own["saturation"] * max(sent_s, run.duration_s * factor)
        + (1 - own["saturation"]) * (sent_s + max(0, run.duration_s - sent_s) * factor)
        for factor in reversed(scaled["mean_tpot_ms"])
    ]
    scaled["output_throughput"] = tuple(run.duration_s / duration_s for duration_s in durations_s)
    if run.power:
        scaled |= run.power.factors(scaled["output_throughput"])
    return {
        name: (value * min(1, low), value * max(1, high))
        for name, (low, high) in scaled.items()
        if (value := run.metrics[name]) is not None
    }


def factors(
    band: Band, own: dict[str, float], profile_error: float | None = None
) -> tuple[float, float]:
    """What a prediction is multiplied by to give each end of its interval."""
    width = sum(per_unit * own[name] for name, per_unit in band.width.items())
    if profile_error is not None:
        width = max(band.with_profile * width, _MEDIAN_TO_80 * profile_error)
    return exp(-width), exp(width)


def _is_validated(pool: PoolSpec) -> bool:
    return (
        all(b.type in VALIDATED_BLOCKS and not getattr(b, "chunk", 0) for b in pool.model.blocks)
        and pool.quant in VALIDATED_FORMATS
        and pool.gpu.family in VALIDATED_FAMILIES
        and pool.layout.pp == 1
    )


def _saturation(run: RunMetrics) -> float:
    """The share of time in which requests waited for room, in the pool where that is highest."""
    shares = []
    for name, (_, _, records) in run.pools.items():
        held_ps = sum(
            busy_ps.sum(where=rows["limit"] > Limit.BATCH_WAIT)
            for rows, busy_ps, _ in in_slices(records)
        )
        shares.append(held_ps / PS_PER_S / run.duration_s / run.mean_serving(name))
    return min(1.0, float(max(shares)))
