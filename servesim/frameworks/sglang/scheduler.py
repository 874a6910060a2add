"""SGLang's scheduler: prompts first, in steps of their own, admitted on an estimate of output."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import sqrt
from typing import ClassVar, Final

from mypy_extensions import mypyc_attr

from servesim.engine.cost import FOREVER
from servesim.engine.records import Limit
from servesim.engine.scheduler import Scheduler
from servesim.engine.settings import Settings
from servesim.engine.views import Rank, Request
from servesim.frameworks.sglang.projection import Projection

OUTPUT_CLIP = 4096  # no more of a request's output is planned for
FIRST_RATIO, LAST_RATIO, DECAY_STEPS = 0.7, 0.7 * 0.14, 600
DP_CONSERVATIVENESS = 0.3
RETRACTION_STEPS = 20
SPARE_DECODE_TOKENS = 512
PREEMPTION_THRESHOLD = 10  # a request takes the slot of one whose priority is further off than this
MAX_PREFILL_TOKENS: Final = 16384  # mypyc keeps a signature only if its defaults are constants
CHUNK_SMOOTHING, CHUNK_ALIGNMENT = 0.75, 64


@dataclass(slots=True)
class _Estimate:
    """The share of running requests' remaining output that a rank plans for."""

    ratio: float = FIRST_RATIO
    since_step: int = 0
    refused_at_release: int = -1
    sampled: set[int] = field(default_factory=set)
    """The requests whose prompts ended in the last prefill step."""
    prefilled_at_step: int = -1


