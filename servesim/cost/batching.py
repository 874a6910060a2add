"""The work of a step that follows its tokens, run as one batch or as two that overlap."""

from collections.abc import Iterator

from servesim.cost.curves import Price
from servesim.cost.memo import Curve
from servesim.cost.stage import OpCall, Stage
from servesim.ops import ExpertAllToAll


class Batching:
    """With two `microbatches`, each kernel runs twice on half of the tokens.

    The all-to-all of one half then runs during the other's kernels, so it has a curve of its own.
    """

    def __init__(self, stage: Stage, price: Price, decodes_only: bool, microbatches: int) -> None:
        self._stage, self._decodes_only, self.microbatches = stage, decodes_only, microbatches
        self.tokens = Curve(lambda count: price(self.token_calls(count)))
        self.experts = Curve(lambda total: price(self.expert_calls(total)))
        self.overlapped = Curve(lambda total: price(self.expert_calls(total, overlapped=True)))

    def token_calls(self, tokens: int) -> Iterator[OpCall]:
        tokens = -(-tokens // self.microbatches)
        return self._repeated(self._stage.token_calls(tokens, self._decodes_only))

    def expert_calls(self, total: int, overlapped: bool = False) -> Iterator[OpCall]:
        """The calls that overlap others, or else the rest."""
        calls = self._stage.expert_calls(-(-total // self.microbatches), self._decodes_only)
        return self._repeated(call for call in calls if self._overlaps(call) == overlapped)

    def _overlaps(self, call: OpCall) -> bool:
        return self.microbatches > 1 and isinstance(call.op, ExpertAllToAll)

    def _repeated(self, calls: Iterator[OpCall]) -> Iterator[OpCall]:
        if self.microbatches == 1:
            return calls
        return (call._replace(times=call.times * self.microbatches) for call in calls)
