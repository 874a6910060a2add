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
class OverCache(Op):
    kind = Kind.ATTENTION
    axes = 2

    batch: int
    length: int
    kv: Quant

    @property
    def precision(self) -> Precision:
        return self.kv.precision


@dataclass(frozen=True)
class PrefillAttention(OverCache, table="prefill_attention"):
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
class DecodeAttention(OverCache, table="decode_attention"):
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
class MlaDecode(OverCache, table="mla_decode"):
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
class EncoderAttention(Op, table="encoder_attention"):
    """Every token of each of `batch` images attends to all `length` of them. Nothing is cached."""

    kind = Kind.ATTENTION
    axes = 2

    batch: int
    length: int
    heads: int
    head_dim: int

    @property
    def flops(self) -> float:
        return 4 * self.batch * self.length**2 * self.heads * self.head_dim

    @property
    def bytes_moved(self) -> float:
        return 8 * self.batch * self.length * self.heads * self.head_dim
