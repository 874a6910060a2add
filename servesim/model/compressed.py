"""Attention to a short window of tokens, and to entries that each pool many earlier ones."""

from collections.abc import Iterator
from typing import Literal, Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from servesim.model.block import AttentionWindow, Block
from servesim.model.shard import Linear, Shard
from servesim.ops import CompressedDecode, CompressedPrefill, Norm, Op, PooledScores, Quant

_VALUES_PER_SCALE = 64


class Compressed(Block):
    """All heads share one entry of `head_dim`, as key and as value. Every rank holds the cache.

    Besides the `window`, a token sees one entry for each `ratio` tokens: the best `top_k`, or all
    if that is 0. With a `ratio` of 0 it sees only the window.
    """

    parts = ("qkv", "output")

    type: Literal["compressed"] = "compressed"
    heads: PositiveInt
    head_dim: PositiveInt
    rope_dim: NonNegativeInt
    q_rank: PositiveInt
    output_groups: PositiveInt
    output_rank: PositiveInt
    window: PositiveInt
    ratio: NonNegativeInt = 0
    top_k: NonNegativeInt = 0
    index_heads: NonNegativeInt = 0
    """Of the indexer that picks the `top_k`. 0 if the layer reuses an earlier layer's choice."""
    index_dim: PositiveInt = 128
    overlap: bool = False
    """Whether an entry also draws on the group before its own, with weights for each role."""
    shares_kv: bool = False
    """It reads the pooled entries and index keys of an earlier layer."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.top_k and not self.ratio) or (self.index_heads and not self.top_k):
            raise ValueError("index_heads needs a top_k, and top_k needs a ratio.")
        return self

    def weights(self, shard: Shard) -> Iterator[Linear]:
        qkv, output = (self.format_of(part, shard) for part in self.parts)
        groups = shard.split("The output groups", self.output_groups)
        group_width = self.heads * self.head_dim // self.output_groups
        yield Linear(shard.hidden, self.q_rank + self.head_dim, qkv)
        yield Linear(self.q_rank, self._heads(shard) * self.head_dim, qkv)
        if self.index_heads:
            yield Linear(self.q_rank, self.index_heads * self.index_dim, qkv)
        if unquantized := self._pooling_width + self.index_heads:
            yield Linear(shard.hidden, unquantized)
        yield Linear(group_width, groups * self.output_rank, output)
        yield Linear(groups * self.output_rank, shard.hidden, output)

    def small_parameters(self, shard: Shard) -> int:
        positions = self.ratio * self._pooling_width // 2
        return shard.hidden + self.q_rank + 2 * self.head_dim + positions

    def ops(self, tokens: int, shard: Shard) -> Iterator[Op]:
        yield Norm(tokens, shard.hidden)
        yield from self.projection_ops(tokens, shard)
        yield from shard.all_reduce(tokens)

    def decode_ops(self, batch: int, length: int, queries: int, shard: Shard) -> Iterator[Op]:
        pooled = length // self.ratio if self.ratio else 0
        if self.index_heads:
            index = self.index_heads, self.index_dim
            yield PooledScores(batch, max(1, pooled), Quant.FP8, *index, queries)
        entries = min(length, self.window) + min(pooled, self.top_k or pooled)
        yield CompressedDecode(batch * queries, entries, shard.kv, *self._shape(shard))

    def prefill_ops(self, batch: int, length: int, shard: Shard) -> Iterator[Op]:
        shape = *self._shape(shard), self.ratio, self.window, self.index_heads * self.index_dim
        yield CompressedPrefill(batch, length, shard.kv, *shape)

    @property
    def attention_window(self) -> AttentionWindow:
        return AttentionWindow(skims=True)

    @property
    def rotary_width(self) -> int:
        return self.rope_dim

    def kv_bytes(self, shard: Shard) -> float:
        if not self._pooling_width:
            return 0
        index_key = self.index_dim + 4 if self.index_heads else 0
        return (self._entry_bytes(shard) + index_key) / self.ratio

    def state_bytes(self, shard: Shard) -> float:
        """The window, which is too short to page, and the fp32 inputs of an unfinished entry."""
        waiting = self.ratio * (1 + self.overlap) if self.ratio > 1 else 0
        return self.window * self._entry_bytes(shard) + 4 * waiting * self._pooling_width

    def as_draft(self) -> Self:
        return self.model_copy(update={"count": 1, "ratio": 0, "top_k": 0, "index_heads": 0})

    def _entry_bytes(self, shard: Shard) -> int:
        """In FP8 the rotated values stay in bf16, and the scales are padded by a byte."""
        if shard.kv == Quant.BF16:
            return 2 * self.head_dim
        unrotated = self.head_dim - self.rope_dim
        return unrotated + 2 * self.rope_dim + unrotated // _VALUES_PER_SCALE + 1

    @property
    def _pooling_width(self) -> int:
        """What each token gives its entry and index key: values, and gates if they are pooled."""
        if self.shares_kv:
            return 0
        values = self.head_dim + (self.index_dim if self.index_heads else 0)
        return min(self.ratio, 2) * (1 + self.overlap) * values

    def _heads(self, shard: Shard) -> int:
        return shard.split("The attention heads", self.heads)

    def _shape(self, shard: Shard) -> tuple[int, int, int]:
        return self._heads(shard), self.head_dim, self.top_k
