"""Wide expert parallelism. torch's all-to-all only bounds the time of DeepEP's."""

from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

from servesim.measure.formats import NARROW
from servesim.measure.runner import GPU, HOPPER, Call, problem, runner
from servesim.measure.tensors import fused, noise, weights
from servesim.measure.torch_runners.collective import KERNEL, all_to_all
from servesim.measure.torch_runners.moe import (
    GROUPED_MM,
    GroupedProduct,
    activate,
    bf16_loop,
    bf16_product,
    fp8_product,
    widening_loop,
)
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


@runner(GroupedMoe, "torch grouped_mm", on=GROUPED_MM, product=bf16_product)
@runner(GroupedMoe, "torch linear", on=GPU, bound=True, product=bf16_loop)
@runner(GroupedMoe, "torch scaled_grouped_mm", [Quant.FP8], HOPPER, product=fp8_product)
@runner(GroupedMoe, "torch linear, widened", NARROW, bound=True, product=widening_loop)
def _grouped(
    op: GroupedMoe, rows: Tensor, up: Tensor, down: Tensor, product: Callable[..., GroupedProduct]
) -> Call:
    counts = [len(own) for own in rows.tensor_split(op.experts)]
    first, second = (product(w, op.quant, counts) for w in (up, down))
    ends = torch.tensor(counts, device=rows.device).cumsum(0, dtype=torch.int32)
    activation = fused(activate, rows)
    return Call(lambda: second(activation(first(rows, ends), op.matrices == 3), ends))
