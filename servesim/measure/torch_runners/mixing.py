"""Weighted sums of a few neighbours: of earlier tokens, and of the residual's streams."""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import fused, noise, weights
from servesim.measure.torch_runners.pointwise import EPSILON
from servesim.ops import ConvDecode, ConvPrefill, HyperConnection

SINKHORN_ROUNDS = 20


def _prompt(op: ConvPrefill | ConvDecode, device: torch.device) -> list[Tensor]:
    """The last tap multiplies the newest token."""
    return [noise(device, op.tokens, op.width), weights(device, op.width, op.taps)]


@problem(ConvPrefill, inputs=_prompt)
def _along_prompt(op: ConvPrefill, x: Tensor, taps: Tensor) -> Tensor:
    sums = F.conv1d(x.float().mT, taps.float()[:, None], padding=op.taps - 1, groups=op.width)
    return F.silu(sums[:, : op.tokens]).mT


def convolve(x: Tensor, taps: Tensor) -> Tensor:
    count = taps.shape[1]
    shifted, total = F.pad(x, (0, 0, count - 1, 0)), x * taps[:, -1]
    for tap in range(count - 1):
        total = total + shifted[tap : tap + len(x)] * taps[:, tap]
    return F.silu(total)


@runner(ConvPrefill, "torch shifted sum")
def _conv_prefill(_op: ConvPrefill, x: Tensor, taps: Tensor) -> Call:
    step = fused(convolve, x)
    return Call(lambda: step(x, taps))


def _tokens_and_states(op: ConvDecode, device: torch.device) -> list[Tensor]:
    return [*_prompt(op, device), noise(device, op.tokens, op.taps - 1, op.width).mT]


@problem(ConvDecode, inputs=_tokens_and_states)
def _one_step(_op: ConvDecode, x: Tensor, taps: Tensor, earlier: Tensor) -> Tensor:
    return F.silu((earlier.float() * taps[:, :-1]).sum(-1) + x.float() * taps[:, -1])


def shift_in(x: Tensor, taps: Tensor, earlier: Tensor) -> Tensor:
    window = torch.cat([earlier, x[..., None]], -1)
    earlier.copy_(window[..., 1:])
    return F.silu((window * taps).sum(-1))


@runner(ConvDecode, "torch shifted sum")
def _conv_decode(_op: ConvDecode, x: Tensor, taps: Tensor, earlier: Tensor) -> Call:
    step = fused(shift_in, x)
    return Call(lambda: step(x, taps, earlier))


def _streams(op: HyperConnection, device: torch.device) -> list[Tensor]:
    """The matrix's rows give the weights that merge, those that spread, and those that mix."""
    matrix = weights(device, (op.streams + 2) * op.streams, op.streams * op.hidden)
    return [noise(device, op.tokens, op.streams, op.hidden), matrix]


def merge_and_spread(streams: Tensor, matrix: Tensor) -> Tensor:
    """Around a block that returns its input."""
    flat = streams.flatten(1)
    logits = F.linear(F.rms_norm(flat, flat.shape[1:], eps=EPSILON), matrix).float()
    logits = logits.unflatten(1, (-1, streams.shape[1]))
    merge, spread = logits[:, :2, :, None].sigmoid().to(streams.dtype).unbind(1)
    mix = logits[:, 2:].softmax(-1)
    for dim in (-2, -1) * SINKHORN_ROUNDS:
        mix = mix / mix.sum(dim, keepdim=True)
    return spread * (merge * streams).sum(1, keepdim=True) + mix.mT.to(streams.dtype) @ streams


@problem(HyperConnection, inputs=_streams)
def _merged_and_spread(_op: HyperConnection, streams: Tensor, matrix: Tensor) -> Tensor:
    return merge_and_spread(streams.float(), matrix.float())


@runner(HyperConnection, "torch sinkhorn", bound=True)
def _hyper_connection(_op: HyperConnection, streams: Tensor, matrix: Tensor) -> Call:
    return Call(lambda: merge_and_spread(streams, matrix))
