"""SGLang's all-to-all back ends and two-batch overlap."""

from dataclasses import replace
from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.experts import ExpertRules
from servesim.model.expert_parallel import (
    DEEPEP,
    DEEPEP_LOW_LATENCY,
    NVLINK,
    AllToAllKernels,
    ExpertParallel,
    OverlapFrom,
)
from servesim.ops import Quant

DEEPEP_MOST_DECODE_TOKENS = 1024
_ONE_SIDED = "flashinfer_nvlink_one_sided"
_FP4_CHUNK = 16384
"""The default on the GPUs that have FP4 arithmetic."""


class SglangExperts(ExpertRules):
    overlap_from = OverlapFrom(prefill=2, decode=2)
    all_to_all_needs_dp = False
    can_split_dense_layers = True
    kernels = (
        dict.fromkeys(("deepep", "deepep_v2", "mori"), DEEPEP)
        | dict.fromkeys(("mooncake", "nixl"), DEEPEP_LOW_LATENCY)
        | dict.fromkeys(("flashinfer", _ONE_SIDED), NVLINK)
    )

    @property
    def all_to_alls(self) -> dict[str, AllToAllKernels]:
        lacking = "flashinfer" if self.version >= (1, 0, 0) else _ONE_SIDED
        kernels = {name: each for name, each in self.kernels.items() if name != lacking}
        # Its FP4 experts take only what the low-latency kernels deliver.
        return kernels | {"deepep": DEEPEP_LOW_LATENCY} if self.quant == Quant.NVFP4 else kernels

    @property
    def _one_sided(self) -> str:
        return _ONE_SIDED if self.version >= (1, 0, 0) else "flashinfer"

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

    @property
    def has_latent_pcp(self) -> bool:
        """For dense latent attention, it then turns DeepEP on and keeps dense MLPs whole."""
        return (self.given.pcp or 1) > 1 and self.model.has_mla and not self.model.has_indexer

    @property
    def backend(self) -> str:
        is_set = self.has_latent_pcp and not self.given.all2all_backend
        return "deepep" if is_set else super().backend

    def inapplicable(self) -> dict[str, str]:
        reasons, layout = super().inapplicable(), self.layout
        spans = self.given.pcp == layout.tp and layout.ep == layout.stage_gpus
        if self.has_latent_pcp and not (spans and self.backend == "deepep"):
            reasons["pcp"] = (
                "under SGLang to latent attention unless it equals --tp, "
                "with --ep over all of a stage and DeepEP"
            )
        return reasons

    @property
    def plan(self) -> ExpertParallel:
        """Without attention DP, its dense MLPs span the stage, context-parallel groups included."""
        plan, spans = super().plan, (self.given.pcp or 1) > 1 and self.layout.attention_dp == 1
        split = {"head"} if self.has_latent_pcp else {"mlp", "head"}
        return replace(plan, split_over_dp=frozenset(split)) if spans else plan

    def check(self) -> None:
        super().check()
        if self.given.batch_overlap and self.backend == "deepep_v2":
            raise InputError(
                "SGLang has no --batch-overlap with deepep_v2. Use --all2all-backend deepep."
            )

    def flags(self) -> dict[str, Any]:
        given, has_dp = self.given, self.layout.attention_dp > 1
        keeps_mlps = has_dp and self.model.has_dense_mlps and given.dp_dense_layers is not False
        return {
            "--moe-a2a-backend": self.named_backend,
            "--enable-eplb": given.enable_eplb,
            "--ep-num-redundant-experts": self.redundant_experts,
            "--enable-two-batch-overlap": given.batch_overlap,
            "--moe-dense-tp-size": keeps_mlps and 1,
            "--enable-dp-lm-head": has_dp and given.dp_lm_head is not False,
        }
