"""Products of 16-bit activations and narrower weights, which the kernel widens as it reads them.

They gain on bf16 while reading the weights is the limit, and lose once the arithmetic is.
"""

from dataclasses import replace
from math import ceil

from servesim.hardware.gpu import Gpu
from servesim.kernels.roofline import roofline
from servesim.kernels.timing import Source, Timer, Timing
from servesim.ops import Gemm, Moe, Quant

MARLIN_SHARES = {"ampere": 0.9, "geforce": 0.9, "hopper": 0.55, "blackwell": 0.25, "amd": 0.5}
"""Of bf16's rate, what a large product reaches. Marlin uses Ampere's instructions, which reach
less of each later peak, as its rows in the MoE tables show. AMD's Triton kernels are assumed."""
HOPPER_INTEGER_SHARE = 0.85
"""Assumed for vLLM's Machete and TensorRT-LLM's kernels, which use Hopper's own instructions."""
TILE_TOKENS = 8
WIDENED_PER_S = 5.5e12
"""Weights. Marlin's MoE rows level off here on H200 and B200, whose memory could give more."""
REDUCTION_S = 5e-6
"""These kernels split the inner dimension to keep the GPU busy, and then sum the parts."""


def is_weight_only(op: Gemm | Moe, gpu: Gpu) -> bool:
    """MXFP4 is so only where no kernel quantises its input, or is written for its experts."""
    if op.quant != Quant.MXFP4:
        return op.quant != Quant.BF16 and not op.quant.quantizes_input
    if isinstance(op, Moe) and gpu.vendor == "nvidia":
        return gpu.family not in ("hopper", "blackwell")
    return not gpu.supports("fp4")


def gemm_from_bf16(op: Gemm, gpu: Gpu, only_marlin: bool, timer: Timer) -> Timing:
    """The longest of reading its weights, widening them and multiplying by them."""
    wide = replace(op, quant=Quant.BF16)
    read_s = timer(replace(wide, k=max(1, round(op.k * op.quant.weight_bytes / 2)))).seconds
    tokens = max(op.m, _compute_bound_tokens(gpu))
    token_s = timer(wide.at(tokens)).seconds / tokens / _share_of_bf16(op.quant, gpu, only_marlin)
    widen_s = op.flops / (2 * op.m) / WIDENED_PER_S
    seconds = REDUCTION_S + max(read_s, widen_s, token_s * max(op.m, TILE_TOKENS))
    return Timing(max(seconds, *roofline(op, gpu)), Source.ESTIMATED, "weight-only, from bf16")


def moe_from_int4(op: Moe, gpu: Gpu, marlin: Timer) -> Timing:
    """Marlin runs every format as it does INT4, but for the bytes that it reads."""
    narrow = replace(op, quant=Quant.INT4)
    seconds, _, kernel = marlin(narrow)
    limits = roofline(op, gpu)
    seconds += limits.memory - roofline(narrow, gpu).memory
    return Timing(max(seconds, *limits), Source.ESTIMATED, kernel)


def _compute_bound_tokens(gpu: Gpu) -> int:
    """A number of tokens that fills whole tiles, at which bf16's arithmetic outlasts its reads."""
    return 1 << ceil(1.5 * gpu.peak_flops("bf16") / (gpu.memory_gb_s * 1e9)).bit_length()


def _share_of_bf16(quant: Quant, gpu: Gpu, only_marlin: bool) -> float:
    if gpu.family == "hopper" and quant.startswith("int") and not only_marlin:
        return HOPPER_INTEGER_SHARE
    return MARLIN_SHARES.get(gpu.family, 1)
