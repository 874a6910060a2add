"""Each engine's defaults, memory rule and graphs. Its scheduler is in `servesim.engine`."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from servesim.deployment.graphs import Graphs
from servesim.errors import InputError
from servesim.hardware.gpu import Gpu
from servesim.options.server import RELEASE, Server

MIB = 2**20


class Defaults(NamedTuple):
    token_budget: int
    max_seqs: int
    block_size: int
    chunked_prefill: bool = True
    overlap: bool = True
    prefix_caching: bool = True


@dataclass(frozen=True)
class Rules:
    """One pool's settings for each attention-DP rank: the user's, or else the engine's."""

    server: Server
    gpu: Gpu
    in_two_pools: bool = False
    is_hybrid: bool = False

    default_version: ClassVar[tuple[int, ...]]
    frees_windows = True
    """Whether KV that falls out of a layer's window returns to the pool."""
    states_at_forks = True
    """Whether a hybrid model's state is cached where prompts fork."""

    def check(self) -> None:
        """Refuse settings that the engine would refuse or override."""
        if not self.prefix_caching:
            because = f"here: {self.server.engine} caches no prefixes of this hybrid model"
            self.server.refuse("kv_offload_gib", because=because)

    @property
    def defaults(self) -> Defaults:
        raise NotImplementedError

    @property
    def token_budget(self) -> int:
        return self.server.max_num_batched_tokens or self.defaults.token_budget

    @property
    def max_seqs(self) -> int:
        return self.server.max_num_seqs or self.defaults.max_seqs

    @property
    def block_size(self) -> int:
        return self.server.block_size or self.defaults.block_size

    @property
    def chunked_prefill(self) -> bool:
        given = self.server.enable_chunked_prefill
        return self.defaults.chunked_prefill if given is None else given

    @property
    def prefix_caching(self) -> bool:
        given = self.server.enable_prefix_caching
        return self.defaults.prefix_caching if given is None else given

    @property
    def overlap(self) -> bool:
        given = self.server.async_scheduling
        return self.server.pp == 1 and (self.defaults.overlap if given is None else given)

    @property
    def memory_fraction(self) -> float:
        return self.server.gpu_memory_utilization or 0.9

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        """What the engine gives to the KV pool on one GPU."""
        raise NotImplementedError

    @property
    def graphs(self) -> Graphs:
        raise NotImplementedError

    @property
    def version(self) -> tuple[int, ...]:
        release = RELEASE.match(self.server.engine_version or "")
        return tuple(map(int, release.groups("0"))) if release else self.default_version

    def _decode_graphs(self, sizes: list[int], default_cap: int) -> tuple[int, ...]:
        """From sizes in requests to sizes in tokens. The cap is always captured."""
        given = self.server.graph_max_batch
        cap = min(default_cap if given is None else given, self.max_seqs)
        queries = 1 + (self.server.draft_tokens or 0)
        return tuple(size * queries for size in (*(s for s in sizes if s < cap), cap) if size)


