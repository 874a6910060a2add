"""Blocks that act on the residual itself: they widen it, or add looked-up values to it."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt

from servesim.model.block import Block
from servesim.model.shard import Linear, Shard
from servesim.ops import Activation, Copy, HyperConnection, Norm, Op


class Streams(Block):
    """Makes the residual `streams` times as wide. One stands before each attention and each MLP."""

    streams: PositiveInt

    def working_values(self, shard: Shard) -> float:
        return 2 * self.streams * shard.hidden


class HyperConnections(Streams):
    """Learned weights merge the streams into a block's input, and spread its output back."""

    type: Literal["hyper_connection"] = "hyper_connection"

    def weights(self, shard: Shard) -> tuple[Linear]:
        return (Linear(self.streams * shard.hidden, (self.streams + 2) * self.streams),)

    def small_parameters(self, shard: Shard) -> int:
        return (self.streams + 2) * self.streams

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield HyperConnection(tokens, shard.hidden, self.streams)

    def as_draft(self) -> Self:
        return self.model_copy(update={"count": 2})


class ResidualMix(Streams):
    """A block's input is a learned mix of residuals saved earlier, `streams` on average."""

    type: Literal["residual_mix"] = "residual_mix"

    def weights(self, shard: Shard) -> tuple[Linear]:
        return (Linear(shard.hidden, 1),)

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        # One kernel reads every stream and writes one, where a copy writes all that it reads.
        yield Copy(tokens, (self.streams + 1) * shard.hidden // 2)

    def as_draft(self) -> None:
        return None


class LayerInput(Block):
    """Each token looks up `width` values of this layer's own, which are gated into the residual."""

    type: Literal["layer_input"] = "layer_input"
    width: PositiveInt
    vocabulary: NonNegativeInt
    """The rows of the table on the GPU. 0 if it stays in CPU memory."""
    outputs: PositiveInt
    """What the values are projected to."""
    gate: NonNegativeInt = 0
    """What the residual is projected to, to gate them."""

    def weights(self, shard: Shard) -> Iterator[Linear]:
        if self.gate:
            yield Linear(shard.hidden, self.gate)
        yield Linear(self.width, self.outputs)

    def small_parameters(self, shard: Shard) -> int:
        return shard.hidden + self.width * -(-self.vocabulary // shard.tp)

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield from self.projection_ops(tokens, shard)
        yield Activation(tokens, self.width)
        yield Norm(tokens, shard.hidden)

    def as_draft(self) -> None:
        return None
