"""Attention that reads only part of the context, and the scores that choose that part.

Engines fuse the small kernels around these in their own ways, so each op includes them: the norms
and rotation of its queries and keys, the cache write, and any pooling. It has no projections.
"""

from dataclasses import dataclass

from servesim.ops.attention import MlaDecode, OverCache, causal_pairs

_TILE_ROWS = 64
"""Of a tensor core. Keys differ by token, so only heads can fill them."""


class SparseDecode(MlaDecode, table="sparse_decode"):
    """Latent attention of one token for each request, over the `length` keys that it chose."""


@dataclass(frozen=True)
class SparsePrefill(OverCache, table="sparse_prefill"):
    """Latent attention in prompts, where each token gathers the `top_k` keys that it chose."""

    heads: int
    top_k: int
    latent: int = 512
    rope: int = 64

    @property
    def flops(self) -> float:
        pairs = self.batch * causal_pairs(self.length, self.top_k)
        return 2 * pairs * max(_TILE_ROWS, self.heads) * (2 * self.latent + self.rope)

    @property
    def bytes_moved(self) -> float:
        return self.batch * self.length * (self.heads + 1) * (2 * self.latent + self.rope) * 2


@dataclass(frozen=True)
class IndexScores(OverCache, table="index_scores"):
    """Score `length` keys for sparse attention and pick the best.

    Each request has `queries` new tokens; 0 means that all of them are new, as in a prompt.
    """

    heads: int
    head_dim: int
    queries: int

    @property
    def flops(self) -> float:
        return 2 * self._pairs * self.heads * self.head_dim

    @property
    def bytes_moved(self) -> float:
        keys = self.batch * self.length * self.head_dim * self.kv.weight_bytes
        return keys + self._pairs * 8  # Scores are written in fp32, then read by top-k.

    @property
    def _pairs(self) -> float:
        return self.batch * (self.queries * self.length or causal_pairs(self.length))


class PooledScores(IndexScores, table="pooled_scores"):
    """The scores alone, of `length` pooled keys. `CompressedDecode` picks the best."""


@dataclass(frozen=True)
class CompressedDecode(OverCache, table="compressed_decode"):
    """One token for each request, over `length` entries that are each both key and value.

    They are a window of tokens, and pooled entries: the best `top_k`, or all if that is 0.
    """

    heads: int
    head_dim: int
    top_k: int

    @property
    def flops(self) -> float:
        return 4 * self.batch * self.length * self.heads * self.head_dim

    @property
    def bytes_moved(self) -> float:
        return self.batch * self.head_dim * (self.length * self.kv.weight_bytes + self.heads * 4)


@dataclass(frozen=True)
class CompressedPrefill(OverCache, table="compressed_prefill"):
    """The same within prompts of `length` tokens, of which every `ratio` make one pooled entry.

    It includes scoring the entries, with `index_width` values for each query over all heads.
    """

    heads: int
    head_dim: int
    top_k: int
    ratio: int
    window: int
    index_width: int

    @property
    def flops(self) -> float:
        read, scored = causal_pairs(self.length, self.window), 0.0
        if self.ratio:
            read += causal_pairs(self.length, self.top_k * self.ratio) / self.ratio
            scored = causal_pairs(self.length) / self.ratio
        attention = 4 * read * max(_TILE_ROWS, self.heads) * self.head_dim
        return self.batch * (attention + 2 * scored * self.index_width)

    @property
    def bytes_moved(self) -> float:
        return 4 * self.batch * self.length * (self.heads + 1) * self.head_dim


@dataclass(frozen=True)
class _BlockSparse(OverCache):
    """Each KV head scores every key of `index_dim`, and reads the best blocks: `top_k` tokens."""

    heads: int
    kv_heads: int
    head_dim: int
    index_dim: int
    top_k: int

    def _flops(self, scored: float, attended: float) -> float:
        scoring = 2 * scored * self.kv_heads * self.index_dim
        return self.batch * (scoring + 4 * attended * self.heads * self.head_dim)

    def _bytes(self, queries: int, keys: int) -> float:
        cache = 2 * keys * self.kv_heads * self.head_dim * self.kv.weight_bytes
        index = 2 * self.length * self.index_dim
        return self.batch * (cache + index + 4 * queries * self.heads * self.head_dim)


class BlockSparseDecode(_BlockSparse, table="block_sparse_decode"):
    """One new token for each of `batch` requests, with `length` cached tokens."""

    @property
    def flops(self) -> float:
        return self._flops(self.length, min(self.length, self.top_k))

    @property
    def bytes_moved(self) -> float:
        return self._bytes(1, min(self.length, self.top_k))


class BlockSparsePrefill(_BlockSparse, table="block_sparse_prefill"):
    """Within each of `batch` prompts of `length` tokens."""

    @property
    def flops(self) -> float:
        return self._flops(causal_pairs(self.length), causal_pairs(self.length, self.top_k))

    @property
    def bytes_moved(self) -> float:
        return self._bytes(self.length, self.length)
