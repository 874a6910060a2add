"""Weighted sums of a few neighbours: of earlier tokens, and of the residual's streams."""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import noise
from servesim.ops import ConvDecode, ConvPrefill, HyperConnection


def _prompt(op: ConvPrefill, device: torch.device) -> list[Tensor]:
    return [noise(device, op.tokens, op.width), noise(device, op.taps, op.width)]


@problem(ConvPrefill, inputs=_prompt)
def _along_prompt(op: ConvPrefill, x: Tensor, weights: Tensor) -> Tensor:
    windows = F.pad(x.float(), (0, 0, op.taps - 1, 0)).unfold(0, op.taps, 1)
    return (windows * weights.float().T).sum(-1)


@runner(ConvPrefill, "torch conv1d", bound=True)
def _convolve(op: ConvPrefill, x: Tensor, weights: Tensor) -> Call:
    x, weights = x.T[None], weights.T[:, None].contiguous()
    return Call(
        lambda: F.conv1d(x, weights, padding=op.taps - 1, groups=op.width),
        lambda output: output[0, :, : op.tokens].T,
    )


def _latest_inputs(op: ConvDecode, device: torch.device) -> list[Tensor]:
    return [noise(device, op.tokens, op.taps, op.width), noise(device, op.taps, op.width)]


@problem(ConvDecode, inputs=_latest_inputs)
def _one_step(_op: ConvDecode, x: Tensor, weights: Tensor) -> Tensor:
    return (x.float() * weights.float()).sum(1)


@runner(ConvDecode, "torch vecdot", bound=True)
def _step(_op: ConvDecode, x: Tensor, weights: Tensor) -> Call:
    earlier = torch.empty_like(x[:, 1:])

    def run() -> Tensor:
        earlier.copy_(x[:, 1:])
        return torch.linalg.vecdot(x, weights, dim=1)

    return Call(run)


def _streams(op: HyperConnection, device: torch.device) -> list[Tensor]:
    count = op.streams
    weights = noise(device, count * op.hidden, (count + 2) * count) / (count * op.hidden) ** 0.5
    return [noise(device, op.tokens, count, op.hidden), weights]


@problem(HyperConnection, inputs=_streams)
def _merged_and_spread(op: HyperConnection, streams: Tensor, weights: Tensor) -> Tensor:
    """Around a block that returns its input."""
    streams = streams.float()
    mixes = (streams.flatten(1) @ weights.float()).unflatten(1, (op.streams + 2, op.streams))
    merged = mixes[:, :1].sigmoid() @ streams
    return mixes[:, 1:2].sigmoid().mT * merged + mixes[:, 2:].softmax(-1) @ streams


@runner(HyperConnection, "torch baddbmm", bound=True)
def _connect(op: HyperConnection, streams: Tensor, weights: Tensor) -> Call:
    def run() -> Tensor:
        mixes = (streams.flatten(1) @ weights).unflatten(1, (op.streams + 2, op.streams))
        gates = mixes[:, :2].sigmoid()
        kept = mixes[:, 2:].softmax(-1).bmm(streams)
        return kept.baddbmm_(gates[:, 1:].mT, gates[:, :1].bmm(streams))

    return Call(run)
