"""Ops that keep a fixed state for each request. Head counts and widths are per rank."""

from dataclasses import dataclass

from servesim.ops.base import Kind, Op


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
    """The chunked scan over a prompt, by `rule` `gated_delta`, `kimi_delta` or `mamba2`."""

    @property
    def bytes_moved(self) -> float:
        return 4 * self.tokens * self.heads * self.value_dim


class RecurrentDecode(_Recurrent, table="recurrent_decode"):
    """One update of each of `tokens` states."""

    @property
    def bytes_moved(self) -> float:
        return 8 * self.tokens * self.heads * self.key_dim * self.value_dim


@dataclass(frozen=True)
class _Conv(Op):
    """A causal convolution of each of `width` channels over the last `taps` tokens."""

    kind = Kind.ATTENTION

    tokens: int
    width: int
    taps: int


class ConvPrefill(_Conv, table="conv_prefill"):
    """Along a prompt."""

    @property
    def bytes_moved(self) -> float:
        return 4 * self.tokens * self.width


class ConvDecode(_Conv, table="conv_decode"):
    """One step for each of `tokens` requests, which reads and shifts their earlier inputs."""

    @property
    def bytes_moved(self) -> float:
        return 4 * self.tokens * self.width * self.taps
