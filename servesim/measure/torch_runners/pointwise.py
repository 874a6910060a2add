"""Small kernels over `[tokens, width]`."""

from math import gcd

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.formats import packer, unpacker
from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import (
    BF16,
    fp8_groups,
    fp8_tensor,
    from_fp8_groups,
    fused,
    int8_rows,
    noise,
    to_fp8,
)
from servesim.ops import (
    Activation,
    ComputeScale,
    Copy,
    Norm,
    Pointwise,
    Quant,
    Quantize,
    Rope,
    Sample,
    SampleSorted,
    SampleTopP,
)

EPSILON = 1e-6
TOP_P = 0.95


def _rows(op: Pointwise, device: torch.device) -> list[Tensor]:
    return [noise(device, op.tokens, op.width)]


@problem(Copy, Quantize, ComputeScale, inputs=_rows)
def _unchanged(_op: Pointwise, x: Tensor) -> Tensor:
    return x


@runner(Copy, "torch copy")
def _copy(_op: Copy, x: Tensor) -> Call:
    # A product, since a plain copy would be a memcpy node and not a kernel.
    return Call(lambda: x * 1)


@runner(Quantize, "torch cast", [Quant.FP8, Quant.INT4_FP8])
def _static(_op: Quantize, x: Tensor) -> Call:
    cast, (_, scale) = fused(to_fp8, x), fp8_tensor(x)
    return Call(lambda: cast(x, scale), lambda values: values.float() * scale)


@runner(Quantize, "torch cast", [Quant.FP8_BLOCK])
def _grouped(_op: Quantize, x: Tensor) -> Call:
    cast = fused(fp8_groups, x)
    return Call(lambda: cast(x), from_fp8_groups)


@runner(Quantize, "torch cast", [Quant.INT8])
def _by_row(_op: Quantize, x: Tensor) -> Call:
    cast = fused(int8_rows, x)
    return Call(lambda: cast(x), lambda output: output[0] * output[1])


@runner(Quantize, "torch bucketize", [Quant.MXFP8, Quant.NVFP4], bound=True)
def _packed(op: Quantize, x: Tensor) -> Call:
    pack, unpack = packer(op.quant, x), unpacker(op.quant, x)
    return Call(lambda: pack(x), lambda output: unpack(*output))


@runner(ComputeScale, "torch amax")
def _dynamic_minus_static(op: ComputeScale, x: Tensor) -> Call:
    cast, static = fused(fp8_tensor, x), _static(Quantize(op.tokens, op.width, Quant.FP8), x)
    return Call(lambda: cast(x), lambda output: output[0].float() * output[1], static.run)


def _norm_inputs(op: Norm, device: torch.device) -> list[Tensor]:
    return [*_rows(op, device), *_rows(op, device), noise(device, op.width)]


@problem(Norm, inputs=_norm_inputs)
def _normed(_op: Norm, x: Tensor, residual: Tensor, weight: Tensor) -> Tensor:
    total = x.float() + residual
    return total * (total.square().mean(-1, keepdim=True) + EPSILON).rsqrt() * weight


def add_norm(x: Tensor, residual: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, EPSILON), total


@runner(Norm, "torch rms_norm")
def _norm(_op: Norm, x: Tensor, residual: Tensor, weight: Tensor) -> Call:
    norm = fused(add_norm, x)
    return Call(lambda: norm(x, residual, weight), lambda output: output[0])


def _rope_inputs(op: Rope, device: torch.device) -> list[Tensor]:
    """Heads `[tokens, heads, dim]` of queries and keys, and each token's cosines, then sines."""
    dim = gcd(op.width, 128 if op.width > 128 else op.width // 2)
    angles = 7 * torch.rand(op.tokens, dim // 2, device=device)
    heads = noise(device, op.tokens, op.width // dim, dim)
    return [heads, torch.cat([angles.cos(), angles.sin()], -1)]


@problem(Rope, inputs=_rope_inputs)
def _rotated(_op: Rope, heads: Tensor, table: Tensor) -> Tensor:
    turned = (
        torch.complex(*heads.float().chunk(2, -1)) * torch.complex(*table.chunk(2, -1))[:, None]
    )
    return torch.cat([turned.real, turned.imag], -1)


def rotate(heads: Tensor, table: Tensor) -> Tensor:
    (first, second), (cos, sin) = heads.chunk(2, -1), table[:, None].chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


@runner(Rope, "torch rotate")
def _rope(_op: Rope, heads: Tensor, table: Tensor) -> Call:
    rope, table = fused(rotate, heads), table.to(BF16)
    return Call(lambda: rope(heads, table))


@problem(Activation, inputs=lambda op, device: [noise(device, op.tokens, 2 * op.width)])
def _gated(_op: Activation, x: Tensor) -> Tensor:
    gate, partner = x.float().chunk(2, -1)
    return gate * gate.sigmoid() * partner


def silu_and_mul(x: Tensor) -> Tensor:
    gate, partner = x.chunk(2, -1)
    return F.silu(gate) * partner


@runner(Activation, "torch silu")
def _activation(_op: Activation, x: Tensor) -> Call:
    activate = fused(silu_and_mul, x)
    return Call(lambda: activate(x))


def _logits(op: Sample, device: torch.device) -> list[Tensor]:
    """One token of each row is all but certain, so that a random draw can be checked."""
    certain = torch.randint(op.width, (op.tokens, 1), device=device)
    return [noise(device, op.tokens, op.width).scatter(1, certain, 50.0)]


@problem(Sample, SampleTopP, SampleSorted, inputs=_logits)
def _likeliest(_op: Sample, logits: Tensor) -> Tensor:
    return logits.argmax(-1)


def draw(logits: Tensor) -> Tensor:
    """Gumbel-max sampling. Unlike `multinomial`, it does not synchronise with the device."""
    rates = logits.softmax(-1, dtype=torch.float32)
    return (rates / torch.empty_like(rates).exponential_()).argmax(-1)


@runner(Sample, "torch softmax")
def _sample(_op: Sample, logits: Tensor) -> Call:
    return Call(lambda: draw(logits))


@runner(SampleSorted, "torch sort")
@runner(SampleTopP, "torch sort", bound=True)
def _sample_sorted(_op: Sample, logits: Tensor) -> Call:
    def run() -> Tensor:
        ascending, places = logits.float().sort(-1)
        ascending.masked_fill_(ascending.softmax(-1).cumsum(-1) <= 1 - TOP_P, -torch.inf)
        return draw(torch.empty_like(ascending).scatter_(-1, places, ascending))

    return Call(run)
