"""Which requests a cluster can never serve."""

from bisect import bisect_right

from servesim.engine.blocks import BlockRule
from servesim.engine.cluster import Cluster
from servesim.engine.cost import FOREVER
from servesim.engine.records import Rejection
from servesim.engine.settings import Settings


class LengthLimits:
    """A reply's last token is sampled but never fed back, so it needs no KV."""

    def __init__(self, cluster: Cluster) -> None:
        first, last = cluster.pools[0].settings, cluster.pools[-1].settings
        self._limits = [
            (Rejection.CONTEXT_LIMIT, first.max_model_len - 1, last.max_model_len),
            (Rejection.KV_POOL, _tokens_that_fit(first), _tokens_that_fit(last) + 1),
            (
                Rejection.TOKEN_BUDGET,
                FOREVER if first.chunked_prefill else first.token_budget,
                FOREVER,
            ),
        ]
        self.longest_prompt = min(prompt for _, prompt, _ in self._limits)
        self.longest_total = min(total for _, _, total in self._limits)

    def rejection(self, prompt: int, max_tokens: int) -> Rejection:
        if prompt < 1:
            return Rejection.NO_INPUT
        if max_tokens < 1:
            return Rejection.NO_OUTPUT
        for reason, longest_prompt, longest_total in self._limits:
            if prompt > longest_prompt or prompt + max_tokens > longest_total:
                return reason
        return Rejection.NONE


def _tokens_that_fit(settings: Settings) -> int:
    lengths = range(settings.max_model_len)
    return bisect_right(lengths, settings.num_blocks, key=BlockRule(settings).blocks) - 1
