"""Matrix products: `x [m, k]` times `w [n, k]` transposed, with a leading batch if batched."""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import CPU, FP8_CUDA, HOPPER, Call, problem, runner
from servesim.measure.tensors import (
    BF16,
    fp8_blocks,
    fp8_groups,
    fp8_tensor,
    from_fp8_blocks,
    noise,
    padded,
    weights,
)
from servesim.ops import BatchedGemm, Gemm, Quant


def _operands(op: Gemm, device: torch.device) -> tuple[Tensor, Tensor]:
    batch = (op.batch,) if isinstance(op, BatchedGemm) else ()
    return noise(device, *batch, op.m, op.k), weights(device, *batch, op.n, op.k)


@problem(Gemm, BatchedGemm, inputs=_operands)
def _product(_op: Gemm, x: Tensor, w: Tensor) -> Tensor:
    return x.float() @ w.float().mT


@runner(Gemm, "torch linear")
def _linear(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    return Call(lambda: F.linear(x, w))


@runner(BatchedGemm, "torch bmm")
def _bmm(_op: BatchedGemm, x: Tensor, w: Tensor) -> Call:
    return Call(lambda: torch.bmm(x, w.mT))


@runner(Gemm, "torch scaled_mm", [Quant.FP8], sm=[*CPU, *FP8_CUDA])
def _scaled(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = fp8_tensor(x), fp8_tensor(w)
    return Call(lambda: torch._scaled_mm(a, b.mT, a_scale, b_scale, out_dtype=BF16))


@runner(Gemm, "torch linear, widened", [Quant.FP8_BLOCK], CPU)
def _widened(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    """A CPU has no block-scaled product, so each call first widens the weights."""
    stored = fp8_blocks(w)
    return Call(lambda: F.linear(x, from_fp8_blocks(*stored)))


def _has_aligned_scales(op: Gemm) -> bool:
    return op.k % 512 == 0 and op.n % 128 == 0


@runner(Gemm, "torch scaled_mm blockwise", [Quant.FP8_BLOCK], HOPPER, _has_aligned_scales)
def _block_scaled(op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = fp8_groups(padded(x, -2, 4)), fp8_blocks(w)
    a_scale = a_scale.mT.contiguous().mT
    return Call(
        lambda: torch._scaled_mm(a, b.mT, a_scale, b_scale.mT, out_dtype=BF16),
        lambda output: output[: op.m],
    )
