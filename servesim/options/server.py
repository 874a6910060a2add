"""What runs, on what, and how it is set up."""

import re
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS, Options, option, options
from servesim.units import DAY_S

QuantName = Literal[
    "bf16", "fp8", "fp8_block", "mxfp8", "int8", "int8_a16", "nvfp4", "nvfp4_a16", "mxfp4", "int4"
]

KvDtypeName = Literal["auto", "bf16", "bfloat16", "fp8", "fp8_e4m3", "fp8_e5m2"]
KV_DTYPE_SYNONYMS = {"bfloat16": "bf16", "fp8_e4m3": "fp8", "fp8_e5m2": "fp8"}

RELEASE = re.compile(r"v?(\d+)\.(\d+)(?:\.(\d+))?")
"""How an engine's version starts."""

DEFAULT_ENGINE = "vllm"
MAX_REPLICAS = 4096
MAX_RANKS = 1024
MAX_SEQS = 2**18

PREFILL = "prefill_"
"""Starts the name of an option that the prefill pool has in place of the decode pool's."""
TP_FLAGS = ("--tensor-parallel-size", "-tp")
PP_FLAGS = ("--pipeline-parallel-size", "-pp")

_runs = partial(option, panel="What runs")
_ranks = partial(option, panel="Layout", ge=1, le=MAX_RANKS)
_prefill = partial(option, None, panel="Prefill pool (any of these adds one)")
_engine = partial(option, None, panel="Engine (defaults are the engine's own)")
_experts = partial(option, None, panel="Expert parallelism")
_queue = partial(option, None, panel="Priorities and queue limits")
_tiers = partial(option, None, panel="Prefix cache beyond the GPU")
_lora = partial(option, None, panel="LoRA")
_scaling = partial(option, None, panel="Autoscaling")
_timings = partial(option, panel="Timings")


@options
class Subject(Options):
    model: str = _runs(
        "",
        help="A bundled name (see 'servesim list models'), a spec, a config.json, its folder "
        "or a Hugging Face id.",
    )
    gpu: str = _runs(help="A bundled name (see 'servesim list gpus') or a spec.")
    quant: QuantName | None = _runs(
        None, help="The weights' format. Default: as released.", also=("--quantization",)
    )
    engine: str = _runs(
        DEFAULT_ENGINE, help="Whose scheduler and defaults to follow: vllm, sglang or trtllm."
    )


@options
class LayoutOptions(Options):
    """A replica has tp × attention_dp × pp GPUs. None leaves a size to the command."""

    tp: int | None = _ranks(1, help="Tensor-parallel size.", also=TP_FLAGS)
    ep: int | None = _ranks(
        1, help="How many ways experts are split; the rest of a stage splits each."
    )
    attention_dp: int | None = _ranks(
        1, help="Ranks with their own queue and cache that share experts."
    )
    pp: int | None = _ranks(1, help="Pipeline stages.", also=PP_FLAGS)
    replicas: int | None = option(
        1, help="Copies of the server.", panel="Layout", ge=1, le=MAX_REPLICAS
    )


@options
class PrefillOptions(Options):
    """What is left unset follows the main pool, which then only decodes."""

    prefill_replicas: int | None = _prefill(help="Default: 1.", ge=1, le=MAX_REPLICAS)
    prefill_tp: int | None = _prefill(help="Default: --tp.", ge=1, le=MAX_RANKS)
    prefill_ep: int | None = _prefill(help="Default: --ep, if it fits.", ge=1, le=MAX_RANKS)
    prefill_attention_dp: int | None = _prefill(help="Default: --attention-dp.", ge=1, le=MAX_RANKS)
    prefill_pp: int | None = _prefill(help="Default: --pp.", ge=1, le=MAX_RANKS)
    prefill_gpu: str | None = _prefill(help="Default: --gpu.")
    prefill_all2all_backend: str | None = _prefill(help="Default: --all2all-backend.")
    prefill_max_num_batched_tokens: int | None = _prefill(
        help="Default: --max-num-batched-tokens, or a full batch for every rank.",
        ge=1,
        le=MAX_TOKENS,
    )
    prefill_min_replicas: int | None = _prefill(
        help="Default: --min-replicas.", ge=0, le=MAX_REPLICAS
    )
    prefill_max_replicas: int | None = _prefill(
        help="Default: --max-replicas.", ge=1, le=MAX_REPLICAS
    )
    prefill_startup_s: float | None = _prefill(help="Default: --startup-s.", ge=0, le=DAY_S)
    prefill_scale_target: float | None = _prefill(help="Default: --scale-target.", ge=1e-3, le=1e6)


