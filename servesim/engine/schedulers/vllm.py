"""vLLM 0.19: decodes first, then prompts in order of arrival, in one token budget."""

from servesim.engine.rank import Rank
from servesim.engine.records import Limit
from servesim.engine.schedulers.base import Scheduler


class Vllm(Scheduler):
    allows_skipping = True

    def schedule(self, rank: Rank) -> Limit | None:
        budget = self.budget_for_prompts(rank)
        if rank.prefilling and budget > 0:
            budget -= rank.prefill(rank.prefilling[0], budget)
        while rank.waiting:
            if budget <= 0:
                return Limit.TOKEN_BUDGET
            if rank.running >= rank.max_running:
                return Limit.REQUEST_SLOTS
            request = rank.waiting[0]
            tokens, blocks = rank.kv.quote(request)
            if blocks > rank.kv.free:  # the whole prompt must fit, not only this chunk
                return Limit.KV_POOL
            # A recompute may outgrow the budget, so it is chunked whatever the setting.
            if tokens > budget and not (self.settings.chunked_prefill or request.preemptions):
                return Limit.TOKEN_BUDGET
            budget -= rank.prefill(request, budget)
        return None
