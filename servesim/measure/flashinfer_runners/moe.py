"""Fused MoE layers: CUTLASS, and TensorRT-LLM's call for each format.

A tensor-parallel rank's op already has its share of the width, so only EP needs telling.
"""

from collections.abc import Callable
from typing import Any

import flashinfer
import torch
from flashinfer import fused_moe
from flashinfer.fused_moe import prepare
from flashinfer.fused_moe.api import QuantConfig, QuantFormat
from flashinfer.quantization.fp8_quantization import per_token_group_quant_8bit
from flashinfer.tllm_enums import ActivationType, Fp8QuantizationType, RoutingMethodType
from torch import Tensor

from servesim.measure.flashinfer_runners.gemm import tuned
from servesim.measure.runner import BLACKWELL, FP8_CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, BLOCK, fp8_blocks, fp8_tensor, fused, padded, to_fp8
from servesim.measure.torch_runners.moe import route_in_one_kernel
from servesim.ops import Moe, Quant

CUTLASS = "cutlass_fused_moe"
SWIGLU_SETTINGS = ("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit")
NVFP4_GAIN = 64.0
"""The library quantises with a global scale of 1, under which our weights' scales underflow."""


def _cutlass(
    op: Moe, tokens: Callable[[], Tensor], logits: Tensor, *weights: Any, **settings: object
) -> Call:
    """`weights` are the two matrices and the list of their scales."""
    w1, w2, scales = weights
    activation = ActivationType.Swiglu if op.matrices == 3 else ActivationType.Relu2
    output = torch.empty_like(tokens(), dtype=BF16)
    settings |= {"ep_size": op.ep, "activation_type": activation, "output": output}
    route = fused(route_in_one_kernel, logits)

    def run() -> None:
        experts, shares = route(logits, op.top_k)
        fused_moe.cutlass_fused_moe(tokens(), experts, shares, w1, w2, BF16, scales, **settings)

    return tuned(Call(run, lambda _: output[:, : op.hidden]))


def _is_aligned(op: Moe) -> bool:
    """Rows must be whole multiples of 16 bytes."""
    return op.hidden % 16 == 0 and op.width % 16 == 0


