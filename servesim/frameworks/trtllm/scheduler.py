"""TensorRT-LLM's scheduler: decodes first, and no request starts unless it is sure to finish."""

from collections.abc import Sequence
from typing import ClassVar

from mypy_extensions import mypyc_attr

from servesim.engine.records import Limit
from servesim.engine.scheduler import Scheduler
from servesim.engine.settings import Settings
from servesim.engine.views import Rank, Request

Chunks = list[tuple[Request, int]]


@mypyc_attr(allow_interpreted_subclasses=True)
class TrtLlmScheduler(Scheduler):
    allows_skipping: ClassVar[bool] = True
    samples_first_token: ClassVar[bool] = False

    def __init__(
        self,
        settings: Settings,
        batch_wait_steps: int = 0,
        batch_wait_ratio: float = 0.0,
        dp_balance_timeout: int | None = None,
        dp_balance_wait: int = 10,
    ) -> None:
        super().__init__(settings)
        self._batch_wait_steps, self._batch_wait_ratio = batch_wait_steps, batch_wait_ratio
        self._dp_balance_timeout, self._dp_balance_wait = dp_balance_timeout, dp_balance_wait
        self._gathering_since: int | None = None
        self._unbalanced_since = 0

    def schedule(self, rank: Rank) -> Limit | None:
        chunks, limit = self._choose(rank)
        for request, tokens in chunks:
            rank.prefill(request, tokens)
        return limit

    def plan(self, ranks: Sequence[Rank], step: int) -> int:
        if self.settings.by_priority:
            # Priorities only order the requests for which the list of active ones has no room.
            for rank in ranks:
                rank.fix_order(self.settings.max_seqs - rank.running)
        if len(ranks) == 1 and self._batch_wait_steps:
            period = self._batch_wait_steps
            wait = self._batch_wait(ranks[0], step)
        elif len(ranks) > 1 and self._dp_balance_timeout is not None:
            period = max(self._dp_balance_timeout, 1)
            wait = self._balance_wait(ranks, step, period)
        else:
            return super().plan(ranks, step)
        if not wait:
            super().plan(ranks, step)
            return period
        for rank in ranks:
            rank.limit = rank.limit or Limit.BATCH_WAIT
        return wait

    def _choose(self, rank: Rank) -> tuple[Chunks, Limit | None]:
        """The chunks that could run now, and what holds the next request back."""
        kv, budget, chunks = rank.kv, self.budget_for_prompts(rank), []
        for request in rank.prefilling:
            if tokens := self._cut(request.tokens - request.computed, budget):
                chunks.append((request, tokens))
                budget -= tokens
        slots, unpromised = rank.max_running - rank.running, kv.unpromised
        for request in rank.waiting:
            tokens, blocks = kv.quote(request)
            slots -= 1
            unpromised -= blocks + kv.growth(request)
            if slots < 0:
                return chunks, Limit.REQUEST_SLOTS
            if unpromised < 0:
                return chunks, Limit.KV_POOL
            if not (tokens := self._cut(tokens, budget)):
                return chunks, Limit.TOKEN_BUDGET
            chunks.append((request, tokens))
            budget -= tokens
        return chunks, None

    def _cut(self, tokens: int, budget: int) -> int:
        """The whole prompt if it fits, else whole blocks if chunking is on."""
        if tokens <= budget:
            return tokens
        if budget <= 0 or not self.settings.chunked_prefill:
            return 0
        return budget - budget % min(self.settings.block_size, self.settings.token_budget)

    def _batch_wait(self, rank: Rank, step: int) -> int:
        """Steps for which to withhold prompts, in the hope of a fuller batch."""
        chunks, _ = self._choose(rank)
        if not chunks:
            return 0
        tokens = len(rank.decoding()) * self.decode_tokens + sum(r.prompt for r, _ in chunks)
        if rank.decoding() and tokens < self._batch_wait_ratio * self.settings.token_budget:
            return self._gather(step, self._batch_wait_steps)
        self._gathering_since = None
        return 0

    def _balance_wait(self, ranks: Sequence[Rank], step: int, timeout: int) -> int:
        """Steps for which to withhold prompts, so that all ranks prefill together."""
        if not all(rank.decoding() for rank in ranks):
            self._gathering_since, self._unbalanced_since = None, step + 1
            return 0
        if all(rank.waiting or rank.prefilling for rank in ranks) and all(
            self._choose(rank)[0] for rank in ranks
        ):
            wait = self._gather(step, self._dp_balance_wait)
            self._unbalanced_since = step + 1
            # An eviction can push a withheld prompt over the budget, so a cache needs watching.
            return min(wait, 1) if any(rank.kv.caches for rank in ranks) else wait
        # The counter also runs, and wraps round, while no prompt is pending.
        self._gathering_since = None
        return (self._unbalanced_since - step - 1) % timeout

    def _gather(self, step: int, steps: int) -> int:
        if self._gathering_since is None:
            self._gathering_since = step
        wait = max(self._gathering_since + steps - step, 0)
        if not wait:
            self._gathering_since = None
        return wait

    def place(self, arrivals: Sequence[Request], ranks: Sequence[Rank]) -> None:
        """Even out request counts, giving the longest prompt to the rank with fewest tokens."""
        counts = {rank: rank.placed for rank in ranks}
        share = max(-(-(sum(counts.values()) + len(arrivals)) // len(ranks)), *counts.values())
        for request in sorted(arrivals, key=lambda request: -request.prompt):
            below = (rank for rank in ranks if counts[rank] < share)
            chosen = min(below, key=lambda rank: rank.prompt_tokens)
            chosen.enqueue(request)
            counts[chosen] += 1

    def refuses_transfer(self, rank: Rank, request: Request) -> Limit | None:
        if rank.running + rank.transferring >= rank.max_running:
            return Limit.REQUEST_SLOTS
        blocks = rank.kv.quote(request)[1] + rank.kv.growth(request)
        return Limit.KV_POOL if blocks > rank.kv.unpromised else None
