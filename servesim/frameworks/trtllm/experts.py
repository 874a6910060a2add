"""TensorRT-LLM's ways of sending tokens to experts."""

from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.experts import ExpertRules
from servesim.model.expert_parallel import (
    DEEPEP_LOW_LATENCY,
    DEEPEP_NORMAL,
    NVLINK,
)


class TrtLlmExperts(ExpertRules):
    """The names are the values of `TRTLLM_FORCE_COMM_METHOD`."""

    no_all_to_all = "allgather"
    kernels = dict.fromkeys(("nvlink_one_sided", "nvlink_two_sided"), NVLINK) | {
        "deepep": DEEPEP_NORMAL,
        "deepeplowlatency": DEEPEP_LOW_LATENCY,
    }

    @property
    def recipe_backend(self) -> str:
        # An all-to-all gains only if a token needs fewer ranks than there are.
        if all(self.layout.ep <= block.top_k for block in self.routed):
            return self.no_all_to_all
        if self.within_nvlink:
            return "nvlink_one_sided"
        if not self.suits_deepep:
            return self.no_all_to_all
        return "deepep" if self.role is Role.PREFILL else "deepeplowlatency"

    def check(self) -> None:
        super().check()
        if not self.given.enable_eplb and self.redundant_experts:
            raise InputError("TensorRT-LLM has --redundant-experts only with --enable-eplb.")

    def file_keys(self) -> dict[str, Any]:
        if not self.given.enable_eplb:
            return {}
        slots = self.routed[0].experts + self.redundant_experts
        return {"moe_config.load_balancer": {"num_slots": slots, "layer_updates_per_iter": 1}}

    def environment(self) -> dict[str, str]:
        backend = self.named_backend
        return {"TRTLLM_FORCE_COMM_METHOD": backend.upper()} if backend else {}
