"""Layers that keep a fixed state for each request in place of a cache."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt

from servesim.model.block import Block
from servesim.model.shard import Linear, Shard
from servesim.ops import Copy, Norm, Op, RecurrentDecode, RecurrentPrefill


class Recurrent(Block):
    """Gated DeltaNet or Mamba-2. For Mamba-2, key heads are groups and `key_dim` is the state."""

    parts = ("qkv", "output")

    type: Literal["gated_delta", "mamba2"]
    heads: PositiveInt
    key_heads: PositiveInt
    key_dim: PositiveInt
    value_dim: PositiveInt
    conv: PositiveInt = 4

    def weights(self, shard: Shard) -> Iterator[Linear]:
        heads, quant = self._heads(shard), self.format_of("qkv", shard)
        gated_width = self._conv_width(shard) + heads * self.value_dim
        if self.type == "mamba2":
            yield Linear(shard.hidden, gated_width + heads, quant)
        else:
            yield Linear(shard.hidden, gated_width, quant)
            yield Linear(shard.hidden, 2 * heads)
        yield Linear(heads * self.value_dim, shard.hidden, self.format_of("output", shard))

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        *inputs, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        for projection in inputs:
            yield from projection.ops(tokens, shard)
        yield Copy(tokens, self._conv_width(shard))  # Splitting the fused projection.
        yield Copy(tokens, self._conv_width(shard))  # The causal convolution.
        yield Norm(tokens, output.inputs)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        # The state is read once, and written after every draft in case the next is rejected.
        updates = (batch * (1 + queries) + 1) // 2
        yield RecurrentDecode(updates, self._heads(shard), self.key_dim, self.value_dim, self.type)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        tokens = batch * length
        yield RecurrentPrefill(tokens, self._heads(shard), self.key_dim, self.value_dim, self.type)

    def state_bytes(self, shard: Shard) -> float:
        state = self._heads(shard) * self.key_dim * self.value_dim
        return 4 * state + 2 * (self.conv - 1) * self._conv_width(shard)

    def _heads(self, shard: Shard) -> int:
        return shard.split("The recurrent heads", self.heads)

    def _conv_width(self, shard: Shard) -> int:
        key_heads = shard.split_or_copy("The recurrent key heads", self.key_heads)
        return 2 * key_heads * self.key_dim + self._heads(shard) * self.value_dim
