"""Routed experts on the busiest rank, which is rank 0.

The inputs are tokens, router logits, `w1 [experts, linear then gate, hidden]` and
`w2 [experts, hidden, width]`. Experts without a gate square a ReLU instead.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.formats import NARROW, packer, unpacker
from servesim.measure.runner import (
    CPU,
    FP8_CUDA,
    FP8_ROCM,
    GPU,
    HOPPER,
    SM100,
    Call,
    problem,
    runner,
)
from servesim.measure.tensors import (
    BF16,
    fp8_groups,
    fp8_tensor,
    fused,
    noise,
    weights,
)
from servesim.ops import Moe, Quant, Routing

GROUPED_MM = (*CPU, *HOPPER, *SM100)
"""On other GPUs, torch's grouped product is a loop that waits for the device."""
GroupedProduct = Callable[[Tensor, Tensor], Tensor]
"""Multiplies rows sorted by expert, given where each expert's rows end."""


def chosen_experts(op: Moe) -> Tensor:
    """`[tokens, top_k]` distinct experts for each token, by the op's routing distribution."""
    local = op.experts // op.ep
    if op.routing == Routing.BALANCED:
        turn = torch.arange(op.tokens * op.top_k).view(op.tokens, op.top_k)
        return torch.add(turn % op.ep * local, turn // op.ep % local)
    # As in AIConfigurator's tables, popularity follows a power law from 1 to 0.8 × tokens.
    law = Routing.POWER_LAW if op.routing == Routing.REBALANCED else op.routing
    power = 1 - float(law.rpartition("_")[2])
    quantiles = (torch.randperm(op.experts) + 0.5) / op.experts
    popularity = (1 + quantiles * (max(2, 0.8 * op.tokens) ** power - 1)) ** (1 / power)
    draws = torch.empty(op.tokens, op.experts).exponential_()
    chosen = (popularity / draws).topk(op.top_k).indices
    if op.routing == Routing.REBALANCED:  # The experts go to the ranks in turn, busiest first.
        place = chosen.flatten().bincount(minlength=op.experts).argsort(descending=True).argsort()
        chosen = (place % op.ep * local + place // op.ep)[chosen]
    busiest = (chosen // local).flatten().bincount().argmax()
    return torch.remainder(chosen - busiest * local, op.experts)


def _layer(op: Moe, device: torch.device) -> list[Tensor]:
    local, chosen = op.experts // op.ep, chosen_experts(op).to(device)
    logits = torch.rand(op.tokens, op.experts, device=device)
    logits = logits.scatter_add(1, chosen, torch.full_like(logits, 2)).to(BF16)
    w1 = weights(device, local, (op.matrices - 1) * op.width, op.hidden)
    w2 = weights(device, local, op.hidden, op.width)
    return [noise(device, op.tokens, op.hidden), logits, w1, w2]


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """Each token's experts, and their fp32 shares."""
    best = logits.topk(top_k, sorted=False)
    return best.indices, best.values.softmax(-1, dtype=torch.float32)


def route_in_one_kernel(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """As `route`, with int32 experts. Unlike `topk`, repeated maxima can be compiled together."""
    left, columns = logits.float(), torch.arange(logits.shape[1], device=logits.device)
    values, experts = [], []
    for _ in range(top_k):
        best = left.max(-1, keepdim=True)
        left = left.masked_fill(columns == best.indices, -torch.inf)
        values.append(best.values)
        experts.append(best.indices)
    return torch.cat(experts, -1).int(), torch.cat(values, -1).softmax(-1)


def activate(h: Tensor, gated: bool) -> Tensor:
    if not gated:
        return h.relu().square()
    linear, gate = h.chunk(2, -1)
    return linear * F.silu(gate)


@problem(Moe, inputs=_layer)
def _expert_by_expert(op: Moe, x: Tensor, logits: Tensor, w1: Tensor, w2: Tensor) -> Tensor:
    experts, shares = route(logits, op.top_k)
    total = torch.zeros_like(x, dtype=torch.float32)
    for expert, (up, down) in enumerate(zip(w1, w2, strict=True)):
        token, place = torch.where(experts == expert)
        if len(token):
            h = activate(x[token].float() @ up.float().mT, op.matrices == 3)
            total[token] += shares[token, place, None] * (h @ down.float().mT)
    return total


def bf16_product(w: Tensor, *_unused: object) -> GroupedProduct:
    return lambda rows, ends: torch._grouped_mm(rows, w.mT, ends)


def fp8_product(w: Tensor, *_unused: object) -> GroupedProduct:
    b, b_scale = fp8_tensor(w)
    b_scales = b_scale.expand(w.shape[:2]).contiguous()

    def product(rows: Tensor, ends: Tensor) -> Tensor:
        a, a_scales = fused(fp8_groups, rows)(rows, rows.shape[1])
        return torch._scaled_grouped_mm(a, b.mT, a_scales.flatten(), b_scales, ends, out_dtype=BF16)

    return product


def _fp8_loop(w: Tensor, _quant: Quant, counts: list[int]) -> GroupedProduct:
    (b, b_scale), cast = fp8_tensor(w), fused(fp8_tensor, w)

    def product(rows: Tensor, _ends: Tensor) -> Tensor:
        a, a_scale = cast(rows)
        groups = zip(a.split(counts), b.mT, strict=True)
        return torch.cat(
            [torch._scaled_mm(x, y, a_scale, b_scale, out_dtype=BF16) for x, y in groups if len(x)]
        )

    return product


def bf16_loop(w: Tensor, _quant: Quant, counts: list[int]) -> GroupedProduct:
    def product(rows: Tensor, _ends: Tensor) -> Tensor:
        groups = zip(rows.split(counts), w, strict=True)
        return torch.cat([F.linear(x, y) for x, y in groups if len(x)])

    return product


def widening_loop(w: Tensor, quant: Quant, counts: list[int]) -> GroupedProduct:
    pack, widen = packer(quant, w), unpacker(quant, w)
    stored = [pack(expert) for expert, count in zip(w, counts, strict=True) if count]

    def product(rows: Tensor, _ends: Tensor) -> Tensor:
        groups = zip(rows.split([*filter(None, counts)]), stored, strict=True)
        return torch.cat([F.linear(x, widen(*y)) for x, y in groups])

    return product


_loop_runner = partial(runner, Moe, bound=True)


@runner(Moe, "torch grouped_mm", on=GROUPED_MM, product=bf16_product)
@runner(Moe, "torch scaled_grouped_mm", [Quant.FP8], HOPPER, product=fp8_product)
@_loop_runner("torch linear", on=GPU, product=bf16_loop)
@_loop_runner("torch scaled_mm", [Quant.FP8], [*CPU, *FP8_CUDA, *FP8_ROCM], product=_fp8_loop)
@_loop_runner("torch linear, widened", {*NARROW} - {Quant.FP8}, product=widening_loop)
def _grouped(
    op: Moe,
    x: Tensor,
    logits: Tensor,
    w1: Tensor,
    w2: Tensor,
    product: Callable[[Tensor, Quant, list[int]], GroupedProduct],
) -> Call:
    # Each expert's rows are counted beforehand, since a graph cannot wait for a count.
    counts = route(logits, op.top_k)[0].flatten().bincount(minlength=len(w1))[: len(w1)].tolist()
    up, down = (product(w, op.quant, counts) for w in (w1, w2))
    activation, local_experts = fused(activate, x), torch.arange(len(w1), device=x.device)

    def run() -> Tensor:
        experts, shares = route(logits, op.top_k)
        ordered, order = experts.flatten().sort()
        ends = torch.searchsorted(ordered, local_experts, right=True, out_int32=True)
        order = order[: sum(counts)]
        tokens = order // op.top_k
        rows = down(activation(up(x[tokens], ends), op.matrices == 3), ends)
        rows *= shares.flatten()[order, None]
        return torch.zeros_like(x).index_add_(0, tokens, rows)

    return Call(run)
