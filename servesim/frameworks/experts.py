"""What a framework makes of a pool's settings for expert parallelism."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from servesim.engine import Role
from servesim.errors import InputError, unknown
from servesim.frameworks.layout import Layout
from servesim.frameworks.releases import Version
from servesim.hardware.gpu import Gpu
from servesim.model.expert_parallel import NVLINK, AllToAllKernels, ExpertParallel, OverlapFrom
from servesim.model.feedforward import RoutedExperts
from servesim.model.spec import ModelSpec
from servesim.ops import Quant
from servesim.options.server import EngineOptions


@dataclass(frozen=True)
class ExpertRules:
    """Each framework has a subclass. This one runs no all-to-all."""

    model: ModelSpec
    quant: Quant
    gpu: Gpu
    layout: Layout
    role: Role
    version: Version
    given: EngineOptions

    no_all_to_all: ClassVar[str] = "none"
    """The back end in which every rank gets every token."""
    kernels: ClassVar[Mapping[str, AllToAllKernels]] = {}
    """The other back ends of any release, each with the kernels that it is timed as."""
    overlap_from: ClassVar[OverlapFrom | None] = None
    """None if it has no batch overlap."""
    all_to_all_needs_dp: ClassVar[bool] = True
    can_split_dense_layers: ClassVar[bool] = False
    """Whether it can split dense layers and the head over all attention-DP ranks."""

    @property
    def all_to_alls(self) -> Mapping[str, AllToAllKernels]:
        """Those of `kernels` that this release has."""
        return self.kernels

    @property
    def recipe_backend(self) -> str:
        """What its recipes use when attention DP and EP span a stage."""
        return self.no_all_to_all

    @property
    def backend(self) -> str:
        usual = self.recipe_backend if self.is_wide else self.no_all_to_all
        return (self.given.all2all_backend or usual).lower()

    @property
    def named_backend(self) -> str | None:
        """The back end, if a launch command must name it."""
        return self.backend if self.is_wide or self.given.all2all_backend else None

    @property
    def is_wide(self) -> bool:
        return self.layout.attention_dp > 1 and self.layout.ep == self.layout.stage_gpus

    @property
    def suits_deepep(self) -> bool:
        """Recipes turn to DeepEP, or AMD's like of it, beyond a node or for batch overlap."""
        wanted = self.layout.ep > self.gpu.gpus_per_node or bool(self.given.batch_overlap)
        return wanted and (self.gpu.link_among(2).reduces or self.gpu.vendor == "amd")

    @property
    def within_nvlink(self) -> bool:
        link = self.gpu.link_among(self.layout.ep)
        return link.topology == "switch" and self.layout.ep <= link.gpus

    @property
    def routed(self) -> list[RoutedExperts]:
        return [block for block in self.model.blocks if isinstance(block, RoutedExperts)]

    @property
    def redundant_experts(self) -> int:
        """With a balancer, the fewest that give each rank as many slots."""
        if self.given.redundant_experts is not None or not self.given.enable_eplb:
            return self.given.redundant_experts or 0
        return max((-block.experts % self.layout.ep for block in self.routed), default=0)

    @property
    def plan(self) -> ExpertParallel:
        given = self.given
        whole = {"mlp": given.dp_dense_layers, "head": given.dp_lm_head}
        return ExpertParallel(
            all_to_all=self.all_to_alls.get(self.backend),
            eplb=bool(given.enable_eplb),
            redundant_experts=self.redundant_experts,
            overlap_from=self.overlap_from if given.batch_overlap else None,
            split_over_dp=frozenset(block for block, kept in whole.items() if kept is False),
        )

    def inapplicable(self) -> dict[str, str]:
        layout = self.layout
        reasons: dict[str, str] = {}
        if layout.ep == 1:
            reasons |= dict.fromkeys(("enable_eplb", "redundant_experts"), "without --ep")
        if self.backend in self.all_to_alls:
            if self.all_to_all_needs_dp and layout.attention_dp == 1:
                reasons["all2all_backend"] = "without --attention-dp under this engine"
            if not 1 < layout.ep == layout.stage_gpus:
                reasons["all2all_backend"] = "unless --ep spans the GPUs of a stage"
        if not self.overlap_from:
            reasons["batch_overlap"] = "to this engine"
        elif self.backend == self.no_all_to_all or "all2all_backend" in reasons:
            reasons["batch_overlap"] = "without an all-to-all (--ep and --all2all-backend)"
        if not self.can_split_dense_layers or layout.attention_dp == 1:
            because = "without --engine sglang and --attention-dp"
            reasons |= dict.fromkeys(("dp_dense_layers", "dp_lm_head"), because)
        return reasons

    def check(self) -> None:
        backend, names = self.backend, [self.no_all_to_all, *self.all_to_alls]
        if backend not in names:
            raise unknown("--all2all-backend of this engine and release,", backend, names)
        if self.all_to_alls.get(backend) == NVLINK and not self.within_nvlink:
            raise InputError(
                f"--all2all-backend {backend} needs NVLink switches, and none join "
                f"{self.layout.ep} × {self.gpu.name}. Lower --ep, or choose another."
            )
        redundant, ep = self.redundant_experts, self.layout.ep
        for block in self.routed:
            if (block.experts + redundant) % ep:
                also = f" and {redundant} redundant ones" if redundant else ""
                raise InputError(
                    f"The {block.experts} experts{also} cannot be split {ep} ways. Change --ep, "
                    f"or give --enable-eplb and --redundant-experts {-block.experts % ep}."
                )

    def flags(self) -> dict[str, Any]:
        """Its part of the launch command."""
        return {}

    def file_keys(self) -> dict[str, Any]:
        """Its part of a configuration file."""
        return {}

    def environment(self) -> dict[str, str]:
        return {}

    def resolved(self) -> dict[str, str | int | None]:
        return {
            "all2all_backend": self.named_backend,
            "redundant_experts": self.redundant_experts if self.layout.ep > 1 else None,
        }
