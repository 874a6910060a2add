"""Ops that mix a token with those before it. Head counts are per rank."""

from dataclasses import dataclass

from servesim.ops.base import Kind, Op
from servesim.ops.quant import Precision, Quant


def causal_pairs(tokens: float, window: int = 0) -> float:
    """The query-key pairs in one prompt. A window of 0 is full attention."""
    if 0 < window < tokens:
        return window * (tokens - window / 2)
    return tokens * tokens / 2


@dataclass(frozen=True)
class _OverCache(Op):
    kind = Kind.ATTENTION
    axes = 2

    batch: int
    length: int
    kv: Quant

    @property
    def precision(self) -> Precision:
        return self.kv.precision


@dataclass(frozen=True)
class PrefillAttention(_OverCache, table="prefill_attention"):
    """Causal attention within each of `batch` prompts of `length` tokens."""

    heads: int
    kv_heads: int
    head_dim: int
    value_dim: int
    window: int = 0

    @property
    def flops(self) -> float:
        pairs = self.batch * causal_pairs(self.length, self.window)
        return 2 * pairs * self.heads * (self.head_dim + self.value_dim)

    @property
    def bytes_moved(self) -> float:
        per_dim = self.heads * 2 + self.kv_heads * self.kv.weight_bytes
        return self.batch * self.length * per_dim * (self.head_dim + self.value_dim)


@dataclass(frozen=True)
class DecodeAttention(_OverCache, table="decode_attention"):
    """One new token for each of `batch` requests, over `length` cached tokens."""

    heads: int
    kv_heads: int
    head_dim: int

    @property
    def flops(self) -> float:
        return 4 * self.batch * self.length * self.heads * self.head_dim

    @property
    def bytes_moved(self) -> float:
        cache = self.length * self.kv_heads * self.kv.weight_bytes
        return 2 * self.batch * self.head_dim * (cache + self.heads * 2)


@dataclass(frozen=True)
class MlaDecode(_OverCache, table="mla_decode"):
    """Decode over a latent cache that all heads share, with the up-projections absorbed."""

    heads: int
    latent: int = 512
    rope: int = 64

    @property
    def flops(self) -> float:
        return 2 * self.batch * self.length * self.heads * (2 * self.latent + self.rope)

    @property
    def bytes_moved(self) -> float:
        cache = self.length * (self.latent + self.rope) * self.kv.weight_bytes
        return self.batch * (cache + self.heads * (2 * self.latent + self.rope) * 2)


@dataclass(frozen=True)
class SparsePrefill(_OverCache, table="sparse_prefill"):
    """Latent attention in prompts, where each token gathers the `top_k` keys that it chose."""

    heads: int
    top_k: int
    latent: int = 512
    rope: int = 64

    @property
    def flops(self) -> float:
        # Keys differ by token, so only heads can fill a tensor-core tile, which has 64 rows.
        pairs = self.batch * causal_pairs(self.length, self.top_k)
        return 2 * pairs * max(64, self.heads) * (2 * self.latent + self.rope)

    @property
    def bytes_moved(self) -> float:
        return self.batch * self.length * (self.heads + 1) * (2 * self.latent + self.rope) * 2


@dataclass(frozen=True)
class IndexScores(_OverCache, table="index_scores"):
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


@dataclass(frozen=True)
class _Recurrent(Op):
    """A layer that keeps an fp32 state of `heads × key_dim × value_dim` for each request."""

    kind = Kind.ATTENTION

    tokens: int
    heads: int
    key_dim: int
    value_dim: int
    rule: str

    @property
    def flops(self) -> float:
        return 8 * self.tokens * self.heads * self.key_dim * self.value_dim


class RecurrentPrefill(_Recurrent, table="recurrent_prefill"):
    """The chunked scan over a prompt, by `rule` `gated_delta` or `mamba2`."""

    @property
    def bytes_moved(self) -> float:
        return 4 * self.tokens * self.heads * self.value_dim


class RecurrentDecode(_Recurrent, table="recurrent_decode"):
    """One update of each of `tokens` states."""

    @property
    def bytes_moved(self) -> float:
        return 8 * self.tokens * self.heads * self.key_dim * self.value_dim
