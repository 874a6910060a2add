"""SGLang's defaults, memory rule, graphs and launch command."""

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.sglang import launch
from servesim.frameworks.sglang.scheduler import SglangScheduler
from servesim.model.attention import Mla
from servesim.ops import Quant
from servesim.units import MIB


class Sglang(PoolSpec, name="sglang"):
    default_version = (0, 5, 9)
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
    }

    @property
    def defaults(self) -> Defaults:
        tokens = self._by_memory(2048, 4096, 8192, 16384)
        if self.role is Role.PREFILL:  # Dividing the chunk among its ranks would starve it.
            tokens *= self.layout.attention_dp
        no_buffer = self.model.has_state and self.version < (1, 0)
        if self.draft_tokens:
            return Defaults(tokens, 48, block_size=1, overlap=False, prefix_caching=not no_buffer)
        overlap = not no_buffer or self.given.enable_prefix_caching is False
        return Defaults(tokens, max_seqs=4096, block_size=1, overlap=overlap)

    @property
    def limit_shares(self) -> int:
        return self.layout.attention_dp

    @property
    def default_kv_dtype(self) -> Quant:
        """Its sparse kernels for Blackwell default to FP8."""
        is_sparse = any(block.type == "indexer" for block in self.model.blocks)
        return Quant.FP8 if is_sparse and self.gpu.is_blackwell else super().default_kv_dtype

    @property
    def states_at_forks(self) -> bool:
        """Only the `extra_buffer` strategy does this, and only it can overlap scheduling."""
        return self.version >= (1, 0) or self.overlap

    def inapplicable(self) -> dict[str, str]:
        reasons = super().inapplicable()
        if self.layout.attention_dp > 1:
            reasons["recv_interval"] = "with --attention-dp"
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
        ranks, cap = self.layout.attention_dp, self._graph_cap
        reserve_mib = 512 + 1.5 * max(self.max_num_batched_tokens, 2048) + 2 * cap
        reserve_mib += 128 * self.layout.gpus
        if ranks > 1:
            reserve_mib += (4.5 if cap > 300 else 3) * cap * ranks
        if self.gpu.memory_gib > 60:
            reserve_mib = max(reserve_mib, 10240)
        reserve_mib += 2048 if self.draft_tokens else 0
        fraction = 1 - reserve_mib * MIB / self.gpu.memory_bytes
        if ranks > 1:
            # Over many ranks that reserve outgrows the GPU, so real servers set a fraction.
            fraction = max(fraction, 0.8)
        return self.given.gpu_memory_utilization or fraction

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
        sizes = [1, 2, 4, 8, 12, *range(16, 256, 8), *range(256, 512, 16)]
        whole = self.decode_graphs([*sizes, *range(512, self.max_seqs, 32)], self._graph_cap)
        plain = self.layout.attention_dp == self.layout.pp == 1 and not self.draft_tokens
        captures_prefills = self.version >= (0, 5, 10) and self.gpu.vendor != "amd"
        if whole and plain and captures_prefills and self.role is Role.SERVER:
            return Graphs(whole, piecewise=(*sizes, *range(512, 2048 + 1, 64)))
        return Graphs(whole)

    @property
    def _graph_cap(self) -> int:
        wide = self.layout.stage_gpus >= 4
        return self._by_memory(80, 160, 512, 512) if wide else self._by_memory(24, 32, 256, 512)

    def _by_memory(self, *values: int) -> int:
        return values[sum(self.gpu.memory_gib >= edge for edge in (35, 60, 160))]

    def command(self, checkpoint: str) -> str:
        return launch.command(self, checkpoint)
