"""The resolved settings of one replica. Times are integer picoseconds."""

from dataclasses import dataclass

from servesim.errors import InputError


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
    stream_interval: int = 1
    linear_prefill_tokens: float | None = None
    """For a scheduler that sizes chunks by time: a prompt of n tokens takes n × (n + this)."""
    draft_tokens: int = 0
    acceptance_length: float = 1
    """Mean tokens per decode step: a multiple of 1/64 from 1 to 1 + draft_tokens."""

    def __post_init__(self) -> None:
        for name in ("token_budget", "max_seqs", "max_model_len", "block_size", "stream_interval"):
            if getattr(self, name) < 1:
                raise InputError(f"{name} is {getattr(self, name)}. It must be at least 1.")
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
