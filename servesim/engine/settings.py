"""The resolved settings of one replica. Times are integer picoseconds."""

from dataclasses import dataclass

from servesim.errors import InputError


@dataclass(frozen=True, kw_only=True, slots=True)
class Offload:
    """A tier of prefix cache beyond the GPU's, and the time that a rank takes to read from it."""

    blocks: int
    token_ps: int
    latency_ps: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Adapters:
    """Room for LoRA adapters. A step waits for those that it loads."""

    slots: int
    """On the GPU, and so the most that running requests can use."""
    cpu_slots: int
    load_ps: int = 0
    """From CPU memory to the GPU."""
    read_ps: int = 0
    """From disk to CPU memory."""
    base_takes_slot: bool = False
    """Whether the requests without an adapter count as using one."""

    def __post_init__(self) -> None:
        if not 1 <= self.slots <= self.cpu_slots:
            raise InputError("Adapters need at least 1 slot, and as many in CPU memory.")


@dataclass(frozen=True, kw_only=True, slots=True)
class QueueLimits:
    """A request that would pass one of these is shed."""

    requests: int | None = None
    """In flight on a replica, as a request is sent to it."""
    prompt_tokens: int | None = None
    """Of those that have not been prefilled, likewise. The new request's own do not count."""
    waiting: int | None = None
    """In a rank's queue, as it reads a request. The newest of the least urgent is the one shed."""


@dataclass(frozen=True, slots=True)
class Window:
    """Groups of layers that keep only a request's last `tokens`."""

    tokens: int
    groups: int = 1
    share: float = 0
    """Their share of a token's bytes, if that is not their share of the groups."""


@dataclass(frozen=True, slots=True)
class StatePool:
    """Recurrent states that have memory of their own. What requests do not hold is a cache."""

    states: int
    held_per_request: int
    state_blocks: int = 1
    """The size of one, for the CPU tier."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    """Every limit is for one attention-DP rank."""

    token_budget: int
    """Tokens per step."""
    max_seqs: int
    """Running requests, over all microbatches of a pipeline."""
    max_model_len: int
    block_size: int
    num_blocks: int
    """Each holds `block_size` tokens for one group of layers."""
    full_groups: int = 1
    """The groups that keep every token."""
    windows: tuple[Window, ...] = ()
    state_blocks: int = 0
    """What a request's recurrent state takes, from admission to finish."""
    state_pool: StatePool | None = None
    """If set, states take no blocks, and `max_seqs` keeps requests within it."""
    states_at_forks: bool = True
    """Whether a state is cached where prompts fork. If not, one is cached after each chunk."""
    chunked_prefill: bool = True
    overlap: bool = True
    """Each step is scheduled as the one before it starts. Unused with pipeline stages."""
    prefix_caching: bool = True
    offload: Offload | None = None
    """In CPU memory."""
    disk: Offload | None = None
    shared: Offload | None = None
    """One store for all ranks of the pool. KV from it or from disk passes through CPU memory."""
    by_priority: bool = False
    queue_limits: QueueLimits | None = None
    adapters: Adapters | None = None
    stream_interval: int = 1
    linear_prefill_tokens: float | None = None
    """For a scheduler that sizes chunks by time: a prompt of n tokens takes n × (n + this)."""
    draft_tokens: int = 0
    acceptance_length: float = 1
    """Mean tokens per decode step: a multiple of 1/64 from 1 to 1 + draft_tokens."""

    @property
    def has_plain_queue(self) -> bool:
        """Whether requests only ever wait in order of arrival."""
        return not (
            self.by_priority or self.adapters or self.queue_limits or self.disk or self.shared
        )

    def __post_init__(self) -> None:
        for name in ("token_budget", "max_seqs", "max_model_len", "block_size", "stream_interval"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. It must be at least 1.")
        if (self.disk or self.shared) and not self.offload:
            raise InputError("A disk or shared tier needs a CPU tier: set `offload` too.")
        length, most = self.acceptance_length, 1 + self.draft_tokens
        if not 1 <= length <= most or length * 64 % 1:
            raise InputError(
                f"acceptance_length is {length}. Use a multiple of 1/64 from 1 to {most}."
            )
        if self.token_budget < most:
            raise InputError(
                f"A token budget of {self.token_budget} on a rank cannot carry one decode and its "
                "drafts. Raise --max-num-batched-tokens above --draft-tokens."
            )
