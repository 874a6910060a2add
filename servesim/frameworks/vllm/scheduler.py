"""What vLLM adds to `DecodeFirst` for pipeline stages and attention-DP ranks."""

from collections.abc import Sequence
from typing import ClassVar

from servesim.engine import DecodeFirst, Rank, Request, Settings


class VllmScheduler(DecodeFirst):
    allows_skipping: ClassVar[bool] = True

    def __init__(
        self, settings: Settings, stages: int, least_chunk: int, routes_by_kv_use: bool
    ) -> None:
        super().__init__(settings)
        self._stages, self._least_chunk = stages, least_chunk
        self._routes_by_kv_use = routes_by_kv_use

    def budget_for_prompts(self, rank: Rank) -> int:
        """A light backlog of prompts is cut into a chunk for each stage."""
        budget = super().budget_for_prompts(rank)
        if budget <= self._least_chunk:
            return budget
        backlog = sum(request.tokens - request.computed for request in rank.prefilling)
        for request in rank.waiting:
            if backlog >= budget * self._stages:
                break
            backlog += rank.kv.quote(request)[0]
        return min(budget, max(self._least_chunk, -(-backlog // self._stages)))

    def place(self, arrivals: Sequence[Request], ranks: Sequence[Rank]) -> None:
        if not self._routes_by_kv_use:
            super().place(arrivals, ranks)
            return
        for request in arrivals:
            loads = [self._load(rank) for rank in ranks]
            ranks[loads.index(min(loads))].enqueue(request)

    def _load(self, rank: Rank) -> float:
        """A waiting request counts for more as the KV pool fills beyond half."""
        waiting = len(rank.waiting)
        if not waiting:
            return rank.placed
        # Counted from the contexts, as `kv.free` lags while steps are skipped.
        held = sum(rank.kv.rule.blocks(int(rank.context(each))) for each in rank.decoding())
        kv_use = min(1.0, held / self.settings.num_blocks)
        return rank.placed + 6 * waiting * max(0.0, kv_use - 0.5)
