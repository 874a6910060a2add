"""Attention blocks: grouped-query, latent, and the indexer that makes it sparse."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from servesim.model.block import AttentionWindow, Block
from servesim.model.shard import Linear, Shard
from servesim.ops import (
    Activation,
    AllReduce,
    BatchedGemm,
    Copy,
    DecodeAttention,
    IndexScores,
    MlaDecode,
    Norm,
    Op,
    PrefillAttention,
    Quant,
    Rope,
    SparsePrefill,
)


class Gqa(Block):
    """Grouped-query attention: full, in a sliding `window`, or within each `chunk` of tokens."""

    parts = ("qkv", "output")

    type: Literal["gqa"] = "gqa"
    heads: PositiveInt
    kv_heads: PositiveInt
    head_dim: PositiveInt
    window: NonNegativeInt = 0
    chunk: NonNegativeInt = 0
    qk_norm: Literal["none", "per_head", "across_heads"] = "none"
    output_gate: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.window and self.chunk:
            raise ValueError("give window or chunk, not both.")
        if self.heads % self.kv_heads:
            raise ValueError("heads must be a multiple of kv_heads.")
        return self

    def weights(self, shard: Shard) -> tuple[Linear, Linear]:
        heads, kv_heads = self._heads(shard)
        qkv_width = (heads * (1 + self.output_gate) + 2 * kv_heads) * self.head_dim
        return (
            Linear(shard.hidden, qkv_width, self.format_of("qkv", shard)),
            Linear(heads * self.head_dim, shard.hidden, self.format_of("output", shard)),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        heads, kv_heads = self._heads(shard)
        qkv, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from qkv.ops(tokens, shard)
        if self.qk_norm == "across_heads" and shard.tp > 1:
            # Queries and keys each need their variance over the heads of all ranks.
            yield from (Copy(tokens, count * self.head_dim) for count in (heads, kv_heads))
            yield AllReduce(8 * tokens, shard.tp)
            yield Copy(tokens, (heads + kv_heads) * self.head_dim)
        if self.qk_norm != "none":
            yield Norm(tokens, (heads + kv_heads) * self.head_dim)
        yield Rope(tokens, (heads + kv_heads) * self.head_dim)
        yield Copy(tokens, 2 * kv_heads * self.head_dim)
        if self.output_gate:
            yield Activation(tokens, output.inputs)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        heads, kv_heads = self._heads(shard)
        # A request's drafts share one read of its cache, just as the heads of a group do.
        yield DecodeAttention(batch, length, shard.kv, heads * queries, kv_heads, self.head_dim)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        if 0 < self.chunk < length:
            batch, length = round(batch * length / self.chunk), self.chunk
        dim = self.head_dim
        yield PrefillAttention(batch, length, shard.kv, *self._heads(shard), dim, dim, self.window)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(self.kv_window, chunked=self.chunk > 0)

    def kv_bytes(self, shard: Shard) -> float:
        return 2 * self._heads(shard)[1] * self.head_dim * shard.kv.weight_bytes

    @property
    def kv_window(self) -> int:
        return self.window or self.chunk

    def _heads(self, shard: Shard) -> tuple[int, int]:
        heads = shard.split("The attention heads", self.heads)
        return heads, shard.split_or_copy("The KV heads", self.kv_heads)


class Mla(Block):
    """Multi-head latent attention. With `top_k`, a token sees only the keys an indexer picks."""

    parts = ("qkv", "output")

    type: Literal["mla"] = "mla"
    heads: PositiveInt
    q_rank: NonNegativeInt
    """0 if queries are projected in one step."""
    kv_rank: PositiveInt
    nope_dim: PositiveInt
    rope_dim: PositiveInt
    value_dim: PositiveInt
    top_k: NonNegativeInt = 0

    def weights(self, shard: Shard) -> tuple[Linear, Linear, Linear, Linear]:
        heads, quant = self._heads(shard), self.format_of("qkv", shard)
        return (
            Linear(shard.hidden, self.q_rank + self._latent, quant),
            Linear(self.q_rank or shard.hidden, heads * (self.nope_dim + self.rope_dim), quant),
            Linear(self.kv_rank, heads * (self.nope_dim + self.value_dim), quant),
            Linear(heads * self.value_dim, shard.hidden, self.format_of("output", shard)),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        down, q_up, _, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from down.ops(tokens, shard)
        yield Norm(tokens, self.q_rank + self.kv_rank)
        yield from q_up.ops(tokens, shard)
        yield Rope(tokens, (self._heads(shard) + 1) * self.rope_dim)
        yield Copy(tokens, self._latent)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        heads = self._heads(shard)
        yield from self._absorbed_ops(batch * queries, shard)
        # Drafts share one read of the cache, unless each picks its own keys.
        rows, heads = (batch * queries, heads) if self.top_k else (batch, heads * queries)
        yield MlaDecode(rows, length, shard.kv, heads, self.kv_rank, self.rope_dim)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        heads, tokens = self._heads(shard), batch * length
        if 0 < self.top_k < length:
            yield from self._absorbed_ops(tokens, shard)
            yield SparsePrefill(
                batch, length, shard.kv, heads, self.top_k, self.kv_rank, self.rope_dim
            )
            return
        key_dim = self.nope_dim + self.rope_dim
        yield from self.weights(shard)[2].ops(tokens, shard)
        yield Copy(tokens, heads * key_dim)
        yield PrefillAttention(batch, length, shard.kv, heads, heads, key_dim, self.value_dim)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(self.top_k)

    def kv_bytes(self, shard: Shard) -> float:
        return self._latent * shard.kv.weight_bytes

    def _absorbed_ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        """Queries go into the latent space, and the result comes back out."""
        yield BatchedGemm(tokens, self.kv_rank, self.nope_dim, Quant.BF16, self._heads(shard))
        yield BatchedGemm(tokens, self.value_dim, self.kv_rank, Quant.BF16, self._heads(shard))

    def _heads(self, shard: Shard) -> int:
        return shard.split("The attention heads", self.heads)

    @property
    def _latent(self) -> int:
        return self.kv_rank + self.rope_dim


class Indexer(Block):
    """Scores the whole context with small FP8 keys, to pick a sparse layer's top-k. Not sharded."""

    parts = ("qkv",)

    type: Literal["indexer"] = "indexer"
    heads: PositiveInt
    head_dim: PositiveInt
    q_rank: PositiveInt

    def weights(self, shard: Shard) -> tuple[Linear, Linear, Linear]:
        quant = self.format_of("qkv", shard)
        return (
            Linear(self.q_rank, self.heads * self.head_dim, quant),
            Linear(shard.hidden, self.head_dim, quant),
            Linear(shard.hidden, self.heads),
        )

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        width = (self.heads + 1) * self.head_dim
        for projection in self.weights(shard):
            yield from projection.ops(tokens, shard)
        yield Norm(tokens, self.head_dim)
        yield Rope(tokens, width)
        yield Copy(tokens, width)  # The Hadamard rotation.
        yield Copy(tokens, width)  # The cast to FP8, and the cache write.

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        yield IndexScores(batch, length, Quant.FP8, self.heads, self.head_dim, queries)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        yield IndexScores(batch, length, Quant.FP8, self.heads, self.head_dim, queries=0)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow()

    def kv_bytes(self, shard: Shard) -> float:
        return self.head_dim + 4
