"""Where a GPU's memory goes, and the KV pool that results."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import ceil, inf, lcm
from typing import Any

from servesim.cost.lora import adapter_bytes
from servesim.cost.stage import Stage
from servesim.engine import StatePool, Window
from servesim.errors import DoesNotFit
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.memory import FixedPools, KvNeeds, KvRoom
from servesim.model.feedforward import RoutedExperts
from servesim.model.recurrent import Stateful
from servesim.units import GIB


@dataclass(frozen=True)
class Memory:
    """Bytes on the fullest GPU of a replica."""

    total: float
    weights: float
    padding: float
    """What kernels add to the weights."""
    tables: float
    """Rotary tables."""
    adapters: float
    """The slots for LoRA."""
    activations: float
    runtime: float
    """Outside PyTorch."""
    graphs: float
    kv_pool: float
    kv_per_token: float
    """In all layers, for as long as the token is within every window."""
    state_per_request: float
    block_size: int
    fixed: FixedPools | None = None

    @property
    def unused(self) -> float:
        return self.total - self.weights - self.kv_pool - self.overhead

    def as_dict(self) -> dict[str, float]:
        sizes = {name: size for name, size in vars(self).items() if name != "fixed"}
        return sizes | {"unused": self.unused}

    @property
    def overhead(self) -> float:
        """All that is in use besides the weights and the KV pool."""
        loaded = self.padding + self.tables + self.adapters
        return loaded + self.activations + self.runtime + self.graphs

    @property
    def block_bytes(self) -> float:
        return self.block_size * self.kv_per_token

    @property
    def blocks(self) -> int:
        if fixed := self.fixed:
            tokens = (self.kv_pool - fixed.reserved_bytes) / fixed.token_bytes
            return int(round(tokens, 3) // self.block_size)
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
    if memory.fixed and sum(shares.values()) < 1:
        return _fixed_block_settings(memory, memory.fixed, shares)
    groups = lcm(*(share.denominator for share in shares.values()))
    windows = tuple(Window(tokens, int(share * groups)) for tokens, share in shares.items())
    return {
        "num_blocks": memory.blocks * groups,
        "full_groups": max(0, groups - sum(window.groups for window in windows)),
        "windows": windows,
        "state_blocks": ceil(memory.state_per_request / memory.block_bytes * groups),
    }


def _fixed_block_settings(
    memory: Memory, fixed: FixedPools, shares: dict[int, Fraction]
) -> dict[str, Any]:
    """One pool stands for those of the full and the windowed layers.

    A token within the window is charged extra, so that short requests fill this pool as they would
    the windowed layers' and long ones as they would the full layers'.
    """
    extra = Fraction(1 / (fixed.window_ratio or 1) - 1).limit_denominator(16)
    windows = tuple(
        Window(tokens, extra.numerator if tokens == max(shares) else 0, float(share))
        for tokens, share in shares.items()
    )
    state_blocks = ceil(memory.state_per_request / memory.block_bytes * extra.denominator)
    states = StatePool(fixed.states, fixed.states_held, state_blocks)
    return {
        "num_blocks": memory.blocks * extra.denominator,
        "full_groups": extra.denominator,
        "windows": windows,
        "state_pool": states if fixed.states else None,
    }


def plan_memory(stages: Sequence[Stage], pool: PoolSpec) -> Memory:
    ends = dict.fromkeys((stages[0], stages[-1]))  # Without a pipeline they are one.
    plans = (_plan(stage, pool) for stage in ends)
    memory = min(plans, key=lambda plan: plan.blocks)
    if memory.blocks < 1:
        raise DoesNotFit(_why_no_kv(memory, pool))
    return memory


def _why_no_kv(memory: Memory, pool: PoolSpec) -> str:
    text = (
        f"{pool.model.name} in {pool.quant} does not fit on {pool.layout.gpus} × "
        f"{pool.gpu.name}: weights take {memory.weights / GIB:.1f} GiB and the engine "
        f"{memory.overhead / GIB:.1f} GiB of {memory.total / GIB:.1f} GiB per GPU, leaving "
    )
    fraction = f"at a memory fraction of {pool.memory_fraction:.2f}"
    if memory.fixed and memory.fixed.reserved_bytes >= memory.kv_pool > 0:
        return text + (
            f"{memory.kv_pool / GIB:.1f} GiB {fraction}. The slots' states and windows alone need "
            f"{memory.fixed.reserved_bytes / GIB:.1f} GiB. Lower --max-num-seqs, or raise --tp."
        )
    text += f"no KV cache {fraction}. Raise --tp or --pp, or use a narrower --quant."
    return text + (" Fewer --max-loras take less too." if memory.adapters else "")


def _plan(stage: Stage, pool: PoolSpec) -> Memory:
    shard, weights = stage.shard, stage.weight_bytes
    padding = sum(
        count * block.padding_bytes(its_shard)
        for _, block, its_shard, count in stage.body
        if isinstance(block, RoutedExperts)
    )
    tables = sum(table.size_bytes for table in pool.model.rotary_tables)
    adapters = pool.lora.max_loras * adapter_bytes(stage) if pool.lora else 0
    activations = _peak_activations(stage, pool)

    per_token = _kv_per_token(stage)
    state = sum(count * block.state_bytes(shard) for _, block, _, count in stage.body)
    kv_pool = pool.kv_bytes(weights + padding + tables + adapters, activations, pool.runtime_bytes)
    fixed = pool.fixed_pools(kv_pool, _kv_needs(stage, state))
    if blocks := pool.given.num_gpu_blocks_override:
        token_bytes, reserved = fixed[:2] if fixed else (per_token, 0)
        kv_pool = blocks * pool.block_size * token_bytes + reserved
    return Memory(
        total=pool.gpu.memory_bytes,
        weights=weights,
        padding=padding,
        tables=tables,
        adapters=adapters,
        activations=activations,
        runtime=pool.runtime_bytes,
        graphs=pool.graph_bytes,
        kv_pool=kv_pool,
        kv_per_token=per_token,
        state_per_request=state,
        block_size=pool.block_size,
        fixed=fixed,
    )


def _kv_needs(stage: Stage, state: float) -> KvNeeds:
    sizes = [(block.kv_window, n * block.kv_bytes(shard)) for _, block, shard, n in stage.body]
    full = sum(size for window, size in sizes if not window)
    windowed = sum(size for window, size in sizes if window)
    return KvNeeds(full, windowed, state, max(window for window, _ in sizes))


def _peak_activations(stage: Stage, pool: PoolSpec) -> float:
    """The larger of a full step's layers and its sampling. The kernels' workspace is kept."""
    model, value_bytes = stage.model, 2 * pool.token_budget
    workspace = layer = 0.0
    for block in model.blocks:
        if isinstance(block, RoutedExperts):
            workspace = max(workspace, block.working_values(stage.shard))
        else:
            layer = max(layer, block.working_values(stage.shard))
    logits = min(pool.max_seqs, pool.token_budget, 1024) * model.vocabulary
    sampling = pool.sampler_bytes * logits + value_bytes * model.hidden
    kept = max(value_bytes * workspace, pool.workspace_bytes)
    return kept + max(value_bytes * (4 * model.hidden + layer), sampling)


def kv_room(memory: Memory, stage: Stage, pool: PoolSpec) -> KvRoom:
    """While a prompt is prefilled, a windowed layer holds a chunk besides its window."""
    layers = [
        (block.kv_window if pool.frees_windows else 0, count * block.kv_bytes(shard) / sharers)
        for _, block, shard, count in stage.body
        for sharers in [shard.context.decode]
    ]
    size = memory.block_size

    def needed(context: int) -> float:
        return memory.state_per_request + sum(
            ceil(min(context, window + pool.token_budget if window else inf) / size) * size * each
            for window, each in layers
        )

    def longest_context(size_bytes: float) -> int:
        return bisect_right(range(1, pool.max_model_len + 1), size_bytes * (1 + 1e-12), key=needed)

    with_state = sum(count for _, block, _, count in stage.body if isinstance(block, Stateful))
    with_kv = sum(count for _, block, shard, count in stage.body if block.kv_bytes(shard))
    groups = max(1, with_state / with_kv) if with_kv else 1
    states = groups * memory.kv_pool / memory.state_per_request if with_state else inf
    tokens = memory.blocks * size
    return KvRoom(memory.kv_pool, memory.block_bytes, longest_context, states, tokens, memory.fixed)


def _kv_per_token(stage: Stage) -> float:
    """A model that keeps state alone still needs a unit in which to count the pool."""
    whole = sum(count * block.kv_bytes(shard) for _, block, shard, count in stage.body)
    return max(1.0, whole / stage.shard.context.decode)
