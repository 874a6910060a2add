"""What a run is handed, fully resolved. Times are integer picoseconds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from servesim.engine.cost import StepCost

if TYPE_CHECKING:
    from servesim.engine.routers import Router
    from servesim.engine.schedulers import Scheduler


@dataclass(frozen=True, kw_only=True, slots=True)
class Offload:
    """A rank's second tier of prefix cache, in CPU memory. A step waits for the KV it loads."""

    blocks: int
    token_ps: int
    latency_ps: int = 0


@dataclass(frozen=True, slots=True)
class Window:
    """Groups of layers that keep only a request's last `tokens`."""

    tokens: int
    groups: int = 1


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """An engine's settings. Every limit is for one attention-DP rank."""

    token_budget: int
    """Tokens per step. For SGLang, the chunk size; unused by it when chunking is off."""
    max_seqs: int
    """Running requests, over all batches in flight in a pipeline."""
    max_model_len: int
    block_size: int
    num_blocks: int
    """Each holds `block_size` tokens for one group of layers."""
    full_groups: int = 1
    """The groups that keep every token."""
    windows: tuple[Window, ...] = ()
    state_blocks: int = 0
    """What a request's recurrent state takes, from admission to finish."""
    states_at_forks: bool = True
    """Whether a state is cached where prompts fork. If not, one is cached after each chunk."""
    chunked_prefill: bool = True
    overlap: bool = True
    """Each step is formed as the one before it starts. Unused with pipeline stages."""
    prefix_caching: bool = True
    offload: Offload | None = None
    stream_interval: int = 1
    draft_tokens: int = 0
    acceptance_length: float = 1
    """Mean tokens per decode step: a multiple of 1/64 from 1 to 1 + draft_tokens."""
    recv_interval: int = 1
    """Decode steps between reads of new requests (SGLang)."""
    max_prefill_tokens: int = 16384
    """SGLang's second budget, which a batch's first request may exceed."""
    batch_wait_steps: int = 0
    """TensorRT-LLM withholds prefills this long, or until `batch_wait_ratio` of the budget."""
    batch_wait_ratio: float = 0
    dp_balance_timeout: int | None = None
    """Turns on TensorRT-LLM's balancing of prefills over attention-DP ranks, in steps."""
    dp_balance_wait: int = 10


@dataclass(frozen=True, kw_only=True, slots=True)
class Pool:
    """Identical replicas behind a router."""

    cost: StepCost
    settings: Settings
    scheduler: str | Callable[[Settings], Scheduler] = "vllm"
    """A name in `SCHEDULERS`, or a class; each replica makes its own."""
    router: str | Callable[[], Router] = "round-robin"
    """A name in `ROUTERS`, or a class; each run makes its own."""
    replicas: int = 1
    ranks: int = 1
    """Attention-DP ranks per replica."""
    stages: int = 1
    """Pipeline stages per replica."""


@dataclass(frozen=True, kw_only=True, slots=True)
class FrontEnd:
    """Time outside the engine. All of it counts in TTFT and E2E.

    A replica's front end serves one request at a time, for `request_ps` plus `token_ps` per
    prompt token. The scheduler sees the request `delay_ps` after that. A token reaches the client
    `delivery_ps` after it is sampled. With a prefill pool, the front ends are that pool's.
    """

    delay_ps: int = 0
    request_ps: int = 0
    token_ps: int = 0
    delivery_ps: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Link:
    """How KV moves from a prefill rank to a decode rank.

    Each rank has one port, which serves transfers in order. A transfer ends `latency_ps` after
    both its ports have carried its bytes. Rates are for a whole rank, all its GPUs together.
    """

    bytes_per_token: float
    send_bytes_per_s: float
    receive_bytes_per_s: float
    bytes_per_request: float = 0
    latency_ps: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Cluster:
    """One pool that does everything, or one that decodes behind a `prefill` pool and a `link`."""

    pool: Pool
    front_end: FrontEnd = FrontEnd()
    prefill: Pool | None = None
    link: Link | None = None