@mypyc_attr(allow_interpreted_subclasses=True)
class SglangScheduler(Scheduler):
    allows_skipping: ClassVar[bool] = True
    caches_preempted_output: ClassVar[bool] = False
    waits_for_finishing: ClassVar[bool] = True
    caches_before_step: ClassVar[bool] = False
    pushes_kv: ClassVar[bool] = True
    samples_first_token: ClassVar[bool] = False

    def __init__(
        self,
        settings: Settings,
        recv_interval: int = 1,
        max_prefill_tokens: int = MAX_PREFILL_TOKENS,
        projects_decodes: bool = False,
    ) -> None:
        """`max_prefill_tokens` is a second budget, which a batch's first request may exceed.

        With `projects_decodes`, forced output lengths are planned exactly, as in 1.0.
        """
        super().__init__(settings)
        self._projects_decodes, self._asks_again = projects_decodes, False
        self._recv_interval, self._max_prefill_tokens = recv_interval, max_prefill_tokens
        self.reads_every_step = recv_interval == 1
        self.max_batch = FOREVER  # decodes draw on no budget
        self._chunk_tokens = settings.token_budget if settings.chunked_prefill else FOREVER
        self._estimates: defaultdict[Rank, _Estimate] = defaultdict(_Estimate)
        self._placed = 0
        self._least_urgent = -FOREVER  # of the priorities that it has ever admitted
        self._is_full = self._takes_slots = False

    def plan(self, ranks: Sequence[Rank], step: int) -> int:
        self._asks_again = False
        super().plan(ranks, step)
        return 1 if self._asks_again else FOREVER

    def schedule(self, rank: Rank) -> Limit | None:
        first = rank.prefilling[0] if rank.prefilling else rank.waiting[0]
        projects = self._projects_decodes and first.has_forced_length()
        self._is_full = False
        limit = self._fill_projected(rank) if projects else self._fill(rank)
        if limit == Limit.KV_POOL and self.settings.by_priority:
            self._asks_again = True  # With priorities, it forgets a refusal at once.
        rank.pause_decodes()
        return limit

    def _fill_projected(self, rank: Rank) -> Limit | None:
        kv, state, step = rank.kv, self._estimates[rank], rank.decode_steps()
        if not (rank.prefilling or self.settings.by_priority):
            if rank.running >= rank.max_running:
                return Limit.REQUEST_SLOTS
            if state.refused_at_release == kv.releases and rank.running:
                return Limit.KV_POOL
        unseen: set[int] | None = set()
        if self.settings.overlap:
            unseen = state.sampled if step == state.prefilled_at_step else None
        memory, sampled = Projection(rank, unseen), set[int]()
        limit, used = self._admit(rank, memory, sampled)
        # `batch_is_full` is lost when the last step's prompts replace or are cut from the batch.
        has_batch = rank.running > len(sampled)
        if limit == Limit.KV_POOL and has_batch and not rank.prefilling:
            state.refused_at_release = kv.releases
        if used:
            state.sampled, state.prefilled_at_step = sampled, step
        return limit if rank.waiting or rank.prefilling else None

    def _admit(self, rank: Rank, memory: Projection, sampled: set[int]) -> tuple[Limit | None, int]:
        """Returns what held others back, and the budget that was used."""
        used, chunk = 0, self._chunk_tokens
        if rank.prefilling:
            chunk = self._chunk_after(rank.prefilling[0].computed)
        while rank.waiting or (rank.prefilling and not used):
            most = chunk - used
            resumes = bool(rank.prefilling) and not used
            if resumes:
                request = rank.prefilling[0]
                if rank.decoding() or rank.finishing():
                    most = min(most, int(memory.unplanned))
                if most <= 0:  # The decodes are owed all that is free.
                    self._asks_again = True
                    return Limit.KV_POOL, used
            else:
                request = rank.waiting[0]
                tokens, blocks = rank.kv.quote(request)
                if self._is_over_budget(used, tokens, most):
                    return Limit.TOKEN_BUDGET, used
                if (victims := self._slot_for(rank, request, memory.unplanned)) is None:
                    return Limit.REQUEST_SLOTS, used
                if victims:
                    memory.forget(victims)
                    tokens, blocks = rank.kv.quote(request)
                if rank.prefilling and self._pages(tokens) > most:  # Only one may be partly run.
                    return Limit.KV_POOL, used
                fits = blocks <= rank.kv.free and memory.fits(request, tokens, blocks)
                if not fits and (rank.running or rank.transferring):
                    return Limit.KV_POOL, used
            if not (tokens := rank.prefill(request, most)):
                return Limit.KV_POOL, used
            memory.charge(request, tokens)
            used += self._pages(tokens)
            if request.computed == request.tokens:
                sampled.add(request.index)
            if memory.unplanned <= 0 and not resumes:
                return Limit.KV_POOL, used
        return None, used

    def _is_over_budget(self, used: int, tokens: int, most: int) -> bool:
        needed = 0 if self.settings.chunked_prefill else self._pages(tokens)
        return most <= 0 or (used > 0 and used + needed >= self._max_prefill_tokens)

    def _slot_for(self, rank: Rank, request: Request, room: float) -> list[Request] | None:
        """None if the request can have no slot. Else the decodes that were preempted for it."""
        if not self.settings.by_priority:
            return [] if rank.running < rank.max_running else None
        self._least_urgent = max(self._least_urgent, request.priority)
        if rank.running < rank.max_running and not self._is_full:
            return []
        self._is_full, bar = True, request.priority + PREEMPTION_THRESHOLD
        if self._least_urgent <= bar:
            return None
        newest_first = [each for each in rank.decoding() if each.priority > bar][::-1]
        lacking = rank.kv.quote(request)[0] + min(request.max_tokens, OUTPUT_CLIP) - room
        victims = []
        for victim in sorted(newest_first, key=lambda each: -each.priority):
            victims.append(victim)
            lacking -= min(victim.prompt + victim.max_tokens - rank.context(victim), OUTPUT_CLIP)
            if lacking <= 0:
                self._takes_slots = True
                for each in victims:
                    rank.preempt(each)
                self._takes_slots = False
                return victims
        if victims:  # What they are owed, and so the answer, changes with each step.
            self._asks_again = True
        return None

    def steps_until_read(self, decode_steps: int) -> int:
        return -decode_steps % self._recv_interval

    def _fill(self, rank: Rank) -> Limit | None:
        kv, estimate = rank.kv, self._estimates[rank]
        used, chunk = 0, self._chunk_tokens
        if rank.prefilling:
            chunk = self._chunk_after(rank.prefilling[0].computed)
            used = self._pages(rank.prefill(rank.prefilling[0], chunk))
        if not rank.waiting:
            return None
        if not self.settings.by_priority:
            if rank.running >= rank.max_running:
                return Limit.REQUEST_SLOTS
            if estimate.refused_at_release == kv.releases:  # no retry until the batch shrinks
                return Limit.KV_POOL
        room = kv.free * kv.block_size - self._planned_tokens(rank, estimate)
        while rank.waiting:
            request = rank.waiting[0]
            tokens, blocks = kv.quote(request)
            over = used and used + self._pages(tokens) >= self._max_prefill_tokens
            if over or used >= chunk:
                return Limit.TOKEN_BUDGET
            free = kv.free
            if (victims := self._slot_for(rank, request, room)) is None:
                return Limit.REQUEST_SLOTS
            if victims:
                room += (kv.free - free) * kv.block_size
                room += sum([_planned_output(rank, victim) for victim in victims])
                blocks = kv.quote(request)[1]
            if not self._fits(rank, request, blocks, room):
                estimate.refused_at_release = kv.releases
                return Limit.KV_POOL
            room -= blocks * kv.block_size + _planned_output(rank, request)
            used += self._pages(rank.prefill(request, chunk - used))
        return None

    def _chunk_after(self, computed: int) -> int:
        """With dynamic chunking, most of the way to a chunk that takes as long as the first."""
        first, linear = self._chunk_tokens, self.settings.linear_prefill_tokens
        if linear is None:
            return first
        slope = 2 * computed + linear
        equal = (sqrt(slope * slope + 4 * first * (first + linear)) - slope) / 2
        tokens = max(int(first + CHUNK_SMOOTHING * (equal - first)), first // 4)
        alignment = max(self.settings.block_size, CHUNK_ALIGNMENT)
        return min(first, max(alignment, tokens - tokens % alignment))

    def _pages(self, tokens: int) -> int:
        return tokens + -tokens % self.settings.block_size

    def _planned_tokens(self, rank: Rank, estimate: _Estimate) -> float:
        """What the running requests are expected to take yet."""
        kv, step = rank.kv, rank.decode_steps()
        scale = DP_CONSERVATIVENESS if rank.dp_size > 1 else 1.0
        if not rank.running:
            estimate.ratio, estimate.since_step = FIRST_RATIO * scale, step
        decay = (FIRST_RATIO - LAST_RATIO) * scale * (step - estimate.since_step) / DECAY_STEPS
        left = float((kv.free - kv.unpromised) * kv.block_size)
        left -= rank.output_left_beyond(OUTPUT_CLIP) * kv.rule.full_groups
        return max(estimate.ratio - decay, LAST_RATIO * scale) * max(left, 0.0)

    def _fits(self, rank: Rank, request: Request, blocks: int, room: float) -> bool:
        kv = rank.kv
        if not (rank.running or rank.transferring):
            return True  # else a request near the pool's size would wait for ever
        if self.settings.prefix_caching:
            return blocks * kv.block_size + _planned_output(rank, request) < room
        return blocks * kv.block_size <= room and _all_can_finish(rank, request, blocks)

    def place(self, arrivals: Sequence[Request], ranks: Sequence[Rank]) -> None:
        for request in arrivals:
            ranks[self._placed % len(ranks)].enqueue(request)
            self._placed += 1

    def victim(self, rank: Rank) -> Request:
        """The decode with the least output, then the longest prompt."""
        return min(rank.decoding(), key=lambda r: (rank.context(r) - r.prompt, -r.prompt))

    def requeue(self, rank: Rank, request: Request) -> None:
        rank.waiting.append(request)
        if self._takes_slots:
            return
        decoding, estimate = rank.decoding(), self._estimates[rank]
        soon = sum(rank.context(each) - each.prompt + RETRACTION_STEPS for each in decoding)
        estimate.ratio = min(1.0, soon / (sum(each.max_tokens for each in decoding) + 1))
        estimate.since_step = rank.decode_steps()

    def refuses_transfer(self, rank: Rank, request: Request) -> Limit | None:
        kv, holders = rank.kv, rank.running + rank.transferring
        spare_tokens = (kv.free - kv.quote(request)[1]) * kv.block_size / kv.rule.groups
        short = holders and spare_tokens < SPARE_DECODE_TOKENS * (holders + 1)
        return Limit.KV_POOL if short else None


def _planned_output(rank: Rank, request: Request) -> float:
    """In tokens of one group of layers, as the room is."""
    rule, now = rank.kv.rule, request.tokens
    end = min(request.prompt + request.max_tokens, now + OUTPUT_CLIP)
    return (rule.stored_tokens(end) - rule.stored_tokens(now)) * rule.groups


def _all_can_finish(rank: Rank, candidate: Request, blocks: int) -> bool:
    """SGLang's exact test for forced lengths: at each request's end, there is room to spare."""
    kv, survivors = rank.kv, rank.running + 1
    block_tokens = kv.block_size / kv.rule.groups
    # Once this many tokens have been given back, the rest fit even at their final lengths.
    shortfall = survivors - (kv.unpromised - blocks - kv.growth(candidate)) * block_tokens
    if shortfall < 0:
        return True
    free = (kv.free - blocks) * block_tokens
    own_left = candidate.prompt + candidate.max_tokens - candidate.tokens
    ends = [
        (left, kv.rule.stored_tokens(request.prompt + request.max_tokens))
        for left, request in (*rank.first_to_finish(shortfall), (own_left, candidate))
    ]
    for left, total in sorted(ends):
        if free <= (left + 1) * survivors:
            return False
        if (shortfall := shortfall - total) < 0:
            break
        free += total - left
        survivors -= 1
    return True
