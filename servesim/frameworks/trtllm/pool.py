"""TensorRT-LLM's defaults, memory rule, graphs and launch command."""

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.launch import Command, Endpoints, Setup
from servesim.frameworks.settings import Lora
from servesim.frameworks.trtllm import launch
from servesim.frameworks.trtllm.experts import TrtLlmExperts
from servesim.frameworks.trtllm.scheduler import TrtLlmScheduler

_BATCH_WAIT = ("batch_wait_steps", "batch_wait_ratio")
_DP_BALANCE = ("dp_balance_timeout", "dp_balance_wait")


class TrtLlm(PoolSpec, name="trtllm"):
    default_version = (1, 2, 0)
    scheduler = TrtLlmScheduler
    lora_defaults = Lora(max_loras=4, max_lora_rank=64)
    frees_windows = False
    mixes_tp_and_dp = False
    serves_weight_only = False
    long_context_variable = "TLLM_ALLOW_LONG_MAX_MODEL_LEN"
    # A name without dashes is a key of its YAML file.
    flags = {
        "max_num_batched_tokens": "--max_num_tokens",
        "max_num_seqs": "--max_batch_size",
        "max_model_len": "--max_seq_len",
        "gpu_memory_utilization": "kv_cache_config.free_gpu_memory_fraction",
        "block_size": "kv_cache_config.tokens_per_block",
        "enable_chunked_prefill": "enable_chunked_prefill",
        "stream_interval": "stream_interval",
        "batch_wait_steps": "batch_wait_timeout_iters",
        "batch_wait_ratio": "batch_wait_max_tokens_ratio",
        "dp_balance_timeout": "attention_dp_config.timeout_iters",
        "dp_balance_wait": "attention_dp_config.batching_wait_iters",
        "scheduling_policy": "scheduler_config.waiting_queue_policy",
        "max_loras": "lora_config.max_loras",
        "max_lora_rank": "lora_config.max_lora_rank",
        "max_cpu_loras": "lora_config.max_cpu_loras",
    }
    scheduling_choices = tuple(
        choice
        for steps, wait in ((None, None), (5, 0), (20, 5), (50, 10))
        for choice in (
            {"batch_wait_steps": steps, "batch_wait_ratio": steps and 0.5},
            {"dp_balance_timeout": steps, "dp_balance_wait": wait},
        )
    )

    @property
    def experts(self) -> TrtLlmExperts:
        return self.experts_under(TrtLlmExperts)

    @property
    def defaults(self) -> Defaults:
        caches = not self.model.has_state
        return Defaults(8192, 2048, block_size=32, chunked_prefill=False, prefix_caching=caches)

    @property
    def max_seqs(self) -> int:
        return self.max_num_seqs * self.layout.pp

    @property
    def batch_wait_option(self) -> str | None:
        return "batch_wait_steps" if self.given.batch_wait_steps else "dp_balance_timeout"

    @property
    def has_storage_tiers(self) -> bool:
        return False

    @property
    def notes(self) -> tuple[str, ...]:
        priorities = (
            "TensorRT-LLM has priorities from 1.3. They order only the requests beyond its "
            f"{self.max_seqs:,} active ones, so --max-num-seqs should be near the number that run."
        )
        return (*super().notes, priorities) if self.by_priority else super().notes

    def inapplicable(self) -> dict[str, str]:
        reasons = super().inapplicable()
        if self.given.engine_version and self.version < (1, 3, 0):
            reasons["scheduling_policy"] = "to TensorRT-LLM before 1.3"
        if self.role is Role.PREFILL:
            reasons |= dict.fromkeys(_BATCH_WAIT, "to a prefill pool")
        if self.layout.attention_dp > 1:
            return reasons | dict.fromkeys(_BATCH_WAIT, "with --attention-dp")
        return reasons | dict.fromkeys(_DP_BALANCE, "without --attention-dp")

    def check(self) -> None:
        if self.gpu.vendor == "amd":
            raise InputError(
                f"TensorRT-LLM runs only on NVIDIA's GPUs, not {self.gpu.name}. "
                "Use --engine vllm or sglang."
            )
        super().check()
        if self.layout.tp > 1 and self.layout.attention_dp > 1:
            gpus = self.layout.stage_gpus
            raise InputError(
                "TensorRT-LLM has no TP within attention DP. "
                f"Use --tp 1 --attention-dp {gpus}, --tp {gpus} alone, or another --engine."
            )
        if self.given.dp_balance_timeout is None:
            self.given.refuse("dp_balance_wait", because="without --dp-balance-timeout")
        if (self.given.batch_wait_steps is None) != (self.given.batch_wait_ratio is None):
            raise InputError("--batch-wait-steps and --batch-wait-ratio work only together.")
        if self.model.has_state and self.prefix_caching:
            raise InputError(
                "TensorRT-LLM cannot reuse the blocks of a hybrid model. "
                "Leave out --enable-prefix-caching."
            )

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        return self.memory_fraction * (self.gpu.memory_bytes - weights - activations - runtime)

    @property
    def graphs(self) -> Graphs:
        if self.given.graph_max_batch is None:
            return Graphs(self.decode_graphs([*range(1, 33), 64], 128), pads=False)
        sizes = [1, 2, 4, *range(8, 128, 8), *(1 << power for power in range(7, 17))]
        return Graphs(self.decode_graphs(sizes, 128))

    def command(self, setup: Setup) -> Command:
        return launch.command(self, setup)

    def router_command(self, endpoints: Endpoints, policy: str) -> Command:
        return launch.router(endpoints, policy)
