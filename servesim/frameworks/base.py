"""One pool of a deployment, and what its serving framework makes of the user's settings."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from servesim.engine import DecodeFirst, Role, Scheduler, Settings
from servesim.errors import InputError
from servesim.frameworks.context import check_context, context_refusals
from servesim.frameworks.experts import ExpertRules
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.launch import Command, Endpoints, Setup, vllm_router
from servesim.frameworks.layout import Layout
from servesim.frameworks.releases import Version
from servesim.hardware.gpu import Gpu
from servesim.model.context_parallel import ContextParallel
from servesim.model.shard import Shard
from servesim.model.spec import ModelSpec
from servesim.ops import Quant
from servesim.options.server import RELEASE, EngineOptions, FrameworkOptions
from servesim.units import GIB, MIB

# The mean of vLLM's own estimates for models of 26 to 80 layers.
_GRAPH_BYTES_PER_LAYER = 0.21 * MIB
# The other formats have no one usual method, so the engine is left to read the checkpoint's.
_CHECKPOINT_METHODS = {Quant.FP8_BLOCK: "fp8", Quant.NVFP4: "modelopt_fp4"}

Rules = TypeVar("Rules", bound=ExpertRules)

FRAMEWORKS: dict[str, type["PoolSpec"]] = {}


class Defaults(NamedTuple):
    token_budget: int
    max_seqs: int
    block_size: int
    chunked_prefill: bool = True
    overlap: bool = True
    prefix_caching: bool = True
    memory_fraction: float = 0.9


class KvNeeds(NamedTuple):
    """Bytes on one GPU: for a token in the full and the windowed layers, and for a state."""

    full: float
    windowed: float
    state: float
    window: int
    """The longest, in tokens."""


class FixedPools(NamedTuple):
    """KV memory that is divided at start-up among full layers, windowed layers and states."""

    token_bytes: float
    """For each token that the full layers can hold."""
    reserved_bytes: float
    """What does not grow with those tokens."""
    window_ratio: float
    """The windowed layers' tokens for each of those. Zero if their pool cannot run out."""
    states: int
    states_held: int
    """By each running request."""


class KvRoom(NamedTuple):
    """What one rank's KV pool can hold."""

    size_bytes: float
    block_bytes: float
    longest_context: Callable[[float], int]
    """Of one request, in so many bytes."""
    state_blocks: float
    """Blocks that each hold the state of as many layers as have KV. Infinite without state."""
    tokens: int
    fixed: FixedPools | None