PREFILL_OPTIONS = [spec.name.removeprefix(PREFILL) for spec in fields(PrefillOptions)]


@options
class _CommonOptions(Options):
    """Under vLLM's names where it has them. None is the engine's default."""

    engine_version: str | None = _engine(
        help="Follow that release's defaults, as in 0.19.0. Default: the newest that is known."
    )
    kv_cache_dtype: KvDtypeName | None = _engine(
        help="auto is bf16, unless the checkpoint declares fp8.", synonyms=KV_DTYPE_SYNONYMS
    )
    max_num_batched_tokens: int | None = _engine(
        help="Tokens per step; SGLang's chunk size.", ge=1, le=MAX_TOKENS
    )
    max_num_seqs: int | None = _engine(help="Running requests.", ge=1, le=MAX_SEQS)
    max_model_len: int | None = _engine(
        help="Longest prompt plus output. Default: the model's limit.", ge=2, le=MAX_TOKENS
    )
    allow_long_context: bool | None = _engine(
        help="Accept a --max-model-len over the model's limit, as with rotary scaling added."
    )
    gpu_memory_utilization: float | None = _engine(
        help="The memory fraction, in each engine's own meaning.", gt=0, le=1
    )
    block_size: int | None = _engine(help="Tokens per KV block.", ge=1, le=4096)
    num_gpu_blocks_override: int | None = _engine(
        help="KV blocks per rank, not checked against memory.", ge=1, le=2**40
    )
    enable_prefix_caching: bool | None = _engine(help="Reuse the KV of shared prefixes.")
    enable_chunked_prefill: bool | None = _engine(help="Split long prompts over steps.")
    async_scheduling: bool | None = _engine(help="Form each step while the last one runs.")
    graph_max_batch: int | None = _engine(
        help="Capture padded decode graphs up to this many requests; 0 runs eagerly.",
        ge=0,
        le=MAX_SEQS,
    )
    stream_interval: int | None = _engine(help="Tokens per streamed chunk.", ge=1, le=MAX_TOKENS)
    sampling: Literal["greedy", "top-p"] | None = _engine(
        help="How requests ask for their tokens to be picked. Default: greedy, as in benchmarks."
    )
    pcp: int | None = _engine(
        help="Prefill context parallelism: groups within --tp that share out a prompt's tokens.",
        ge=1,
        le=MAX_RANKS,
    )
    dcp: int | None = _engine(
        help="Decode context parallelism: GPUs within --tp that share out a request's KV cache.",
        ge=1,
        le=MAX_RANKS,
    )
    draft_tokens: int | None = _engine(help="Tokens drafted per step (MTP or EAGLE).", ge=0, le=16)
    acceptance_rate: float | None = _engine(
        help="The chance that a draft is accepted, given that those before it were. "
        "Default: the rate fitted on public MTP runs.",
        ge=0,
        le=1,
    )


@options
class FrameworkOptions(Options):
    """Those that only some frameworks have. Each framework lists its own."""

    recv_interval: int | None = _engine(
        help="SGLang: decode steps between reads of new requests.", ge=1, le=1000
    )
    dynamic_chunking: bool | None = _engine(
        help="SGLang: in a pipeline, shrink a prompt's later chunks towards the first one's time."
    )
    batch_wait_steps: int | None = _engine(
        help="TensorRT-LLM: steps for which to gather prefills.", ge=0, le=10**6
    )
    batch_wait_ratio: float | None = _engine(
        help="TensorRT-LLM: the share of the token budget that ends that wait.", ge=0, le=1
    )
    dp_balance_timeout: int | None = _engine(
        help="TensorRT-LLM: balance prefills over DP ranks, for up to this many steps.",
        ge=0,
        le=10**6,
    )
    dp_balance_wait: int | None = _engine(
        help="TensorRT-LLM: further steps to wait once every rank has a prefill.", ge=0, le=10**6
    )


