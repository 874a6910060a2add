"""LoRA's two products, with the tokens shared out evenly among the adapters."""

import torch
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import noise, weights
from servesim.ops import LoraExpand, LoraShrink


def _rows(op: LoraShrink | LoraExpand, device: torch.device, width: int) -> Tensor:
    return noise(device, op.adapters, -(-op.tokens // op.adapters), width)


def _shrink_inputs(op: LoraShrink, device: torch.device) -> tuple[Tensor, Tensor]:
    return _rows(op, device, op.width), weights(device, op.adapters, op.rank, op.width)


def _expand_inputs(op: LoraExpand, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    matrices = weights(device, op.adapters, op.width, op.rank)
    return _rows(op, device, op.rank), matrices, _rows(op, device, op.width)


@problem(LoraShrink, inputs=_shrink_inputs)
def _shrunk(_op: LoraShrink, x: Tensor, w: Tensor) -> Tensor:
    return x.float() @ w.float().mT


@problem(LoraExpand, inputs=_expand_inputs)
def _expanded(_op: LoraExpand, x: Tensor, w: Tensor, y: Tensor) -> Tensor:
    return y.float() + x.float() @ w.float().mT


@runner(LoraShrink, "torch bmm")
def _shrink(_op: LoraShrink, x: Tensor, w: Tensor) -> Call:
    return Call(lambda: torch.bmm(x, w.mT))


@runner(LoraExpand, "torch baddbmm")
def _expand(_op: LoraExpand, x: Tensor, w: Tensor, y: Tensor) -> Call:
    return Call(lambda: torch.baddbmm(y, x, w.mT))
