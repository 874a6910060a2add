"""How SGLang divides its KV memory, at start-up, into pools that never lend to each other."""

from servesim.frameworks.base import PoolSpec
from servesim.frameworks.memory import FixedPools, KvNeeds

WINDOW_RATIO = 0.8
"""`swa_full_tokens_ratio`: the windowed layers' tokens for each token of the full layers."""
STATE_RATIO = 0.9
"""`mamba_full_memory_ratio`: the states' bytes for each byte of KV."""
_WINDOW_EVICTION_TOKENS = 128
_STATES_FOR_THE_CACHE = 2


def divide(pool: PoolSpec, size_bytes: float, needs: KvNeeds, slots: int) -> FixedPools | None:
    """`slots` is a rank's, before this memory lowers them."""
    windowed = needs.windowed if needs.full else 0
    if not (needs.state or windowed):
        return None
    is_sized_by_slots = bool(pool.given.max_num_seqs) and not pool.prefix_caching
    states, reserved = 0, 0.0
    if needs.state:
        states, reserved = _state_pool(pool, size_bytes, needs.state, slots, is_sized_by_slots)
    token_bytes, ratio = needs.full or needs.windowed or 1.0, 0.0
    if windowed and is_sized_by_slots and pool.chunked_prefill:
        each = needs.window + _WINDOW_EVICTION_TOKENS * (1 + pool.draft_tokens) + pool.block_size
        reserved += windowed * (slots * each + (1 + pool.overlap) * pool.token_budget)
    elif windowed:
        token_bytes, ratio = token_bytes + WINDOW_RATIO * windowed, WINDOW_RATIO
    return FixedPools(token_bytes, reserved, ratio, states, states_held(pool))


def _state_pool(
    pool: PoolSpec, size_bytes: float, state_bytes: float, slots: int, is_sized_by_slots: bool
) -> tuple[int, float]:
    """The states that it holds, and its bytes. Verifying drafts takes a copy for each token."""
    copies = 1 + pool.draft_tokens if pool.draft_tokens else 0
    each = states_per_slot(pool)
    if is_sized_by_slots or (pool.draft_tokens and not pool.prefix_caching):
        states = slots
    else:
        budget = size_bytes * STATE_RATIO / (1 + STATE_RATIO) / state_bytes
        states = max(0, int((budget - 1 - copies) / (1 + copies / each)))
    return states, state_bytes * (1 + states + copies * (1 + min(slots, states // each)))


def states_held(pool: PoolSpec) -> int:
    """By a running request: its own, and the buffers that `extra_buffer` takes snapshots in."""
    return 1 + (1 + pool.overlap if pool.prefix_caching and pool.states_at_forks else 0)


def states_per_slot(pool: PoolSpec) -> int:
    return states_held(pool) + (_STATES_FOR_THE_CACHE if pool.prefix_caching else 0)
