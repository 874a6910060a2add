"""FP8 and FP4 matrix products."""

import flashinfer
from torch import Tensor

from servesim.measure.runner import BLACKWELL, FP8_CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import (
    BF16,
    FP8_MAX,
    fp8_blocks,
    fp8_groups,
    fp8_tensor,
    offsets,
    padded,
)
from servesim.ops import BatchedGemm, Gemm, Quant

FP8, FP8_BLOCK = [Quant.FP8], [Quant.FP8_BLOCK]
FP4_MAX = 6.0


def tuned(call: Call) -> Call:
    """Let the autotuner try the tactics, as engines do when they start. It remembers the best."""
    with flashinfer.autotune(True):
        call.run()
    return call


@runner(Gemm, "bmm_fp8 cublas", FP8, FP8_CUDA, backend="cublas")
@runner(Gemm, "bmm_fp8 cudnn", FP8, FP8_CUDA, needs="cudnn", backend="cudnn")
@runner(Gemm, "bmm_fp8 cutlass", FP8, BLACKWELL, backend="cutlass")
@runner(BatchedGemm, "bmm_fp8 cublas", FP8, FP8_CUDA, backend="cublas")
@runner(BatchedGemm, "bmm_fp8 cudnn", FP8, FP8_CUDA, needs="cudnn", backend="cudnn")
@runner(BatchedGemm, "bmm_fp8 cutlass", FP8, BLACKWELL, backend="cutlass")
def _per_tensor(op: Gemm, x: Tensor, w: Tensor, backend: str) -> Call:
    a, a_scale = fp8_tensor(x.view(-1, op.m, op.k))
    b, b_scale = fp8_tensor(w.view(-1, op.n, op.k))
    return tuned(Call(lambda: flashinfer.bmm_fp8(a, b.mT, a_scale, b_scale, BF16, backend=backend)))


def _mma_sms(op: Gemm) -> int:
    return 2 if op.m >= 256 else 1  # The library's own advice.


@runner(Gemm, "gemm_fp8_nt_groupwise cutlass", FP8_BLOCK, BLACKWELL)
def _groupwise(op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = fp8_groups(padded(x, -2, 4)), fp8_blocks(w)
    scales = a_scale.mT.contiguous(), b_scale.mT.contiguous()
    return Call(
        lambda: flashinfer.gemm.gemm_fp8_nt_groupwise(a, b, *scales, "MN", _mma_sms(op)),
        lambda output: output[: op.m],
    )


@runner(Gemm, "gemm_fp8_nt_groupwise trtllm", FP8_BLOCK, SM100, lambda op: op.k % 256 == 0)
def _groupwise_trtllm(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = fp8_groups(x), fp8_blocks(w)
    scales = a_scale.mT.contiguous().mT, b_scale.mT  # Both in column-major order.
    return Call(lambda: flashinfer.gemm.gemm_fp8_nt_groupwise(a, b, *scales, backend="trtllm"))


def _fits_deepgemm(op: Gemm) -> bool:
    return op.k % 128 == 0 and op.n % 64 == 0


@runner(Gemm, "fp8_blockscale_gemm_sm90", FP8_BLOCK, HOPPER, _fits_deepgemm)
def _deepgemm(op: Gemm, x: Tensor, w: Tensor) -> Call:
    # It reads the input's scales by column, with the rows padded to a multiple of 4.
    (a, a_scale), (b, b_scale) = fp8_groups(padded(x, -2, 4)), fp8_blocks(w)
    a, a_scale = a[: op.m], a_scale.mT.contiguous()
    return Call(lambda: flashinfer.gemm.fp8_blockscale_gemm_sm90(a, b, a_scale, b_scale))


@runner(BatchedGemm, "group_gemm_fp8_nt_groupwise cutlass", FP8_BLOCK, SM100)
def _grouped(op: BatchedGemm, x: Tensor, w: Tensor) -> Call:
    x = padded(x, -2, 4)
    (a, a_scale), (b, b_scale) = fp8_groups(x.flatten(0, 1)), fp8_blocks(w)
    starts = offsets(op.batch, x.shape[1], x.device)
    return Call(
        lambda: flashinfer.gemm.group_gemm_fp8_nt_groupwise(
            a, b, a_scale, b_scale, starts, scale_major_mode="K", mma_sm=_mma_sms(op)
        ),
        lambda output: output.view(op.batch, -1, op.n)[:, : op.m],
    )


def nvfp4_global_scale(x: Tensor) -> Tensor:
    """The multiplier that makes the largest block's scale the largest FP8 value."""
    return (FP8_MAX * FP4_MAX / x.abs().amax().float()).reshape(1)


@runner(Gemm, "mm_fp4 cutlass", [Quant.NVFP4], BLACKWELL, backend="cutlass")
@runner(Gemm, "mm_fp4 cudnn", [Quant.NVFP4], BLACKWELL, needs="cudnn", backend="cudnn")
@runner(Gemm, "mm_fp4 trtllm", [Quant.NVFP4], SM100, backend="trtllm")
def _nvfp4(_op: Gemm, x: Tensor, w: Tensor, backend: str) -> Call:
    x_global, w_global = nvfp4_global_scale(x), nvfp4_global_scale(w)
    a, a_scale = flashinfer.nvfp4_quantize(x, x_global)
    b, b_scale = flashinfer.nvfp4_quantize(w, w_global, do_shuffle=backend == "trtllm")
    operands = a, b.mT, a_scale, b_scale.mT, 1 / (x_global * w_global)
    return tuned(Call(lambda: flashinfer.mm_fp4(*operands, backend=backend)))


@runner(Gemm, "mm_fp4 cudnn", [Quant.MXFP4], BLACKWELL, needs="cudnn")
def _mxfp4(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = flashinfer.mxfp4_quantize(x), flashinfer.mxfp4_quantize(w)
    operands = a, b.mT, a_scale, b_scale.mT
    return tuned(
        Call(lambda: flashinfer.mm_fp4(*operands, block_size=32, backend="cudnn", use_nvfp4=False))
    )


def _fills_mx_tiles(op: Gemm) -> bool:
    return op.k % 32 == 0 and op.n % 32 == 0 and min(op.k, op.n) >= 128


@runner(Gemm, "mm_mxfp8 cutlass", [Quant.MXFP8], BLACKWELL, _fills_mx_tiles)
def _mxfp8(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    (a, a_scale), (b, b_scale) = flashinfer.mxfp8_quantize(x), flashinfer.mxfp8_quantize(w)
    return tuned(Call(lambda: flashinfer.mm_mxfp8(a, b.mT, a_scale, b_scale, backend="cutlass")))


def _is_aligned(op: Gemm) -> bool:
    return op.k % 16 == 0 and op.n % 8 == 0


@runner(Gemm, "mm_bf16_fp8", [Quant.FP8_A16], [*HOPPER, *SM100], _is_aligned, needs="cutlass")
def _fp8_weights(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    b, scale = fp8_tensor(w)
    return Call(lambda: flashinfer.mm_bf16_fp8(x, b, scale))


@runner(Gemm, "mm_bf16_fp4 cute-dsl", [Quant.NVFP4_A16], BLACKWELL, _is_aligned, needs="cutlass")
def _nvfp4_weights(_op: Gemm, x: Tensor, w: Tensor) -> Call:
    w_global = nvfp4_global_scale(w)
    stored = flashinfer.prepare_bf16_fp4_weights(
        *flashinfer.nvfp4_quantize(w, w_global), 1 / w_global, backend="cute-dsl"
    )
    return tuned(Call(lambda: flashinfer.mm_bf16_fp4(x, *stored, backend="cute-dsl")))
