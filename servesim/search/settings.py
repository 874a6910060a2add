"""The settings that a search tunes, none of which changes what the model writes.

For each there is a function that takes a failed run, and yields the candidates that might pass it.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import ceil
from typing import Any

from servesim.engine import Limit, Role
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.options.base import MAX_TOKENS
from servesim.options.server import MAX_SEQS, PREFILL
from servesim.search.bounds import BUDGETS, EvenLoad
from servesim.search.candidate import Candidate
from servesim.search.trials import Trial, Trials
from servesim.search.verdict import Usage
from servesim.units import GIB

STREAM_INTERVAL = 8
MOST_DRAFT_TOKENS = 5

_NOTABLE_GAIN = 1.015
_MOST_MEMORY_FRACTION, _MEMORY_STEPS = 0.95, (0.05, 0.025)
_LEAST_UNUSED_BYTES = 2 * GIB

Setting = Callable[[Trials, Trial], Iterator[Candidate]]


def graph_cap(spec: PoolSpec) -> int:
    """The most decodes in a step that runs as one graph."""
    return max(spec.graphs.whole, default=0) // (1 + spec.draft_tokens)


def with_slots(candidate: Candidate, slots: int) -> Candidate:
    """With so many on each rank of the pool that decodes, and the graphs and budget they need."""
    spec = candidate.spec.pools[-1]
    batch = ceil(slots / spec.layout.pp)
    asked = min(max(1, round(slots * spec.max_num_seqs / spec.max_seqs)), MAX_SEQS)
    candidate = candidate.tuned(max_num_seqs=asked)
    if dict(candidate.chosen).get("graph_max_batch", 0) <= graph_cap(spec):
        candidate = candidate.tuned(graph_max_batch=None)
    return with_budgets_for_slots(with_graphs_for(candidate, batch))


def with_graphs_for(candidate: Candidate, batch: int) -> Candidate:
    """With a graph for every batch of decodes up to this one, if it has graphs at all."""
    spec = candidate.spec.pools[-1]
    lacks_some = 0 < graph_cap(spec) < batch or not spec.graphs.pads
    return candidate.tuned(graph_max_batch=batch) if lacks_some else candidate


def with_budgets_for_slots(candidate: Candidate) -> Candidate:
    """Both pools have the same slots, and some engines need a token of the budget for each."""
    for at, spec in enumerate(candidate.spec.pools):
        tokens = spec.max_seqs * (1 + spec.draft_tokens * (spec.role is not Role.PREFILL))
        if spec.given.max_num_seqs and spec.limit_shares == 1 and tokens > spec.token_budget:
            candidate = with_budget(candidate, tokens + -tokens % 256, at)
    return candidate


def with_budget(candidate: Candidate, budget: int, at: int = -1) -> Candidate:
    """With so many tokens in a step on each rank of one pool."""
    spec = candidate.spec.pools[at]
    is_first_of_two = spec.role is Role.PREFILL and candidate.is_disaggregated
    name = (PREFILL if is_first_of_two else "") + "max_num_batched_tokens"
    tuned = candidate.tuned(**{name: min(budget * spec.limit_shares, MAX_TOKENS)})
    slots = dict(candidate.chosen).get("max_num_seqs", 0) // spec.limit_shares
    if spec.role is Role.SERVER and slots > budget:
        return tuned.tuned(max_num_seqs=budget * spec.limit_shares)
    return tuned


def token_budget(_trials: Trials, run: Trial) -> Iterator[Candidate]:
    """Of the pool that prefills. Short steps keep TPOT even, and long ones prefill faster."""
    candidate, usage = run.candidate, run.usage[0]
    own = candidate.spec.pools[0].token_budget
    lower = [size for size in BUDGETS if usage.usual_batch < size < own][::-1]
    higher = [size for size in BUDGETS if size > own and Limit.TOKEN_BUDGET in usage.limits]
    if run.verdict.bottleneck == "TPOT" and not candidate.is_disaggregated:
        smooth = candidate.last.capacity.smooth_budget
        budgets = [smooth, *lower[:2], *lower[3:4], *higher[:2], *higher[5:6]]
    else:
        budgets = [*higher[:2], *higher[3:4], *lower[1:2], *lower[3:4]]
    yield from (with_budget(candidate, budget, 0) for budget in budgets if budget)


def slots(_trials: Trials, run: Trial) -> Iterator[Candidate]:
    """A cap turns a batch that is too slow into a queue."""
    candidate, usage, tpot = run.candidate, run.usage[-1], run.verdict.tpot
    spec = candidate.spec.pools[-1]
    own, stages = spec.max_seqs, spec.layout.pp
    is_full = usage.peak_batch * stages >= own or Limit.REQUEST_SLOTS in usage.limits
    counts: list[float] = []
    if tpot > 1:
        batch = min(own, usage.usual_batch * stages) / tpot**1.3
        counts = [min(batch, own - 1), 0.92 * batch, min(1.08 * batch, 0.99 * own)]
        if not is_full:  # Under a cap the batch is always near it, so it must be lower.
            counts += [0.84 * batch, 0.76 * batch]
    elif is_full:
        counts = [min(own / max(tpot, 0.5) ** 1.3, 2 * own) + 1, 1.04 * own + 1]
    if is_full:
        counts.append(2 * own)
    if 0 < graph_cap(spec) < usage.peak_batch:
        counts.append(graph_cap(spec) * stages)
    if spec.given.max_num_seqs is None or "max_num_seqs" in dict(candidate.chosen):
        yield from (with_slots(candidate, max(1, int(count))) for count in counts)


def split(trials: Trials, run: Trial) -> Iterator[Candidate]:
    """Of the GPUs between the two pools."""
    yield from trials.sizing.rebalanced(run.candidate, run.level)


def router(trials: Trials, run: Trial) -> Iterator[Candidate]:
    by_prefix = ("prefix-aware", "prefix-estimated") if trials.load.lengths.shares_prefixes else ()
    by_session = ("session",) if trials.load.lengths.turns > 1 else ()
    yield from (
        run.candidate.tuned(router=name) for name in (None, "least-loaded", *by_prefix, *by_session)
    )


def scheduling(trials: Trials, run: Trial) -> Iterator[Candidate]:
    """When prompts are taken in, and how they are cut and cached."""
    first, lengths = run.candidate.spec.pools[0], trials.load.lengths
    choices = [*first.scheduling_choices]
    if trials.load.has_priorities:
        choices.append({"scheduling_policy": None if first.by_priority else "priority"})
    if lengths.longest_prompt <= first.token_budget or not first.chunked_prefill:
        chunks = not first.chunked_prefill
        choices.append(
            {"enable_chunked_prefill": None if chunks is first.defaults.chunked_prefill else chunks}
        )
    if first.prefix_caching is not lengths.shares_prefixes and first.model.has_state:
        choices.append({"enable_prefix_caching": lengths.shares_prefixes})
    yield from (run.candidate.tuned(**choice) for choice in choices)


def memory(trials: Trials, run: Trial) -> Iterator[Candidate]:
    """A little more for the KV pool, if as much as the activations take is still left over."""
    if not (trials.load.lengths.shares_prefixes or Limit.KV_POOL in run.usage[-1].limits):
        return
    own = run.candidate.tuned(gpu_memory_utilization=None).spec.pools[-1].memory_fraction
    for step in _MEMORY_STEPS if own < _MOST_MEMORY_FRACTION else ():
        fraction = round(min(own + step, _MOST_MEMORY_FRACTION), 2)
        with suppress(InputError):
            other = run.candidate.tuned(gpu_memory_utilization=fraction)
            plans = [pool.memory for pool in trials.deployment(other).pools]
            if all(plan.unused >= max(_LEAST_UNUSED_BYTES, plan.activations) for plan in plans):
                yield other
                return


def kernels(trials: Trials, run: Trial) -> Iterator[Candidate]:
    """Those changes to a step's kernels and graphs that speed up some of the run's steps."""
    own = _rates(trials, run.candidate, run.usage)
    for choice in _kernel_choices(run):
        with suppress(InputError):
            other = with_budgets_for_slots(run.candidate.tuned(**choice))
            if other.spec != run.candidate.spec:
                pairs = zip(_rates(trials, other, run.usage), own, strict=True)
                if any(new > _NOTABLE_GAIN * old for new, old in pairs):
                    yield other


def _kernel_choices(run: Trial) -> Iterator[dict[str, Any]]:
    candidate, usage = run.candidate, run.usage[-1]
    pools, chosen = candidate.spec.pools, dict(candidate.chosen)
    last = pools[-1]
    if drafts := chosen.get("draft_tokens"):
        counts = (drafts + 1, drafts - 1)
        yield from ({"draft_tokens": n} for n in counts if 1 <= n <= MOST_DRAFT_TOKENS)
    batches = [batch + -batch % 8 for batch in (usage.peak_batch, usage.usual_batch)]
    for batch in (None, *batches, min(last.token_budget // (1 + last.draft_tokens), 2048)):
        yield {"graph_max_batch": batch}
    for name in ("enable_eplb", "batch_overlap"):
        yield {name: None if chosen.get(name) else True}
    for name in ("dp_dense_layers", "dp_lm_head"):
        yield {name: None if name in chosen else False}
    if chosen.get("enable_eplb"):
        spare = last.experts.redundant_experts + last.layout.ep
        yield {"redundant_experts": None if "redundant_experts" in chosen else spare}
    for pool, prefix in zip(pools, (PREFILL, "")[-len(pools) :], strict=True):
        if pool.layout.ep > 1:
            yield from ({prefix + "all2all_backend": name} for name in _backends(pool))
    yield {"stream_interval": STREAM_INTERVAL}
    yield {"async_scheduling": None if last.overlap else True}
    for size in (None, 2, last.layout.tp):
        yield {"dcp": size}
    yield {"pcp": None if "pcp" in chosen else pools[0].layout.tp}


def _backends(pool: PoolSpec) -> list[str]:
    """One for each kind of kernel, among those for this make of GPU."""
    experts, is_amd = pool.experts, pool.gpu.vendor == "amd"
    by_kernels = {experts.all_to_alls.get(experts.backend): experts.backend}
    by_kernels.setdefault(None, experts.no_all_to_all)
    if pool.gpu.link_among(2).reduces or is_amd:
        for name, each in experts.all_to_alls.items():
            if name.startswith("mori") is is_amd:
                by_kernels.setdefault(each, name)
    return [name for name in by_kernels.values() if name != experts.backend]


def _rates(trials: Trials, candidate: Candidate, usage: tuple[Usage, ...]) -> list[float]:
    """How fast some typical steps of each pool go, and what a KV pool that was full holds."""
    evens = trials.even_loads(candidate)
    return [rate for pair in zip(evens, usage, strict=True) for rate in _pool_rates(trials, *pair)]


def _pool_rates(trials: Trials, even: EvenLoad, usage: Usage) -> Iterator[float]:
    role, lengths = even.pool.spec.role, trials.load.lengths
    if role is not Role.PREFILL:
        for batch in (usage.usual_batch, usage.peak_batch):
            yield even.settings.acceptance_length / even.step_s(batch)
        yield even.fitting_requests if Limit.KV_POOL in usage.limits else 0
    if role is not Role.DECODE:
        tokens = min(even.settings.token_budget, max(1, lengths.prompt - lengths.reusable))
        yield tokens / even.step_s(usage.usual_batch if role is Role.SERVER else 0, tokens)


FIRST_SETTINGS: tuple[Setting, ...] = (split, token_budget, slots)
"""Those that a layout needs for a fair trial."""
SETTINGS: tuple[Setting, ...] = (*FIRST_SETTINGS, router, kernels, scheduling, memory)
