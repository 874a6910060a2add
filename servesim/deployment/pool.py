"""One pool's spec, compiled: its memory, its step cost and its settings for the engine."""

from functools import lru_cache
from typing import Any

from servesim.cost.constants import Constants
from servesim.cost.memory import Memory, block_settings, kv_room, plan_memory
from servesim.cost.stage import stages_of
from servesim.cost.step import ReplicaCost, StageCost
from servesim.engine import PS_PER_S, Batch, Offload, Settings
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.graphs import Graphs
from servesim.kernels.timing import Timer
from servesim.units import GIB

_HOST_LINK_EFFICIENCY = 0.8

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
            offload=self._offload(blocks["num_blocks"] // self.memory.blocks),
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

    def _offload(self, groups: int) -> Offload | None:
        if not (gib := self.spec.given.kv_offload_gib):
            return None
        bytes_per_s = self.spec.gpu.host_gb_s * 1e9 * _HOST_LINK_EFFICIENCY
        return Offload(
            blocks=int(gib * GIB // self.memory.block_bytes) * groups,
            token_ps=round(self.memory.kv_per_token / bytes_per_s * PS_PER_S),
        )
