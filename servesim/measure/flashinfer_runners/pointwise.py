"""Norm, RoPE, activation, quantisation and sampling."""

import flashinfer
import torch
from flashinfer.quantization.fp8_quantization import per_token_group_quant_8bit
from torch import Tensor

from servesim.measure.flashinfer_runners.gemm import nvfp4_global_scale
from servesim.measure.formats import E2M1
from servesim.measure.runner import BLACKWELL, CUDA, FP8_CUDA, Call, runner
from servesim.measure.tensors import BLOCK, from_fp8_groups
from servesim.measure.torch_runners.pointwise import EPSILON, TOP_P
from servesim.ops import Activation, Norm, Quant, Quantize, Rope, Sample, SampleTopP


@runner(Norm, "fused_add_rmsnorm", on=CUDA)
def _norm(_op: Norm, x: Tensor, residual: Tensor, weight: Tensor) -> Call:
    return Call(lambda: flashinfer.fused_add_rmsnorm(x, residual, weight, EPSILON), lambda _: x)


@runner(Rope, "apply_rope_with_cos_sin_cache_inplace", on=CUDA)
def _rope(op: Rope, heads: Tensor, table: Tensor) -> Call:
    positions = torch.arange(op.tokens, device=heads.device)
    # The op does not say which heads are keys, and both kinds cost the same.
    query, key = (part.flatten(1) for part in heads.chunk(2, 1))
    arguments = positions, query, key, heads.shape[-1], table
    return Call(
        lambda: flashinfer.apply_rope_with_cos_sin_cache_inplace(*arguments), lambda _: heads
    )


@runner(Activation, "silu_and_mul", on=CUDA, when=lambda op: op.width % 8 == 0)
def _activation(_op: Activation, x: Tensor) -> Call:
    return Call(lambda: flashinfer.silu_and_mul(x))


@runner(Sample, "sampling_from_logits", on=CUDA)
def _sample(_op: Sample, logits: Tensor) -> Call:
    # Without a seed and an offset it would use the generator's state, which a graph cannot.
    return Call(lambda: flashinfer.sampling.sampling_from_logits(logits.float(), seed=1, offset=0))


@runner(SampleTopP, "top_p_sampling_from_probs", on=CUDA)
def _sample_top_p(_op: SampleTopP, logits: Tensor) -> Call:
    sample = flashinfer.sampling.top_p_sampling_from_probs
    return Call(lambda: sample(logits.softmax(-1, dtype=torch.float32), TOP_P, seed=1, offset=0))


@runner(
    Quantize,
    "per_token_group_quant_8bit",
    [Quant.FP8_BLOCK],
    FP8_CUDA,
    lambda op: op.width % BLOCK == 0,
)
def _fp8_groups(_op: Quantize, x: Tensor) -> Call:
    return Call(lambda: per_token_group_quant_8bit(x, BLOCK, backend="cuda"), from_fp8_groups)


@runner(Quantize, "nvfp4_quantize", [Quant.NVFP4], BLACKWELL)
def _nvfp4(op: Quantize, x: Tensor) -> Call:
    global_scale = nvfp4_global_scale(x)
    return Call(
        lambda: flashinfer.nvfp4_quantize(x, global_scale),
        lambda output: from_nvfp4(op, *output) / global_scale,
    )


@runner(Quantize, "mxfp8_quantize", [Quant.MXFP8], BLACKWELL, lambda op: op.width % 32 == 0)
def _mxfp8(op: Quantize, x: Tensor) -> Call:
    def decode(output: tuple[Tensor, Tensor]) -> Tensor:
        values, exponents = output
        return _scaled(values.float().view(op.tokens, -1, 32), 2 ** (exponents.float() - 127))

    return Call(lambda: flashinfer.mxfp8_quantize(x), decode)


def from_nvfp4(op: Quantize, packed: Tensor, scales: Tensor) -> Tensor:
    """Two values share a byte, low half first."""
    codes = torch.stack([packed.view(torch.uint8) & 15, packed.view(torch.uint8) >> 4], -1)
    levels = torch.tensor(E2M1, device=packed.device)
    values = torch.cat([levels, -levels])[codes.long()].view(op.tokens, -1, 16)
    return _scaled(values, scales.view(torch.float8_e4m3fn).float())


def _scaled(values: Tensor, scales: Tensor) -> Tensor:
    """`values` are `[tokens, groups, size]`. Scales lie in tiles of 128 rows by 4 columns."""
    tiles = scales.view(-(-len(values) // 128), -1, 32, 4, 4)
    rows = tiles.permute(0, 3, 2, 1, 4).flatten(3).flatten(0, 2)
    return values * rows[: len(values), : values.shape[1], None]