@options
class ExpertOptions(Options):
    all2all_backend: str | None = _experts(
        help="How tokens reach their experts, by the engine's own name. "
        "Default: what its recipes use for the layout."
    )
    enable_eplb: bool | None = _experts(help="Move and copy experts to balance the ranks' load.")
    redundant_experts: int | None = _experts(
        help="Further expert slots in each layer. "
        "Default: with --enable-eplb, the fewest that let --ep divide the slots.",
        ge=0,
        le=4096,
    )
    batch_overlap: bool | None = _experts(
        help="Run a step as two halves, so that one computes during the other's all-to-all."
    )
    dp_dense_layers: bool | None = _experts(
        help="SGLang: each attention-DP rank keeps its own dense MLPs. Default: on."
    )
    dp_lm_head: bool | None = _experts(
        help="SGLang: each attention-DP rank keeps its own output head. Default: on."
    )


@options
class QueueLimitOptions(Options):
    """Each framework lists those that it has."""

    max_num_queued_reqs: int | None = _queue(
        help="Shed requests over this many: in flight on a replica under vLLM, and waiting on a "
        "rank under SGLang.",
        ge=1,
        le=10**9,
    )
    max_num_queued_tokens: int | None = _queue(
        help="vLLM: shed requests while a replica has this many prompt tokens yet to prefill.",
        ge=1,
        le=10**12,
    )


@options
class QueueOptions(QueueLimitOptions):
    scheduling_policy: Literal["fcfs", "priority"] | None = _queue(
        help="Serve in order of arrival (the default), or the lowest priority value first."
    )


@options
class TierOptions(Options):
    kv_offload_gib: float | None = _tiers(
        help="CPU memory per GPU for a second tier of prefix cache.", gt=0, le=2**20
    )
    kv_disk_gib: float | None = _tiers(help="Local disk per GPU, behind that.", gt=0, le=2**30)
    kv_disk_gb_s: float | None = _tiers(help="Read from it by each GPU. Default: 5.", ge=0.01)
    kv_shared_gib: float | None = _tiers(
        help="A store that all replicas share, behind both. Its whole size.", gt=0, le=2**40
    )
    kv_shared_gb_s: float | None = _tiers(
        help="Read from it by each GPU. Default: 80% of the GPU's network.", ge=0.01
    )


@options
class LoraOptions(Options):
    enable_lora: bool | None = _lora(help="Set memory aside for the adapters that a load names.")
    max_loras: int | None = _lora(
        help="Adapters on the GPU, and so in a batch. It implies --enable-lora. "
        "Default: 1 for vLLM, 8 for SGLang and 4 for TensorRT-LLM.",
        ge=1,
        le=4096,
    )
    max_lora_rank: int | None = _lora(
        help="The adapters' rank. Default: 16, or 64 for TensorRT-LLM.", ge=1, le=1024
    )
    max_cpu_loras: int | None = _lora(
        help="Adapters in CPU memory; others are read from disk. "
        "Default: --max-loras, or no limit for SGLang.",
        ge=1,
        le=10**6,
    )


