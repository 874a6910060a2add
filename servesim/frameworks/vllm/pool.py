"""vLLM's defaults, memory rule, graphs and what it refuses at start-up."""

from typing import Self

from servesim.engine import Role, Scheduler, Settings
from servesim.errors import DoesNotFit, InputError
from servesim.frameworks.base import QUEUE_LIMITS, Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.launch import Command, Setup
from servesim.frameworks.memory import CUDA_CONTEXT_BYTES, LIBRARY_BYTES, KvRoom
from servesim.frameworks.settings import LORA_SIZES
from servesim.frameworks.vllm import launch
from servesim.frameworks.vllm.capture import CaptureLimits
from servesim.frameworks.vllm.experts import VllmExperts
from servesim.frameworks.vllm.releases import RELEASES, Release
from servesim.frameworks.vllm.scheduler import VllmScheduler
from servesim.model.compressed import Compressed
from servesim.model.latent import Indexer
from servesim.ops import Quant, Sample, SampleSorted
from servesim.options.base import flag
from servesim.units import GIB

_SAME_NAME = (
    *("max_num_batched_tokens", "max_num_seqs", "max_model_len", "gpu_memory_utilization"),
    *("block_size", "num_gpu_blocks_override", "stream_interval"),
    *("enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"),
    *("scheduling_policy", *QUEUE_LIMITS, "enable_lora", *LORA_SIZES),
)
_LORA_RANKS = (1, 8, 16, 32, 64, 128, 256, 320, 512)


