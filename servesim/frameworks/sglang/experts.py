"""SGLang's all-to-all back ends and two-batch overlap."""

from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.experts import ExpertRules
from servesim.model.expert_parallel import (
    DEEPEP,
    DEEPEP_LOW_LATENCY,
    NVLINK,
    AllToAllKernels,
    OverlapFrom,
)
from servesim.ops import Quant

DEEPEP_MOST_DECODE_TOKENS = 1024
_FP4_CHUNK = 16384
"""The default on the GPUs that have FP4 arithmetic."""


class SglangExperts(ExpertRules):
    overlap_from = OverlapFrom(prefill=2, decode=2)
    all_to_all_needs_dp = False
    can_split_dense_layers = True

    @property
    def all_to_alls(self) -> dict[str, AllToAllKernels]:
        # Its FP4 experts take only what the low-latency kernels deliver.
        deepep = DEEPEP_LOW_LATENCY if self.quant == Quant.NVFP4 else DEEPEP
        kernels = {"deepep": deepep, "mooncake": DEEPEP_LOW_LATENCY, "mori": DEEPEP}
        newer = {"deepep_v2": DEEPEP, "nixl": DEEPEP_LOW_LATENCY}
        return kernels | {self._one_sided: NVLINK} | (newer if self.version >= (1, 0, 0) else {})

    @property
    def _one_sided(self) -> str:
        return "flashinfer_nvlink_one_sided" if self.version >= (1, 0, 0) else "flashinfer"

    @property
    def recipe_backend(self) -> str:
        if not self.suits_deepep:
            return self.no_all_to_all
        if self.gpu.vendor == "amd":
            return "mori"
        given, is_fp4 = self.given, self.quant == Quant.NVFP4
        decodes = (given.max_num_seqs or 0) * (1 + (given.draft_tokens or 0)) / self.layout.ep
        if is_fp4 and self.role is Role.SERVER:  # Its prompts take the same kernels.
            decodes = max(decodes, (given.max_num_batched_tokens or _FP4_CHUNK) / self.layout.ep)
        if not (is_fp4 if self.role is Role.PREFILL else decodes > DEEPEP_MOST_DECODE_TOKENS):
            return "deepep"
        one_sided = is_fp4 and self.within_nvlink and given.enable_chunked_prefill is not False
        return self._one_sided if one_sided else self.no_all_to_all

    def check(self) -> None:
        super().check()
        if self.given.batch_overlap and self.backend == "deepep_v2":
            raise InputError(
                "SGLang has no --batch-overlap with deepep_v2. Use --all2all-backend deepep."
            )

    def flags(self) -> dict[str, Any]:
        given, has_dp = self.given, self.layout.attention_dp > 1
        has_mlps = any(block.type == "mlp" for block in self.model.blocks)
        keeps_mlps = has_dp and has_mlps and given.dp_dense_layers is not False
        return {
            "--moe-a2a-backend": self.named_backend,
            "--enable-eplb": given.enable_eplb,
            "--ep-num-redundant-experts": self.redundant_experts,
            "--enable-two-batch-overlap": given.batch_overlap,
            "--moe-dense-tp-size": keeps_mlps and 1,
            "--enable-dp-lm-head": has_dp and given.dp_lm_head is not False,
        }
