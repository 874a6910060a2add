"""The settings of one pool: what was given, or else its framework's default."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from servesim.engine import QueueLimits, Role
from servesim.frameworks.experts import ExpertRules
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.layout import Layout
from servesim.frameworks.releases import Version
from servesim.frameworks.scaling import ScalingRules
from servesim.hardware.gpu import Gpu
from servesim.model.context_parallel import ContextParallel
from servesim.model.shard import Shard
from servesim.model.spec import ModelSpec
from servesim.ops import Quant, Sample, SampleTopP
from servesim.options.server import RELEASE, EngineOptions

Rules = TypeVar("Rules", bound=ExpertRules)

LORA_SIZES = ("max_loras", "max_lora_rank", "max_cpu_loras")


class Defaults(NamedTuple):
    token_budget: int
    max_seqs: int
    block_size: int
    chunked_prefill: bool = True
    overlap: bool = True
    prefix_caching: bool = True
    memory_fraction: float = 0.9


class Lora(NamedTuple):
    max_loras: int = 1
    max_lora_rank: int = 16
    max_cpu_loras: int | None = 0
    """None is no limit. As a default, 0 stands for `max_loras`."""
    base_takes_slot: bool = False


@dataclass(frozen=True, kw_only=True)
class PoolSettings:
    """Like replicas. Each setting is a property, which a framework may override."""

    model: ModelSpec = field(repr=False)
    gpu: Gpu = field(repr=False)
    gpu_source: str
    """The GPU as the user named it."""
    role: Role = Role.SERVER
    layout: Layout = Layout()
    replicas: int = 1
    given_quant: Quant | None = None
    given: EngineOptions

    framework: ClassVar[str]
    default_version: ClassVar[Version] = (0, 0, 0)
    """The newest release whose defaults are known."""
    lora_defaults: ClassVar[Lora] = Lora()

    @property
    def defaults(self) -> Defaults:
        raise NotImplementedError

    def tuned(self, **options: Any) -> Self:
        """With other values for some of `given`."""
        return replace(self, given=replace(self.given, **options)) if options else self

    @property
    def gpus(self) -> int:
        return self.layout.gpus * self.replicas

    @property
    def title(self) -> str:
        replicas = f"{self.replicas} replicas of " if self.replicas > 1 else ""
        if self.given.autoscaler:
            replicas = f"{self.scaling.label} of "
        layout = f" {self.layout.label}" if self.layout.gpus > 1 else ""
        return f"{replicas}{self.layout.gpus} × {self.gpu.name}{layout}"

    @property
    def scaling(self) -> ScalingRules:
        return ScalingRules(self.given, self.replicas)

    @property
    def version(self) -> Version:
        release = RELEASE.match(self.given.engine_version or "")
        return tuple(map(int, release.groups("0"))) if release else self.default_version

    @property
    def release_name(self) -> str:
        """The release whose defaults it follows."""
        return f"{self.framework} {'.'.join(map(str, min(self.version, self.default_version)))}"

    @property
    def experts(self) -> ExpertRules:
        return self.experts_under(ExpertRules)

    def experts_under(self, rules: type[Rules]) -> Rules:
        version = min(self.version, self.default_version)
        return rules(self.model, self.quant, self.gpu, self.layout, self.role, version, self.given)

    @property
    def shard(self) -> Shard:
        model, layout, groups = self.model, self.layout, self.context.prefill
        sizes = layout.tp // groups, layout.attention_dp * groups, layout.ep, self.widened
        shard = Shard(model.hidden, self.quant, self.kv_dtype, model.dynamic_scales, *sizes)
        return replace(shard, experts=self.experts.plan, context=self.context, sampler=self.sampler)

    @property
    def sampler(self) -> type[Sample]:
        return SampleTopP if self.given.sampling == "top-p" else Sample

    @property
    def has_untuned_experts(self) -> bool:
        """Whether its experts run on older kernels than those that the bundled tables time."""
        return False

    @property
    def expert_tile(self) -> int | None:
        """The tokens to which its kernels pad each expert's, if that is much of their work."""
        return None

    @property
    def context(self) -> ContextParallel:
        return ContextParallel(self.given.pcp or 1, self.given.dcp or 1)

    @property
    def quant(self) -> Quant:
        return self.given_quant or self.model.quant

    @property
    def widened(self) -> frozenset[Quant]:
        """The formats that this GPU serves weight-only, as it lacks their arithmetic."""
        lacking = {quant for quant in Quant if not self.gpu.supports(quant.needs)}
        # AMD's FP4 arithmetic reads MX scales only.
        return frozenset(lacking | {Quant.NVFP4} if self.gpu.vendor == "amd" else lacking)

    @property
    def lacking_formats(self) -> list[Quant]:
        """Those of them that this checkpoint has."""
        parts = (block.formats.get(self.quant, {}).values() for block in self.model.blocks)
        return sorted({self.quant}.union(*parts) & self.widened)

    @property
    def kv_dtype(self) -> Quant:
        given = self.given.kv_cache_dtype
        return self.default_kv_dtype if given in (None, "auto") else Quant(str(given))

    @property
    def default_kv_dtype(self) -> Quant:
        if self.model.has_compressed_kv:  # The engines' kernels for it read an FP8 layout.
            return Quant.FP8
        return Quant(self.model.kv) if self.quant == self.model.quant else Quant.BF16

    @property
    def limit_shares(self) -> int:
        """Among how many ranks the framework divides the token budget and the slots."""
        return 1

    @property
    def max_num_batched_tokens(self) -> int:
        return self.given.max_num_batched_tokens or self.defaults.token_budget

    @property
    def max_num_seqs(self) -> int:
        return self.given.max_num_seqs or self.defaults.max_seqs

    @property
    def token_budget(self) -> int:
        """For one attention-DP rank."""
        return max(1, self.max_num_batched_tokens // self.limit_shares)

    @property
    def max_seqs(self) -> int:
        """For one attention-DP rank."""
        return max(1, self.max_num_seqs // self.limit_shares)

    @property
    def max_model_len(self) -> int:
        return self.given.max_model_len or self.context_limit

    @property
    def context_limit(self) -> int:
        """The default `max_model_len`. Frameworks differ in what they make of rotary scaling."""
        return self.model.context

    @property
    def longest_context(self) -> int:
        """The largest `max_model_len` that it takes without being forced."""
        return max(self.context_limit, self.model.context)

    @property
    def is_over_context(self) -> bool:
        return self.max_model_len > self.longest_context

    @property
    def block_size(self) -> int:
        return self.given.block_size or self.defaults.block_size

    @property
    def chunked_prefill(self) -> bool:
        return _either(self.given.enable_chunked_prefill, self.defaults.chunked_prefill)

    @property
    def prefix_caching(self) -> bool:
        return _either(self.given.enable_prefix_caching, self.defaults.prefix_caching)

    @property
    def states_at_forks(self) -> bool:
        """Whether a hybrid model's state is cached where prompts fork."""
        return True

    @property
    def overlap(self) -> bool:
        can_overlap = self.layout.pp == 1 or self.overlaps_pipelines
        return can_overlap and _either(self.given.async_scheduling, self.defaults.overlap)

    @property
    def overlaps_pipelines(self) -> bool:
        return False

    @property
    def tiles_decodes(self) -> bool:
        """Whether a decode takes a whole tile of the prefill kernel in a step that has prefills."""
        return False

    @property
    def parses_chat_templates(self) -> bool:
        """Whether its front end parses the chat template anew for every request."""
        return False

    @property
    def by_priority(self) -> bool:
        return self.given.scheduling_policy == "priority"

    @property
    def queue_limits(self) -> QueueLimits | None:
        requests, tokens = self.given.max_num_queued_reqs, self.given.max_num_queued_tokens
        return QueueLimits(requests=requests, prompt_tokens=tokens) if requests or tokens else None

    @property
    def lora(self) -> Lora | None:
        given, defaults = self.given, self.lora_defaults
        if not _either(given.enable_lora, bool(given.max_loras)):
            return None
        slots, on_cpu = given.max_loras or defaults.max_loras, defaults.max_cpu_loras
        return defaults._replace(
            max_loras=slots,
            max_lora_rank=given.max_lora_rank or defaults.max_lora_rank,
            max_cpu_loras=given.max_cpu_loras or (slots if on_cpu == 0 else on_cpu),
        )

    @property
    def memory_fraction(self) -> float:
        return self.given.gpu_memory_utilization or self.defaults.memory_fraction

    @property
    def draft_tokens(self) -> int:
        return self.given.draft_tokens or 0

    def tokens_per_decode(self, acceptance_rate: float) -> float:
        """On average. A draft counts only if all those before it were accepted."""
        return sum(acceptance_rate**draft for draft in range(self.draft_tokens + 1))

    @property
    def graphs(self) -> Graphs:
        return Graphs(self.decode_graphs([1, 2, 4, *range(8, self.max_seqs, 8)], self.max_seqs))

    def decode_graphs(self, sizes: list[int], default_cap: int) -> tuple[int, ...]:
        """From sizes in requests to sizes in tokens. The cap is always captured."""
        given = self.given.graph_max_batch
        cap = min(default_cap if given is None else given, self.max_seqs)
        queries = 1 + self.draft_tokens
        return tuple(size * queries for size in (*(s for s in sizes if s < cap), cap) if size)

    @property
    def lora_options(self) -> dict[str, Any]:
        if not (lora := self.lora):
            return {}
        return {"enable_lora": True} | {name: getattr(lora, name) for name in LORA_SIZES}

    def resolved(self) -> dict[str, Any]:
        """The options whose default depends on the model, the GPU or the framework."""
        return {
            "quant": self.quant.value,
            "kv_cache_dtype": self.kv_dtype.value,
            "max_num_batched_tokens": self.max_num_batched_tokens,
            "max_num_seqs": self.max_num_seqs,
            "max_model_len": self.max_model_len,
            "gpu_memory_utilization": self.memory_fraction,
            "block_size": self.block_size,
            "enable_prefix_caching": self.prefix_caching,
            "enable_chunked_prefill": self.chunked_prefill,
            "async_scheduling": self.overlap,
            "graph_max_batch": max(self.graphs.whole, default=0) // (1 + self.draft_tokens),
            "stream_interval": self.given.stream_interval or 1,
            "draft_tokens": self.draft_tokens,
            **self.experts.resolved(),
            **self.scaling.resolved(),
            **self.lora_options,
        }


def _either(given: bool | None, default: bool) -> bool:
    return default if given is None else given
