"""What a framework is told of a KV pool, and how it may divide it."""

from collections.abc import Callable
from typing import NamedTuple

from servesim.units import GIB

# Outside PyTorch on each GPU, as start-up logs show them.
LIBRARY_BYTES, CUDA_CONTEXT_BYTES = 0.25 * GIB, 0.5 * GIB


class KvNeeds(NamedTuple):
    """Bytes on one GPU: for a token in the full and the windowed layers, and for a state."""

    full: float
    windowed: float
    state: float
    window: int
    """The longest, in tokens."""


class FixedPools(NamedTuple):
    """KV memory that is divided at start-up among full layers, windowed layers and states."""

    token_bytes: float
    """For each token that the full layers can hold."""
    reserved_bytes: float
    """What does not grow with those tokens."""
    window_ratio: float
    """The windowed layers' tokens for each of those. Zero if their pool cannot run out."""
    states: int
    states_held: int
    """By each running request."""


class KvRoom(NamedTuple):
    """What one rank's KV pool can hold."""

    size_bytes: float
    block_bytes: float
    longest_context: Callable[[float], int]
    """Of one request, in so many bytes."""
    state_blocks: float
    """Blocks that each hold the state of as many layers as have KV. Infinite without state."""
    tokens: int
    fixed: FixedPools | None