class Vllm(Rules):
    default_version = (0, 19, 0)

    @property
    def defaults(self) -> Defaults:
        is_large = self.gpu.memory_gib >= 70 and self.gpu.sm > 80
        tokens, seqs = (8192, 1024) if is_large else (2048, 256)
        caches = not self.is_hybrid or self.version >= (0, 28)
        return Defaults(tokens, seqs, 16, overlap=self.version >= (0, 14), prefix_caching=caches)

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        return self.memory_fraction * self.gpu.memory_bytes - weights - activations - runtime

    @property
    def graphs(self) -> Graphs:
        if self.server.graph_max_batch == 0:
            return Graphs()
        queries = 1 + (self.server.draft_tokens or 0)
        cap = min(2 * self.max_seqs * queries, 512, self.token_budget)
        sizes = [1, 2, 4, *range(8, 256, 8), *range(256, self.max_seqs * 2 + 512, 16)]
        whole = self._decode_graphs(sizes, cap // queries) if self.version >= (0, 11) else ()
        return Graphs(whole, piecewise=tuple(size for size in sizes if size <= cap))


class Sglang(Rules):
    default_version = (0, 5, 9)

    @property
    def states_at_forks(self) -> bool:  # type: ignore[override]
        """Only the `extra_buffer` strategy does this, and only it can overlap scheduling."""
        return self.version >= (1, 0) or self.overlap

    def check(self) -> None:
        super().check()
        if self.server.enable_prefix_caching and not self.defaults.prefix_caching:
            raise InputError(
                "This SGLang release caches no prefixes of a hybrid model that drafts. "
                "Leave out --enable-prefix-caching or --draft-tokens."
            )

    @property
    def token_budget(self) -> int:
        return max(1, super().token_budget // self.server.attention_dp)

    @property
    def max_seqs(self) -> int:
        return max(1, super().max_seqs // self.server.attention_dp)

    @property
    def defaults(self) -> Defaults:
        tokens = self._by_memory(2048, 4096, 8192, 16384)
        no_buffer = self.is_hybrid and self.version < (1, 0)
        if self.server.draft_tokens:
            return Defaults(tokens, 48, block_size=1, overlap=False, prefix_caching=not no_buffer)
        overlap = not no_buffer or self.server.enable_prefix_caching is False
        return Defaults(tokens, max_seqs=4096, block_size=1, overlap=overlap)

    @property
    def memory_fraction(self) -> float:
        server, cap = self.server, self._graph_cap
        gpus = server.tp * server.attention_dp * server.pp
        reserve_mib = 512 + 1.5 * max(super().token_budget, 2048) + 2 * cap + 128 * gpus
        if server.attention_dp > 1:
            reserve_mib += (4.5 if cap > 300 else 3) * cap * server.attention_dp
        if self.gpu.memory_gib > 60:
            reserve_mib = max(reserve_mib, 10240)
        reserve_mib += 2048 if server.draft_tokens else 0
        fraction = 1 - reserve_mib * MIB / self.gpu.memory_bytes
        if server.attention_dp > 1:
            # Over many ranks that reserve outgrows the GPU, so real servers set a fraction.
            fraction = max(fraction, 0.8)
        return server.gpu_memory_utilization or fraction

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        return self.memory_fraction * (self.gpu.memory_bytes - runtime) - weights

    @property
    def graphs(self) -> Graphs:
        server = self.server
        sizes = [1, 2, 4, 8, 12, *range(16, 256, 8), *range(256, 512, 16)]
        whole = self._decode_graphs([*sizes, *range(512, self.max_seqs, 32)], self._graph_cap)
        plain = server.attention_dp == server.pp == 1 and not server.draft_tokens
        if whole and plain and self.version >= (0, 5, 10) and not self.in_two_pools:
            return Graphs(whole, piecewise=(*sizes, *range(512, 2048 + 1, 64)))
        return Graphs(whole)

    @property
    def _graph_cap(self) -> int:
        wide = self.server.tp * self.server.attention_dp >= 4
        return self._by_memory(80, 160, 512, 512) if wide else self._by_memory(24, 32, 256, 512)

    def _by_memory(self, *values: int) -> int:
        return values[sum(self.gpu.memory_gib >= edge for edge in (35, 60, 160))]


class TrtLlm(Rules):
    default_version = (1, 2, 0)
    frees_windows = False

    @property
    def defaults(self) -> Defaults:
        return Defaults(8192, 2048, 32, chunked_prefill=False, prefix_caching=not self.is_hybrid)

    def check(self) -> None:
        super().check()
        if self.is_hybrid and self.prefix_caching:
            raise InputError(
                "TensorRT-LLM cannot reuse the blocks of a hybrid model. "
                "Leave out --enable-prefix-caching."
            )

    @property
    def max_seqs(self) -> int:
        return super().max_seqs * self.server.pp

    def kv_bytes(self, weights: float, activations: float, runtime: float) -> float:
        return self.memory_fraction * (self.gpu.memory_bytes - weights - activations - runtime)

    @property
    def graphs(self) -> Graphs:
        if self.server.graph_max_batch is None:
            return Graphs(self._decode_graphs([*range(1, 33), 64], 128), pads=False)
        sizes = [1, 2, 4, *range(8, 128, 8), *(1 << power for power in range(7, 17))]
        return Graphs(self._decode_graphs(sizes, 128))


RULES: dict[str, type[Rules]] = {"vllm": Vllm, "sglang": Sglang, "trtllm": TrtLlm}
