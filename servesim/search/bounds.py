"""What a replica could carry if load came as an even flow, from its step cost alone.

With b requests decoding, b / output of them end in each step, and as many prompts must be
prefilled. That fixes the mean step, and so the TPOT and the rate. Real arrivals bunch, and a
percentile is worse than a mean, so a simulation carries less.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, inf, sqrt

from servesim.engine import PS_PER_S, Batch, Pool, Role
from servesim.engine.blocks import BlockRule
from servesim.options.base import MAX_TOKENS
from servesim.options.server import MAX_SEQS
from servesim.search.candidate import Capacity, PoolChoice
from servesim.search.load import TypicalRequest

_TOKEN_BUDGETS = {Role.SERVER: (512, 2048, 4096, 16384), Role.PREFILL: (2048, 16384)}
_LEAST_BATCH = 1e-3


def tuned(pool: PoolChoice, role: Role, even: "EvenLoad") -> Iterator[PoolChoice]:
    """`pool` under each set of batch limits worth a try, starting with the framework's own."""
    settings, given, shares = even.pool.settings, pool.spec.given, pool.spec.limit_shares
    pinned = given.max_num_batched_tokens or role is Role.DECODE
    for budget in [settings.token_budget] if pinned else even.token_budgets(role):
        if budget != settings.token_budget:
            spec = pool.spec.tuned(max_num_batched_tokens=min(budget * shares, MAX_TOKENS))
            pool = replace(pool, spec=spec, has_own_budget=True)
        yield replace(pool, capacity=even.capacity(role, budget, settings.max_seqs))
        if role is Role.PREFILL or given.max_num_seqs:
            continue
        # Capping the slots where TPOT reaches its limit turns a burst into a queue. Raising them
        # lets the batch grow where the framework's own cap is what stops it.
        batch, bottleneck = even.batch(role, budget, MAX_SEQS)
        seqs = int(batch * even.pool.stages * (0.98 if bottleneck == "TPOT" else 1.25))
        if seqs > settings.max_seqs or (bottleneck == "TPOT" and 4 <= seqs < settings.max_seqs):
            seqs = min(seqs, budget // (1 + settings.draft_tokens))
            spec = pool.spec.tuned(max_num_seqs=min(seqs * shares, MAX_SEQS))
            capacity = even.capacity(role, budget, seqs)
            yield replace(pool, spec=spec, has_own_slots=True, capacity=capacity)


@dataclass(frozen=True)
class EvenLoad:
    """Batches are those of one attention-DP rank and one pipeline stage."""

    pool: Pool
    lengths: TypicalRequest
    ttft_s: float
    tpot_s: float

    def token_budgets(self, role: Role) -> list[int]:
        own = self.pool.settings.token_budget
        if not self.pool.settings.chunked_prefill:
            whole = ceil(self.lengths.longest_prompt / 1024 + 1) * 1024
            return list(dict.fromkeys([own, whole, 2 * max(own, whole)]))
        # A step that alone outlasts the TTFT limit is never filled, so more room changes nothing.
        filled = self._step_s(0, own, self.pool.ranks) < self.ttft_s
        return [own, *(b for b in _TOKEN_BUDGETS[role] if b < own or (b > own and filled))]

    def capacity(self, role: Role, budget: int, max_seqs: int) -> Capacity:
        lengths, pool = self.lengths, self.pool
        batches_in_flight, ttft_s = pool.ranks * pool.stages, self._lone_ttft_s(budget)
        if role == Role.PREFILL:
            tokens = min(budget, self._fresh * max_seqs)
            step_s = self._step_s(0, tokens, pool.ranks)
            rate = batches_in_flight * tokens / self._fresh / step_s
            return Capacity(rate, min(self.ttft_s, 2 * (ttft_s + step_s)), ttft_s / self.ttft_s)
        if role == Role.DECODE:
            ttft_s = 0
        tpot_s = self._step_s(1) / pool.settings.acceptance_length
        idle_ratio = max(ttft_s / self.ttft_s, tpot_s / self._tpot_limit_s)
        batch = max(self.batch(role, budget, max_seqs)[0], min(1, lengths.output / 100))
        tpot_s = self._tpot_s(role, batch, max(budget, 2 * ceil(self._inflow(batch) + batch)))
        lifetime_s = lengths.running_output * tpot_s + 2 * ttft_s
        return Capacity(
            batches_in_flight * batch / (lengths.output * tpot_s), lifetime_s, idle_ratio
        )

    def batch(self, role: Role, budget: int, max_seqs: int) -> tuple[float, str]:
        """The largest mean batch, and what stops a larger."""
        settings = self.pool.settings
        own_tokens = self.lengths.context - (self._cached if role == Role.SERVER else 0)
        fitting = settings.num_blocks / BlockRule(settings).blocks(round(own_tokens))
        low, high = _LEAST_BATCH, min(max_seqs, max(1, fitting)) / self.pool.stages
        inflow = self._inflow(1) if role == Role.SERVER else 0
        high = min(high, 0.999 * budget / (1 + settings.draft_tokens + inflow))
        if self._tpot_s(role, high, budget) <= self._tpot_limit_s:
            return high, "room"
        while high > 1.01 * low:
            middle = sqrt(low * high)
            meets = self._tpot_s(role, middle, budget) <= self._tpot_limit_s
            low, high = (middle, high) if meets else (low, middle)
        return low, "TPOT"

    @property
    def _cached(self) -> float:
        return self.lengths.reusable if self.pool.settings.prefix_caching else 0

    @property
    def _fresh(self) -> float:
        return max(1, self.lengths.prompt - self._cached)

    @property
    def _tpot_limit_s(self) -> float:
        return self.tpot_s if self.lengths.output > 1 else inf

    def _inflow(self, batch: float) -> float:
        """Prompt tokens per step."""
        return batch * self.pool.settings.acceptance_length / self.lengths.output * self._fresh

    def _tpot_s(self, role: Role, batch: float, budget: int) -> float:
        settings, ranks, decodes = self.pool.settings, self.pool.ranks, max(1, round(batch))
        step_s = self._step_s(decodes)
        if role == Role.SERVER:
            inflow, room = self._inflow(batch), budget - batch * (1 + settings.draft_tokens)
            tokens = max(inflow, min(self._fresh, room))
            # A prefill on any rank holds up all of them.
            on_one = inflow / tokens
            on_any = 1 - (1 - on_one) ** ranks
            mixed_s = self._step_s(decodes, tokens, round(ranks * on_one / on_any))
            step_s += on_any * (mixed_s - step_s)
        return step_s / settings.acceptance_length

    def _lone_ttft_s(self, budget: int) -> float:
        """In a pipeline, chunks follow each other a stage apart."""
        tokens = max(1, self.lengths.limit_prompt)
        chunk, stages = min(tokens, budget), self.pool.stages
        batches = [Batch(chunks=[(round(chunk), int(tokens - chunk) // 2)])]
        batches += [Batch() for _ in range(1, self.pool.ranks)]
        return self._seconds(batches) * (tokens / chunk + stages - 1) / stages

    def _step_s(self, decodes: int, tokens: float = 0, prefilling_ranks: int = 0) -> float:
        context, fresh, tokens = round(self.lengths.context), round(self._fresh), ceil(tokens)
        spans = [
            decodes * min(context, span.tokens // (1 + (span.kind == "chunked")))
            for span in self.pool.cost.spans
        ]
        whole, rest = divmod(tokens, fresh)
        chunks = [(fresh, int(self._cached))] * whole
        if rest:
            chunks.append((rest, int(self._cached) + (fresh - rest) // 2))
        decoding = Batch(decodes, decodes * context, spans, [0] * len(spans))
        mixed = replace(decoding, chunks=chunks, prefills_done=whole)
        idle_ranks = self.pool.ranks - prefilling_ranks
        return self._seconds([mixed] * prefilling_ranks + [decoding] * idle_ranks)

    def _seconds(self, batches: list[Batch]) -> float:
        return sum(self.pool.cost.stage_lines(batches)[0]) / PS_PER_S
