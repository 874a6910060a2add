"""vLLM's all-to-all back ends, load balancer and dual-batch overlap."""

from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.experts import ExpertRules
from servesim.model.expert_parallel import (
    DEEPEP,
    DEEPEP_LOW_LATENCY,
    DEEPEP_NORMAL,
    NVLINK,
    AllToAllKernels,
    OverlapFrom,
)

_LOW_LATENCY, _HIGH_THROUGHPUT = "deepep_low_latency", "deepep_high_throughput"
_ONE_SIDED = "flashinfer_nvlink_one_sided"
_BATCHED = (_LOW_LATENCY, "nixl_ep", "mooncake_ep")
"""Those with a buffer for each expert, which grows with the token budget."""
_BATCHED_BUDGET = 256
_NEWER = ("deepep_v2", "mooncake_ep", "mori_high_throughput", "mori_low_latency")


class VllmExperts(ExpertRules):
    no_all_to_all = "allgather_reducescatter"
    overlap_from = OverlapFrom(prefill=512, decode=32)
    kernels = dict.fromkeys(_BATCHED, DEEPEP_LOW_LATENCY) | {
        _HIGH_THROUGHPUT: DEEPEP_NORMAL,
        "deepep_v2": DEEPEP,
        _ONE_SIDED: NVLINK,
        "flashinfer_nvlink_two_sided": NVLINK,
        "mori": DEEPEP,
        "mori_high_throughput": DEEPEP_NORMAL,
        "mori_low_latency": DEEPEP_LOW_LATENCY,
    }

    @property
    def all_to_alls(self) -> dict[str, AllToAllKernels]:
        lacking = _NEWER if self.version < (0, 24, 0) else ()
        return {name: kernels for name, kernels in self.kernels.items() if name not in lacking}

    @property
    def own_backend(self) -> str:
        """What it runs when its command names none."""
        one_sided = self.version >= (0, 36, 0) and self.gpu.sm in (100, 103) and self.within_nvlink
        return _ONE_SIDED if one_sided and self.is_wide else self.no_all_to_all

    @property
    def backend(self) -> str:
        return self.own_backend if self.given.all2all_backend == "auto" else super().backend

    @property
    def recipe_backend(self) -> str:
        overlaps = self.given.batch_overlap
        if not self.suits_deepep or (self.own_backend == _ONE_SIDED and not overlaps):
            return self.own_backend
        if self.gpu.vendor == "amd" and not overlaps:
            return "mori"
        if self.role is Role.PREFILL:
            return _HIGH_THROUGHPUT
        budget = self.given.max_num_batched_tokens
        is_large = budget > _BATCHED_BUDGET if budget else self.role is Role.SERVER
        has_v2 = self.version >= (0, 36, 0)
        return "deepep_v2" if is_large and has_v2 and not overlaps else _LOW_LATENCY

    @property
    def captures_graphs(self) -> bool:
        return self.backend != _HIGH_THROUGHPUT

    @property
    def token_budget(self) -> int | None:
        """The default, where the back end sets it. One that we chose makes room for the slots."""
        if self.backend not in _BATCHED or self.version < (0, 24, 0):
            return None
        given = self.given
        slots = 0 if given.all2all_backend else given.max_num_seqs or _BATCHED_BUDGET
        return max(_BATCHED_BUDGET, slots * (1 + (given.draft_tokens or 0)))

    def check(self) -> None:
        super().check()
        if not self.given.enable_eplb and self.redundant_experts:
            raise InputError("vLLM does not start with --redundant-experts but no --enable-eplb.")
        if self.given.batch_overlap and self.backend not in (*_BATCHED, _HIGH_THROUGHPUT):
            raise InputError(
                f"vLLM has no --batch-overlap with {self.backend}. "
                f"Use --all2all-backend {_LOW_LATENCY} or {_HIGH_THROUGHPUT}."
            )

    def flags(self) -> dict[str, Any]:
        given, redundant = self.given, self.redundant_experts
        return {
            "--all2all-backend": self.layout.ep > 1 and self.backend,
            "--enable-eplb": given.enable_eplb,
            "--eplb-config": redundant and {"num_redundant_experts": redundant},
            "--enable-dbo": given.batch_overlap,
        }
