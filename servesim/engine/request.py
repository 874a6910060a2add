"""What the engine keeps of a request in flight, and the events that a replica hears of."""

from dataclasses import dataclass

from servesim.engine.views import NOT_YET, Request


@dataclass(slots=True, eq=False)
class RequestState(Request):
    """A driver makes one with `of`, and reads its times once it has finished."""

    final_tokens: int = 0
    """Its prompt and its whole reply."""

    replica: int = -1
    prefill_replica: int = -1
    rank: int = -1
    twin: "RequestState | None" = None  # the same request in the other pool
    cancelled: bool = False
    ended: bool = False  # it holds nothing on its replica, and never will again

    blocks: int = 0  # held before it decodes; 0 while it waits
    promised_blocks: int = 0
    pinned_ids: int = 0
    window_ids: int = 0  # how far its windowed layers have been published
    fork_ids: int = 0  # how many of its ids were cached when it was admitted
    origin: float = 0  # its context, less the tokens that its batch has emitted
    last_step: int = 0

    seen_ps: int = NOT_YET
    scheduled_ps: int = NOT_YET
    transferred_ps: int = NOT_YET
    first_token_ps: int = NOT_YET
    token_ps: int = NOT_YET  # its latest token, while it is not in step with a batch
    hit_tokens: int = 0
    offload_hit_tokens: int = 0

    @staticmethod
    def of(index: int, prompt: int, output: int, sent_ps: int) -> "RequestState":
        """A request whose reply has `output` tokens. Its `max_tokens` may be raised above that."""
        return RequestState(index, prompt, output, prompt, sent_ps, final_tokens=prompt + output)


class Event:
    """Something that a replica reads from its inbox when it next schedules a step."""

    __slots__ = ("due_ps", "request")

    def __init__(self, due_ps: int, request: RequestState) -> None:
        self.due_ps = due_ps
        self.request = request


class Arrival(Event):
    __slots__ = ()


class TransferEnd(Event):
    __slots__ = ()


class Cancellation(Event):
    __slots__ = ()