@options
class ScalingOptions(Options):
    autoscaler: str | None = _scaling(
        help="Add and remove replicas by the rule of hpa, dynamo or llm-d. "
        "The run starts with --replicas, or --min-replicas if that is more."
    )
    min_replicas: int | None = _scaling(
        help="Default: 1. At 0, requests wait for a replica to start.", ge=0, le=MAX_REPLICAS
    )
    max_replicas: int | None = _scaling(help="Default: 100.", ge=1, le=MAX_REPLICAS)
    startup_s: float | None = _scaling(
        help="How long a new replica has its GPUs before it serves. Default: 180.", ge=0, le=DAY_S
    )
    scale_target: float | None = _scaling(
        help="The load on a replica over which more are added. Lower is safer and costs more. "
        "Default: 0.8 for hpa, 1 for dynamo and 0.85 for llm-d.",
        ge=1e-3,
        le=1e6,
    )
    scale_metric: Literal["utilization", "kv-use", "requests", "waiting"] | None = _scaling(
        help="hpa: what --scale-target measures. Default: utilization, of slots or KV."
    )
    scale_for: Literal["throughput", "latency"] | None = _scaling(
        help="dynamo: which of its sets of thresholds to use. Default: throughput."
    )


@options
class EngineOptions(
    ScalingOptions,
    LoraOptions,
    TierOptions,
    QueueOptions,
    FrameworkOptions,
    ExpertOptions,
    _CommonOptions,
):
    """The settings of one pool's servers."""

    def __post_init__(self) -> None:
        if self.engine_version and not RELEASE.match(self.engine_version):
            raise InputError(f"--engine-version is '{self.engine_version}'. Give one like 0.12.0.")
        if not self.draft_tokens:
            self.refuse("acceptance_rate", because="without --draft-tokens")
        if self.num_gpu_blocks_override:
            self.refuse("gpu_memory_utilization", because="with --num-gpu-blocks-override")


@options
class WiringOptions(Options):
    router: str | None = option(
        None,
        help="round-robin (the default), random, least-loaded, prefix-aware, prefix-estimated "
        "or session.",
        panel="Layout",
    )
    kv_transfer_gb_s: float | None = option(
        None,
        help="GB/s per GPU from the prefill pool. Default: the GPU's link or network.",
        panel="Layout",
        ge=0.01,
    )
    tables: tuple[Path, ...] = _timings(
        (), help="A folder of your kernel tables, which beat the bundled ones."
    )


@options
class ClusterOptions(WiringOptions):
    """What the pools of a deployment share."""

    profile: Path | None = _timings(None, help="Constants from 'servesim calibrate fit'.")


@options
class Tuning(ClusterOptions, EngineOptions):
    """All but what runs and its layout."""


@options
class CommandOptions(Options):
    """Other ways to give options, which `deployment.expansion` turns into the plain ones."""

    command: str | Path | None = _runs(
        None,
        help="A vLLM, SGLang or trtllm-serve launch command, or a script that holds one. It is "
        "read, never run. The other flags beat it.",
    )
    data_parallel_size: int | None = _ranks(
        None,
        help="As in vLLM: --attention-dp for a model with experts, and else --replicas.",
        also=("-dp",),
    )
    enable_expert_parallel: bool | None = option(
        None, help="As in vLLM: --ep over all the GPUs of a stage.", panel="Layout", also=("-ep",)
    )
    enforce_eager: bool | None = _engine(help="As in vLLM: --graph-max-batch 0.")

    @classmethod
    def _prepared(cls, values: dict[str, Any]) -> dict[str, Any]:
        """Beside a command, a size of 1 must differ from a size that was not given."""
        defaults = {spec.name: spec.default for spec in fields(cls)}
        unset = {spec.name: None for spec in fields(LayoutOptions)} | {"engine": ""}
        unset = {name: v for name, v in unset.items() if defaults[name] not in (None, ())}
        if values.get("command"):
            return unset | values
        return {name: v for name, v in values.items() if name not in unset or v != unset[name]}

    def __post_init__(self) -> None:
        if self.command == "":
            raise InputError("--command is empty. Give a launch command, or a file that holds one.")
        if self.enable_expert_parallel is not None:
            self.refuse("ep", "layout", because="with --enable-expert-parallel")
        if not self.command:  # Else the rules hold once it has been read.
            if vars(self)["model"] == "":
                raise InputError(f"--model is required: {fields(Subject)[0].metadata['help']}")
            super().__post_init__()


@options
class Server(CommandOptions, Tuning, PrefillOptions, LayoutOptions, Subject):
    """One deployment."""
