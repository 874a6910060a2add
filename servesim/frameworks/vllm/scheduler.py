"""What vLLM adds to `DecodeFirst` for pipeline stages and attention-DP ranks."""

from typing import ClassVar

from mypy_extensions import mypyc_attr

from servesim.engine.scheduler import DecodeFirst
from servesim.engine.settings import Settings
from servesim.engine.views import Rank


@mypyc_attr(allow_interpreted_subclasses=True)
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

    def load_of(self, rank: Rank) -> float:
        """A waiting request counts for more as the KV pool fills beyond half."""
        if not self._routes_by_kv_use:
            return super().load_of(rank)
        if not (waiting := len(rank.waiting)):
            return rank.placed
        return rank.placed + 6 * waiting * max(0.0, rank.kv_use() - 0.5)
