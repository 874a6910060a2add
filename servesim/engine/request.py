"""What the engine keeps of a request in flight, and the events that a replica hears of."""

from servesim.engine.views import NOT_YET, Request


class Stored:
    """The leading tokens of a request that were on disk and in the shared tier when it arrived."""

    def __init__(self, disk: int, shared: int) -> None:
        self.disk, self.shared = disk, shared
        self.tokens = max(disk, shared)
        self.read_from = self.tokens
        """Those from here on have been read into CPU memory for it."""


class RequestState(Request):
    """A driver makes one, and reads its times once it has finished."""

    # Without slots, CPython is slower to reach each attribute of an object that has over 30.
    __slots__ = (
        "adapter", "admission", "blocks", "cancelled", "computed", "deadline_ps", "disk_hit_tokens",
        "encoder_items", "encoder_tokens", "ended", "final_tokens", "first_token_ps", "fork_ids",
        "hit_tokens", "index", "last_step", "max_tokens", "offload_hit_tokens", "origin",
        "pinned_ids", "preemptions", "prefill_replica", "prefilled_ps", "prefix_ids", "priority",
        "promised_blocks", "prompt", "rank", "rejection", "replica", "scheduled_ps", "seen_ps",
        "sent_ps", "session", "shared_hit_tokens", "stored", "token_ps", "tokens", "transferred_ps",
        "twin", "window_ids",
    )  # fmt: skip

    def __init__(self, index: int, prompt: int, output: int, sent_ps: int) -> None:
        """Its reply has `output` tokens. Its `max_tokens` may be raised above that."""
        self.index, self.sent_ps = index, sent_ps
        self.prompt = self.tokens = prompt
        self.max_tokens, self.final_tokens = output, prompt + output
        self.prefix_ids = ()
        self.priority, self.session, self.adapter = 0, -1, -1
        self.deadline_ps = NOT_YET  # when its client gives up, if it ever does
        self.rejection = 0  # why it ended without completing: a `Rejection`
        self.encoder_items = self.encoder_tokens = 0  # such as images, which end its prompt
        self.computed = self.preemptions = self.hit_tokens = 0
        self.offload_hit_tokens = self.disk_hit_tokens = self.shared_hit_tokens = 0

        self.stored: Stored | None = None

        self.replica = self.prefill_replica = self.rank = -1
        self.twin: RequestState | None = None  # the same request in the other pool
        self.cancelled = False
        self.ended = False  # it holds nothing on its replica, and never will again

        self.blocks = 0  # held before it decodes; 0 while it waits
        self.promised_blocks = self.pinned_ids = 0
        self.admission = 0  # its place in the order of its rank's admissions
        self.window_ids = 0  # how far its windowed layers have been published
        self.fork_ids = 0  # how many of its ids were cached when it was admitted
        self.origin = 0.0  # its context, less the tokens that its batch has emitted
        self.last_step = 0

        self.seen_ps = self.scheduled_ps = self.prefilled_ps = NOT_YET
        self.transferred_ps = self.first_token_ps = NOT_YET
        self.token_ps = NOT_YET  # its latest token, while it is not in step with a batch

    def has_forced_length(self) -> bool:
        return self.final_tokens == self.prompt + self.max_tokens


class Event:
    """Something that a replica reads from its inbox when it next schedules a step."""

    def __init__(self, due_ps: int, request: RequestState) -> None:
        self.due_ps = due_ps
        self.request = request


class Arrival(Event):
    """The request has passed the front end, or the other pool has handed it on."""


class TransferEnd(Event):
    """Its KV has reached the decode pool."""


class FetchEnd(Event):
    """Its prefix has been read from disk or from the shared tier."""


class Cancellation(Event):
    """Its client has given up."""
