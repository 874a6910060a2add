"""Matrix products: `x [m, k]` times `w [n, k]` transposed, with a leading batch if batched."""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.formats import NARROW, packer, unpacker
from servesim.measure.runner import CPU, FP8_CUDA, FP8_ROCM, HOPPER, Call, problem, runner
from servesim.measure.tensors import (
    BF16,
    fp8_blocks,
    fp8_groups,
    fp8_tensor,
    fused,
    int8_rows,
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


@runner(Gemm, "torch scaled_mm", [Quant.FP8], on=[*CPU, *FP8_CUDA, *FP8_ROCM])
def _scaled(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = fp8_tensor(x), fp8_tensor(w)
    return Call(lambda: torch._scaled_mm(a, b.mT, a_scale, b_scale, out_dtype=BF16))


@runner(Gemm, "torch linear, widened", {*NARROW} - {Quant.FP8}, bound=True)
@runner(BatchedGemm, "torch bmm, widened", NARROW, bound=True)
def _widened(op: Gemm, x: Tensor, w: Tensor) -> Call:
    """Each call first widens the weights, which any device can do for any format."""
    stored, widen = packer(op.quant, w)(w), unpacker(op.quant, w)
    return Call(lambda: x @ widen(*stored).mT)


def _fills_tiles(op: Gemm) -> bool:
    return op.k % 128 == 0 and op.n % 16 == 0


# It is written for a few tokens, and falls far behind Marlin with more.
@runner(Gemm, "torch int4pack_mm", [Quant.INT4], when=_fills_tiles, bound=True)
def _int4(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    codes, scales = packer(Quant.INT4, w)(w)
    group, codes = 2 * codes.shape[-1], codes.flatten(1)
    scales_and_zeros = F.pad(scales, (0, 1)).transpose(0, 1).contiguous()
    if x.is_cpu:
        values = torch.stack([codes >> 4, codes & 15], -1).flatten(1).int()
        packed = torch._convert_weight_to_int4pack_for_cpu(values, 1)
        return Call(lambda: torch._weight_int4pack_mm_for_cpu(x, packed, group, scales_and_zeros))
    packed = torch._convert_weight_to_int4pack(codes, 8)
    return Call(lambda: torch._weight_int4pack_mm(x, packed, group, scales_and_zeros))


def rescale(product: Tensor, row_scales: Tensor, column_scales: Tensor) -> Tensor:
    return (product * row_scales * column_scales).to(BF16)


# Engines' kernels apply the scales themselves, and write no 32-bit product.
@runner(Gemm, "torch int_mm", [Quant.INT8], when=_fills_tiles, bound=True)
def _int8(op: Gemm, x: Tensor, w: Tensor) -> Call:
    rows = x if x.is_cpu else padded(x, -2, 32)  # A GPU wants more than 16.
    (a, a_scales), (b, b_scales), scaled = int8_rows(rows), int8_rows(w), fused(rescale, x)
    return Call(lambda: scaled(torch._int_mm(a, b.mT), a_scales, b_scales.mT), lambda y: y[: op.m])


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
