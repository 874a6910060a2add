"""All that schedulers and routers see. They read the attributes, and act through the methods."""

from collections.abc import Iterator, Sequence, ValuesView
from typing import Final, Protocol

from servesim.engine.blocks import BlockRule

NOT_YET: Final = -1


class Request:
    index: int
    """Unique in a run. In a replay, its row in the workload."""
    prompt: int
    max_tokens: int
    """The limit on its output. The reply may end sooner."""
    tokens: int
    """Its prompt and output so far. While it decodes, ask `Rank.context` instead."""
    sent_ps: int
    computed: int
    """Tokens whose KV exists, while it waits or prefills."""
    prefix_ids: Sequence[int]
    priority: int
    """Lower is more urgent."""
    session: int
    """Shared by the calls of one chat or agent, or -1."""
    adapter: int
    """The number of its LoRA adapter, or -1 for the base model."""
    preemptions: int
    prefilled_ps: int

    def has_forced_length(self) -> bool:
        """Whether it runs to its `max_tokens`, as with a benchmark's `ignore_eos`."""
        raise NotImplementedError


class Kv:
    """A rank's KV blocks."""

    block_size: int
    rule: BlockRule
    free: int
    """Blocks that no request holds, cached ones included."""
    unpromised: int
    """What would be free if every holder had reached its `max_tokens`. It may be negative."""
    releases: int
    """How often a request has given its blocks back."""
    caches: bool
    """Whether anything may be cached, in which case a quote can change in any step."""

    def quote(self, request: Request) -> tuple[int, int]:
        """For a waiting request: (tokens left to compute, free blocks that it would take)."""
        raise NotImplementedError

    def tokens_freed(self, request: Request, tokens: int, released: dict[int, int]) -> int:
        """Of the `tokens` that a request holds, those that its end would free. `released` counts
        the holders of each prefix id that ended before it, and gains this one."""
        raise NotImplementedError

    def growth(self, request: Request) -> int:
        """The further blocks that a waiting request may take as it decodes."""
        final_blocks = self.rule.blocks(request.prompt + request.max_tokens - 1)
        return final_blocks - self.rule.blocks(request.tokens)


class Waiting(Protocol):
    """A deque of requests. Under priorities, one joins the back or the front of its own priority.

    It passes over those whose LoRA adapter cannot have a slot, except in its length.
    """

    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Request]: ...
    def __contains__(self, request: object, /) -> bool: ...
    def __getitem__(self, at: int, /) -> Request: ...
    def append(self, request: Request, /) -> None: ...
    def appendleft(self, request: Request, /) -> None: ...
    def remove(self, request: Request, /) -> None: ...


class Rank:
    """One attention-DP rank, as its next batch is being scheduled."""

    dp_size: int
    now_ps: int
    kv: Kv
    waiting: Waiting
    prefilling: list[Request]
    """Admitted, with part of the prompt still to run."""
    running: int
    """Requests that hold a slot: prefilling or decoding."""
    max_running: int
    placed: int
    """Requests that have been given to this rank and have not left it."""
    prompt_tokens: int
    """Summed over those."""
    transferring: int
    """Requests that hold blocks for a KV transfer."""
    has_preempted: bool
    """Whether it has preempted a request for this batch."""
    limit: int
    """The `Limit` that held requests back from this batch. `Scheduler.plan` sets it."""

    def enqueue(self, request: Request) -> None:
        """Give a new request to this rank."""
        raise NotImplementedError

    def prefill(self, request: Request, most_tokens: int) -> int:
        """Run part of a prompt in this step, admitting it if it waits. Returns the tokens run."""
        raise NotImplementedError

    def make_room(self, request: Request, most_tokens: int) -> bool:
        """Preempt victims until a prefill's next chunk fits. False if it was one of them."""
        raise NotImplementedError

    def preempt(self, request: Request) -> None:
        """Send a prefilling request, or one that decodes in this batch, back to the queue."""
        raise NotImplementedError

    def fix_order(self, count: int) -> None:
        """Let no later request, however urgent, pass the first `count` that wait."""
        raise NotImplementedError

    def pause_decodes(self) -> None:
        """Leave the decodes out of this step, if it has a prefill."""
        raise NotImplementedError

    def decoding(self) -> ValuesView[Request]:
        """The requests that decode in this batch, in the order in which they joined it."""
        raise NotImplementedError

    def finishing(self) -> Sequence[Request]:
        """With overlap, those that ended in the last step and still hold their slots and blocks."""
        raise NotImplementedError

    def blocks_for_decodes(self) -> int:
        """The blocks that the decodes were given for this step."""
        raise NotImplementedError

    def context(self, request: Request) -> float:
        """The prompt and output so far of one of those. Speculation makes it a fraction."""
        raise NotImplementedError

    def kv_use(self) -> float:
        """The share of KV blocks that requests will hold in their next step."""
        raise NotImplementedError

    def decode_steps(self) -> int:
        """How many steps with decodes this rank has run."""
        raise NotImplementedError

    def output_left_beyond(self, tokens: int) -> float:
        """What decodes may yet produce, not counting the next `tokens` of each."""
        raise NotImplementedError

    def first_to_finish(self, tokens: float) -> list[tuple[float, Request]]:
        """(output left, request) for at least the running requests that will free the first
        `tokens` of KV, if each reaches its `max_tokens`."""
        raise NotImplementedError


class Replica:
    """One replica, at the instant at which a request is sent."""

    index: int
    load: int
    """Requests routed here that have not left."""
    tokens_per_id: int | None
    """What each of a request's `prefix_ids` stands for, if it keeps a prefix cache."""

    @property
    def waiting(self) -> int:
        """Requests routed here that are not running yet."""
        raise NotImplementedError

    def kv_use(self) -> float:
        """The share of KV blocks that requests hold."""
        raise NotImplementedError

    def cached_tokens(self, request: Request) -> int:
        """How much of the request's prompt is cached here, on the rank that has most."""
        raise NotImplementedError

    def may_cache(self, request: Request, tokens: int) -> bool:
        """A quick test, false only if `cached_tokens` is less than `tokens`."""
        raise NotImplementedError