class Vllm(PoolSpec, name="vllm"):
    default_version = RELEASES.newest
    flags = {name: flag(name) for name in _SAME_NAME}
    long_context_variable = "VLLM_ALLOW_LONG_MAX_MODEL_LEN"

    @property
    def release(self) -> Release:
        return RELEASES[self.version]

    @property
    def experts(self) -> VllmExperts:
        return self.experts_under(VllmExperts)

    @property
    def defaults(self) -> Defaults:
        release, given, gib = self.release, self.given, self.gpu.memory_gib
        tokens, seqs = 2048, 256
        if gib >= 70 and self.gpu.sm not in release.kept_small:
            tokens, seqs = release.largest_budget if gib >= 160 else 8192, 1024
        tokens = self.experts.token_budget or tokens
        if given.enable_chunked_prefill is False:
            tokens = max(tokens, self.max_model_len)
        tokens = min(tokens, (given.max_num_seqs or seqs) * self.max_model_len)
        return Defaults(
            token_budget=tokens,
            max_seqs=min(seqs, given.max_num_batched_tokens or tokens),
            block_size=release.block_size,
            overlap=release.async_scheduling,
            prefix_caching=release.caches_hybrids or not self.model.has_state,
            memory_fraction=1.0 if self._measures_memory else release.memory_fraction,
        )

    @property
    def lacks_context_parallel(self) -> dict[str, str]:
        if self.version < (0, 36, 0):
            return {"pcp": f"to {self.release_name}"}
        if not self.model.has_mla:
            return {"pcp": "under vLLM to a model without latent attention"}
        return {"pcp": "under vLLM with --batch-overlap"} if self.given.batch_overlap else {}

    @property
    def context_limit(self) -> int:
        context, scaling = self.model.context, self.model.rope_scaling
        if not scaling or scaling.in_context or scaling.type in ("llama3", "proportional"):
            return context
        original = scaling.original_context or context
        if scaling.type == "yarn":
            return int(original * scaling.factor) if self.release.yarn_sets_context else context
        return original if scaling.type == "longrope" else int(context * scaling.factor)

    @property
    def overlaps_pipelines(self) -> bool:
        return self.release.async_pipelines

    @property
    def parses_chat_templates(self) -> bool:
        return self.release.parses_chat_templates

    @property
    def tiles_decodes(self) -> bool:
        """FlashAttention-2 does. It serves a bf16 cache where versions 3 and 4 do not run."""
        is_older = self.gpu.family in ("ampere", "geforce")
        return is_older and self.kv_dtype == "bf16" and not self.model.has_mla

    @property
    def sampler(self) -> type[Sample]:
        sorts = self.release.sorts_logits and self.given.sampling == "top-p"
        return SampleSorted if sorts else super().sampler

    @property
    def has_untuned_experts(self) -> bool:
        is_slow = self.gpu.family == "blackwell" and not self.release.tuned_sm100_experts
        return is_slow and self.quant in (Quant.BF16, Quant.FP8, Quant.FP8_BLOCK)

    @property
    def expert_tile(self) -> int | None:
        """DeepGEMM's, which later releases make smaller on SM100."""
        return 128 if self.has_untuned_experts and self.quant is Quant.FP8_BLOCK else None

    @property
    def fp8_expert_multiple(self) -> int:
        return self.release.fp8_expert_multiple

    def inapplicable(self) -> dict[str, str]:
        """Every release takes async scheduling with pipeline stages."""
        reasons = super().inapplicable()
        reasons.pop("async_scheduling", None)
        if not self.release.limits_queues:
            reasons |= dict.fromkeys(QUEUE_LIMITS, f"to {self.release_name}")
        return reasons

    @property
    def has_storage_tiers(self) -> bool:
        return self.release.has_storage_tiers

    def check(self) -> None:
        super().check()
        if (ep := self.layout.ep) not in (1, gpus := self.layout.stage_gpus):
            raise InputError(
                f"vLLM splits experts over all {gpus} GPUs of a stage or not at all, so it cannot "
                f"start --ep {ep}. Use --ep {gpus} or --ep 1, or another --engine."
            )
        if self.lora and self.lora.max_lora_rank not in _LORA_RANKS:
            ranks = ", ".join(map(str, _LORA_RANKS))
            raise InputError(f"vLLM starts only with a --max-lora-rank of {ranks}.")
        budget = self.max_num_batched_tokens
        if self.max_num_seqs > budget:
            raise InputError(
                f"vLLM does not start with --max-num-seqs {self.max_num_seqs} over a token budget "
                f"of {budget:,}. Lower it, or raise --max-num-batched-tokens."
            )
        if not self.chunked_prefill and budget < (self.given.max_model_len or 0):
            raise InputError(
                f"Without chunked prefill, vLLM does not start with a token budget of {budget:,} "
                f"under --max-model-len {self.max_model_len}. Lower that, or raise the budget."
            )

    def make_scheduler(self, settings: Settings) -> Scheduler:
        release, stages = self.release, self.layout.pp
        spreads = stages > 1 and self.chunked_prefill and release.least_pipeline_chunk
        spreads = spreads and not (self.model.has_state and self.prefix_caching)
        if not spreads and self.layout.attention_dp == 1:
            return super().make_scheduler(settings)
        least_chunk = release.least_pipeline_chunk if spreads else settings.token_budget
        return VllmScheduler(settings, stages, least_chunk, release.routes_by_kv_use)

    @property
    def _measures_memory(self) -> bool:
        """NIXL cannot share a pool that grows, except within an NVLink rack."""
        in_rack = self.gpu.link_domain > self.gpu.gpus_per_node
        return self.release.measures_memory and (self.role is Role.SERVER or in_rack)

    @property
    def runtime_bytes(self) -> float:
        context = CUDA_CONTEXT_BYTES if self._measures_memory else 0
        return context + LIBRARY_BYTES + self.collectives_bytes(self.release.collectives_gib)

    @property
    def sampler_bytes(self) -> float:
        return self.release.sampler_bytes

    @property
    def workspace_bytes(self) -> float:
        """A sparse model's indexer gathers the keys of many whole contexts."""
        context, blocks = self.max_model_len, self.model.blocks
        keys = [(b.head_dim, b.pool) for b in blocks if isinstance(b, Indexer)]
        keys += [(b.index_dim, b.ratio) for b in blocks if isinstance(b, Compressed) and b.top_k]
        contexts = self.release.long_indexed_contexts if context > 2**18 else 40
        return contexts * context * max(((dim + 4) / tokens for dim, tokens in keys), default=0)

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        runtime += self.graph_bytes if self.release.deducts_graphs else 0
        budgeted = super().kv_bytes(weights, activations, runtime)
        if not self._measures_memory:
            return budgeted
        free = self.gpu.memory_bytes - weights - activations - runtime
        return min(budgeted, free - max(GIB, 0.75 * activations))

    def fitted_to(self, room: KvRoom) -> Self:
        """It does not start unless the pool holds one whole context, and a state for each slot."""
        pool, size = self, room.size_bytes - room.block_bytes  # One block is never used.
        if not self.chunked_prefill and self.token_budget < self.max_model_len:
            pool = self.shortened(self.token_budget, "the unchunked token budget is under")
        # The real pool may be a little smaller than this estimate, so what we choose leaves room.
        spare = 0 if self.given.num_gpu_blocks_override else max(0.03 * size, min(GIB, size) / 2)
        if (longest := room.longest_context(size)) < (self.given.max_model_len or 0):
            raise DoesNotFit(
                f"vLLM does not start: its KV pool of {size / GIB:.2f} GiB holds {longest:,} "
                f"tokens of one request, under the context of {self.max_model_len:,}. "
                "Lower --max-model-len, or raise --tp or --gpu-memory-utilization."
            )
        safe = room.longest_context(size - spare)
        if safe < pool.max_model_len and not self.given.max_model_len:
            pool = pool.shortened(safe, "the KV pool is too small for one request of")
        if not (self.release.needs_a_state_per_slot and self.graphs.whole):
            return pool
        states = room.state_blocks
        if states < (self.given.max_num_seqs or 0):
            raise DoesNotFit(
                f"vLLM does not start: its KV pool has {states:,.0f} blocks for states, fewer than "
                f"--max-num-seqs {self.max_seqs}. Lower that, or raise --tp."
            )
        if (
            slots := states * (1 - spare / room.size_bytes)
        ) < self.max_seqs and not self.given.max_num_seqs:
            note = f"The slots are lowered to {int(slots):,}, as each needs a block for its state."
            pool = pool.adjusted(note, max_num_seqs=max(1, int(slots)))
        return pool

    @property
    def graphs(self) -> Graphs:
        release, given = self.release, self.given.graph_max_batch
        if given == 0 or not self.experts.captures_graphs:
            return Graphs()
        queries, is_sm100 = 1 + self.draft_tokens, (self.gpu.sm or 0) // 10 == 10
        limits = CaptureLimits(self.max_seqs, self.token_budget, queries)
        if release.sm100_prefill_graph_tokens and (given or is_sm100):
            sizes = limits.separate(
                given * queries if given else release.sm100_prefill_graph_tokens
            )
        elif given:
            sizes = limits.capped(given)
        else:
            sizes = limits.shared(release.sm100_graph_tokens if is_sm100 else 512)
        # Attention in chunks lays out its batch on the host at each step, outside any graph.
        windows = (block.attention_window for block in self.model.blocks)
        if not release.whole_graphs or any(window and window.chunked for window in windows):
            return Graphs(piecewise=sizes.piecewise)
        return sizes

    @classmethod
    def expert_splits(cls, tp: int, attention_dp: int) -> list[int]:
        """It splits experts over all of a stage or not at all."""
        return sorted({1, tp * attention_dp})

    @property
    def load_time_formats(self) -> dict[Quant, str]:
        return dict(launch.SPELLINGS[self.version].load_time_formats)

    def command(self, setup: Setup) -> Command:
        return launch.command(self, setup)
