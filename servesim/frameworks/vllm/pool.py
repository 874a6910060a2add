"""vLLM. Its scheduler is the engine's `DecodeFirst`."""

from collections.abc import Iterator

from servesim.frameworks.base import Defaults, PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.frameworks.vllm import launch
from servesim.options.base import flag

_SAME_NAME = (
    *("max_num_batched_tokens", "max_num_seqs", "max_model_len", "gpu_memory_utilization"),
    *("block_size", "num_gpu_blocks_override", "stream_interval"),
    *("enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"),
)


class Vllm(PoolSpec, name="vllm"):
    default_version = (0, 19, 0)
    flags = {name: flag(name) for name in _SAME_NAME}

    @property
    def defaults(self) -> Defaults:
        # However large their memory, it keeps A100 on the small defaults, and lately GB10 too.
        kept_small = (80, 121) if self.version >= (0, 36) else (80,)
        is_large = self.gpu.memory_gib >= 70 and self.gpu.sm not in kept_small
        tokens, seqs = (8192, 1024) if is_large else (2048, 256)
        caches = not self.model.has_state or self.version >= (0, 28)
        return Defaults(tokens, seqs, 16, overlap=self.version >= (0, 14), prefix_caching=caches)

    @property
    def graphs(self) -> Graphs:
        if self.given.graph_max_batch == 0:
            return Graphs()
        queries = 1 + self.draft_tokens
        cap = min(2 * self.max_seqs * queries, 512, self.token_budget)
        sizes = [1, 2, 4, *range(8, 256, 8), *range(256, self.max_seqs * 2 + 512, 16)]
        whole = self.decode_graphs(sizes, cap // queries) if self.version >= (0, 11) else ()
        return Graphs(whole, piecewise=tuple(size for size in sizes if size <= cap))

    @classmethod
    def expert_splits(cls, tp: int, attention_dp: int) -> list[int]:
        """It splits experts over all of a stage or not at all."""
        return sorted({1, tp * attention_dp})

    def command(self, checkpoint: str) -> str:
        return launch.command(self, checkpoint)

    def caveats(self) -> Iterator[str]:
        if (ep := self.layout.ep) not in (1, gpus := self.layout.stage_gpus):
            yield f"vLLM has no flag for EP{ep}: this runs as EP{gpus}."
