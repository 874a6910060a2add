"""What a scheduling policy decides. The defaults are vLLM's."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from servesim.engine.config import Settings
from servesim.engine.cost import FOREVER
from servesim.engine.rank import Rank
from servesim.engine.records import Limit
from servesim.engine.request import Request


class Scheduler(ABC):
    """One replica's policy. Only `schedule` must be written.

    Decodes run in every step unless paused, and are given their blocks first. The policy is asked
    about prompts in every step in which some are pending.
    """

    allows_skipping = False
    """A promise that the policy's answers change only when a request arrives, finishes or is
    preempted, or after the steps that `plan` returns. A subclass must make it again."""

    caches_preempted_output = True
    """Whether a preempted request's output stays in the prefix cache, as its prompt does."""
    pushes_kv = False
    """As a decode pool: reserve blocks before prefill starts, and take KV after each chunk."""
    samples_first_token = True
    """As a decode pool: run the last prompt token again, instead of using the prefill's token."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.decode_tokens = 1 + settings.draft_tokens
        self.max_batch = settings.token_budget // self.decode_tokens
        """The most decodes that a step can carry."""

    @abstractmethod
    def schedule(self, rank: Rank) -> Limit | None:
        """Choose the step's prompts by calling `rank.prefill`. Return what held others back."""

    def plan(self, ranks: Sequence[Rank], step: int) -> int:
        """Schedule every rank. Returns after how many steps to be asked again regardless."""
        for rank in ranks:
            if rank.waiting or rank.prefilling:
                rank.limit = self.schedule(rank) or rank.limit
        return FOREVER

    def budget_for_prompts(self, rank: Rank) -> int:
        """The step's tokens that the decodes leave."""
        return self.settings.token_budget - rank.decodes.count * self.decode_tokens

    def place(self, arrivals: Sequence[Request], ranks: Sequence[Rank]) -> None:
        """Share new requests among attention-DP ranks by calling `rank.enqueue`."""
        for request in arrivals:
            loads = [4 * (rank.placed - rank.running) + rank.running for rank in ranks]
            ranks[loads.index(min(loads))].enqueue(request)

    def victim(self, rank: Rank) -> Request:
        """The decoding or prefilling request to preempt when the decodes lack blocks."""
        return next(reversed(rank.prefilling or rank.decodes.members.values()))

    def requeue(self, rank: Rank, request: Request) -> None:
        """Put a preempted request back among the waiting."""
        rank.waiting.appendleft(request)

    def refuses_transfer(self, rank: Rank, request: Request) -> Limit | None:
        """As a decode pool: why blocks cannot be set aside yet for a request's KV."""
        if rank.running >= rank.max_running:
            return Limit.REQUEST_SLOTS
        return Limit.KV_POOL if rank.kv.quote(request)[1] > rank.kv.free else None
