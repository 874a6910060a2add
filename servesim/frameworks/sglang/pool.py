"""SGLang's defaults, memory rule, graphs and launch command."""

from servesim.engine import Role, Scheduler, Settings
from servesim.errors import InputError
from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.launch import Command, Endpoints, Setup
from servesim.frameworks.sglang import launch
from servesim.frameworks.sglang.experts import SglangExperts
from servesim.frameworks.sglang.releases import RELEASES, GpuClass, Release
from servesim.frameworks.sglang.scheduler import MAX_PREFILL_TOKENS, SglangScheduler
from servesim.model.attention import Mla
from servesim.ops import Quant
from servesim.units import MIB

_MLA_PREFILL_GRAPH_TOKENS = 8192
_DEEPEP_RESERVE_MIB = 2048


class Sglang(PoolSpec, name="sglang"):
    default_version = RELEASES.newest
    scheduler = SglangScheduler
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
    }

    @property
    def release(self) -> Release:
        return RELEASES[self.version]

    @property
    def experts(self) -> SglangExperts:
        return self.experts_under(SglangExperts)

    @property
    def defaults(self) -> Defaults:
        tokens = self._gpu_class.chunk
        if self.role is Role.PREFILL:  # Dividing the chunk among its ranks would starve it.
            tokens *= self.layout.attention_dp
        no_buffer = self.model.has_state and not self.release.extra_buffer
        if self.draft_tokens:
            overlap = self.release.overlaps_drafts
            return Defaults(tokens, 48, block_size=1, overlap=overlap, prefix_caching=not no_buffer)
        overlap = not no_buffer or self.given.enable_prefix_caching is False
        return Defaults(tokens, max_seqs=4096, block_size=1, overlap=overlap)

    def make_scheduler(self, settings: Settings) -> Scheduler:
        chunk = self.token_budget if self.release.max_prefill_covers_chunk else 0
        most = max(MAX_PREFILL_TOKENS, chunk if self.chunked_prefill else 0)
        return SglangScheduler(settings, self.given.recv_interval or 1, most)

    @property
    def lacks_context_parallel(self) -> dict[str, str]:
        return {} if self.version >= (1, 0, 0) else super().lacks_context_parallel

    @property
    def limit_shares(self) -> int:
        return self.layout.attention_dp

    @property
    def default_kv_dtype(self) -> Quant:
        """Its sparse kernels for Blackwell default to FP8."""
        return Quant.FP8 if self._is_sparse and self.gpu.is_blackwell else super().default_kv_dtype

    @property
    def _is_sparse(self) -> bool:
        return any(block.type == "indexer" for block in self.model.blocks)

    @property
    def states_at_forks(self) -> bool:
        """Only the `extra_buffer` strategy does this. Overlap and larger pages both need it."""
        return self.overlap or (self.release.extra_buffer and self.block_size > 1)

    def inapplicable(self) -> dict[str, str]:
        reasons = super().inapplicable()
        if self.layout.pp == 1 or self.role is Role.DECODE or not self.chunked_prefill:
            reasons["dynamic_chunking"] = "without chunked prefill in a pipeline (--pp)"
        if self.layout.attention_dp > 1 and not self.release.recv_interval_with_dp:
            reasons["recv_interval"] = "with --attention-dp in this SGLang release"
        elif self.layout.pp > 1:
            reasons["recv_interval"] = "with pipeline stages"
        elif self.role is Role.PREFILL:
            reasons["recv_interval"] = "to a prefill pool"
        return reasons

    def check(self) -> None:
        super().check()
        if self.given.enable_prefix_caching and not self.defaults.prefix_caching:
            raise InputError(
                "This SGLang release caches no prefixes of a hybrid model that drafts. "
                "Leave out --enable-prefix-caching or --draft-tokens."
            )

    @property
    def memory_fraction(self) -> float:
        fraction = self.engine_memory_fraction
        if self.layout.attention_dp > 1:
            # Over many ranks that reserve outgrows the GPU, so real servers set a fraction.
            fraction = max(fraction, 0.8)
        return self.given.gpu_memory_utilization or fraction

    @property
    def engine_memory_fraction(self) -> float:
        """What SGLang chooses when it is given none."""
        return round(1 - self._reserve_mib * MIB / self.gpu.memory_bytes, 3)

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
            reserve += 1536 if self._has_mla else 8 * len(sizes)
        if self.gpu.memory_gib > 60:
            reserve = max(reserve, 10240)
        if self.experts.backend == "deepep" and self.release.reserves_by_role:
            reserve += _DEEPEP_RESERVE_MIB if role is not Role.PREFILL else 0
        return reserve + (self.release.draft_reserve_mib if self.draft_tokens else 0)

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
    def _has_mla(self) -> bool:
        return any(isinstance(block, Mla) for block in self.model.blocks)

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
            return self.max_seqs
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
        elif not self._has_mla:
            cap = self.token_budget
        elif self.gpu.sm in (100, 103) and not self._is_sparse:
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
