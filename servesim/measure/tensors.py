"""Random inputs, and the plain conversions that several runners need."""

from functools import cache
from math import prod

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import Function

BF16 = torch.bfloat16
FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0
BLOCK = 128
"""The side of a block that shares one scale in `fp8_block`."""

_PERIOD = 65521


def use_fp8(dtype: torch.dtype) -> None:
    """MI300's FP8 is not the standard one. Call this before the runners are loaded."""
    global FP8, FP8_MAX
    FP8, FP8_MAX = dtype, torch.finfo(dtype).max


def noise(device: torch.device, *shape: int, deviation: float = 1.0) -> Tensor:
    """Normal bf16 values. They repeat with a prime period, so rows differ but cost only a copy."""
    count = prod(shape)
    pattern = (torch.randn(min(count, _PERIOD), device=device) * deviation).to(BF16)
    return pattern.repeat(-(-count // _PERIOD))[:count].view(shape)


def weights(device: torch.device, *shape: int) -> Tensor:
    """Matrices `[..., outputs, inputs]` that keep the size of what they multiply."""
    return noise(device, *shape, deviation=shape[-1] ** -0.5)


def padded(x: Tensor, dim: int, multiple: int) -> Tensor:
    """`x` with zeros added along the negative `dim`, up to a multiple."""
    missing = -x.shape[dim] % multiple
    return F.pad(x, (0, 0) * (-dim - 1) + (0, missing)) if missing else x


def by_token(x: Tensor) -> Tensor:
    """From `[batch, heads, tokens, dim]` to `[all tokens, heads, dim]`."""
    return x.transpose(1, 2).flatten(0, 1).contiguous()


def by_head(x: Tensor, batch: int) -> Tensor:
    """The reverse of `by_token`."""
    return x.view(batch, -1, *x.shape[-2:]).transpose(1, 2)


def offsets(count: int, stride: int, device: torch.device) -> Tensor:
    """Where each of `count` equal segments starts, and then where the last one ends."""
    return torch.arange(count + 1, dtype=torch.int32, device=device) * stride


def to_fp8(x: Tensor, scale: Tensor) -> Tensor:
    return (x / scale).clamp(-FP8_MAX, FP8_MAX).to(FP8)


def fp8_tensor(x: Tensor) -> tuple[Tensor, Tensor]:
    """FP8 values and their one fp32 scale."""
    scale = x.abs().amax().float() / FP8_MAX
    return to_fp8(x, scale), scale


def fp8_groups(x: Tensor, size: int = BLOCK) -> tuple[Tensor, Tensor]:
    """FP8 values, and a scale for each `size` of them along a row: `[..., width / size]`."""
    groups = torch.unflatten(padded(x, -1, size), -1, (-1, size))
    scales = groups.abs().amax(-1, keepdim=True).float().clamp(min=1e-10) / FP8_MAX
    return to_fp8(groups, scales).flatten(-2)[..., : x.shape[-1]], scales.squeeze(-1)


def from_fp8_groups(output: tuple[Tensor, Tensor]) -> Tensor:
    values, scales = output
    return values.float() * scales.repeat_interleave(BLOCK, -1)[..., : values.shape[-1]]


def fp8_blocks(w: Tensor) -> tuple[Tensor, Tensor]:
    """FP8 matrices `[..., n, k]`, and a scale for each block: `[..., n / 128, k / 128]`."""
    if w.ndim > 2:  # One at a time, since a layer's experts may not fit in fp32.
        values, scales = zip(*map(fp8_blocks, w), strict=True)
        return torch.stack(values), torch.stack(scales)
    n, k = w.shape
    blocks = padded(padded(w, -1, BLOCK), -2, BLOCK).view(-(-n // BLOCK), BLOCK, -1, BLOCK)
    scale = blocks.abs().amax((1, 3), keepdim=True).float() / FP8_MAX
    matrix = to_fp8(blocks, scale).flatten(2).flatten(0, 1)
    return matrix[:n, :k].contiguous(), scale[:, 0, :, 0].contiguous()


def int8_rows(x: Tensor) -> tuple[Tensor, Tensor]:
    """INT8 values, and an fp32 scale for each row: `[..., 1]`."""
    scales = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-10) / 127
    return (x / scales).round().to(torch.int8), scales


def fused(function: Function, like: Tensor) -> Function:
    """On a GPU, `function` compiled into few kernels, as engines do with such steps."""
    return _compiled(function) if like.is_cuda else function


@cache
def _compiled(function: Function) -> Function:
    # With the whole graph required, too many variants are an error and never a slow fall-back.
    torch._dynamo.config.recompile_limit = 64
    compiled: Function = torch.compile(function, dynamic=True, fullgraph=True)
    return compiled
