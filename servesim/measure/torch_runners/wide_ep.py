"""Wide expert parallelism. It has no runners: PyTorch's kernels say nothing of DeepEP's."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import problem
from servesim.measure.tensors import noise, weights
from servesim.ops import DeepEpLowLatency, DeepEpNormal, ExpertAllToAll, GroupedMoe, NvlinkAllToAll


def _copies(op: ExpertAllToAll, device: torch.device) -> list[Tensor]:
    """What each rank sends to each, as `[senders, receivers, values]`."""
    values = op.size_bytes / 2 * op.copies(1 / op.ranks, op.top_k)
    return [noise(device, op.ranks, op.ranks, max(1, round(values)))]


@problem(NvlinkAllToAll, DeepEpNormal, DeepEpLowLatency, inputs=_copies)
def _received(_op: ExpertAllToAll, copies: Tensor) -> Tensor:
    return copies[:, dist.get_rank()]


def _rows_and_weights(op: GroupedMoe, device: torch.device) -> list[Tensor]:
    up = weights(device, op.experts, (op.matrices - 1) * op.width, op.hidden)
    return [noise(device, op.rows, op.hidden), up, weights(device, op.experts, op.hidden, op.width)]


@problem(GroupedMoe, inputs=_rows_and_weights)
def _grouped_products(op: GroupedMoe, rows: Tensor, up: Tensor, down: Tensor) -> Tensor:
    outputs = []
    for own, first, second in zip(rows.tensor_split(op.experts), up, down, strict=True):
        linear, *gate = (own.float() @ first.float().T).chunk(op.matrices - 1, dim=-1)
        inner = linear * F.silu(gate[0]) if gate else F.relu(linear).square()
        outputs.append(inner @ second.float().T)
    return torch.cat(outputs)
