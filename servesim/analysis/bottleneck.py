"""Which limit made requests wait, and the flag that moves it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from servesim.analysis.latency import PS_PER_MS
from servesim.analysis.steps import sample_steps
from servesim.analysis.stretches import Stretches, in_slices, thinned
from servesim.engine import Limit, Pool
from servesim.engine.records import Table
from servesim.engine.schedulers import make_scheduler
from servesim.workload.requests import Ints

if TYPE_CHECKING:
    from servesim.analysis.simulation import Simulation

NOTABLE_SHARE = 0.1
"""A limit is named only if the mean wait for it is this share of the mean TTFT."""
SATURATED = 0.85
"""A link or a pool that is busy for this share of its time holds up what is around it."""
WORTHWHILE_GAIN = 1.1
"""If steps twice as large prefill less than this much faster, the GPUs are the limit."""

Waits = defaultdict[tuple[str, str], float]
"""Mean milliseconds per request, by pool and limit."""


@dataclass(frozen=True)
class Bottleneck:
    limit: str
    """token_budget, compute, request_slots, kv_pool, link, batch_wait or front_end."""
    pool: str
    mean_wait_ms: float
    flag: str
    remedy: str


def find_bottleneck(run: Simulation) -> Bottleneck | None:
    if not run.metrics["completed"]:
        return None
    waits = _waits(run)
    (pool, limit), wait_ms = max(waits.items(), key=lambda pair: pair[1])
    if wait_ms < NOTABLE_SHARE * run.metrics["mean_ttft_ms"]:
        return None
    settings = run.engine_pool(pool).settings
    # In a pool that only prefills, slots and KV also do no more than cap the size of a step.
    caps_steps = limit == "token_budget" or (pool == "prefill" and limit != "front_end")
    if caps_steps and _gain_from_larger_steps(run, pool) < WORTHWHILE_GAIN:
        limit = "compute"
    elif limit == "request_slots":
        # Each running request needs a place in the budget too.
        short = make_scheduler(run.engine_pool(pool)).max_batch < settings.max_seqs
        limit = "token_budget" if short else limit
    return Bottleneck(limit, pool, wait_ms, *_remedy(run, pool, limit))


def _waits(run: Simulation) -> Waits:
    waits: Waits = defaultdict(float)
    completed, front_end = run.metrics["completed"], run.cluster.front_end
    busy_ms = {}
    for name, (_, ran) in run.pools.items():
        pool, waited_ps, busy_ps = run.engine_pool(name), np.zeros(len(Limit)), 0.0
        for rows, own_busy_ps, held_ps in in_slices(ran):
            limits = _limits(pool, rows)
            if name == "prefill":  # It stalls only while finished prompts cannot leave.
                limits[held_ps > own_busy_ps] = Limit.LINK
            waited_ps += np.bincount(limits, held_ps * rows["waiting"], len(Limit))
            busy_ps += own_busy_ps.sum()
        busy_ms[name] = busy_ps / PS_PER_MS / pool.replicas
        for limit in filter(None, Limit):
            waits[name, limit.name.lower()] = float(waited_ps[limit]) / PS_PER_MS / completed
    if "prefill" in busy_ms:
        _trace_back_pressure(run, waits, busy_ms["prefill"])
    own_ps = front_end.delay_ps + front_end.delivery_ps + front_end.request_ps
    own_ps += front_end.token_ps * run.metrics["total_input_tokens"] / completed
    waits[next(iter(run.pools)), "front_end"] = run.ttft_split_ms["front_end"] - own_ps / PS_PER_MS
    return waits


def _limits(pool: Pool, stretches: Table) -> Ints:
    """Requests that wait for a slot may fill the KV pool meanwhile. The slots are the cause."""
    slots_full = stretches["decodes"] * pool.stages >= pool.settings.max_seqs * pool.ranks
    limits = stretches["limit"]
    return np.where(slots_full & (limits == Limit.KV_POOL), Limit.REQUEST_SLOTS, limits)


def _trace_back_pressure(run: Simulation, waits: Waits, prefill_busy_ms: float) -> None:
    """Requests in transit hold KV blocks in both pools, so a full pool may not be the cause."""
    stalled_ms = waits.pop(("prefill", "link"))
    own_ms = sum(ms for (pool, _), ms in waits.items() if pool == "prefill")
    queue_ms, transfer_ms = run.ttft_split_ms["queue"] - own_ms, run.ttft_split_ms["transfer"]
    full = max(("request_slots", "kv_pool"), key=lambda limit: waits["decode", limit])
    full_ms = waits.pop(("decode", "request_slots")) + waits.pop(("decode", "kv_pool"))
    wire_ms, link_busy_ms = _link_ms(run)
    waits["decode", "link"] = min(max(waits["decode", "link"], wire_ms), transfer_ms)
    if link_busy_ms > SATURATED * _span_ms(run, "prefilled_ps", "transferred_ps"):
        waits["decode", "link"] = transfer_ms + max(queue_ms, 0)
    elif prefill_busy_ms > SATURATED * _span_ms(run, "scheduled_ps", "prefilled_ps"):
        # Some engines reserve decode blocks before the prefill, and keep them while it queues.
        waits["prefill", "compute"] = min(full_ms + stalled_ms, queue_ms)
        waits["decode", full] = min(full_ms, transfer_ms)
    elif full_ms:
        waits["decode", full] = full_ms + stalled_ms
    else:
        waits["prefill", "kv_pool"] += stalled_ms


def _link_ms(run: Simulation) -> tuple[float, float]:
    """The mean time of a transfer that does not queue, and the busy time of the busier ports."""
    link, metrics = run.cluster.link, run.metrics
    assert link
    size_bytes = link.bytes_per_token * metrics["total_input_tokens"]
    size_bytes += link.bytes_per_request * metrics["completed"]
    rates = {"prefill": link.send_bytes_per_s, "decode": link.receive_bytes_per_s}
    pools = {name: run.engine_pool(name) for name in rates}
    joint_rate = min(rates[name] * pool.replicas * pool.ranks for name, pool in pools.items())
    wire_s = size_bytes / min(rates.values()) / metrics["completed"]
    return wire_s * 1e3, size_bytes / joint_rate * 1e3


def _span_ms(run: Simulation, start: str, end: str) -> float:
    """From the first request's `start` to the last one's `end`."""
    rows = run.records.requests
    last_ps = rows[end].max(where=run.served, initial=0)
    return float(last_ps - rows[start].min(where=run.served, initial=last_ps)) / PS_PER_MS


def _gain_from_larger_steps(run: Simulation, name: str) -> float:
    """How much faster the steps that left prompts out would prefill with their chunks doubled."""
    pool, (ran, _) = run.pools[name][0], thinned(run.pools[name][1])
    rows, _, held_ps = Stretches.of(ran.stretches)
    full = (rows["limit"] == Limit.TOKEN_BUDGET) | (name == "prefill")
    gains = []
    for _, batches in sample_steps(pool, ran, held_ps * rows["waiting"] * full, 5):
        doubled = [
            replace(b, chunks=2 * b.chunks, prefills_done=2 * b.prefills_done) for b in batches
        ]
        gains.append(2 * pool.cost.seconds(batches) / pool.cost.seconds(doubled))
    return float(np.median(gains)) if gains else 1.0


def _remedy(run: Simulation, name: str, limit: str) -> tuple[str, str]:
    """The flag that moves a limit, and a sentence on it."""
    pool, own = run.pools[name][0], "--prefill-" if name == "prefill" else "--"
    server, now = pool.server, pool.resolved()
    match limit:
        case "token_budget":
            flag, value = f"{own}max-num-batched-tokens", now["max_num_batched_tokens"]
            advice = ". Longer steps raise the worst gaps between tokens" * (name == "server")
        case "compute":
            flag, value = f"{own}replicas", server.replicas
            advice = f" or {own}tp. The GPUs prefill at full speed; larger steps would add little"
        case "front_end":
            flag, value, advice = f"{own}replicas", server.replicas, ". Each has its own front end"
        case "request_slots":
            flag, value, advice = "--max-num-seqs", now["max_num_seqs"], ""
        case "kv_pool" if server.num_gpu_blocks_override:
            flag, value, advice = "--num-gpu-blocks-override", server.num_gpu_blocks_override, ""
        case "kv_pool":
            flag, value = "--gpu-memory-utilization", round(now["gpu_memory_utilization"], 2)
            advice = f" or {own}tp" + ", or use --kv-cache-dtype fp8" * (pool.rank.kv == "bf16")
        case "link":
            assert run.cluster.link
            gb_s = run.cluster.link.receive_bytes_per_s / 1e9 / (server.tp * server.pp)
            flag, value, advice = "--kv-transfer-gb-s", round(gb_s, 2), ""
        case _:
            flag = "--batch-wait-steps" if server.batch_wait_steps else "--dp-balance-timeout"
            steps = server.batch_wait_steps or server.dp_balance_timeout
            return flag, f"Lower {flag} (now {steps}), which makes prefills wait for others."
    return flag, f"Raise {flag} (now {value:.10g}){advice}."
