"""What a scheduling policy decides, and the policy that a pool has unless it is given another."""

from collections.abc import Sequence
from typing import ClassVar

from mypy_extensions import mypyc_attr

from servesim.engine.cost import FOREVER
from servesim.engine.records import Limit
from servesim.engine.settings import Settings
from servesim.engine.views import Rank, Request


def urgency(request: Request) -> tuple[int, int, int]:
    """Sorts the most urgent first, and then the oldest."""
    return request.priority, request.sent_ps, request.index


@mypyc_attr(allow_interpreted_subclasses=True)
class Scheduler:
    """One replica's policy. Only `schedule` must be written.

    Decodes run in every step unless paused, and are given their blocks first. The policy is asked
    about prompts in every step in which some are pending.
    """

    allows_skipping: ClassVar[bool] = False
    """A promise that the policy's answers change only when a request arrives, finishes or is
    preempted, or after the steps that `plan` returns. A subclass must make it again."""
    reads_every_step = True
    """If not, `steps_until_read` says when new requests are read."""
    caches_preempted_output: ClassVar[bool] = True
    """Whether a preempted request's output stays in the prefix cache, as its prompt does."""
    waits_for_finishing: ClassVar[bool] = False
    """With overlap: whether decodes that lack blocks wait for those of the requests that ended."""
    caches_before_step: ClassVar[bool] = True
    """Whether others can match a prompt as soon as it is scheduled, and not only once it ran."""
    pushes_kv: ClassVar[bool] = False
    """As a decode pool: reserve blocks before prefill starts, and take KV after each chunk."""
    samples_first_token: ClassVar[bool] = True
    """As a decode pool: run the last prompt token again, instead of using the prefill's token."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.decode_tokens = 1 + settings.draft_tokens
        self.max_batch = settings.token_budget // self.decode_tokens
        """The most decodes that a step can carry."""

    def schedule(self, rank: Rank) -> Limit | None:
        """Choose the step's prompts by calling `rank.prefill`. Return what held others back."""
        raise NotImplementedError

    def plan(self, ranks: Sequence[Rank], step: int) -> int:
        """Schedule every rank. Returns after how many steps to be asked again regardless."""
        for rank in ranks:
            if rank.waiting or rank.prefilling:
                rank.limit = self.schedule(rank) or rank.limit
        return FOREVER

    def budget_for_prompts(self, rank: Rank) -> int:
        """The step's tokens that the decodes leave."""
        return self.settings.token_budget - len(rank.decoding()) * self.decode_tokens

    def steps_until_read(self, decode_steps: int) -> int:
        """How many more steps pass before new requests are read, after so many of decodes alone."""
        return 0

    def place(self, arrivals: Sequence[Request], ranks: Sequence[Rank]) -> None:
        """Share new requests among attention-DP ranks by calling `rank.enqueue`."""
        for request in arrivals:
            loads = [self.load_of(rank) for rank in ranks]
            ranks[loads.index(min(loads))].enqueue(request)

    def load_of(self, rank: Rank) -> float:
        """A new request goes to the rank for which this is least."""
        return 4 * (rank.placed - rank.running) + rank.running

    def victim(self, rank: Rank) -> Request:
        """The decoding or prefilling request to preempt when the decodes lack blocks."""
        if self.settings.by_priority:
            return max([*rank.decoding(), *rank.prefilling], key=urgency)
        return rank.prefilling[-1] if rank.prefilling else next(reversed(rank.decoding()))  # type: ignore[call-overload]

    def requeue(self, rank: Rank, request: Request) -> None:
        """Put a preempted request back among the waiting."""
        rank.waiting.appendleft(request)

    def refuses_transfer(self, rank: Rank, request: Request) -> Limit | None:
        """As a decode pool: why blocks cannot be set aside yet for a request's KV."""
        if rank.running >= rank.max_running:
            return Limit.REQUEST_SLOTS
        return Limit.KV_POOL if rank.kv.quote(request)[1] > rank.kv.free else None


@mypyc_attr(allow_interpreted_subclasses=True)
class DecodeFirst(Scheduler):
    """Decodes, and then prompts in the order of the queue, share one token budget."""

    allows_skipping: ClassVar[bool] = True

    def schedule(self, rank: Rank) -> Limit | None:
        budget = self.budget_for_prompts(rank)
        if rank.prefilling and budget > 0:
            request = rank.prefilling[0]
            # In order of arrival it is the newest, and so its own victim.
            if not self.settings.by_priority or rank.make_room(request, budget):
                budget -= rank.prefill(request, budget)
        while rank.waiting:
            if rank.has_preempted:
                return Limit.KV_POOL
            if budget <= 0:
                return Limit.TOKEN_BUDGET
            if rank.running >= rank.max_running:
                return Limit.REQUEST_SLOTS
            request = rank.waiting[0]
            tokens, blocks = rank.kv.quote(request)
            if blocks > rank.kv.free:  # the whole prompt must fit, not only this chunk
                return Limit.KV_POOL
            # A recompute may outgrow the budget, so it is chunked whatever the setting.
            if tokens > budget and not (self.settings.chunked_prefill or request.preemptions):
                return Limit.TOKEN_BUDGET
            budget -= rank.prefill(request, budget)
        return None