@runner(Moe, CUTLASS, on=FP8_CUDA, when=_is_aligned)
def _cutlass_bf16(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    return _cutlass(op, lambda: x, logits, w1, w2, [])


@runner(Moe, CUTLASS, [Quant.FP8], FP8_CUDA, _is_aligned)
def _cutlass_fp8(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    (w1, w1_scale), (w2, w2_scale), (_, x_scale) = map(fp8_tensor, (w1, w2, x))
    each_expert, cast = torch.ones(len(w1), device=x.device), fused(to_fp8, x)
    # The values between the two products are near 1, so they need no scale.
    scales = [each_expert * w1_scale * x_scale, each_expert[0], each_expert * w2_scale, x_scale]
    return _cutlass(op, lambda: cast(x, x_scale), logits, w1, w2, scales)


def _is_in_blocks(op: Moe) -> bool:
    return op.hidden % BLOCK == 0 and op.width % BLOCK == 0


@runner(Moe, CUTLASS, [Quant.FP8_BLOCK], HOPPER, _is_in_blocks)
def _cutlass_fp8_block(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    (w1, w1_scales), (w2, w2_scales) = fp8_blocks(w1), fp8_blocks(w2)
    scales = [w1_scales, w2_scales]
    return _cutlass(op, lambda: x, logits, w1, w2, scales, use_deepseek_fp8_block_scale=True)


@runner(Moe, CUTLASS, [Quant.NVFP4], BLACKWELL)
def _cutlass_nvfp4(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    # The library pads scales to 128 rows, but its check of ungated experts expects 64.
    x, w1, w2 = _padded_layer(x, w1, w2, BLOCK)
    layer = prepare.prepare_cutlass_nvfp4_weights(
        w1.mul_(NVFP4_GAIN), w2.mul_(NVFP4_GAIN), **_sizes(op, w2)
    )
    matrices, scales = [], []
    for name in ("fc1", "fc2"):
        matrices.append(layer[f"{name}_expert_weights"].view(torch.int64))
        scales += [
            layer[f"{name}_act_global_scale"],
            layer[f"{name}_weight_block_scale"].view(torch.int32),
            layer[f"{name}_dequant_scale"] / NVFP4_GAIN,
        ]
    return _cutlass(op, lambda: x, logits, *matrices, scales)


@runner(Moe, CUTLASS, [Quant.MXFP4], HOPPER)
def _cutlass_mxfp4(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    x, w1, w2 = _padded_layer(x, w1, w2, BLOCK)
    layer = prepare.prepare_cutlass_w4a16_weights(w1, w2, **_sizes(op, w2))
    matrices = [layer[f"{name}_expert_weights"] for name in ("fc1", "fc2")]
    scales = [layer[f"{name}_expert_scales"].view(torch.int32) for name in ("fc1", "fc2")]
    return _cutlass(op, lambda: x, logits, *matrices, scales, use_w4_group_scaling=True)


@runner(Moe, CUTLASS, [Quant.INT4_FP8], HOPPER)
def _cutlass_int4_fp8(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    x, w1, w2 = _padded_layer(x, w1, w2, BLOCK)
    layer = prepare.prepare_cutlass_w4a8_weights(w1, w2, **_sizes(op, w2))
    parts = ("expert_weights", "expert_scales", "act_scale", "zero", "alpha")
    w1, w2, *scales = (layer[f"{name}_{part}"] for part in parts for name in ("fc1", "fc2"))
    settings = {"use_w4_group_scaling": True, "use_packed_weights": True}
    return _cutlass(op, lambda: x, logits, w1, w2, scales, **settings)


def _sizes(op: Moe, w2: Tensor) -> dict[str, object]:
    """What the library needs to lay weights out for a kernel."""
    experts, hidden, width = w2.shape
    sizes = {"num_local_experts": experts, "hidden_size": hidden, "intermediate_size": width}
    return sizes | {"activation": None if op.matrices == 3 else fused_moe.api.ReLU2()}


def _trtllm_routing(op: Moe, logits: Tensor, w2: Tensor) -> dict[str, object]:
    return {
        "routing_logits": logits,
        "routing_bias": None,
        "routing_method_type": int(RoutingMethodType.Renormalize),
        "routed_scaling_factor": None,
        "n_group": None,
        "topk_group": None,
        "num_experts": op.experts,
        "top_k": op.top_k,
        "local_expert_offset": 0,
        "local_num_experts": len(w2),
        "intermediate_size": w2.shape[-1],
    }


def _trtllm_can_route(op: Moe) -> bool:
    return op.matrices == 3 and op.experts % 4 == 0 and op.top_k < min(op.experts, 33)


def _suits_trtllm(op: Moe) -> bool:
    return _trtllm_can_route(op) and _is_in_blocks(op)


@runner(Moe, "trtllm_fp8_per_tensor_scale_moe", [Quant.FP8], SM100, _suits_trtllm)
def _trtllm_fp8(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    (_, x_scale), cast = fp8_tensor(x), fused(to_fp8, x)
    scales = {"hidden_states_scale_global": 1 / float(x_scale), "intermediate_scale_global": 1.0}
    layer = prepare.prepare_trtllm_fp8_per_tensor_weights(w1, w2, **scales, **_sizes(op, w2))
    arguments = {name: value for name, value in layer.items() if name not in scales}
    arguments |= _trtllm_routing(op, logits, w2) | {"use_routing_scales_on_input": False}
    moe = fused_moe.trtllm_fp8_per_tensor_scale_moe
    return tuned(Call(lambda: moe(hidden_states=cast(x, x_scale), **arguments)))


@runner(Moe, "trtllm_fp8_block_scale_moe", [Quant.FP8_BLOCK], SM100, _suits_trtllm)
def _trtllm_fp8_block(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    arguments = _trtllm_routing(op, logits, w2)
    for name, w in (("gemm1_weights", w1), ("gemm2_weights", w2)):
        arguments[name], arguments[f"{name}_scale"] = fp8_blocks(w)

    def run() -> Any:
        a, scales = per_token_group_quant_8bit(x, BLOCK, column_major_scales=True, backend="cuda")
        return fused_moe.trtllm_fp8_block_scale_moe(
            hidden_states=a, hidden_states_scale=scales.mT, **arguments
        )

    return tuned(Call(run))


@runner(Moe, "trtllm_fp8_block_scale_moe", [Quant.MXFP8], SM100, _suits_trtllm)
def _trtllm_mxfp8(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    quant = QuantConfig(QuantFormat.MXFP8, QuantFormat.MXFP8)
    arguments = _trtllm_routing(op, logits, w2)
    arguments |= prepare.prepare_trtllm_fp8_block_weights(w1, w2, quant=quant, **_sizes(op, w2))
    arguments |= {"use_shuffled_weight": True, "fp8_quantization_type": Fp8QuantizationType.MxFp8}

    def run() -> Any:
        a, scales = prepare.prepare_trtllm_fp8_block_activations(x, quant=quant)
        return fused_moe.trtllm_fp8_block_scale_moe(
            hidden_states=a, hidden_states_scale=scales, **arguments
        )

    return tuned(Call(run))


@runner(Moe, "trtllm_fp4_block_scale_moe", [Quant.NVFP4], SM100, _suits_trtllm)
@runner(Moe, "trtllm_fp4_block_scale_moe", [Quant.MXFP4], SM100, _trtllm_can_route)
def _trtllm_fp4(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    if op.quant == Quant.NVFP4:
        quant, gain = QuantConfig(QuantFormat.NVFP4, QuantFormat.NVFP4), NVFP4_GAIN
    else:
        quant, gain = QuantConfig(QuantFormat.MXFP4, QuantFormat.MXFP8), 1.0
        x, w1, w2 = _padded_layer(x, w1, w2, 256)
    layer = prepare.prepare_trtllm_fp4_weights(
        w1.mul_(gain), w2.mul_(gain), quant=quant, **_sizes(op, w2)
    )
    unused = ("gemm1_bias", "gemm2_bias", *SWIGLU_SETTINGS)
    arguments = dict.fromkeys(unused) | _trtllm_routing(op, logits, w2)
    arguments |= {name: w / gain if name.endswith("scalar") else w for name, w in layer.items()}
    quantize = _fp4_input(x, quant)

    def run() -> Any:
        a, scales = quantize()
        scales = scales.view(torch.float8_e4m3fn).view(op.tokens, -1)
        return fused_moe.trtllm_fp4_block_scale_moe(
            hidden_states=a, hidden_states_scale=scales, **arguments
        )

    return tuned(Call(run, lambda outputs: outputs[0][:, : op.hidden]))


@runner(Moe, "trtllm_mxint4_block_scale_moe", [Quant.INT4], SM100, _trtllm_can_route)
def _trtllm_int4(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Call:
    x, w1, w2 = _padded_layer(x, w1, w2, 256)
    arguments = dict.fromkeys(SWIGLU_SETTINGS) | _trtllm_routing(op, logits, w2)
    arguments |= prepare.prepare_trtllm_mxint4_weights(w1, w2, **_sizes(op, w2))
    moe = fused_moe.trtllm_mxint4_block_scale_moe
    return tuned(Call(lambda: moe(hidden_states=x, **arguments), lambda y: y[0][:, : op.hidden]))


def _fp4_input(x: Tensor, quant: QuantConfig) -> Callable[[], Any]:
    if quant.activation == QuantFormat.MXFP8:
        return lambda: flashinfer.mxfp8_quantize(x, is_sf_swizzled_layout=False)
    one = torch.ones(1, device=x.device)
    return lambda: flashinfer.fp4_quantize(x, one, is_sf_swizzled_layout=False)


def _padded_layer(x: Tensor, w1: Tensor, w2: Tensor, multiple: int) -> list[Tensor]:
    """Servers pad gpt-oss's 2880 in this way."""
    halves = torch.unflatten(w1, 1, (-1, w2.shape[-1]))
    w1, w2 = (padded(padded(w, -1, multiple), -2, multiple) for w in (halves, w2))
    return [padded(x, -1, multiple), w1.flatten(1, 2), w2]
