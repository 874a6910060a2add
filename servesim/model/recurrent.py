"""Layers that keep a fixed state for each request in place of a cache."""

from collections.abc import Iterator
from typing import Literal

from pydantic import Field, PositiveInt

from servesim.model.block import Block
from servesim.model.shard import Linear, Shard
from servesim.ops import (
    Activation,
    ConvDecode,
    ConvPrefill,
    Copy,
    Norm,
    Op,
    RecurrentDecode,
    RecurrentPrefill,
)


class Stateful(Block):
    """It has a causal convolution over `conv` tokens, and keeps all but the newest of them."""

    parts = ("qkv", "output")

    conv: int = Field(4, ge=2)

    def small_parameters(self, shard: Shard) -> int:
        return shard.hidden + self.conv * self._conv_width(shard)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        yield ConvDecode(_updates(batch, queries), self._conv_width(shard), self.conv)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        yield ConvPrefill(batch * length, self._conv_width(shard), self.conv)

    def state_bytes(self, shard: Shard) -> float:
        return 2 * (self.conv - 1) * self._conv_width(shard)

    def as_draft(self) -> None:
        return None

    def _conv_width(self, shard: Shard) -> int:
        raise NotImplementedError


class ShortConv(Stateful):
    """The convolution alone, between two gates."""

    type: Literal["short_conv"] = "short_conv"

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        width = self._conv_width(shard)
        return (
            Linear(shard.hidden, 3 * width, self.format_of("qkv", shard)),
            Linear(width, shard.hidden, self.format_of("output", shard)),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        gates, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from gates.ops(tokens, shard)
        yield from [Activation(tokens, output.inputs)] * 2
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def _conv_width(self, shard: Shard) -> int:
        return shard.split("The hidden size", shard.hidden)


class Recurrent(Stateful):
    """Gated DeltaNet; Kimi delta attention, which has a decay for each channel; or Mamba-2.

    For Mamba-2, key heads are groups and `key_dim` is the state.
    """

    type: Literal["gated_delta", "kimi_delta", "mamba2"]
    heads: PositiveInt
    key_heads: PositiveInt
    key_dim: PositiveInt
    value_dim: PositiveInt
    low_rank_gate: bool = False
    """Whether Kimi's output gate passes through `value_dim` values, as its decay does."""

    def weights(self, shard: Shard) -> Iterator[Linear]:
        heads, quant = self._heads(shard), self.format_of("qkv", shard)
        inner = heads * self.value_dim
        gated_width = self._conv_width(shard) + (self.value_dim if self.low_rank_gate else inner)
        match self.type:
            case "mamba2":
                yield Linear(shard.hidden, gated_width + heads, quant)
            case "gated_delta":
                yield Linear(shard.hidden, gated_width, quant)
                yield Linear(shard.hidden, 2 * heads)
            case "kimi_delta":
                yield Linear(shard.hidden, gated_width + heads + self.key_dim, quant)
                yield Linear(self.key_dim, heads * self.key_dim, quant)
        if self.low_rank_gate:
            yield Linear(self.value_dim, inner, quant)
        yield Linear(inner, shard.hidden, self.format_of("output", shard))

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        *inputs, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        for projection in inputs:
            yield from projection.ops(tokens, shard)
        if self.type == "gated_delta":
            yield Copy(tokens, self._conv_width(shard))  # Splitting the fused projection.
        yield Norm(tokens, output.inputs)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        yield from super().decode_ops(batch, length, queries, shard)
        yield RecurrentDecode(_updates(batch, queries), *self._shape(shard), self.type)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        yield from super().prefill_ops(batch, length, shard)
        yield RecurrentPrefill(batch * length, *self._shape(shard), self.type)

    def state_bytes(self, shard: Shard) -> float:
        heads, key_dim, value_dim = self._shape(shard)
        return 4 * heads * key_dim * value_dim + super().state_bytes(shard)

    def _heads(self, shard: Shard) -> int:
        return shard.split("The recurrent heads", self.heads)

    def _shape(self, shard: Shard) -> tuple[int, int, int]:
        return self._heads(shard), self.key_dim, self.value_dim

    def _conv_width(self, shard: Shard) -> int:
        key_heads = shard.split_or_copy("The recurrent key heads", self.key_heads)
        return 2 * key_heads * self.key_dim + self._heads(shard) * self.value_dim


def _updates(batch: int, queries: int) -> int:
    """A state is read once, and written after every draft in case the next is rejected."""
    return (batch * (1 + queries) + 1) // 2
