"""Where a GPU's memory goes, and the KV pool that results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, lcm
from typing import Any

from servesim.deployment.engines import Rules
from servesim.deployment.stage import Stage
from servesim.engine.config import Window

# Memory outside PyTorch: the CUDA context and libraries, and NCCL's buffers.
_CONTEXT_BYTES = 0.15 * 2**30
_NCCL_BYTES = 0.4 * 2**30


@dataclass(frozen=True)
class Memory:
    """Bytes on the fullest GPU of a replica."""

    total: float
    weights: float
    activations: float
    runtime: float
    kv_pool: float
    kv_per_token: float
    """In all layers, for as long as the token is within every window."""
    state_per_request: float
    block_size: int

    @property
    def unused(self) -> float:
        return self.total - self.weights - self.activations - self.runtime - self.kv_pool

    @property
    def block_bytes(self) -> float:
        return self.block_size * self.kv_per_token

    @property
    def blocks(self) -> int:
        return int(self.kv_pool // self.block_bytes)


def block_settings(memory: Memory, stage: Stage, rules: Rules) -> dict[str, Any]:
    """The engine's view of a pool: blocks that each hold one of some equal groups of layers."""
    by_window: defaultdict[int, float] = defaultdict(float)
    for _, block, rank, count in stage.body:
        if rules.frees_windows and block.kv_window:
            by_window[block.kv_window] += count * block.kv_bytes(rank)
    total = _kv_per_token(stage)
    shares = {
        tokens: Fraction(size / total).limit_denominator(256) for tokens, size in by_window.items()
    }
    groups = lcm(*(share.denominator for share in shares.values()))
    windows = tuple(Window(tokens, int(share * groups)) for tokens, share in shares.items())
    return {
        "num_blocks": memory.blocks * groups,
        "full_groups": max(0, groups - sum(window.groups for window in windows)),
        "windows": windows,
        "state_blocks": ceil(memory.state_per_request / memory.block_bytes * groups),
    }


def plan_memory(stages: Sequence[Stage], rules: Rules) -> Memory:
    ends = dict.fromkeys((stages[0], stages[-1]))  # Without a pipeline they are one.
    plans = (_plan(stage, rules) for stage in ends)
    return min(plans, key=lambda plan: plan.kv_pool / plan.kv_per_token)


def _plan(stage: Stage, rules: Rules) -> Memory:
    model, rank = stage.model, stage.rank
    ends = stage.ends[-1:] if model.tied else stage.ends
    weights = sum(
        layers.count_ * matrix.parameters * matrix.quant.weight_bytes
        for layers in ends + stage.body
        for matrix in layers.block.weights(layers.rank)
    )
    working = 4 * model.hidden + max(block.working_values(rank) for block in model.blocks)
    logits = 4 * min(rules.max_seqs, rules.token_budget, 1024) * model.vocabulary
    activations = 2 * rules.token_budget * working + 2 * logits
    runtime = _CONTEXT_BYTES + _NCCL_BYTES * (rank.stage_gpus * stage.stages > 1)

    per_token = _kv_per_token(stage)
    state = sum(count * block.state_bytes(rank) for _, block, _, count in stage.body)
    blocks = rules.server.num_gpu_blocks_override
    return Memory(
        total=rules.gpu.memory_bytes,
        weights=weights,
        activations=activations,
        runtime=runtime,
        kv_pool=blocks * rules.block_size * per_token
        if blocks
        else rules.kv_bytes(weights, activations, runtime),
        kv_per_token=per_token,
        state_per_request=state,
        block_size=rules.block_size,
    )


def _kv_per_token(stage: Stage) -> float:
    """A model that keeps state alone still needs a unit in which to count the pool."""
    return max(1.0, sum(count * block.kv_bytes(rank) for _, block, rank, count in stage.body))
