"""Number formats of weights and of the KV cache."""

from enum import StrEnum
from typing import Literal

Precision = Literal["bf16", "fp8", "fp4"]


class Quant(StrEnum):
    BF16 = "bf16"
    FP8 = "fp8"
    FP8_BLOCK = "fp8_block"
    NVFP4 = "nvfp4"
    MXFP4 = "mxfp4"
    INT4 = "int4"
    INT4_FP8 = "int4_fp8"

    @property
    def weight_bytes(self) -> float:
        """Per value, scales included."""
        return _WEIGHT_BYTES[self]

    @property
    def precision(self) -> Precision:
        """The tensor-core arithmetic that the format needs."""
        return _PRECISION.get(self, "bf16")

    @property
    def input_bytes(self) -> float:
        return {"bf16": 2.0, "fp8": 1.0, "fp4": 0.5625}[self.precision]

    @property
    def quantizes_input(self) -> bool:
        return self.precision != "bf16"


_WEIGHT_BYTES = {
    Quant.BF16: 2.0,
    Quant.FP8: 1.0,
    Quant.FP8_BLOCK: 1 + 4 / 128**2,
    Quant.NVFP4: 0.5 + 1 / 16,
    Quant.MXFP4: 0.5 + 1 / 32,
    Quant.INT4: 0.5 + 2 / 32,
    Quant.INT4_FP8: 0.5 + 2 / 128,
}
_PRECISION: dict[Quant, Precision] = {
    Quant.FP8: "fp8",
    Quant.FP8_BLOCK: "fp8",
    Quant.INT4_FP8: "fp8",
    Quant.NVFP4: "fp4",
}
