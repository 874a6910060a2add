"""What a replica could carry if load came as an even flow, from its step cost alone.

With b requests decoding, b / output of them end in each step, and as many prompts must be
prefilled. That fixes the mean step, and so the TPOT and the rate. Real arrivals bunch, and a
percentile is worse than a mean, so a simulation carries less.
"""

from bisect import bisect_right
from dataclasses import replace
from math import ceil, inf, sqrt

from servesim.deployment.pool import CompiledPool
from servesim.engine import Batch, Role
from servesim.engine.blocks import BlockRule
from servesim.search.candidate import Capacity
from servesim.search.load import TypicalRequest

BUDGETS = (*(size << power for power in range(8) for size in (128, 192)), 32768, 65536)
"""The token budgets of one rank that a search tries."""

_LEAST_BATCH = 1e-3


class EvenLoad:
    """Batches are those of one attention-DP rank and one pipeline stage."""

    def __init__(self, pool: CompiledPool, lengths: TypicalRequest) -> None:
        self.pool, self.settings, self._lengths = pool, pool.settings(), lengths
        self._role, layout = pool.spec.role, pool.spec.layout
        self._ranks, self._stages = layout.attention_dp, layout.pp
        self._cached = lengths.reusable if self.settings.prefix_caching else 0
        self._fresh = max(1, lengths.prompt - self._cached)
        self._tpot_limit_s = lengths.tpot_limit_s if lengths.output > 1 else inf

    @property
    def fitting_requests(self) -> float:
        """How many typical requests the KV pool of a rank holds."""
        own_tokens = self._lengths.context - (self._cached if self._role is Role.SERVER else 0)
        return self.settings.num_blocks / BlockRule(self.settings).blocks(round(own_tokens))

    def capacity(self, budget: int | None = None) -> Capacity:
        lengths, settings = self._lengths, self.settings
        budget, batches_in_flight = budget or settings.token_budget, self._ranks * self._stages
        ttft_s, idle_ratio, usable = (0, 0, 1) if self._role is Role.DECODE else self._ttft(budget)
        if self._role is Role.PREFILL:
            tokens = min(budget, self._fresh * settings.max_seqs)
            step_s = self.step_s(0, tokens)
            rate = batches_in_flight * tokens / self._fresh / step_s / lengths.prompt_peak
            lifetime_s = min(lengths.ttft_limit_s, 2 * (ttft_s + step_s))
            return Capacity(rate, lifetime_s, idle_ratio, usable)
        lone_tpot_s = self.step_s(1) / settings.acceptance_length
        idle_ratio = max(idle_ratio, lone_tpot_s / self._tpot_limit_s)
        batch = max(self.batch(budget), min(1, lengths.output / 100))
        tpot_s = self._tpot_s(batch, max(budget, 2 * ceil(self._inflow(batch) + batch)))
        peak = lengths.output_peak
        if self._role is Role.SERVER:
            peak = (peak + lengths.prompt_peak) / 2
        rate = batches_in_flight * batch / (lengths.output * tpot_s) / peak
        return Capacity(rate, lengths.running_output * tpot_s + 2 * ttft_s, idle_ratio, usable)

    def batch(self, budget: int) -> float:
        """The largest mean batch that there is room for, and that meets the TPOT limit."""
        settings = self.settings
        low, high = _LEAST_BATCH, min(settings.max_seqs, max(1, self.fitting_requests))
        inflow = self._inflow(1) if self._role is Role.SERVER else 0
        high = min(high / self._stages, 0.999 * budget / (1 + settings.draft_tokens + inflow))
        if self._tpot_s(high, budget) <= self._tpot_limit_s:
            return high
        while high > 1.01 * low:
            middle = max(sqrt(low * high), high / 2)  # Far-off batches would need their own knots.
            meets = self._tpot_s(middle, budget) <= self._tpot_limit_s
            low, high = (middle, high) if meets else (low, middle)
        return low

    def smooth_budget(self) -> int:
        """The largest budget under which even a full step keeps the TPOT limit, or 0."""
        if self._tpot_limit_s == inf or not self.settings.chunked_prefill:
            return 0
        decodes = max(1, round(0.7 * self.batch(self.settings.token_budget)))
        limit_s = self._tpot_limit_s * self.settings.acceptance_length
        room = decodes * (1 + self.settings.draft_tokens)
        budgets = [size for size in BUDGETS if 2 * room <= size <= self.settings.token_budget]
        place = bisect_right(budgets, limit_s, key=lambda size: self.step_s(decodes, size - room))
        return budgets[place - 1] if place else 0

    def lone_ttft_s(self, tokens: float, budget: int) -> float:
        """In a pipeline, chunks follow each other a stage apart."""
        tokens = max(1, tokens)
        chunk, stages = min(tokens, budget), self._stages
        batches = [Batch(chunks=[(round(chunk), int(tokens - chunk) // 2)])]
        batches += [Batch() for _ in range(1, self._ranks)]
        return self.pool.cost.seconds(batches) * (tokens / chunk + stages - 1) / stages

    def step_s(self, decodes: int, tokens: float = 0, prefilling_ranks: int | None = None) -> float:
        """With so many prompt tokens on some ranks, or else on all."""
        context, fresh, tokens = round(self._lengths.context), round(self._fresh), ceil(tokens)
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
        busy = self._ranks if prefilling_ranks is None else prefilling_ranks
        return self.pool.cost.seconds([mixed] * busy + [decoding] * (self._ranks - busy))

    def _ttft(self, budget: int) -> tuple[float, float, float]:
        """A long prompt's TTFT alone, its ratio to the limit, and the load that the rest allows.

        By Kingman's formula, the wait at a load of r is r / (1 - r) times that at half load.
        """
        lengths = self._lengths
        lone = [(self.lone_ttft_s(tokens, budget), limit) for tokens, limit in lengths.ttft_limits]
        ttft_s, limit_s = max(lone, key=lambda pair: pair[0] / pair[1])
        usual_s = self.lone_ttft_s(self._fresh, budget)
        half_load_wait_s = usual_s / self._stages * lengths.wait_factor
        room_s = max(limit_s - (ttft_s + usual_s) / 2, usual_s / 20)
        return ttft_s, ttft_s / limit_s, 1 / (1 + half_load_wait_s / room_s)

    def _inflow(self, batch: float) -> float:
        """Prompt tokens per step."""
        return batch * self.settings.acceptance_length / self._lengths.output * self._fresh

    def _tpot_s(self, batch: float, budget: int) -> float:
        settings, ranks, decodes = self.settings, self._ranks, max(1, round(batch))
        step_s = self.step_s(decodes)
        if self._role is Role.SERVER:
            inflow, room = self._inflow(batch), budget - batch * (1 + settings.draft_tokens)
            tokens = max(inflow, min(self._fresh, room))
            # A prefill on any rank holds up all of them.
            on_one = inflow / tokens
            on_any = 1 - (1 - on_one) ** ranks
            mixed_s = self.step_s(decodes, tokens, round(ranks * on_one / on_any))
            step_s += on_any * (mixed_s - step_s)
        return step_s / settings.acceptance_length
