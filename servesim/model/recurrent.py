"""Layers that keep a fixed state for each request in place of a cache."""

from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt

from servesim.model.block import Block
from servesim.model.rank import Linear, Rank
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

    def weights(self, rank: Rank) -> Iterator[Linear]:
        heads, quant = self._heads(rank), self.format_of("qkv", rank)
        gated_width = self._conv_width(rank) + heads * self.value_dim
        if self.type == "mamba2":
            yield Linear(rank.hidden, gated_width + heads, quant)
        else:
            yield Linear(rank.hidden, gated_width, quant)
            yield Linear(rank.hidden, 2 * heads)
        yield Linear(heads * self.value_dim, rank.hidden, self.format_of("output", rank))

    def ops(self, tokens: int, rank: Rank) -> Iterator[Op]:
        *inputs, output = self.weights(rank)
        yield Norm(tokens, rank.hidden)
        for projection in inputs:
            yield from projection.ops(tokens, rank)
        yield Copy(tokens, self._conv_width(rank))  # Splitting the fused projection.
        yield Copy(tokens, self._conv_width(rank))  # The causal convolution.
        yield Norm(tokens, output.inputs)
        yield from output.ops(tokens, rank)
        yield from rank.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, rank: Rank) -> Iterator[Op]:
        # The state is read once, and written after every draft in case the next is rejected.
        updates = (batch * (1 + queries) + 1) // 2
        yield RecurrentDecode(updates, self._heads(rank), self.key_dim, self.value_dim, self.type)

    def prefill_ops(self, batch: int, length: int, rank: Rank) -> Iterator[Op]:
        tokens = batch * length
        yield RecurrentPrefill(tokens, self._heads(rank), self.key_dim, self.value_dim, self.type)

    def state_bytes(self, rank: Rank) -> float:
        state = self._heads(rank) * self.key_dim * self.value_dim
        return 4 * state + 2 * (self.conv - 1) * self._conv_width(rank)

    def _heads(self, rank: Rank) -> int:
        return rank.split("The recurrent heads", self.heads)

    def _conv_width(self, rank: Rank) -> int:
        key_heads = rank.split_or_copy("The recurrent key heads", self.key_heads)
        return 2 * key_heads * self.key_dim + self._heads(rank) * self.value_dim
