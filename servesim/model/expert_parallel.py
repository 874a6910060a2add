"""How tokens reach experts on other ranks, and how unevenly those ranks are loaded."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from math import ceil, sqrt
from statistics import NormalDist
from typing import NamedTuple, Self

from servesim.ops import (
    Copy,
    DeepEpLowLatency,
    DeepEpNormal,
    ExpertAllToAll,
    GroupedMoe,
    Moe,
    NvlinkAllToAll,
    Op,
    Packing,
    Phase,
    Quant,
    Quantize,
    Routing,
)

# Both come from the balance that TensorRT-LLM's tech blog 4 and LMSYS's report on 96 H100s give.
EXPERT_SKEW = 1.8
"""The standard deviation of the experts' loads under a trained router, over their mean."""
SKEW_LEFT_BY_EPLB = 0.15

_GROUPED_FORMATS = {
    DeepEpNormal: (Quant.BF16, Quant.FP8, Quant.FP8_BLOCK),
    DeepEpLowLatency: (Quant.BF16, Quant.FP8, Quant.FP8_BLOCK, Quant.NVFP4),
}
"""Those for which engines have grouped GEMMs behind DeepEP. The rest run the fused MoE kernel."""


class AllToAllKernels(NamedTuple):
    """Those of a step with prefills, and of a step of decodes alone."""

    prefill: type[ExpertAllToAll]
    decode: type[ExpertAllToAll]


DEEPEP = AllToAllKernels(DeepEpNormal, DeepEpLowLatency)
DEEPEP_NORMAL = AllToAllKernels(DeepEpNormal, DeepEpNormal)
DEEPEP_LOW_LATENCY = AllToAllKernels(DeepEpLowLatency, DeepEpLowLatency)
NVLINK = AllToAllKernels(NvlinkAllToAll, NvlinkAllToAll)


class OverlapFrom(NamedTuple):
    """The tokens on a rank from which a step runs as two halves, with prefills and without."""

    prefill: int
    decode: int


@dataclass(frozen=True)
class ExpertParallel:
    all_to_all: AllToAllKernels | None = None
    """Without one, every rank gets every token."""
    eplb: bool = False
    redundant_experts: int = 0
    overlap_from: OverlapFrom | None = None
    split_over_dp: frozenset[str] = frozenset()
    """The types of dense block that all of a stage splits, so that they gather its tokens."""

    @property
    def for_decodes(self) -> Self:
        """With the kernel of a step that has no prefill."""
        kernels = self.all_to_all
        return replace(self, all_to_all=kernels and kernels._replace(prefill=kernels.decode))

    def busiest_load(self, slots: int, ranks: int) -> float:
        """The tokens of the busiest rank, over those of the mean rank."""
        local = slots / ranks
        excess = EXPERT_SKEW / sqrt(local) * _largest_of(ranks)
        if not self.eplb:
            return min(ranks, 1 + excess)
        # Moving experts cannot help the rank of the most popular one. Only copying it can.
        most_popular = 0 if self.redundant_experts else 1 + EXPERT_SKEW * _largest_of(slots)
        return max(1 + SKEW_LEFT_BY_EPLB * excess, min(most_popular / local, 1 + excess))

    def exchanged_ops(self, fused: Moe, all_to_all: type[ExpertAllToAll]) -> Iterator[Op]:
        """The work of `fused` with each token sent only to its own experts' ranks."""
        ranks, top_k, quant = fused.ep, fused.top_k, fused.quant
        tokens = ceil(fused.tokens / ranks)
        even = fused.routing is Routing.BALANCED
        load = 1 if even else self.busiest_load(fused.experts, ranks)
        # A transfer ends when the busiest rank has received, or returned, all of its copies.
        traffic = all_to_all.copies(load / ranks, top_k) / all_to_all.copies(1 / ranks, top_k)
        values = tokens * fused.hidden * traffic
        experts: Op = fused
        if quant in _GROUPED_FORMATS.get(all_to_all, ()):
            yield Copy(tokens, fused.experts)  # Choosing each token's experts.
            masked = all_to_all is DeepEpLowLatency
            if quant.quantizes_input and not masked:  # The low-latency dispatch casts as it sends.
                yield Quantize(tokens, fused.hidden, quant)
            rows = ceil(fused.tokens * top_k / ranks * load)
            shape = fused.hidden, fused.width, fused.experts // ranks, quant
            packing = Packing.MASKED if masked else Packing.CONTIGUOUS
            experts = GroupedMoe(rows, *shape, packing, fused.matrices)
        yield all_to_all(round(values * quant.input_bytes), ranks, top_k, Phase.DISPATCH)
        yield experts
        yield all_to_all(round(values * 2), ranks, top_k, Phase.COMBINE)


def _largest_of(count: int) -> float:
    """The mean of the largest of so many standard normal values, by Blom's formula."""
    return NormalDist().inv_cdf((count - 0.375) / (count + 0.25))
