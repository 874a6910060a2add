"""Where a GPU's memory goes, and the KV pool that results."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, lcm
from typing import Any

from servesim.cost.stage import Stage
from servesim.engine import Window
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.units import GIB

# Memory outside PyTorch: the CUDA context and libraries, and NCCL's buffers.
_CONTEXT_BYTES = 0.15 * GIB
_NCCL_BYTES = 0.4 * GIB


class DoesNotFit(InputError):
    """The weights leave no room for a KV pool."""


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


def block_settings(memory: Memory, stage: Stage, pool: PoolSpec) -> dict[str, Any]:
    """The engine's view of a pool: blocks that each hold one of some equal groups of layers."""
    by_window: defaultdict[int, float] = defaultdict(float)
    for _, block, shard, count in stage.body:
        if pool.frees_windows and block.kv_window:
            by_window[block.kv_window] += count * block.kv_bytes(shard)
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


def plan_memory(stages: Sequence[Stage], pool: PoolSpec) -> Memory:
    ends = dict.fromkeys((stages[0], stages[-1]))  # Without a pipeline they are one.
    plans = (_plan(stage, pool) for stage in ends)
    memory = min(plans, key=lambda plan: plan.kv_pool / plan.kv_per_token)
    if memory.blocks < 1:
        raise DoesNotFit(
            f"{pool.model.name} in {pool.quant} does not fit on {pool.layout.gpus} × "
            f"{pool.gpu.name}: weights take {memory.weights / GIB:.1f} GiB and activations "
            f"{memory.activations / GIB:.1f} GiB of {memory.total / GIB:.1f} GiB per GPU, "
            f"leaving no KV cache at a memory fraction of {pool.memory_fraction:.2f}. "
            "Raise --tp or --pp, or use a narrower --quant."
        )
    return memory


def _plan(stage: Stage, pool: PoolSpec) -> Memory:
    model, shard = stage.model, stage.shard
    stored = model.without_tied([layers.block for layers in stage.ends])
    ends = [layers for layers in stage.ends if layers.block in stored]
    weights = sum(
        layers.count_ * matrix.parameters * matrix.quant.weight_bytes
        for layers in ends + stage.body
        for matrix in layers.block.weights(layers.shard)
    )
    working = 4 * model.hidden + max(block.working_values(shard) for block in model.blocks)
    logits = 4 * min(pool.max_seqs, pool.token_budget, 1024) * model.vocabulary
    activations = 2 * pool.token_budget * working + 2 * logits
    runtime = _CONTEXT_BYTES + (_NCCL_BYTES if pool.layout.gpus > 1 else 0)

    per_token = _kv_per_token(stage)
    state = sum(count * block.state_bytes(shard) for _, block, _, count in stage.body)
    blocks = pool.given.num_gpu_blocks_override
    return Memory(
        total=pool.gpu.memory_bytes,
        weights=weights,
        activations=activations,
        runtime=runtime,
        kv_pool=blocks * pool.block_size * per_token
        if blocks
        else pool.kv_bytes(weights, activations, runtime),
        kv_per_token=per_token,
        state_per_request=state,
        block_size=pool.block_size,
    )


def _kv_per_token(stage: Stage) -> float:
    """A model that keeps state alone still needs a unit in which to count the pool."""
    return max(1.0, sum(count * block.kv_bytes(shard) for _, block, shard, count in stage.body))
