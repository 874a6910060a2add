"""The settings from which an expert would start to tune a pool, chosen by the step cost alone."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from math import ceil
from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.options.server import PREFILL
from servesim.search.bounds import EvenLoad
from servesim.search.candidate import Candidate, PoolChoice
from servesim.search.settings import (
    STREAM_INTERVAL,
    graph_cap,
    with_budget,
    with_graphs_for,
    with_slots,
)
from servesim.search.trials import Trials

_WORTH_A_FLAG = 1.03
_MOST_SLOTS = 1024
_SPARE_SLOTS = 1.5
_PREFILL_BUDGETS = (512, 1024, 2048, 4096, 8192, 16384, 32768)


def started(trials: Trials, alone: Candidate) -> PoolChoice:
    """A candidate's only pool, with its starting settings and its capacity under them."""
    candidate = alone.tuned(**dict(_needed(trials, alone)))
    if alone.last.spec.role is Role.PREFILL:
        candidate, even = _for_prefill(trials, candidate)
        capacity = even.capacity()
        budget = even.pool.spec.max_num_batched_tokens
        candidate = candidate.tuned(max_num_batched_tokens=None)
        # Left unsaid, it would follow the decode pool's.
        candidate = candidate.tuned(**{PREFILL + "max_num_batched_tokens": budget})
    else:
        candidate, even = _with_room(trials, candidate)
        candidate, even = _with_switches(trials, candidate, even)
        capacity = even.capacity()
        candidate = _with_enough_room(alone, candidate, even)
        if alone.last.spec.role is Role.SERVER and (budget := even.smooth_budget()):
            smooth, capacity = even.capacity(budget), replace(capacity, smooth_budget=budget)
            if smooth.rate > 0.85 * capacity.rate and smooth.idle_ratio < 0.8:
                candidate = _if_it_runs(trials, with_budget(candidate, budget)) or candidate
    return replace(alone.last, start=candidate.chosen, capacity=capacity)


def _needed(trials: Trials, alone: Candidate) -> Iterator[tuple[str, Any]]:
    spec, lengths = alone.spec.pools[0], trials.load.lengths
    if not spec.chunked_prefill and spec.role is not Role.DECODE:
        if spec.given.enable_chunked_prefill is None:
            yield "enable_chunked_prefill", True
        elif lengths.longest_prompt > spec.token_budget:
            tokens = ceil(lengths.longest_prompt / 1024 + 1) * 1024
            yield "max_num_batched_tokens", tokens * spec.limit_shares
    ep = spec.layout.ep
    if ep > spec.gpu.gpus_per_node or any(block.experts % ep for block in spec.experts.routed):
        yield "enable_eplb", True
    if trials.load.has_priorities:
        yield "scheduling_policy", "priority"
    if lengths.shares_prefixes:
        yield "router", "prefix-aware"
    elif lengths.is_uneven or trials.load.users:
        yield "router", "least-loaded"


def _for_prefill(trials: Trials, candidate: Candidate) -> tuple[Candidate, EvenLoad]:
    """The smallest budget that is about as good as any. A small one fills a pipeline sooner."""
    even, lengths = _even(trials, candidate), trials.load.lengths
    least = 0 if even.settings.chunked_prefill else lengths.longest_prompt
    is_free = candidate.last.spec.given.max_num_batched_tokens is None
    best, best_rate = None, 0.0
    for budget in _PREFILL_BUDGETS if is_free else ():
        if budget >= least:
            if best and 2 * even.step_s(0, budget) > lengths.ttft_limit_s:
                break
            if (rate := even.capacity(budget).likely_rate) < best_rate:
                break
            if rate > 1.01 * best_rate:
                best, best_rate = budget, rate
    if best and (other := _if_it_runs(trials, with_budget(candidate, best))):
        return other, _even(trials, other)
    return candidate, even


def _with_room(trials: Trials, candidate: Candidate) -> tuple[Candidate, EvenLoad]:
    """With slots and graphs for as many requests as the KV pool holds."""
    even = _even(trials, candidate)
    stages = even.pool.spec.layout.pp
    wanted = ceil(min(_SPARE_SLOTS * even.fitting_requests, _MOST_SLOTS * stages))
    while wanted > _room(even):
        if other := _if_it_runs(trials, _room_for(candidate, wanted)):
            return other, _even(trials, other)
        wanted //= 2
    return candidate, even


def _with_enough_room(alone: Candidate, roomy: Candidate, even: EvenLoad) -> Candidate:
    """With no more room than the batch that the TPOT limit allows may need."""
    wanted = ceil(_SPARE_SLOTS * even.batch(even.settings.token_budget) * alone.last.spec.layout.pp)
    if wanted >= _room(even):
        return roomy
    own = roomy.tuned(max_num_seqs=None, graph_max_batch=None)
    if roomy.last.spec.role is Role.DECODE:
        own = own.tuned(max_num_batched_tokens=None)
    return _room_for(own, wanted)


def _room(even: EvenLoad) -> int:
    """The running requests that have slots and, if any do, graphs."""
    spec = even.pool.spec
    if not spec.graphs.pads:
        return 1
    return min(spec.max_seqs, graph_cap(spec) * spec.layout.pp or spec.max_seqs)


def _room_for(candidate: Candidate, requests: int) -> Candidate:
    spec = candidate.spec.pools[-1]
    step = 1 << max(3, requests.bit_length() - 2)
    requests += -requests % step
    if requests > spec.max_seqs:
        return with_slots(candidate, requests)
    return with_graphs_for(candidate, ceil(requests / spec.layout.pp))


def _with_switches(
    trials: Trials, candidate: Candidate, even: EvenLoad
) -> tuple[Candidate, EvenLoad]:
    """With those that can change which layout is best."""
    spec, budget = even.pool.spec, even.settings.token_budget
    batch = even.batch(budget)
    switches: list[dict[str, Any]] = []
    if spec.experts.is_wide and spec.layout.ep >= 8 and batch >= 32:
        switches.append({"batch_overlap": True})
    if spec.model.has_mla and spec.layout.tp > 1 and batch > 0.9 * even.fitting_requests:
        switches.append({"dcp": spec.layout.tp})
    if even.step_s(max(1, round(batch))) < 1.1e-6 * even.pool.constants.stream_us * batch:
        switches.append({"stream_interval": STREAM_INTERVAL})
    for switch in switches:
        other = _if_it_runs(trials, candidate.tuned(**switch))
        if other and other.spec != candidate.spec:
            other_even = _even(trials, other)
            if other_even.capacity().rate > _WORTH_A_FLAG * even.capacity().rate:
                candidate, even = other, other_even
    return candidate, even


def _even(trials: Trials, candidate: Candidate) -> EvenLoad:
    return trials.even_loads(candidate)[0]


def _if_it_runs(trials: Trials, candidate: Candidate) -> Candidate | None:
    with suppress(InputError):
        trials.even_loads(candidate)
        return candidate
    return None
