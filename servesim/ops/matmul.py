"""Matrix products: dense, batched, and routed through experts."""

from dataclasses import dataclass
from enum import StrEnum

from servesim.ops.base import Kind, Op
from servesim.ops.quant import Precision, Quant


@dataclass(frozen=True)
class Gemm(Op, table="gemm"):
    """[m, k] @ [k, n], giving bf16. The input is already quantised: that is `Quantize`."""

    kind = Kind.GEMM

    m: int
    n: int
    k: int
    quant: Quant

    @property
    def flops(self) -> float:
        return 2 * self.m * self.n * self.k

    @property
    def bytes_moved(self) -> float:
        weights = self.k * self.n * self.quant.weight_bytes
        return weights + self.m * (self.k * self.quant.input_bytes + self.n * 2)

    @property
    def precision(self) -> Precision:
        # A GPU with FP4 arithmetic quantises the input of an MXFP4 layer too.
        return "fp4" if self.quant == Quant.MXFP4 else self.quant.precision


@dataclass(frozen=True)
class BatchedGemm(Gemm, table="batched_gemm"):
    """`batch` products of one size in one call, each with its own weights."""

    batch: int

    @property
    def flops(self) -> float:
        return self.batch * super().flops

    @property
    def bytes_moved(self) -> float:
        return self.batch * super().bytes_moved


class Routing(StrEnum):
    """How tokens spread over experts: round robin, or by a power law of that exponent."""

    BALANCED = "balanced"
    POWER_LAW = "power_law_1.01"
    STEEP_POWER_LAW = "power_law_1.2"
    REBALANCED = "rebalanced"
    """A power law over experts that a balancer has placed so as to load the ranks evenly."""


@dataclass(frozen=True)
class Moe(Op, table="moe"):
    """The routed experts of one layer on its busiest rank, from top-k to the weighted sum.

    It includes quantising their input. `tokens` counts all ranks' tokens, before top-k. The rank
    holds `experts / ep` experts, each cut by tensor parallelism to `width`.
    """

    kind = Kind.MOE

    tokens: int
    hidden: int
    width: int
    experts: int
    top_k: int
    ep: int
    quant: Quant
    routing: Routing
    matrices: int = 3

    @property
    def flops(self) -> float:
        return 2 * self.tokens * self.top_k / self.ep * self._expert_size

    def padded_flops(self, tile: int) -> float:
        """Where each active expert's tokens are padded to a multiple of `tile`."""
        tile_flops = 2 * tile * max(1, self.active_experts / self.ep) * self._expert_size
        return max(tile_flops, self.flops + tile_flops / 2)

    @property
    def bytes_moved(self) -> float:
        weights = max(1, self.active_experts / self.ep) * self._expert_size
        routed = self.tokens * min(1, self.top_k / self.ep)
        return weights * self.quant.weight_bytes + routed * self.hidden * 4

    @property
    def precision(self) -> Precision:
        # Blackwell multiplies MXFP4 experts by FP8 activations.
        return "fp8" if self.quant == Quant.MXFP4 else self.quant.precision

    @property
    def active_experts(self) -> float:
        """How many experts, over all ranks, get a token."""
        draws = self.tokens * self.top_k
        if self.routing == Routing.BALANCED:
            return min(self.experts, draws)
        # Exact when popularity is exponentially distributed, which is near both power laws.
        spare = self.experts - self.top_k
        return self.top_k + spare * (draws - self.top_k) / (draws - self.top_k + spare or 1)

    @property
    def _expert_size(self) -> int:
        return self.matrices * self.hidden * self.width
