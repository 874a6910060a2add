"""Attention over one cache that all heads share, and the indexer that makes it sparse."""

from collections.abc import Iterator
from typing import Literal

from pydantic import NonNegativeInt, PositiveInt

from servesim.model.block import AttentionWindow, Block
from servesim.model.shard import Linear, Shard
from servesim.ops import (
    Activation,
    BatchedGemm,
    Copy,
    IndexScores,
    MlaDecode,
    Norm,
    Op,
    PrefillAttention,
    Quant,
    Rope,
    SparseDecode,
    SparsePrefill,
)


class Mla(Block):
    """Multi-head latent attention. With `top_k`, a token sees only the keys an indexer picks."""

    parts = ("qkv", "q_up", "kv_up", "output")

    type: Literal["mla"] = "mla"
    heads: PositiveInt
    q_rank: NonNegativeInt
    """0 if queries are projected in one step."""
    kv_rank: PositiveInt
    nope_dim: PositiveInt
    rope_dim: NonNegativeInt
    value_dim: PositiveInt
    top_k: NonNegativeInt = 0
    output_gate: bool = False

    def weights(self, shard: Shard) -> tuple[Linear, Linear, Linear, Linear]:
        heads = self._heads(shard)
        down, q_up, kv_up, output = (self.format_of(part, shard) for part in self.parts)
        gate = heads * self.value_dim if self.output_gate else 0
        return (
            Linear(shard.hidden, self.q_rank + self._latent + gate, down),
            Linear(self.q_rank or shard.hidden, heads * (self.nope_dim + self.rope_dim), q_up),
            Linear(self.kv_rank, heads * (self.nope_dim + self.value_dim), kv_up),
            Linear(heads * self.value_dim, shard.hidden, output),
        )

    def small_parameters(self, shard: Shard) -> int:
        return shard.hidden + self.q_rank + self.kv_rank

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        down, q_up, _, output = self.weights(shard)
        yield Norm(tokens, shard.hidden)
        yield from down.ops(tokens, shard)
        yield from q_up.ops(tokens, shard)
        if not self.top_k:  # A sparse op includes these.
            yield from self._small_ops(tokens, shard)
        if self.output_gate:
            yield Activation(tokens, output.inputs)
        yield from output.ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        heads, dims = self._heads(shard), (self.kv_rank, self.rope_dim)
        yield from self._absorbed_ops(batch * queries, shard)
        # Drafts share one read of the cache, unless each picks its own keys.
        if self.top_k:
            yield SparseDecode(batch * queries, length, shard.kv, heads, *dims)
        else:
            yield MlaDecode(batch, length, shard.kv, heads * queries, *dims)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        heads, tokens = self._heads(shard), batch * length
        if 0 < self.top_k < length:
            yield from self._absorbed_ops(tokens, shard)
            yield SparsePrefill(
                batch, length, shard.kv, heads, self.top_k, self.kv_rank, self.rope_dim
            )
            return
        if self.top_k:
            yield from self._small_ops(tokens, shard)
        key_dim = self.nope_dim + self.rope_dim
        yield from self.weights(shard)[2].ops(tokens, shard)
        yield Copy(tokens, heads * key_dim)
        yield PrefillAttention(batch, length, shard.kv, heads, heads, key_dim, self.value_dim)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(self.top_k)

    @property
    def rotary_width(self) -> int:
        return self.rope_dim

    def kv_bytes(self, shard: Shard) -> float:
        return self._latent * shard.kv.weight_bytes

    def _small_ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, self.q_rank + self.kv_rank)
        if self.rope_dim:
            yield Rope(tokens, (self._heads(shard) + 1) * self.rope_dim)
        yield Copy(tokens, self._latent)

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
    """Scores the whole context with small FP8 keys, to pick a sparse layer's top-k. Not sharded.

    A layer that reuses an earlier layer's choice has no indexer.
    """

    parts = ("qkv",)

    type: Literal["indexer"] = "indexer"
    heads: PositiveInt
    head_dim: PositiveInt
    q_rank: PositiveInt
    pool: PositiveInt = 1
    """How many tokens make one key, through a learned gate."""

    def weights(self, shard: Shard) -> Iterator[Linear]:
        quant = self.format_of("qkv", shard)
        yield Linear(self.q_rank, self.heads * self.head_dim, quant)
        yield Linear(shard.hidden, self.head_dim * (2 if self.pool > 1 else 1), quant)
        yield Linear(shard.hidden, self.heads)

    def small_parameters(self, shard: Shard) -> int:
        return 2 * self.head_dim

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield from self.projection_ops(tokens, shard)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        keys = max(1, length // self.pool)
        yield IndexScores(batch, keys, Quant.FP8, self.heads, self.head_dim, queries)

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        # As many queries and as many pairs as `pool` prompts with a key for each token.
        prompts, keys = batch * self.pool, max(1, length // self.pool)
        yield IndexScores(prompts, keys, Quant.FP8, self.heads, self.head_dim, queries=0)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(skims=True)

    def kv_bytes(self, shard: Shard) -> float:
        return (self.head_dim + 4) / self.pool

    def state_bytes(self, shard: Shard) -> float:
        """The keys and gates of a group that is not yet complete."""
        return 4 * self.pool * self.head_dim if self.pool > 1 else 0