@dataclass(frozen=True, kw_only=True)
class PoolSpec:
    """Like replicas. Each setting is a property: what was given, or else the framework's default.

    A framework is a subclass, as in `class Mine(PoolSpec, name="mine")`. It must have `defaults`
    and `command`, and overrides whatever else it does in its own way.
    """

    model: ModelSpec = field(repr=False)
    gpu: Gpu = field(repr=False)
    gpu_source: str
    """The GPU as the user named it."""
    role: Role = Role.SERVER
    layout: Layout = Layout()
    replicas: int = 1
    given_quant: Quant | None = None
    given: EngineOptions
    adjustments: tuple[str, ...] = field(default=(), compare=False)
    """What `fitted_to` has changed in `given`, in sentences."""

    framework: ClassVar[str]
    default_version: ClassVar[Version] = (0, 0, 0)
    """The newest release whose defaults are known."""
    flags: ClassVar[Mapping[str, str]] = {}
    """For each option that the framework takes as it is, its name at launch. Of the options that
    only some frameworks have, these are the ones that it accepts and gives to its scheduler."""
    scheduler: ClassVar[Callable[..., Scheduler]] = DecodeFirst
    frees_windows: ClassVar[bool] = True
    """Whether KV that falls out of a layer's window returns to the pool."""
    mixes_tp_and_dp: ClassVar[bool] = True
    """Whether an attention-DP rank may have several GPUs."""
    serves_weight_only: ClassVar[bool] = True
    """Whether it runs a format whose arithmetic the GPU lacks, by widening the weights."""

    def __init_subclass__(cls, name: str) -> None:
        cls.framework = name
        FRAMEWORKS[name] = cls

    @property
    def defaults(self) -> Defaults:
        raise NotImplementedError

    def command(self, setup: Setup) -> Command:
        """What starts one replica on one of its nodes."""
        raise NotImplementedError

    def router_command(self, endpoints: Endpoints, policy: str) -> Command:
        return vllm_router(endpoints, policy)

    @property
    def load_time_formats(self) -> Mapping[Quant, str]:
        """What it can make of a bf16 checkpoint as it loads, each with its name for that."""
        return {}

    @property
    def quantizes_at_load(self) -> bool:
        return self.model.quant is Quant.BF16 and self.quant in self.load_time_formats

    @property
    def quantization_method(self) -> str | None:
        """Under vLLM's and SGLang's name, for another format than the model's own."""
        if self.quantizes_at_load:
            return self.load_time_formats[self.quant]
        return None if self.quant is self.model.quant else _CHECKPOINT_METHODS.get(self.quant)

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        """What goes to the KV pool on one GPU."""
        return self.memory_fraction * self.gpu.memory_bytes - weights - activations - runtime

    def fixed_pools(self, size_bytes: float, needs: KvNeeds) -> FixedPools | None:
        """None if all layers draw on one pool."""
        return None

    @property
    def runtime_bytes(self) -> float:
        """What the libraries take outside PyTorch, with the buffers of collectives."""
        return (0.25 + (0.4 if self.layout.stage_gpus > 1 else 0)) * GIB

    @property
    def sampler_bytes(self) -> float:
        """At the sampler's peak, for each logit."""
        return 8

    @property
    def graph_bytes(self) -> float:
        graphs, layers = self.graphs, self.model.layers / self.layout.pp
        return _GRAPH_BYTES_PER_LAYER * layers * (len(graphs.whole) + len(graphs.piecewise))

    @property
    def fp8_expert_multiple(self) -> int:
        """What must divide a shard of a block-FP8 expert."""
        return 1

    def fitted_to(self, room: KvRoom) -> Self:
        """As it can start with this KV pool: a context that was not given is shortened to fit."""
        longest = room.longest_context(room.size_bytes)
        if self.given.max_model_len or longest >= self.max_model_len:
            return self
        return self.shortened(longest, "the KV pool cannot hold one request of")

    def shortened(self, context: int, because: str) -> Self:
        note = (
            f"The context is shortened to {context:,} tokens, as {because} {self.max_model_len:,}."
        )
        return self.adjusted(note, max_model_len=max(2, context))

    def adjusted(self, note: str, **options: Any) -> Self:
        return replace(self.tuned(**options), adjustments=(*self.adjustments, note))

    @property
    def graphs(self) -> Graphs:
        return Graphs(self.decode_graphs([1, 2, 4, *range(8, self.max_seqs, 8)], self.max_seqs))

    @classmethod
    def expert_splits(cls, tp: int, attention_dp: int) -> list[int]:
        """The EP sizes that it can run on a stage."""
        gpus = tp * attention_dp
        return [ep for ep in range(1, gpus + 1) if ep in (1, gpus) or (gpus == tp and tp % ep == 0)]

    def inapplicable(self) -> dict[str, str]:
        """The options that would have no effect on this pool, each with the reason."""
        reasons = {
            name: f"without --engine {' or '.join(owners)}"
            for name in (spec.name for spec in fields(FrameworkOptions))
            if name not in self.flags
            for owners in [[key for key, other in FRAMEWORKS.items() if name in other.flags]]
        }
        if self.layout.pp > 1:
            reasons["async_scheduling"] = "with pipeline stages"
        if not self.prefix_caching:
            reasons["kv_offload_gib"] = "without prefix caching"
        if self.role is not Role.SERVER:
            reasons["dcp" if self.role is Role.PREFILL else "pcp"] = f"to a {self.role} pool"
        reasons |= context_refusals(self.context, self.model, self.layout.tp)
        return reasons | self.lacks_context_parallel | self.experts.inapplicable()

    def check(self) -> None:
        """Refuse a pool that cannot run."""
        layout, model = self.layout, self.model
        if (lacking := self.lacking_formats) and not self.serves_weight_only:
            raise InputError(
                f"{self.gpu.name} has no {lacking[0].needs} arithmetic for {lacking[0]}, and "
                f"{self.framework} cannot serve it weight-only. Choose another --quant or --engine."
            )
        for flag, size in (("--ep", layout.ep), ("--attention-dp", layout.attention_dp)):
            if size > 1 and not model.has_experts:
                raise InputError(f"{flag} does not apply to {model.name}, which has no experts.")
        if layout.stage_gpus % layout.ep:
            raise InputError(
                f"--ep {layout.ep} must divide the {layout.stage_gpus} GPUs of a stage "
                "(--tp × --attention-dp). Raise one of those, or lower --ep."
            )
        check_context(self.context)
        self.experts.check()
        self._check_expert_shards()
        if layout.pp > model.layers:
            raise InputError(
                f"--pp {layout.pp} exceeds the model's {model.layers} layers. Lower it."
            )

    def _check_expert_shards(self) -> None:
        shard, multiple = self.shard, self.fp8_expert_multiple
        for block in self.experts.routed:
            if (
                block.format_of("experts", shard) == Quant.FP8_BLOCK
                and (width := block.shard_width(shard)) % multiple
                and width < block.width
            ):
                raise InputError(
                    f"{self.release_name} cannot split block-FP8 experts of width {block.width} "
                    f"into shards of {width}, which is no multiple of {multiple}. "
                    f"Use --ep {self.layout.stage_gpus}, or lower --tp."
                )

    def tuned(self, **options: Any) -> Self:
        """With other values for some of `given`."""
        return replace(self, given=replace(self.given, **options)) if options else self

    def without_inapplicable(self) -> Self:
        return self.tuned(**dict.fromkeys(self.inapplicable().keys() & self.given.given()))

    def tokens_per_decode(self, acceptance_rate: float) -> float:
        """On average. A draft counts only if all those before it were accepted."""
        return sum(acceptance_rate**draft for draft in range(self.draft_tokens + 1))

    def make_scheduler(self, settings: Settings) -> Scheduler:
        own = {spec.name for spec in fields(FrameworkOptions)}
        options = {name: value for name, value in self.given.given().items() if name in own}
        return type(self).scheduler(settings, **options)

    @property
    def gpus(self) -> int:
        return self.layout.gpus * self.replicas

    @property
    def title(self) -> str:
        replicas = f"{self.replicas} replicas of " if self.replicas > 1 else ""
        layout = f" {self.layout.label}" if self.layout.gpus > 1 else ""
        return f"{replicas}{self.layout.gpus} × {self.gpu.name}{layout}"

    @property
    def version(self) -> Version:
        release = RELEASE.match(self.given.engine_version or "")
        return tuple(map(int, release.groups("0"))) if release else self.default_version

    @property
    def release_name(self) -> str:
        """The release whose defaults it follows."""
        return f"{self.framework} {'.'.join(map(str, min(self.version, self.default_version)))}"

    @property
    def notes(self) -> tuple[str, ...]:
        """What a report must say about this pool."""
        notes = *self._weight_only_note, *self.adjustments
        if self.version <= self.default_version:
            return notes
        newer = (
            f"Release {self.given.engine_version} is newer than any that servesim knows, "
            f"so it follows the defaults of {self.release_name}."
        )
        return newer, *notes

    @property
    def _weight_only_note(self) -> list[str]:
        names = " or ".join(self.lacking_formats)
        note = (
            f"{self.gpu.name} has no {names} arithmetic, so the weights keep their size and are "
            "multiplied in bf16."
        )
        return [note] if names else []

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
        return replace(shard, experts=self.experts.plan, context=self.context)

    @property
    def context(self) -> ContextParallel:
        return ContextParallel(self.given.pcp or 1, self.given.dcp or 1)

    @property
    def lacks_context_parallel(self) -> dict[str, str]:
        """Of `pcp` and `dcp`, those that it cannot run, each with the reason."""
        return dict.fromkeys(("pcp", "dcp"), f"to {self.release_name}")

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
    def kv_dtype_needs_flag(self) -> bool:
        """A quantised checkpoint may declare another. Any other keeps KV in its own 16 bits."""
        given = self.given.kv_cache_dtype not in (None, "auto")
        return given or {self.kv_dtype, self.quant} != {Quant.BF16}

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
    def tiles_decodes(self) -> bool:
        """Whether a decode takes a whole tile of the prefill kernel in a step that has prefills."""
        return False

    @property
    def overlaps_pipelines(self) -> bool:
        return False

    @property
    def memory_fraction(self) -> float:
        return self.given.gpu_memory_utilization or self.defaults.memory_fraction

    @property
    def draft_tokens(self) -> int:
        return self.given.draft_tokens or 0

    @property
    def batch_wait_option(self) -> str | None:
        """The option, if any, that makes its prefills wait for others."""
        return None

    def decode_graphs(self, sizes: list[int], default_cap: int) -> tuple[int, ...]:
        """From sizes in requests to sizes in tokens. The cap is always captured."""
        given = self.given.graph_max_batch
        cap = min(default_cap if given is None else given, self.max_seqs)
        queries = 1 + self.draft_tokens
        return tuple(size * queries for size in (*(s for s in sizes if s < cap), cap) if size)

    def given_flags(self) -> dict[str, Any]:
        """The options that were given and are in `flags`, by their names at launch."""
        given = self.given.given()
        return {flag: given[name] for name, flag in self.flags.items() if name in given}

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
        }


def _either(given: bool | None, default: bool) -> bool:
    return default if given is None else given
