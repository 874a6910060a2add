"""Number formats of weights and of the KV cache."""

from enum import StrEnum
from typing import Literal, NamedTuple

Precision = Literal["bf16", "fp8", "int8", "fp4"]


class Quant(StrEnum):
    """A name that ends in `a16` keeps its activations in 16 bits, as `int4` and `mxfp4` do."""

    BF16 = "bf16"
    FP8 = "fp8"
    FP8_BLOCK = "fp8_block"
    FP8_A16 = "fp8_a16"
    MXFP8 = "mxfp8"
    MXFP8_A16 = "mxfp8_a16"
    INT8 = "int8"
    INT8_A16 = "int8_a16"
    NVFP4 = "nvfp4"
    NVFP4_A16 = "nvfp4_a16"
    MXFP4 = "mxfp4"
    INT4 = "int4"
    INT4_FP8 = "int4_fp8"

    @property
    def weight_bytes(self) -> float:
        """Per value, scales included."""
        return _FORMATS[self].bits / 8 + _FORMATS[self].scale_bytes

    @property
    def bits(self) -> int:
        return _FORMATS[self].bits

    @property
    def precision(self) -> Precision:
        """The tensor-core arithmetic that the format needs."""
        return _FORMATS[self].precision

    @property
    def input_bytes(self) -> float:
        return {"bf16": 2.0, "fp8": 1.0, "int8": 1.0, "fp4": 0.5625}[self.precision]

    @property
    def quantizes_input(self) -> bool:
        return self.precision != "bf16"

    @property
    def weight_only(self) -> "Quant":
        """The same weights, widened to 16 bits inside the kernel."""
        return _FORMATS[self].weight_only or self

    @property
    def needs(self) -> Precision:
        """What a GPU must have to multiply it natively. MXFP8's scales came with FP4."""
        return "fp4" if self == Quant.MXFP8 else self.precision


class _Format(NamedTuple):
    bits: int
    scale_bytes: float = 0
    precision: Precision = "bf16"
    weight_only: Quant | None = None


_FORMATS = {
    Quant.BF16: _Format(16),
    Quant.FP8: _Format(8, 0, "fp8", Quant.FP8_A16),
    Quant.FP8_BLOCK: _Format(8, 4 / 128**2, "fp8", Quant.FP8_A16),
    Quant.FP8_A16: _Format(8),
    Quant.MXFP8: _Format(8, 1 / 32, "fp8", Quant.MXFP8_A16),
    Quant.MXFP8_A16: _Format(8, 1 / 32),
    Quant.INT8: _Format(8, 0, "int8", Quant.INT8_A16),
    Quant.INT8_A16: _Format(8, 2 / 128),
    Quant.NVFP4: _Format(4, 1 / 16, "fp4", Quant.NVFP4_A16),
    Quant.NVFP4_A16: _Format(4, 1 / 16),
    Quant.MXFP4: _Format(4, 1 / 32),
    Quant.INT4: _Format(4, 2 / 32),
    Quant.INT4_FP8: _Format(4, 2 / 128, "fp8", Quant.INT4),
}
