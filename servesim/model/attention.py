"""Attention over a cache of keys and values for each head."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from servesim.model.block import AttentionWindow, Block
from servesim.model.shard import Linear, Shard
from servesim.ops import (
    Activation,
    AllReduce,
    BlockSparseDecode,
    BlockSparsePrefill,
    Copy,
    DecodeAttention,
    Norm,
    Op,
    PrefillAttention,
    Rope,
)


class _GroupedHeads(Block):
    parts = ("qkv", "output")

    heads: PositiveInt
    kv_heads: PositiveInt
    head_dim: PositiveInt

    @model_validator(mode="after")
    def _check_groups(self) -> Self:
        if self.heads % self.kv_heads:
            raise ValueError("heads must be a multiple of kv_heads.")
        return self

    @property
    def rotary_width(self) -> int:
        return self.head_dim

    def _heads(self, shard: Shard) -> tuple[int, int]:
        heads = shard.split("The attention heads", self.heads)
        return heads, shard.split_or_copy("The KV heads", self.kv_heads)


class Gqa(_GroupedHeads):
    """Grouped-query attention: full, in a sliding `window`, or within each `chunk` of tokens."""

    type: Literal["gqa"] = "gqa"
    value_dim: PositiveInt | None = None
    """If it is not `head_dim`."""
    window: NonNegativeInt = 0
    chunk: NonNegativeInt = 0
    qk_norm: Literal["none", "per_head", "across_heads"] = "none"
    output_gate: bool = False
    """A gate for each output value."""
    head_gate: bool = False
    """A gate for each head."""
    keys_are_values: bool = False
    """One matrix gives both. They are normalised apart, so both are still cached."""
    shares_kv: bool = False
    """It reads an earlier layer's cache, and makes no keys or values."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window and self.chunk:
            raise ValueError("give window or chunk, not both.")
        return self

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        heads, new_heads = self._heads(shard)[0], self._cached_heads(shard)
        gate = self._value_dim if self.output_gate else int(self.head_gate)
        value = 0 if self.keys_are_values else self._value_dim
        qkv_width = heads * (self.head_dim + gate) + new_heads * (self.head_dim + value)
        return (
            Linear(shard.hidden, qkv_width, self.format_of("qkv", shard)),
            Linear(heads * self._value_dim, shard.hidden, self.format_of("output", shard)),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        heads, new_heads = self._heads(shard)[0], self._cached_heads(shard)
        qkv, output = self.weights(shard)
        qk_width = (heads + new_heads) * self.head_dim
        yield Norm(tokens, shard.hidden)
        yield from qkv.ops(tokens, shard)
        if self.qk_norm == "across_heads" and shard.tp > 1:
            # Queries and keys each need their variance over the heads of all ranks.
            yield from (Copy(tokens, n * self.head_dim) for n in (heads, new_heads) if n)
            yield AllReduce(8 * tokens, shard.tp)
            yield Copy(tokens, qk_width)
        if self.qk_norm != "none":
            yield Norm(tokens, qk_width)
        yield Rope(tokens, qk_width)
        if new_heads:
            yield Copy(tokens, new_heads * (self.head_dim + self._value_dim))
        if self.output_gate or self.head_gate:
            yield Activation(tokens, output.inputs)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        heads, kv_heads = self._heads(shard)
        mean_dim = (self.head_dim + self._value_dim) // 2
        # A request's drafts share one read of its cache, just as the heads of a group do.
        yield DecodeAttention(batch, length, shard.kv, heads * queries, kv_heads, mean_dim)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        if 0 < self.chunk < length:
            batch, length = round(batch * length / self.chunk), self.chunk
        dims = self.head_dim, self._value_dim
        yield PrefillAttention(batch, length, shard.kv, *self._heads(shard), *dims, self.window)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(self.kv_window, chunked=self.chunk > 0)

    def kv_bytes(self, shard: Shard) -> float:
        values = self._cached_heads(shard) * (self.head_dim + self._value_dim)
        return values * shard.kv.weight_bytes

    @property
    def kv_window(self) -> int:
        return self.window or self.chunk

    def as_draft(self) -> Self:
        return self.model_copy(update={"count": 1, "shares_kv": False})

    def _cached_heads(self, shard: Shard) -> int:
        return 0 if self.shares_kv else self._heads(shard)[1]

    @property
    def _value_dim(self) -> int:
        return self.value_dim or self.head_dim


class BlockSparse(_GroupedHeads):
    """Grouped-query attention to the blocks, `top_k` tokens in all, that small index heads pick.

    Every token is cached, along with one bf16 index key that all ranks hold.
    """

    type: Literal["block_sparse"] = "block_sparse"
    index_heads: PositiveInt
    index_dim: PositiveInt
    top_k: PositiveInt

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        heads, kv_heads = self._heads(shard)
        index_heads = shard.split_or_copy("The index heads", self.index_heads)
        qkv_width = (heads + 2 * kv_heads) * self.head_dim + (index_heads + 1) * self.index_dim
        return (
            Linear(shard.hidden, qkv_width, self.format_of("qkv", shard)),
            Linear(heads * self.head_dim, shard.hidden, self.format_of("output", shard)),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, shard.hidden)
        yield from self.projection_ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        # Each draft picks its own blocks.
        yield BlockSparseDecode(batch * queries, length, shard.kv, *self._shape(shard))

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        yield BlockSparsePrefill(batch, length, shard.kv, *self._shape(shard))

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(skims=True)

    def kv_bytes(self, shard: Shard) -> float:
        values = 2 * self._heads(shard)[1] * self.head_dim
        return values * shard.kv.weight_bytes + 2 * self.index_dim

    def _shape(self, shard: Shard) -> tuple[int, int, int, int, int]:
        return *self._heads(shard), self.head_dim, self.index_dim, self.top_k
