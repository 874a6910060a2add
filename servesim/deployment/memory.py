"""Where a GPU's memory goes, and the KV pool that results."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

from servesim.deployment.engines import Rules
from servesim.deployment.stage import Stage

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
    state_per_request: float
    """Recurrent state, and the KV of layers whose window the requests fill."""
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

    @property
    def state_blocks(self) -> int:
        return ceil(self.state_per_request / self.block_bytes)


def plan_memory(stages: Sequence[Stage], rules: Rules, typical_tokens: float) -> Memory:
    """A window that a request of `typical_tokens` fills counts as a fixed state for each."""
    ends = dict.fromkeys((stages[0], stages[-1]))  # Without a pipeline they are one.
    plans = (_plan(stage, rules, typical_tokens) for stage in ends)
    return min(plans, key=lambda plan: plan.kv_pool / plan.kv_per_token)


def _plan(stage: Stage, rules: Rules, typical_tokens: float) -> Memory:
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

    per_token = state = 0.0
    for _, block, _, count in stage.body:
        state += count * block.state_bytes(rank)
        if rules.frees_windows and 0 < block.kv_window < typical_tokens:
            state += count * block.kv_bytes(rank) * block.kv_window
        else:
            per_token += count * block.kv_bytes(rank)
    # A model that keeps state alone still needs a unit in which to count the pool.
    per_token = max(per_token, 1.0)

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
