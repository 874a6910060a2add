"""The two kernels that add LoRA adapters to the output of one weight matrix."""

from dataclasses import dataclass

from servesim.ops.base import Kind, Op


@dataclass(frozen=True)
class _Lora(Op):
    """Each of the tokens goes through the bf16 matrix of one of the adapters."""

    kind = Kind.GEMM
    axes = 2

    tokens: int
    adapters: int
    width: int
    rank: int

    @property
    def flops(self) -> float:
        return 2 * self.tokens * self.width * self.rank

    @property
    def bytes_moved(self) -> float:
        return 2 * self.width * (self.adapters * self.rank + self.tokens)


class LoraShrink(_Lora, table="lora_shrink"):
    """From the matrix's input of `width` down to `rank`."""


class LoraExpand(_Lora, table="lora_expand"):
    """From `rank` up to the matrix's output of `width`, which it reads and adds to."""

    @property
    def bytes_moved(self) -> float:
        return super().bytes_moved + 2 * self.width * self.tokens
