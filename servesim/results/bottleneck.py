"""Which limit made requests wait, and the flag that moves it."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from servesim.engine import Limit, Pool, Role
from servesim.engine.cost import PS_PER_MS
from servesim.engine.records import Rows
from servesim.options.base import flag
from servesim.results.batches import TimedBatches, thinned
from servesim.results.latency import ttft_split_ms
from servesim.results.metrics import RunMetrics
from servesim.results.outcomes import Mask
from servesim.results.replicas import count_between, fleet_sizes
from servesim.results.steps import sample_steps
from servesim.workload.requests import Ints

NOTABLE_SHARE = 0.1
"""A limit is named only if the mean wait for it is this share of the mean TTFT."""
SATURATED = 0.85
"""A link or a pool that is busy for this share of its time holds up what is around it."""
WORTHWHILE_GAIN = 1.1
"""If steps twice as large prefill less than this much faster, the GPUs are the limit."""

_CAP_PREFILLS = ("compute", "request_slots", "kv_pool", "batch_wait")

Waits = defaultdict[tuple[Role, str], float]
"""Mean milliseconds per request, by pool and limit."""


@dataclass(frozen=True)
class Bottleneck:
    limit: str
    """Such as `token_budget`, `compute` or `kv_pool`."""
    pool: str
    mean_wait_ms: float
    flag: str
    remedy: str


class _Admitted(NamedTuple):
    """The requests that a server took in. Those that later gave up have waited too."""

    among: Mask
    requests: int
    mean_input: float
    split_ms: dict[str, float]


def find_bottleneck(run: RunMetrics) -> Bottleneck | None:
    rows = run.records.requests
    among = run.served | (run.outcomes.lost & (rows["finish_ps"] > rows["sent_ps"]))
    if not among.any():
        return None
    mean_input = float(run.workload.input_tokens.mean(where=among))
    admitted = _Admitted(among, int(among.sum()), mean_input, ttft_split_ms(rows, among))
    waits = _waits(run, admitted)
    (pool, limit), wait_ms = max(waits.items(), key=lambda pair: pair[1])
    if wait_ms < NOTABLE_SHARE * sum(admitted.split_ms.values()):
        return _queue_limit(run) if run.metrics["shed"] else None
    engine = run.pools[pool].engine
    # In a pool that only prefills, slots and KV also do no more than cap the size of a step.
    caps_steps = limit == "token_budget" or (pool == Role.PREFILL and limit in _CAP_PREFILLS)
    if caps_steps and _gain_from_larger_steps(run, pool) < WORTHWHILE_GAIN:
        limit = "compute"
    elif limit == "request_slots":
        # Each running request needs a place in the budget too.
        short = engine.scheduler(engine.settings).max_batch < engine.settings.max_seqs
        limit = "token_budget" if short else limit
    return Bottleneck(limit, pool.value, wait_ms, *_remedy(run, pool, limit))


def _queue_limit(run: RunMetrics) -> Bottleneck:
    """Requests were shed though the others hardly waited, so the server had room for more."""
    name, (compiled, _, _) = next(iter(run.pools.items()))
    given = compiled.spec.given.given()
    limits = [key for key in ("max_num_queued_reqs", "max_num_queued_tokens") if key in given]
    flags = " or ".join(f"{flag(key)} (now {given[key]})" for key in limits)
    remedy = f"Raise {flags}. The requests that were let in hardly waited."
    return Bottleneck("queue_limit", name.value, 0.0, flag(limits[0]), remedy)


def _waits(run: RunMetrics, admitted: _Admitted) -> Waits:
    waits: Waits = defaultdict(float)
    front_end, busy_ms = run.cluster.front_end, {}
    for name, (_, pool, ran) in run.pools.items():
        waited_ps, busy_ps, starting_ps = np.zeros(len(Limit)), 0.0, 0.0
        for rows, own_busy_ps, held_ps in run.batches(name):
            limits = _limits(pool, rows)
            if name == Role.PREFILL:  # It stalls only while finished prompts cannot leave.
                limits[held_ps > own_busy_ps] = Limit.LINK
            own_ps = held_ps * rows["waiting"]
            if pool.scaling:  # More replicas were on their way, so it is they that were late.
                late = count_between(ran.lifetimes, "started", "ready", rows["start_ps"]) > 0
                starting_ps += own_ps.sum(where=late)
                own_ps[late] = 0
            waited_ps += np.bincount(limits, own_ps, len(Limit))
            busy_ps += own_busy_ps.sum()
        busy_ms[name] = busy_ps / PS_PER_MS / run.mean_serving(name)
        waited_ms = waited_ps / PS_PER_MS / admitted.requests
        for limit in filter(None, Limit):
            waits[name, limit.name.lower()] = float(waited_ms[limit])
        if pool.scaling:
            starting_ps += _wait_at_zero_ps(ran.lifetimes, run.records.requests[admitted.among])
            waits[name, "startup"] = float(starting_ps) / PS_PER_MS / admitted.requests
    if Role.PREFILL in busy_ms:
        _trace_back_pressure(run, admitted, waits, busy_ms[Role.PREFILL])
    tokens_ps = (front_end.token_ps + run.cluster.router_token_ps) * admitted.mean_input
    own_ms = (front_end.delay_ps + front_end.request_ps + tokens_ps) / PS_PER_MS
    waits[next(iter(run.pools)), "front_end"] = admitted.split_ms["front_end"] - own_ms
    return waits


def _wait_at_zero_ps(lifetimes: Rows, requests: Rows) -> float:
    """The total wait of those sent while a pool had no replica ready, which no batch records."""
    held = requests[count_between(lifetimes, "ready", "draining", requests["sent_ps"]) == 0]
    ready_ps = np.sort(lifetimes["ready_ps"])
    next_ready_ps = ready_ps.take(ready_ps.searchsorted(held["sent_ps"]), mode="clip")
    return float((np.minimum(next_ready_ps, held["finish_ps"]) - held["sent_ps"]).sum(dtype=float))


def _limits(pool: Pool, batches: Rows) -> Ints:
    """Requests that wait for a slot may fill the KV pool meanwhile. The slots are the cause."""
    slots_full = batches["decodes"] * pool.stages >= pool.settings.max_seqs * pool.ranks
    limits = batches["limit"]
    return np.where(slots_full & (limits == Limit.KV_POOL), Limit.REQUEST_SLOTS, limits)


def _trace_back_pressure(
    run: RunMetrics, admitted: _Admitted, waits: Waits, prefill_busy_ms: float
) -> None:
    """Requests in transit hold KV blocks in both pools, so a full pool may not be the cause."""
    rows = run.records.requests
    stalled_ms = waits.pop((Role.PREFILL, "link"))
    own_ms = sum(ms for (pool, _), ms in waits.items() if pool == Role.PREFILL)
    queue_ms, transfer_ms = admitted.split_ms["queue"] - own_ms, admitted.split_ms["transfer"]
    full = max(("request_slots", "kv_pool"), key=lambda limit: waits[Role.DECODE, limit])
    full_ms = waits.pop((Role.DECODE, "request_slots")) + waits.pop((Role.DECODE, "kv_pool"))
    wire_ms, link_busy_ms = _link_ms(run, admitted)
    waits[Role.DECODE, "link"] = min(max(waits[Role.DECODE, "link"], wire_ms), transfer_ms)
    if link_busy_ms > SATURATED * _span_ms(rows, admitted.among, "prefilled_ps", "transferred_ps"):
        waits[Role.DECODE, "link"] = transfer_ms + max(queue_ms, 0)
    elif prefill_busy_ms > SATURATED * _span_ms(
        rows, admitted.among, "scheduled_ps", "prefilled_ps"
    ):
        # Some engines reserve decode blocks before the prefill, and keep them while it queues.
        waits[Role.PREFILL, "compute"] = min(full_ms + stalled_ms, queue_ms)
        waits[Role.DECODE, full] = min(full_ms, transfer_ms)
    elif full_ms:
        waits[Role.DECODE, full] = full_ms + stalled_ms
    else:
        waits[Role.PREFILL, "kv_pool"] += stalled_ms


def _link_ms(run: RunMetrics, admitted: _Admitted) -> tuple[float, float]:
    """The mean time of a transfer that does not queue, and the busy time of the busier ports."""
    link, rows = run.cluster.link, run.records.requests
    assert link
    sent = admitted.among & (rows["prefilled_ps"] < rows["finish_ps"])
    size_bytes = link.bytes_per_token * float(run.workload.input_tokens.sum(where=sent))
    size_bytes += link.bytes_per_request * int(sent.sum())
    rates = {Role.PREFILL: link.send_bytes_per_s, Role.DECODE: link.receive_bytes_per_s}
    ports = {name: run.mean_serving(name) * run.pools[name].engine.ranks for name in rates}
    joint_rate = min(rates[name] * ports[name] for name in rates)
    wire_s = size_bytes / min(rates.values()) / admitted.requests
    return wire_s * 1e3, size_bytes / joint_rate * 1e3


def _span_ms(rows: Rows, among: Mask, start: str, end: str) -> float:
    """From the first request's `start` to the last one's `end`."""
    last_ps = rows[end].max(where=among, initial=0)
    return float(last_ps - rows[start].min(where=among, initial=last_ps)) / PS_PER_MS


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
            option, value = _replicas_flag(run, name, own)
            advice = f" or {own}tp. The GPUs prefill at full speed; larger steps would add little"
        case "front_end":
            option, value = _replicas_flag(run, name, own)
            advice = ". Each replica has its own front end"
        case "startup":
            option, value = f"{own}min-replicas", pool.scaling.min_replicas
            advice = f", or lower {own}startup-s (now {pool.scaling.startup_s:g})"
        case "request_slots":
            option, value = "--max-num-seqs", pool.max_num_seqs
        case "adapter_slots":
            assert pool.lora
            option, value = "--max-loras", pool.lora.max_loras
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


def _replicas_flag(run: RunMetrics, name: Role, own: str) -> tuple[str, int]:
    """The flag that gives a pool more replicas, and its value."""
    _, pool, ran = run.pools[name]
    if not pool.scaling:
        return f"{own}replicas", pool.replicas
    if fleet_sizes(ran.lifetimes, run.outcomes.end_ps)[1] >= pool.scaling.max_replicas:
        return f"{own}max-replicas", pool.scaling.max_replicas
    return f"{own}min-replicas", pool.scaling.min_replicas
