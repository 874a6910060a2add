"""SGLang's defaults, memory rule, graphs and what it refuses at start-up."""

from dataclasses import dataclass, replace
from typing import Self

from servesim.engine import QueueLimits, Role, Scheduler, Settings
from servesim.errors import DoesNotFit, InputError
from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.launch import Command, Endpoints, Setup
from servesim.frameworks.memory import CUDA_CONTEXT_BYTES, FixedPools, KvNeeds, KvRoom
from servesim.frameworks.settings import Lora
from servesim.frameworks.sglang import launch, memory, pages
from servesim.frameworks.sglang.experts import SglangExperts
from servesim.frameworks.sglang.releases import RELEASES, GpuClass, Release
from servesim.frameworks.sglang.scheduler import MAX_PREFILL_TOKENS, SglangScheduler
from servesim.model.feedforward import Mlp
from servesim.model.latent import Mla
from servesim.ops import Quant
from servesim.units import MIB

_MLA_PREFILL_GRAPH_TOKENS = 8192
_DEEPEP_RESERVE_MIB = 2048
_FP8_BLOCK = 128
_FEWEST_SLOTS, _MOST_SLOTS, _SLOTS_WITH_DRAFTS = 2048, 4096, 48


@dataclass(frozen=True, kw_only=True)
class Sglang(PoolSpec, name="sglang"):
    slots_that_fit: int | None = None
    """On one rank. SGLang lowers its slots to this by itself, and keeps the other settings."""

    default_version = RELEASES.newest
    scheduler = SglangScheduler
    lora_defaults = Lora(max_loras=8, max_cpu_loras=None, base_takes_slot=True)
    long_context_variable = "SGLANG_ALLOW_OVERWRITE_LONGER_CONTEXT_LEN"
    flags = {
        "max_num_batched_tokens": "--chunked-prefill-size",
        "max_num_seqs": "--max-running-requests",
        "max_model_len": "--context-length",
        "gpu_memory_utilization": "--mem-fraction-static",
        "block_size": "--page-size",
        "graph_max_batch": "--cuda-graph-max-bs",
        "stream_interval": "--stream-interval",
        "recv_interval": "--scheduler-recv-interval",
        "dynamic_chunking": "--enable-dynamic-chunking",
        "max_num_queued_reqs": "--max-queued-requests",
        "enable_lora": "--enable-lora",
        "max_loras": "--max-loras-per-batch",
        "max_lora_rank": "--max-lora-rank",
        "max_cpu_loras": "--max-loaded-loras",
    }
    scheduling_choices = (
        *({"recv_interval": steps} for steps in (None, 4, 10, 30)),
        *({"dynamic_chunking": is_on} for is_on in (None, True)),
    )
    widens_with_marlin = True

    @property
    def release(self) -> Release:
        return RELEASES[self.version]

    @property
    def experts(self) -> SglangExperts:
        return self.experts_under(SglangExperts)

    @property
    def defaults(self) -> Defaults:
        tokens, ranks, drafts = self._gpu_class.chunk, self.layout.attention_dp, self.draft_tokens
        if self.role is Role.PREFILL:  # Dividing the chunk among its ranks would starve it.
            tokens *= ranks
        no_buffer = self.model.has_state and not self.release.extra_buffer
        overlap = not no_buffer or self.given.enable_prefix_caching is False
        # Each rank's chunk must be whole pages.
        tokens += ranks * (-(tokens // ranks) % (self.given.block_size or self._page))
        return Defaults(
            token_budget=tokens,
            max_seqs=_SLOTS_WITH_DRAFTS if drafts else _MOST_SLOTS * ranks,
            block_size=self._page,
            overlap=self.release.overlaps_drafts if drafts else overlap,
            prefix_caching=not (drafts and no_buffer),
        )

    @property
    def _page(self) -> int:
        """A hybrid model's cache takes larger pages only with `extra_buffer`, and so overlap."""
        given, model = self.given, self.model
        overlaps = self.layout.pp == 1 and given.async_scheduling is not False
        has_no_cache = given.enable_prefix_caching is False or self.role is Role.DECODE
        may_page = not model.has_state or (self.release.extra_buffer and (overlaps or has_no_cache))
        return pages.model_page(model) or (pages.gpu_page(model, self.gpu) if may_page else 1)

    @property
    def max_num_seqs(self) -> int:
        if self.slots_that_fit:
            return min(super().max_num_seqs, self.slots_that_fit * self.layout.attention_dp)
        return super().max_num_seqs

    @property
    def _asked_slots(self) -> int:
        return max(1, super().max_num_seqs // self.limit_shares)

    def make_scheduler(self, settings: Settings) -> Scheduler:
        chunk = self.token_budget if self.release.max_prefill_covers_chunk else 0
        most = max(MAX_PREFILL_TOKENS, chunk if self.chunked_prefill else 0)
        return SglangScheduler(
            settings, self.given.recv_interval or 1, most, self.release.projects_decodes
        )

    @property
    def lacks_context_parallel(self) -> dict[str, str]:
        if self.version < (1, 0, 0):
            return super().lacks_context_parallel
        is_too_wide = self.model.has_indexer and self.layout.stage_gpus > 8
        return {"pcp": "under SGLang to sparse attention on over 8 GPUs"} if is_too_wide else {}

    @property
    def limit_shares(self) -> int:
        return self.layout.attention_dp

    @property
    def default_kv_dtype(self) -> Quant:
        """Its sparse kernels for Blackwell default to FP8."""
        if self.model.has_indexer and self.gpu.is_blackwell:
            return Quant.FP8
        return super().default_kv_dtype

    @property
    def context_limit(self) -> int:
        """It applies the factor unless the config says what length was scaled."""
        scaling = self.model.rope_scaling
        if not scaling or scaling.original_context or scaling.type == "llama3":
            return self.model.context
        return int(self.model.context * scaling.factor)

    @property
    def states_at_forks(self) -> bool:
        """Only the `extra_buffer` strategy does this. Overlap and larger pages both need it."""
        return self.overlap or (self.release.extra_buffer and self.block_size > 1)

    def inapplicable(self) -> dict[str, str]:
        reasons = super().inapplicable()
        if self.layout.pp == 1 or self.role is Role.DECODE or not self.chunked_prefill:
            reasons["dynamic_chunking"] = "without chunked prefill in a pipeline (--pp)"
        if self.layout.attention_dp > 1 and not self.release.skips_reads_with_dp:
            reasons["recv_interval"] = "with --attention-dp in this SGLang release"
        elif self.layout.pp > 1:
            reasons["recv_interval"] = "with pipeline stages"
        elif self.role is Role.PREFILL:
            reasons["recv_interval"] = "to a prefill pool"
        if self.role is not Role.SERVER:
            reasons["max_num_queued_reqs"] = "under SGLang with a prefill pool"
        return reasons

    @property
    def queue_limits(self) -> QueueLimits | None:
        most = self.given.max_num_queued_reqs
        return QueueLimits(waiting=most) if most else None

    def check(self) -> None:
        super().check()
        chunk, page = self.token_budget, self.block_size
        if self.chunked_prefill and self.role is not Role.DECODE and chunk % page:
            raise InputError(
                f"SGLang does not start unless a rank's chunk ({chunk:,}) is a multiple of "
                f"--block-size ({page}). For --max-num-batched-tokens try "
                f"{(chunk + -chunk % page) * self.limit_shares}."
            )
        may_pipeline_drafts = self.release.pipelines_drafts and self.role is Role.PREFILL
        if self.draft_tokens and self.layout.pp > 1 and not may_pipeline_drafts:
            raise InputError(
                "SGLang does not start with both pipeline stages and drafts. "
                "Leave out --draft-tokens, or use --tp in place of --pp."
            )
        if self.given.kv_disk_gib and self.given.kv_shared_gib:
            raise InputError(
                "SGLang has one storage back end. Give --kv-disk-gib or --kv-shared-gib, not both."
            )
        self._check_dense_shards()
        if self.given.enable_prefix_caching and not self.defaults.prefix_caching:
            raise InputError(
                "This SGLang release caches no prefixes of a hybrid model that drafts. "
                "Leave out --enable-prefix-caching or --draft-tokens."
            )

    def _check_dense_shards(self) -> None:
        shard = self.shard
        for block in self.model.blocks:
            if not isinstance(block, Mlp) or block.format_of("mlp", shard) != Quant.FP8_BLOCK:
                continue
            if shard.tp > 1 and (width := shard.split("The MLP width", block.width)) % _FP8_BLOCK:
                raise InputError(
                    f"SGLang cannot split a block-FP8 MLP of width {block.width} into shards of "
                    f"{width}, which is no multiple of {_FP8_BLOCK}. Lower --tp."
                )

    @property
    def fp8_expert_multiple(self) -> int:
        """On AMD GPUs it pads the shards."""
        return 1 if self.gpu.vendor == "amd" else self.release.fp8_expert_multiple

    def fixed_pools(self, size_bytes: float, needs: KvNeeds) -> FixedPools | None:
        return memory.divide(self, size_bytes, needs, self._asked_slots)

    def fitted_to(self, room: KvRoom) -> Self:
        """It starts with a small pool, and limits its slots and its requests to that."""
        pool = replace(self, slots_that_fit=self._slots_in(room))
        if pool.max_seqs < min(self._asked_slots, self.given.max_num_seqs or _FEWEST_SLOTS):
            pool = pool.adjusted(f"SGLang lowers the slots to {pool.max_num_seqs:,} to fit memory.")
        longest = room.tokens if room.fixed else room.longest_context(room.size_bytes)
        if longest >= self.max_model_len:
            return pool
        if self.given.max_model_len:
            return pool.adjusted(f"The KV pool limits each request to {longest:,} tokens.")
        return pool.shortened(longest, "the KV pool cannot hold one request of")

    def _slots_in(self, room: KvRoom) -> int:
        slots = max(1, room.tokens // 2)
        if not self.given.max_num_seqs:
            slots = min(slots, max(_FEWEST_SLOTS, 512 * room.tokens // self.max_model_len))
        if not (room.fixed and self.model.has_state):
            return slots
        if room.fixed.states < (each := memory.states_per_slot(self)):
            raise DoesNotFit(
                f"SGLang does not start: its pool holds {room.fixed.states} states, and a request "
                f"needs {each}. Raise --tp or --gpu-memory-utilization."
            )
        return min(slots, room.fixed.states // each)

    @property
    def memory_fraction(self) -> float:
        fraction = self.engine_memory_fraction
        if self.layout.attention_dp > 1:
            # Over many ranks that reserve outgrows the GPU, so real servers set a fraction.
            fraction = max(fraction, 0.8)
        return self.given.gpu_memory_utilization or fraction

    @property
    def engine_memory_fraction(self) -> float:
        """What SGLang chooses when it is given none. It leaves room to encode images."""
        fraction, tower = 1 - self._reserve_mib * MIB / self.gpu.memory_bytes, self.model.vision
        # It does not run the towers of Gemma 3 and Llama 4, which take views of a fixed size.
        if tower and not tower.tiling and self.role is not Role.DECODE:
            size = tower.layers * tower.hidden**2 / (24 * 1024**2)
            fraction *= 0.95 * min(1.05, max(0.8, 1.1 - 0.1 * size))
        return round(fraction, 3)

    @property
    def _reserve_mib(self) -> float:
        """What the default fraction leaves for activations and graphs."""
        role = self.role if self.release.reserves_by_role else Role.SERVER
        ranks, cap = self.layout.attention_dp, self._graph_cap
        tokens = self.max_num_batched_tokens if self.chunked_prefill else MAX_PREFILL_TOKENS
        if role is Role.DECODE:
            tokens = self.given.max_num_seqs or cap
            tokens *= 1 + self.draft_tokens
        reserve = 512 + 1.5 * max(tokens, 2048) + 128 * self.layout.gpus
        if role is not Role.PREFILL:
            if self.given.graph_max_batch != 0 or not self.release.reserves_by_role:
                reserve += 2 * cap
            if ranks > 1:
                reserve += (4.5 if cap > 300 else 3) * cap * ranks
        if sizes := self._prefill_graphs:
            reserve += 1536 if self.model.has_mla else 8 * len(sizes)
        if self.gpu.memory_gib > 60:
            reserve = max(reserve, 10240)
        if self.experts.backend == "deepep" and self.release.reserves_by_role:
            reserve += _DEEPEP_RESERVE_MIB if role is not Role.PREFILL else 0
        return reserve + (self.release.draft_reserve_mib if self.draft_tokens else 0)

    @property
    def runtime_bytes(self) -> float:
        """It sizes the pool from what is free before any step has run."""
        return CUDA_CONTEXT_BYTES + self.collectives_bytes()

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        # It leaves room for AITER's workspace, even within a fraction that was given.
        share = 0.85 if self._uses_aiter and self.max_model_len > 8192 else 1
        return share * self.memory_fraction * (self.gpu.memory_bytes - runtime) - weights

    @property
    def _uses_aiter(self) -> bool:
        """AMD's attention kernels. For MLA they take only 16 or 128 heads on a GPU."""
        latent = (block for block in self.model.blocks if isinstance(block, Mla))
        return self.gpu.vendor == "amd" and all(
            block.heads // self.layout.stage_gpus in (16, 128) and not block.top_k
            for block in latent
        )

    @property
    def graphs(self) -> Graphs:
        if self.draft_tokens:
            sizes = [*range(1, 8), *range(8, 33, 2), *range(40, 64, 4), *range(64, 256, 8)]
            sizes += range(256, self.max_seqs, 16)
        else:
            sizes = [1, 2, 4, 8, 12, *range(16, 256, 8), *range(256, 512, 16)]
            sizes += range(512, self.max_seqs, 32)
        return Graphs(self.decode_graphs(sizes, self._graph_cap), self._prefill_graphs)

    @property
    def _graph_cap(self) -> int:
        if self.given.graph_max_batch:
            return self.given.graph_max_batch
        if self.given.max_num_seqs and self.release.graphs_cover_given_slots:
            return self._asked_slots
        by_gpu = self._gpu_class
        return by_gpu.graph_cap_from_tp4 if self.layout.stage_gpus >= 4 else by_gpu.graph_cap

    @property
    def _prefill_graphs(self) -> tuple[int, ...]:
        eager = self.given.graph_max_batch == 0 or self.gpu.vendor == "amd"
        eager = eager or bool(self.given.batch_overlap) or self.context.prefill > 1
        if eager or self.layout.pp > 1 or self.role is Role.DECODE or not self.chunked_prefill:
            return ()
        if not self.release.prefill_graphs_cover_chunk:
            plain = self.layout.attention_dp == 1 and not self.draft_tokens
            plain = plain and self.role is Role.SERVER
            cap = self.release.plain_prefill_graph_tokens if plain else 0
        elif not self.model.has_mla:
            cap = self.token_budget
        elif self.gpu.sm in (100, 103) and not self.model.has_indexer:
            cap = 0  # A graph would cost it TensorRT-LLM's kernel for MLA prefill.
        else:
            cap = min(self.token_budget, _MLA_PREFILL_GRAPH_TOKENS)
        sizes = (
            *(*range(4, 32, 4), *range(32, 256, 16), *range(256, 512, 32)),
            *(*range(512, 1024, 64), *range(1024, 4096, 256), *range(4096, cap + 1, 512)),
        )
        return tuple(size for size in sizes if size <= cap)

    @property
    def _gpu_class(self) -> GpuClass:
        return max(c for c in self.release.gpu_classes if c.memory_gib <= self.gpu.memory_gib)

    @property
    def load_time_formats(self) -> dict[Quant, str]:
        return {Quant.FP8: "fp8"}

    def command(self, setup: Setup) -> Command:
        return launch.command(self, setup)

    def router_command(self, endpoints: Endpoints, policy: str) -> Command:
        return launch.router(endpoints, policy)
