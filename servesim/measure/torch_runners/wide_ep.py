"""Wide expert parallelism. torch's kernels only bound the times of DeepEP's and DeepGEMM's."""

import torch
import torch.distributed as dist
from torch import Tensor

from servesim.measure.formats import NARROW
from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import fused, noise, weights
from servesim.measure.torch_runners.collective import KERNEL, all_to_all
from servesim.measure.torch_runners.moe import activate, bf16_loop, widening_loop
from servesim.ops import (
    DeepEpLowLatency,
    DeepEpNormal,
    ExpertAllToAll,
    GroupedMoe,
    NvlinkAllToAll,
    Quant,
)


def _copies(op: ExpertAllToAll, device: torch.device) -> list[Tensor]:
    """What each rank sends to each, as `[senders, receivers, values]`."""
    values = op.size_bytes / 2 * op.copies(1 / op.ranks, op.top_k)
    return [noise(device, op.ranks, op.ranks, max(1, round(values)))]


@problem(NvlinkAllToAll, DeepEpNormal, DeepEpLowLatency, inputs=_copies)
def _received(_op: ExpertAllToAll, copies: Tensor) -> Tensor:
    return copies[:, dist.get_rank()]


for _op_type in (NvlinkAllToAll, DeepEpNormal, DeepEpLowLatency):
    runner(_op_type, KERNEL, bound=True)(all_to_all)


def _rows_and_weights(op: GroupedMoe, device: torch.device) -> list[Tensor]:
    up = weights(device, op.experts, (op.matrices - 1) * op.width, op.hidden)
    return [noise(device, op.rows, op.hidden), up, weights(device, op.experts, op.hidden, op.width)]


@problem(GroupedMoe, inputs=_rows_and_weights)
def _grouped_products(op: GroupedMoe, rows: Tensor, up: Tensor, down: Tensor) -> Tensor:
    groups = zip(rows.float().tensor_split(op.experts), up.float(), down.float(), strict=True)
    return torch.cat([activate(x @ w1.mT, op.matrices == 3) @ w2.mT for x, w1, w2 in groups])


@runner(GroupedMoe, "torch linear", bound=True)
@runner(GroupedMoe, "torch linear, widened", NARROW, bound=True)
def _expert_by_expert(op: GroupedMoe, rows: Tensor, up: Tensor, down: Tensor) -> Call:
    counts = torch.tensor([len(own) for own in rows.tensor_split(op.experts)])
    product = bf16_loop if op.quant == Quant.BF16 else widening_loop
    first, second = (product(w, op.quant, counts.tolist()) for w in (up, down))
    activation, ends = fused(activate, rows), counts.cumsum(0)
    return Call(lambda: second(activation(first(rows, ends), op.matrices == 3), ends))
