"""One pool of a deployment: what its serving framework refuses, holds in memory and runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from servesim.engine import DecodeFirst, Role, Scheduler, Settings
from servesim.errors import InputError
from servesim.frameworks.context import check_context, context_refusals
from servesim.frameworks.launch import Command, Endpoints, Setup, vllm_router
from servesim.frameworks.memory import LIBRARY_BYTES, FixedPools, KvNeeds, KvRoom
from servesim.frameworks.settings import LORA_SIZES, Defaults, PoolSettings
from servesim.ops import Quant
from servesim.options.server import FrameworkOptions, QueueLimitOptions, TierOptions
from servesim.units import GIB, MIB

__all__ = ["FRAMEWORKS", "Defaults", "PoolSpec"]

# The mean of vLLM's own estimates for models of 26 to 80 layers.
_GRAPH_BYTES_PER_LAYER = 0.21 * MIB
# The other formats have no one usual method, so the engine is left to read the checkpoint's.
_CHECKPOINT_METHODS = {Quant.FP8_BLOCK: "fp8", Quant.NVFP4: "modelopt_fp4"}

OWN_OPTIONS = tuple(spec.name for spec in fields(FrameworkOptions))
QUEUE_LIMITS = tuple(spec.name for spec in fields(QueueLimitOptions))
TIER_OPTIONS = tuple(spec.name for spec in fields(TierOptions))

FRAMEWORKS: dict[str, type["PoolSpec"]] = {}


@dataclass(frozen=True, kw_only=True)
class PoolSpec(PoolSettings):
    """A framework is a subclass, as in `class Mine(PoolSpec, name="mine")`.

    It must have `defaults` and `command`, and overrides whatever else it does in its own way.
    """

    adjustments: tuple[str, ...] = field(default=(), compare=False)
    """What `fitted_to` has changed in `given`, in sentences."""

    flags: ClassVar[Mapping[str, str]] = {}
    """For each option that the framework takes as it is, its name at launch. Of the options that
    only some frameworks have, these are the ones that it accepts and gives to its scheduler."""
    scheduler: ClassVar[Callable[..., Scheduler]] = DecodeFirst
    scheduling_choices: ClassVar[Sequence[Mapping[str, Any]]] = ()
    """The values of its own options that a search tries. None stands for the default."""
    frees_windows: ClassVar[bool] = True
    """Whether KV that falls out of a layer's window returns to the pool."""
    mixes_tp_and_dp: ClassVar[bool] = True
    """Whether an attention-DP rank may have several GPUs."""
    serves_weight_only: ClassVar[bool] = True
    """Whether it runs a format whose arithmetic the GPU lacks, by widening the weights."""
    widens_with_marlin: ClassVar[bool] = False
    """Whether integer weights take Marlin's kernel even on Hopper, which has faster ones."""
    long_context_variable: ClassVar[str | None] = None
    """The environment variable under which it accepts a context over the model's."""

    def __init_subclass__(cls, name: str) -> None:
        cls.framework = name
        FRAMEWORKS[name] = cls

    def make_scheduler(self, settings: Settings) -> Scheduler:
        options = {name: value for name, value in self.given.given().items() if name in OWN_OPTIONS}
        return type(self).scheduler(settings, **options)

    @property
    def batch_wait_option(self) -> str | None:
        """The option, if any, that makes its prefills wait for others."""
        return None

    @classmethod
    def expert_splits(cls, tp: int, attention_dp: int) -> list[int]:
        """The EP sizes that it can run on a stage."""
        gpus = tp * attention_dp
        return [ep for ep in range(1, gpus + 1) if ep in (1, gpus) or (gpus == tp and tp % ep == 0)]

    @property
    def lacks_context_parallel(self) -> dict[str, str]:
        """Of `pcp` and `dcp`, those that it cannot run, each with the reason."""
        return dict.fromkeys(("pcp", "dcp"), f"to {self.release_name}")

    def inapplicable(self) -> dict[str, str]:
        """The options that would have no effect on this pool, each with the reason."""
        reasons = {
            name: f"without --engine {' or '.join(owners)}"
            for name in (*OWN_OPTIONS, *QUEUE_LIMITS)
            if name not in self.flags
            for owners in [[key for key, other in FRAMEWORKS.items() if name in other.flags]]
        }
        if self.layout.pp > 1:
            reasons["async_scheduling"] = "with pipeline stages"
        if self.role is Role.DECODE:
            reasons |= dict.fromkeys(QUEUE_LIMITS, "to a decode pool")
        if not self.lora:
            reasons |= dict.fromkeys(LORA_SIZES, "without --enable-lora")
        reasons |= self._inapplicable_tiers()
        if self.role is not Role.SERVER:
            reasons["dcp" if self.role is Role.PREFILL else "pcp"] = f"to a {self.role} pool"
        reasons |= context_refusals(self.context, self.model, self.layout.tp)
        reasons |= self.scaling.inapplicable()
        return reasons | self.lacks_context_parallel | self.experts.inapplicable()

    @property
    def has_storage_tiers(self) -> bool:
        """Whether its prefix cache can reach a disk or a shared store."""
        return True

    def _inapplicable_tiers(self) -> dict[str, str]:
        if not self.prefix_caching:
            return dict.fromkeys(TIER_OPTIONS, "without prefix caching")
        if not self.has_storage_tiers:
            storage = (name for name in TIER_OPTIONS if name != "kv_offload_gib")
            return dict.fromkeys(storage, f"to {self.release_name}")
        sizes = {"disk": self.given.kv_disk_gib, "shared": self.given.kv_shared_gib}
        absent = [tier for tier, gib in sizes.items() if not gib]
        return {f"kv_{tier}_gb_s": f"without --kv-{tier}-gib" for tier in absent}

    def without_inapplicable(self) -> Self:
        return self.tuned(**dict.fromkeys(self.inapplicable().keys() & self.given.given()))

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
        if self.is_over_context and not self.given.allow_long_context:
            raise InputError(
                f"{self.release_name} does not serve --max-model-len {self.max_model_len}, over "
                f"the model's {self.longest_context:,}. Lower it, give --model a config with "
                "rotary scaling, or add --allow-long-context."
            )
        check_context(self.context)
        self.experts.check()
        self.scaling.check()
        if (self.given.kv_disk_gib or self.given.kv_shared_gib) and not self.given.kv_offload_gib:
            raise InputError(
                "KV from a disk or a shared store passes through CPU memory. Give --kv-offload-gib."
            )
        if (lora := self.lora) and lora.max_loras > (lora.max_cpu_loras or lora.max_loras):
            raise InputError(f"--max-cpu-loras must be at least --max-loras, {lora.max_loras}.")
        self._check_expert_shards()
        if layout.pp > model.layers:
            raise InputError(
                f"--pp {layout.pp} exceeds the model's {model.layers} layers. Lower it."
            )

    @property
    def fp8_expert_multiple(self) -> int:
        """What must divide a shard of a block-FP8 expert."""
        return 1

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

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        """What goes to the KV pool on one GPU."""
        return self.memory_fraction * self.gpu.memory_bytes - weights - activations - runtime

    def fixed_pools(self, size_bytes: float, needs: KvNeeds) -> FixedPools | None:
        """None if all layers draw on one pool."""
        return None

    @property
    def runtime_bytes(self) -> float:
        """What the libraries take outside PyTorch."""
        return LIBRARY_BYTES + self.collectives_bytes()

    def collectives_bytes(self, nvswitch_gib: float = 1.85) -> float:
        """Their buffers. Start-up logs show far larger ones on NVSwitch from Hopper on."""
        if (gpus := self.layout.stage_gpus) == 1:
            return 0
        return (nvswitch_gib if self.gpu.link_among(gpus).reduces else 0.4) * GIB

    @property
    def sampler_bytes(self) -> float:
        """At the sampler's peak, for each logit."""
        return 8

    @property
    def workspace_bytes(self) -> float:
        """What attention needs of the workspace that it shares with the experts."""
        return 0

    @property
    def graph_bytes(self) -> float:
        graphs, layers = self.graphs, self.model.layers / self.layout.pp
        return _GRAPH_BYTES_PER_LAYER * layers * (len(graphs.whole) + len(graphs.piecewise))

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

    def command(self, setup: Setup) -> Command:
        """What starts one replica on one of its nodes."""
        raise NotImplementedError

    @property
    def variables(self) -> dict[str, Any]:
        """For the environment of its command."""
        name = self.long_context_variable
        return {name: 1} if name and self.is_over_context else {}

    def router_command(self, endpoints: Endpoints, policy: str) -> Command:
        return vllm_router(endpoints, policy)

    def given_flags(self) -> dict[str, Any]:
        """The options in `flags` that were given, and those of LoRA, by their names at launch."""
        given = self.given.given() | self.lora_options
        return {flag: given[name] for name, flag in self.flags.items() if name in given}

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

    @property
    def kv_dtype_needs_flag(self) -> bool:
        """A quantised checkpoint may declare another. Any other keeps KV in its own 16 bits."""
        given = self.given.kv_cache_dtype not in (None, "auto")
        return given or {self.kv_dtype, self.quant} != {Quant.BF16}
