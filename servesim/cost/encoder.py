"""The time that a step spends on its prompts' images, before the language model runs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache

from servesim.cost.curves import Price
from servesim.cost.memo import Curve
from servesim.cost.stage import OpCall, Stage

Encodes = Sequence[tuple[int, int]]
"""For each prompt: (views of its images, their summed tokens)."""


class EncoderCost:
    """All of a step's views go through the vision tower together, outside any graph."""

    def __init__(self, stage: Stage, price: Price, launch_ps: float) -> None:
        self._stage = stage
        self._launch_ps = round(launch_ps * sum(call.times for call in self.calls([(1, 1)])))
        self._tokens = Curve(lambda tokens: price(stage.encoder_calls(tokens)))
        self._attention = cache(
            lambda views: Curve(lambda each: price(stage.encoder_attention_calls(views, each)))
        )

    def ps(self, encodes: Encodes) -> int:
        return max(self.kernels_ps(encodes), self._launch_ps)

    def kernels_ps(self, encodes: Encodes) -> int:
        attention_ps = sum(self._attention(n)[each] for each, n in _views_by_size(encodes).items())
        return attention_ps + self._tokens[sum(tokens for _, tokens in encodes)]

    def calls(self, encodes: Encodes) -> Iterator[OpCall]:
        yield from self._stage.encoder_calls(sum(tokens for _, tokens in encodes))
        for each, views in _views_by_size(encodes).items():
            yield from self._stage.encoder_attention_calls(views, each)


def _views_by_size(encodes: Encodes) -> Counter[int]:
    counts = Counter[int]()
    for views, tokens in encodes:
        counts[tokens // views] += views
    return counts
