"""One pool's spec, compiled: its memory, its step cost and its settings for the engine."""

from functools import lru_cache
from typing import Any

from servesim.cost.constants import Constants
from servesim.cost.lora import adapter_bytes
from servesim.cost.memory import Memory, block_settings, kv_room, plan_memory
from servesim.cost.stage import stages_of
from servesim.cost.step import ReplicaCost, StageCost
from servesim.engine import FOREVER, PS_PER_S, Adapters, Batch, Offload, Settings
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.kernels.timing import Timer
from servesim.units import GIB

LINK_EFFICIENCY = 0.8
_DISK_GB_S = 5  # About one NVMe drive, which GPU servers have for each GPU.

# Deployments that differ only in what a step does not see, such as replicas, share their curves.
_stage_cost = lru_cache(maxsize=128)(StageCost)


class CompiledPool:
    def __init__(self, spec: PoolSpec, constants: Constants, timer: Timer) -> None:
        spec.check()
        self.stages = stages_of(spec)
        self.memory: Memory = plan_memory(self.stages, spec)
        if (fitted := spec.fitted_to(kv_room(self.memory, self.stages[-1], spec))) is not spec:
            spec, self.memory = fitted, plan_memory(self.stages, fitted)
        self.spec, self.constants = spec, constants
        drafts, given_rate = spec.draft_tokens, spec.given.acceptance_rate
        self.acceptance_rate = constants.acceptance_rate if given_rate is None else given_rate
        emitted = spec.tokens_per_decode(self.acceptance_rate)
        self.acceptance_length = round(emitted * 64) / 64 if drafts else 1
        self._timer = timer
        self.cost = self.cost_with(spec.graphs)

    def cost_with(self, graphs: Graphs) -> ReplicaCost:
        spec = self.spec
        timing = (spec.gpu, self._timer, self.constants)
        interval = spec.given.stream_interval or 1
        running = (graphs, spec.overlap, interval, spec.tiles_decodes, self.acceptance_length)
        return ReplicaCost([_stage_cost(stage, *timing, *running) for stage in self.stages])

    @property
    def kv_capacity_tokens(self) -> int:
        """Of one replica, over all its attention-DP ranks."""
        return self.memory.blocks * self.memory.block_size * self.spec.layout.attention_dp

    def resolved(self) -> dict[str, Any]:
        rate = self.acceptance_rate if self.spec.draft_tokens else None
        return self.spec.resolved() | {"acceptance_rate": rate}

    def settings(self) -> Settings:
        spec = self.spec
        blocks = block_settings(self.memory, self.stages[-1], spec)
        return Settings(
            token_budget=spec.token_budget,
            max_seqs=spec.max_seqs,
            max_model_len=spec.max_model_len,
            block_size=spec.block_size,
            **blocks,
            states_at_forks=spec.states_at_forks,
            chunked_prefill=spec.chunked_prefill,
            overlap=spec.overlap,
            prefix_caching=spec.prefix_caching,
            **self._tiers(blocks["num_blocks"] // self.memory.blocks),
            by_priority=spec.by_priority,
            queue_limits=spec.queue_limits,
            adapters=self._adapters(),
            stream_interval=spec.given.stream_interval or 1,
            linear_prefill_tokens=self._linear_prefill_tokens(),
            draft_tokens=spec.draft_tokens,
            acceptance_length=self.acceptance_length,
        )

    def _linear_prefill_tokens(self) -> float | None:
        """The engine profiles its first stage at start-up. This times a first and second chunk."""
        if not self.spec.given.dynamic_chunking:
            return None
        tokens, spans = self.spec.token_budget, [0] * len(self.cost.spans)
        first, second = Batch(0, 0, spans, spans), Batch(0, 0, spans, spans)
        first.chunks, second.chunks = [(tokens, 0)], [(tokens, tokens)]
        first_ps, second_ps = (self.cost.step_ps([batch]) for batch in (first, second))
        growth_ps = second_ps - first_ps
        return tokens * max(0, 2 * first_ps / growth_ps - 1) if growth_ps > 0 else None

    def _tiers(self, groups: int) -> dict[str, Any]:
        """Each GPU stores and reads its own part of the KV."""
        given, gpu, layout, memory = self.spec.given, self.spec.gpu, self.spec.layout, self.memory
        shared_gib = (given.kv_shared_gib or 0) / (layout.tp * layout.pp)
        tiers = {
            "offload": (given.kv_offload_gib, LINK_EFFICIENCY * gpu.host_gb_s),
            "disk": (given.kv_disk_gib, given.kv_disk_gb_s or _DISK_GB_S),
            "shared": (shared_gib, given.kv_shared_gb_s or LINK_EFFICIENCY * gpu.network_gb_s),
        }
        return {
            name: Offload(
                blocks=int(gib * GIB // memory.block_bytes) * groups,
                token_ps=_copy_ps(memory.kv_per_token, gb_s),
            )
            for name, (gib, gb_s) in tiers.items()
            if gib
        }

    def _adapters(self) -> Adapters | None:
        if not (lora := self.spec.lora):
            return None
        size_bytes = adapter_bytes(self.stages[0])
        return Adapters(
            slots=lora.max_loras,
            cpu_slots=lora.max_cpu_loras or FOREVER,
            load_ps=_copy_ps(size_bytes, LINK_EFFICIENCY * self.spec.gpu.host_gb_s),
            read_ps=_copy_ps(size_bytes, _DISK_GB_S),
            base_takes_slot=lora.base_takes_slot,
        )


def _copy_ps(size_bytes: float, gb_s: float) -> int:
    return round(size_bytes / (gb_s * 1e9) * PS_PER_S)
