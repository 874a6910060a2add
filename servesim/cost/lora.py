"""What LoRA adapters take of a GPU's memory and of a step's time.

Every adapter has the largest rank allowed, and is on every matrix of the layers but the routers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from servesim.cost.memo import Curve, Memo
from servesim.cost.stage import OpCall, Stage
from servesim.engine.cost import Batch
from servesim.model.attention import Gqa
from servesim.model.block import Block
from servesim.model.feedforward import RoutedExperts
from servesim.model.shard import Shard
from servesim.ops import LoraExpand, LoraShrink


class _Matrix(NamedTuple):
    """One GPU's part of it."""

    inputs: int
    outputs: int
    parts: int = 1
    """Those that are fused in it, such as Q, K and V. Each shrinks the input by itself."""
    experts: int = 1
    rows_per_token: float = 1


def _matrices(block: Block, shard: Shard) -> list[_Matrix]:
    parts = 3 if isinstance(block, Gqa) else 1 + getattr(block, "gated", False)
    if isinstance(block, RoutedExperts):
        hidden, width = block.latent or shard.hidden, block.shard_width(shard)
        routed = ceil(block.experts / shard.ep), block.top_k * shard.attention_dp / shard.ep
        return [_Matrix(hidden, parts * width, parts, *routed), _Matrix(width, hidden, 1, *routed)]
    return [
        _Matrix(matrix.inputs, matrix.outputs, 1 if at else parts)
        for at, matrix in enumerate(block.weights(shard))
    ]


def _layers(stage: Stage) -> Iterator[tuple[float, _Matrix]]:
    for layers in stage.body[: len(stage.model.blocks)]:  # Draft layers take no adapters.
        yield from ((layers.count_, matrix) for matrix in _matrices(layers.block, layers.shard))


def adapter_bytes(stage: Stage) -> float:
    """Of one adapter on one GPU, in bf16."""
    if not stage.lora_rank:
        return 0
    values = sum(
        count * matrix.experts * (matrix.parts * matrix.inputs + matrix.outputs)
        for count, matrix in _layers(stage)
    )
    return 2 * stage.lora_rank * values


class LoraCost:
    """It follows the adapters in a step and their tokens, on the ranks that have most."""

    def __init__(self, stage: Stage, price: Callable[[Iterable[OpCall]], int]) -> None:
        self._rank, self._layers = stage.lora_rank, [*_layers(stage)]
        self._ps = Memo(lambda adapters: Curve(lambda tokens: price(self._calls(adapters, tokens))))

    def ps(self, batches: Sequence[Batch]) -> int:
        adapters, tokens = _most(batches)
        return self._ps[adapters][tokens]

    def calls(self, batches: Sequence[Batch]) -> Iterator[OpCall]:
        return self._calls(*_most(batches))

    def _calls(self, adapters: int, tokens: int) -> Iterator[OpCall]:
        for count, matrix in self._layers if tokens else ():
            rows = ceil(tokens * matrix.rows_per_token)
            used = min(rows, adapters * matrix.experts)
            shrink = LoraShrink(rows, used, matrix.inputs, matrix.parts * self._rank)
            yield OpCall("lora", shrink, count)
            yield OpCall("lora", LoraExpand(rows, used, matrix.outputs, self._rank), count)


def _most(batches: Sequence[Batch]) -> tuple[int, int]:
    return max(b.adapters for b in batches), max(b.adapter_tokens for b in batches)
