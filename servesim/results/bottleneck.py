"""Which limit made requests wait, and the flag that moves it."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from servesim.engine import Limit, Pool, Role
from servesim.engine.cost import PS_PER_MS
from servesim.engine.records import Rows
from servesim.options.base import flag
from servesim.results.batches import TimedBatches, in_slices, thinned
from servesim.results.metrics import RunMetrics
from servesim.results.steps import sample_steps
from servesim.workload.requests import Ints

NOTABLE_SHARE = 0.1
"""A limit is named only if the mean wait for it is this share of the mean TTFT."""
SATURATED = 0.85
"""A link or a pool that is busy for this share of its time holds up what is around it."""
WORTHWHILE_GAIN = 1.1
"""If steps twice as large prefill less than this much faster, the GPUs are the limit."""

Waits = defaultdict[tuple[Role, str], float]
"""Mean milliseconds per request, by pool and limit."""


@dataclass(frozen=True)
class Bottleneck:
    limit: str
    """token_budget, compute, request_slots, kv_pool, link, batch_wait or front_end."""
    pool: str
    mean_wait_ms: float
    flag: str
    remedy: str


def find_bottleneck(run: RunMetrics) -> Bottleneck | None:
    if not run.metrics["completed"]:
        return None
    waits = _waits(run)
    (pool, limit), wait_ms = max(waits.items(), key=lambda pair: pair[1])
    if wait_ms < NOTABLE_SHARE * run.metrics["mean_ttft_ms"]:
        return None
    engine = run.pools[pool].engine
    # In a pool that only prefills, slots and KV also do no more than cap the size of a step.
    caps_steps = limit == "token_budget" or (pool == Role.PREFILL and limit != "front_end")
    if caps_steps and _gain_from_larger_steps(run, pool) < WORTHWHILE_GAIN:
        limit = "compute"
    elif limit == "request_slots":
        # Each running request needs a place in the budget too.
        short = engine.scheduler(engine.settings).max_batch < engine.settings.max_seqs
        limit = "token_budget" if short else limit
    return Bottleneck(limit, pool.value, wait_ms, *_remedy(run, pool, limit))


def _waits(run: RunMetrics) -> Waits:
    waits: Waits = defaultdict(float)
    completed, front_end = run.metrics["completed"], run.cluster.front_end
    busy_ms = {}
    for name, (_, pool, ran) in run.pools.items():
        waited_ps, busy_ps = np.zeros(len(Limit)), 0.0
        for rows, own_busy_ps, held_ps in in_slices(ran):
            limits = _limits(pool, rows)
            if name == Role.PREFILL:  # It stalls only while finished prompts cannot leave.
                limits[held_ps > own_busy_ps] = Limit.LINK
            waited_ps += np.bincount(limits, held_ps * rows["waiting"], len(Limit))
            busy_ps += own_busy_ps.sum()
        busy_ms[name] = busy_ps / PS_PER_MS / pool.replicas
        for limit in filter(None, Limit):
            waits[name, limit.name.lower()] = float(waited_ps[limit]) / PS_PER_MS / completed
    if Role.PREFILL in busy_ms:
        _trace_back_pressure(run, waits, busy_ms[Role.PREFILL])
    own_ps = front_end.delay_ps + front_end.request_ps
    own_ps += front_end.token_ps * run.metrics["total_input_tokens"] / completed
    waits[next(iter(run.pools)), "front_end"] = run.ttft_split_ms["front_end"] - own_ps / PS_PER_MS
    return waits


def _limits(pool: Pool, batches: Rows) -> Ints:
    """Requests that wait for a slot may fill the KV pool meanwhile. The slots are the cause."""
    slots_full = batches["decodes"] * pool.stages >= pool.settings.max_seqs * pool.ranks
    limits = batches["limit"]
    return np.where(slots_full & (limits == Limit.KV_POOL), Limit.REQUEST_SLOTS, limits)


def _trace_back_pressure(run: RunMetrics, waits: Waits, prefill_busy_ms: float) -> None:
    """Requests in transit hold KV blocks in both pools, so a full pool may not be the cause."""
    stalled_ms = waits.pop((Role.PREFILL, "link"))
    own_ms = sum(ms for (pool, _), ms in waits.items() if pool == Role.PREFILL)
    queue_ms, transfer_ms = run.ttft_split_ms["queue"] - own_ms, run.ttft_split_ms["transfer"]
    full = max(("request_slots", "kv_pool"), key=lambda limit: waits[Role.DECODE, limit])
    full_ms = waits.pop((Role.DECODE, "request_slots")) + waits.pop((Role.DECODE, "kv_pool"))
    wire_ms, link_busy_ms = _link_ms(run)
    waits[Role.DECODE, "link"] = min(max(waits[Role.DECODE, "link"], wire_ms), transfer_ms)
    if link_busy_ms > SATURATED * _span_ms(run, "prefilled_ps", "transferred_ps"):
        waits[Role.DECODE, "link"] = transfer_ms + max(queue_ms, 0)
    elif prefill_busy_ms > SATURATED * _span_ms(run, "scheduled_ps", "prefilled_ps"):
        # Some engines reserve decode blocks before the prefill, and keep them while it queues.
        waits[Role.PREFILL, "compute"] = min(full_ms + stalled_ms, queue_ms)
        waits[Role.DECODE, full] = min(full_ms, transfer_ms)
    elif full_ms:
        waits[Role.DECODE, full] = full_ms + stalled_ms
    else:
        waits[Role.PREFILL, "kv_pool"] += stalled_ms


def _link_ms(run: RunMetrics) -> tuple[float, float]:
    """The mean time of a transfer that does not queue, and the busy time of the busier ports."""
    link, metrics = run.cluster.link, run.metrics
    assert link
    size_bytes = link.bytes_per_token * metrics["total_input_tokens"]
    size_bytes += link.bytes_per_request * metrics["completed"]
    rates = {Role.PREFILL: link.send_bytes_per_s, Role.DECODE: link.receive_bytes_per_s}
    pools = {name: run.pools[name].engine for name in rates}
    joint_rate = min(rates[name] * pool.replicas * pool.ranks for name, pool in pools.items())
    wire_s = size_bytes / min(rates.values()) / metrics["completed"]
    return wire_s * 1e3, size_bytes / joint_rate * 1e3


def _span_ms(run: RunMetrics, start: str, end: str) -> float:
    """From the first request's `start` to the last one's `end`."""
    rows = run.records.requests
    last_ps = rows[end].max(where=run.served, initial=0)
    return float(last_ps - rows[start].min(where=run.served, initial=last_ps)) / PS_PER_MS


def _gain_from_larger_steps(run: RunMetrics, name: Role) -> float:
    """How much faster the steps that left prompts out would prefill with their chunks doubled."""
    pool, (ran, _) = run.pools[name].compiled, thinned(run.pools[name].records)
    rows, _, held_ps = TimedBatches.of(ran.batches)
    full = (rows["limit"] == Limit.TOKEN_BUDGET) | (name == Role.PREFILL)
    # A larger budget may bring larger graphs.
    larger = pool.spec.tuned(max_num_batched_tokens=2 * pool.spec.max_num_batched_tokens)
    larger_cost, gains = pool.cost_with(larger.graphs), []
    for _, batches in sample_steps(pool, ran, held_ps * rows["waiting"] * full, 5):
        doubled = [
            replace(b, chunks=2 * b.chunks, prefills_done=2 * b.prefills_done) for b in batches
        ]
        gains.append(2 * pool.cost.seconds(batches) / larger_cost.seconds(doubled))
    return float(np.median(gains)) if gains else 1.0


def _remedy(run: RunMetrics, name: Role, limit: str) -> tuple[str, str]:
    """The flag that moves a limit, and a sentence on it."""
    pool, own = run.pools[name].compiled.spec, "--prefill-" if name == Role.PREFILL else "--"
    value: float
    advice = ""
    match limit:
        case "token_budget":
            option, value = f"{own}max-num-batched-tokens", pool.max_num_batched_tokens
            if name == Role.SERVER:
                advice = ". Longer steps raise the worst gaps between tokens"
        case "compute":
            option, value = f"{own}replicas", pool.replicas
            advice = f" or {own}tp. The GPUs prefill at full speed; larger steps would add little"
        case "front_end":
            option, value, advice = f"{own}replicas", pool.replicas, ". Each has its own front end"
        case "request_slots":
            option, value = "--max-num-seqs", pool.max_num_seqs
        case "kv_pool" if blocks := pool.given.num_gpu_blocks_override:
            option, value = "--num-gpu-blocks-override", blocks
        case "kv_pool":
            option, value = "--gpu-memory-utilization", round(pool.memory_fraction, 2)
            advice = f" or {own}tp"
            if pool.kv_dtype == "bf16":
                advice += ", or use --kv-cache-dtype fp8"
        case "link":
            assert run.cluster.link
            gb_s = run.cluster.link.receive_bytes_per_s / 1e9 / (pool.layout.tp * pool.layout.pp)
            option, value = "--kv-transfer-gb-s", round(gb_s, 2)
        case _:
            if not (waits := pool.batch_wait_option):
                return "", "The scheduler chose to make prefills wait."
            option, steps = flag(waits), getattr(pool.given, waits)
            return option, f"Lower {option} (now {steps}), which makes prefills wait for others."
    return option, f"Raise {option} (now {value:.10g}){advice}."
