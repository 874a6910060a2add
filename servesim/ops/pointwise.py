"""Small memory-bound kernels over a `[tokens, width]` activation."""

from dataclasses import dataclass
from typing import ClassVar

from servesim.ops.base import Kind, Op
from servesim.ops.quant import Quant


@dataclass(frozen=True)
class Pointwise(Op):
    kind = Kind.OTHER
    bytes_per_value: ClassVar[float] = 4

    tokens: int
    width: int

    @property
    def bytes_moved(self) -> float:
        return self.tokens * self.width * self.bytes_per_value


class Norm(Pointwise, table="norm"):
    """RMS norm, fused with the residual addition."""

    bytes_per_value = 8


class Rope(Pointwise, table="rope"):
    """Rotary embedding of queries and keys, in place."""


class Activation(Pointwise, table="activation"):
    """SiLU of a gate times its partner: `2 × width` values in, `width` out."""

    bytes_per_value = 6


class Copy(Pointwise, table="copy"):
    """Any one pass over bf16 values: an embedding look-up, a cache write, a sum or a gate."""


class Sample(Pointwise, table="sample"):
    """Pick a token from each row of logits, which are cast to fp32 first."""

    bytes_per_value = 10


class SampleTopP(Sample, table="sample_top_p"):
    """Pick among the likeliest tokens, whose threshold takes a few more passes to find."""

    bytes_per_value = 30


class SampleSorted(Sample, table="sample_sorted"):
    """The same by a radix sort of every row with its indices, a running sum and a scatter."""

    bytes_per_value = 300


@dataclass(frozen=True)
class Quantize(Pointwise, table="quantize"):
    """Cast the input of a quantised GEMM. For `fp8` the scale is known; others find their own."""

    kind = Kind.QUANT

    quant: Quant

    @property
    def bytes_moved(self) -> float:
        return self.tokens * self.width * (2 + self.quant.input_bytes)


class ComputeScale(Pointwise, table="compute_scale"):
    """What finding an `fp8` scale adds to `Quantize`. A difference of two times, not a kernel."""

    kind = Kind.QUANT
    bytes_per_value = 0
