"""The engine loop of one replica: schedule a step, run it, and update the requests."""

from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from operator import attrgetter

from servesim.engine.autoscalers import ReplicaMetrics
from servesim.engine.cache import Tier
from servesim.engine.clock import NEVER_PS, STEP_END, WAKE, Alarm, Clock, too_long
from servesim.engine.cluster import Pool
from servesim.engine.cost import FOREVER
from servesim.engine.log import Log
from servesim.engine.rank import RankSetup, RankState
from servesim.engine.request import Arrival, Event, FetchEnd, RequestState, TransferEnd
from servesim.engine.skipping import Microbatch, StepRunner, repeats_that_fit, steps_unchanged
from servesim.engine.views import NOT_YET, Replica, Request


@dataclass(frozen=True)
class CoreSetup:
    """What the replicas of one pool share."""

    pool: Pool
    clock: Clock
    log: Log
    skip_steps: bool
    first_order: int
    """Replicas act in a fixed order at ties, numbered from this."""
    on_done: Callable[[RequestState, int], None]
    """Takes a request that has done its work in this pool, and the time."""
    make_rank: Callable[[int, RankSetup], RankState]
    tokens_per_id: int | None
    shared: Tier


class EngineCore(Replica):
    """After a step, it reads the events that were due strictly before the step's end. With a
    microbatch free, it also wakes as an event falls due, after everything else at that instant."""

    def __init__(self, index: int, setup: CoreSetup) -> None:
        pool, settings = setup.pool, setup.pool.settings
        self.index, self.load, self.tokens_per_id = index, 0, setup.tokens_per_id
        self.front_end_ps = 0
        """When its front end is next free."""
        self.sent_tokens = 0
        """Of all the prompts sent to it, less those that left before they were prefilled."""
        self.on_idle: Callable[[EngineCore, int], None] | None = None
        """Takes the replica and the time, when it next has nothing at all to do."""
        self.scheduler = scheduler = pool.scheduler(settings)
        own = partial(RankSetup, pool, scheduler, setup.tokens_per_id, setup.shared, self._leave)
        self.ranks = [
            setup.make_rank(rank, own(setup.log.odd_gaps_of(index, rank)))
            for rank in range(pool.ranks)
        ]
        self._setup, self._log = setup, setup.log
        self._runner = StepRunner(pool.cost, pool.stages)
        self._free = [
            Microbatch(at, [rank.batches[at] for rank in self.ranks], self._runner.stages)
            for at in range(pool.stages)
        ]
        self._slots = 0
        """A microbatch's share of the slots, in a pipeline."""
        if pool.stages > 1:
            self._slots = min(-(-settings.max_seqs // pool.stages), scheduler.max_batch)
        self._overlaps = pool.overlaps
        self._polls = pool.stages == 1 and not scheduler.reads_every_step
        self._skips = setup.skip_steps and bool(vars(type(scheduler)).get("allows_skipping"))
        self._fetches = bool(settings.disk or settings.shared)
        self._sheds = bool(settings.queue_limits and settings.queue_limits.waiting is not None)
        self._enqueues_at_once = pool.ranks == 1 and not (self._fetches or self._sheds)
        self._inbox: deque[Event] = deque()
        self._cancelled: list[RequestState] = []
        self._last_prefill_step = 0
        self._policy_steps = FOREVER  # how long the policy's latest decision stands
        self._retries = False  # whether to schedule again at once, after an empty step
        self._queues: list[tuple[int, int, int]] = []  # as the policy last saw them
        self._alarm: object = None
        self._spent_alarms: list[Alarm] = []
        self._next_ps, self._wakes = NEVER_PS, True

    def _step(self, now_ps: int) -> None:
        """One turn of the loop, at the end of a step or on waking."""
        runner, inbox, free = self._runner, self._inbox, self._free
        if self._slots and not self._catch_up(now_ps):
            return
        if self._wakes:
            read_before_ps = now_ps + 1
            self._last_prefill_step = runner.steps
        else:
            done = runner.finish()
            self._update(done, now_ps)
            free.append(done)
            # With overlap, the next step was scheduled as this one started.
            read_before_ps = now_ps - done.step_ps if self._overlaps else now_ps
        if inbox and inbox[0].due_ps < read_before_ps and not (self._polls and self._read_delay(0)):
            self._read(read_before_ps, now_ps)
        if self._cancelled:
            self._cancel(now_ps)
        # Only the microbatch that has just ended holds decodes, so if it has no work none has.
        while free and self._schedule(free[-1], now_ps):
            free.pop()
        if self._slots:
            self._limit_repeats()

    def _schedule(self, work: Microbatch, now_ps: int) -> bool:
        """Fill a microbatch and start it, if there is work for it."""
        pending = prefills = has_freed = False
        for rank in self.ranks:
            if self._slots:
                rank.share_slots(work.index, self._slots)
            if rank.start_batch(work.index, now_ps):
                pending = True
        runner, steps, wait_ps = self._runner, FOREVER, 0
        self._policy_steps = self.scheduler.plan(self.ranks, runner.steps) if pending else FOREVER
        for rank in self.ranks:
            batch = rank.finish_batch(work.index)
            if rank.finished or rank.has_preempted:
                rank.release_finished()
                if self._sheds:
                    rank.shed(now_ps)
                if rank.placed > rank.running:  # What held its queue back may be gone next step.
                    self._policy_steps, has_freed = 1, True
            if batch.chunks:
                prefills, steps = True, 1
            elif not batch.decodes:
                continue
            elif (unchanged := steps_unchanged(batch, rank.kv_pool)) < steps:
                steps = unchanged
            if rank.kv_pool.load_ps:
                wait_ps, rank.kv_pool.load_ps, steps = max(wait_ps, rank.kv_pool.load_ps), 0, 1
        if steps == FOREVER:
            self._retries = has_freed and not runner.in_flight
            return False
        if self._policy_steps < steps:
            steps = self._policy_steps
        runner.start(work, now_ps, wait_ps, prefills, steps if self._skips else 1)
        if prefills:
            self._last_prefill_step = runner.steps
        return True

    def _update(self, work: Microbatch, end_ps: int) -> None:
        """Record the microbatch's steps that have ended, and hand out their tokens."""
        start_ps, first_ps, growth_ps = work.start_ps, work.first_ps, work.growth_ps
        microbatch, steps, ranks = work.index, work.ended, self.ranks
        if self._slots:  # Waits for a stage make a pipeline's steps uneven.
            first_ps, growth_ps = (end_ps - start_ps) // steps, 0
        self._log.add(self.index, ranks, microbatch, start_ps, steps, first_ps, growth_ps)
        for rank in ranks:
            rank.update(microbatch, start_ps, first_ps, steps, end_ps)

    def _catch_up(self, now_ps: int) -> bool:
        """Tell the ranks of a pipeline's repeats so far, unless the loop has nothing to do yet."""
        self._runner.skip_to(now_ps if self._wakes else now_ps - 1)
        if not (self._free if self._wakes else self._runner.in_flight[0].end_ps == now_ps):
            return False
        self._report_repeats()
        return True

    def _report_repeats(self) -> None:
        for work in self._runner.in_flight:
            if work.ended:
                self._update(work, work.step_start_ps)
                work.start_ps, work.first_ps, work.ended = work.step_start_ps, work.step_ps, 0
                for rank in self.ranks:
                    rank.kv_pool.grow(rank.batches[work.index].decoding)
                    rank.finish_batch(work.index)

    def update_to_now(self) -> int:
        """After `advance_to`, tell the ranks of the repeats so far. Later ones are still skipped.

        Returns when the step in progress ends, or `NEVER_PS`.
        """
        runner = self._runner
        runner.skip_to(int(self._setup.clock.now))
        self._report_repeats()
        return runner.in_flight[0].end_ps if runner.in_flight else NEVER_PS

    def _limit_repeats(self) -> None:
        """A pipeline's microbatches share the queue and the blocks, and so limit each other."""
        queues = [(rank.placed, rank.running, rank.kv.releases) for rank in self.ranks]
        unsettled = queues != self._queues or self._policy_steps < FOREVER
        self._queues, most = queues, 0 if self._cancelled else FOREVER
        for rank in self.ranks:
            if rank.prefilling or (unsettled and rank.placed > rank.running):
                most = 0
            most = min(most, repeats_that_fit(rank, self._setup.pool.settings.acceptance_length))
        for work in self._runner.in_flight:
            # A newcomer's first gap needs its step's own time, which repeats do not keep.
            for batch in work.batches:
                if batch.decoding.newcomers:
                    work.repeats = 0
            if work.repeats > most:
                work.repeats = most

    def _read(self, before_ps: int, now_ps: int) -> None:
        inbox, ranks, arrivals = self._inbox, self.ranks, []
        while inbox and inbox[0].due_ps < before_ps:
            event = inbox.popleft()
            request = event.request
            if request.ended:
                continue
            if isinstance(event, Arrival):
                if self._enqueues_at_once:
                    ranks[0].enqueue(request)
                else:
                    arrivals.append(request)
            elif isinstance(event, TransferEnd):
                ranks[request.rank].transferred(request)
            elif isinstance(event, FetchEnd):
                ranks[request.rank].queue.put_back(request)
            else:
                self._cancelled.append(request)
        if arrivals:
            self._place(arrivals, now_ps)
        if self._slots:
            self._queues = []

    def _place(self, arrivals: list[RequestState], now_ps: int) -> None:
        ranks = self.ranks
        if len(ranks) > 1:
            self.scheduler.place(arrivals, ranks)
        else:
            for request in arrivals:
                ranks[0].enqueue(request)
        if self._sheds:
            for rank in ranks:
                rank.shed(now_ps)
        if self._fetches:
            for request in arrivals:
                rank = ranks[request.rank]
                if not request.ended and (end_ps := rank.kv_pool.fetch(request, now_ps)) > now_ps:
                    rank.queue.set_aside(request)
                    self.post(FetchEnd(end_ps, request))

    def _cancel(self, now_ps: int) -> None:
        """A request in a microbatch that is in flight stays until that step ends."""
        in_flight = [work.index for work in self._runner.in_flight]
        requests, self._cancelled = self._cancelled, []
        for request in requests:
            if request.ended:
                continue
            if request.rank < 0:  # It has not arrived, and now never will.
                request.ended = True
                self._leave(request, now_ps)
            elif not self.ranks[request.rank].cancel(request, now_ps, in_flight):
                self._cancelled.append(request)

    def _leave(self, request: RequestState, now_ps: int) -> None:
        self.load -= 1
        if request.prefilled_ps == NOT_YET:
            request.prefilled_ps = now_ps  # It has no prefill left to do.
            self.sent_tokens -= request.prompt
        if not request.cancelled:
            self._setup.on_done(request, now_ps)

    def post(self, event: Event) -> None:
        """Tell the replica of an event, which may be due later."""
        inbox, due_ps = self._inbox, event.due_ps
        if inbox and inbox[-1].due_ps > due_ps:
            insort(inbox, event, key=attrgetter("due_ps"))
        else:
            inbox.append(event)
        if due_ps < self._next_ps and inbox[0] is event:
            planned_ps = self._next_ps
            self._plan_turn(due_ps)
            if self._next_ps != planned_ps:
                self._set_alarm()

    def _plan_turn(self, now_ps: int) -> None:
        """Find when the loop must next turn: as repeats run out, or to read an event."""
        runner, inbox = self._runner, self._inbox
        if self._retries:
            self._next_ps, self._wakes, self._retries = now_ps, True, False
            return
        self._next_ps = stop_ps = runner.next_stop_ps()
        self._wakes = False
        if not inbox or (due_ps := inbox[0].due_ps) >= stop_ps:
            return
        if self._free or (self._slots and due_ps >= runner.in_flight[0].end_ps):
            self._next_ps, self._wakes = max(now_ps, due_ps), True
            return
        work = runner.in_flight[0]
        if work.repeats:
            repeats = work.steps_ended_by(due_ps)
            if self._overlaps and due_ps >= work.end_ps - work.step_ps:
                repeats += 1
            if self._polls:
                repeats += self._read_delay(repeats)
            if repeats < work.repeats:
                work.repeats, self._next_ps = repeats, work.end_after_ps(repeats)
        elif self._slots:
            self._next_ps = work.end_ps

    def _read_delay(self, repeats: int) -> int:
        """The further steps until the inbox is read, after so many more repeats."""
        decode_steps = self._runner.steps + repeats - self._last_prefill_step
        return self.scheduler.steps_until_read(decode_steps)

    def _set_alarm(self) -> None:
        order = (WAKE if self._wakes else STEP_END) + self._setup.first_order + self.index
        spent = self._spent_alarms.pop() if self._spent_alarms else None
        self._alarm = self._setup.clock.call_at(self._next_ps, order, self._work, spent)

    def _work(self, alarm: Alarm) -> None:
        """Turn the loop, ahead of the clock, until something else is due."""
        self._spent_alarms.append(alarm)
        if alarm is not self._alarm:
            return
        clock, now_ps = self._setup.clock, self._next_ps
        independent_ps, last_ps = clock.independent_until_ps, clock.last_ps
        while now_ps < last_ps:
            self._step(now_ps)
            self._plan_turn(now_ps)
            turn_ps, now_ps = now_ps, self._next_ps
            if now_ps < independent_ps:
                continue
            if now_ps == NEVER_PS:
                if self.on_idle and self.is_idle():
                    self.on_idle(self, turn_ps)
                return
            if now_ps >= clock.peek():
                self._set_alarm()
                return
        raise too_long()

    def is_idle(self) -> bool:
        holds_kv = any(rank.transferring for rank in self.ranks)
        return self._next_ps == NEVER_PS and not (self.load or holds_kv)

    def is_over_limits(self) -> bool:
        """Whether its queue limits shed the request that has just been routed to it."""
        limits = self._setup.pool.settings.queue_limits
        if limits and limits.requests is not None and self.load > limits.requests:
            return True
        if limits and limits.prompt_tokens is not None:
            prefilled = sum([rank.prefilled_tokens for rank in self.ranks])
            return self.sent_tokens - prefilled >= limits.prompt_tokens
        return False

    def metrics(self) -> ReplicaMetrics:
        running = waiting = waiting_tokens = 0
        for rank in self.ranks:
            running += rank.running
            waiting += rank.placed - rank.running
            waiting_tokens += rank.waiting_tokens
        return ReplicaMetrics(self.index, running, waiting, waiting_tokens, self.kv_use())

    @property
    def waiting(self) -> int:
        return self.load - sum([rank.running for rank in self.ranks])

    def kv_use(self) -> float:
        free = sum([self._free_blocks(rank) for rank in self.ranks])
        return 1 - free / (self._setup.pool.settings.num_blocks * len(self.ranks))

    def cached_tokens(self, request: Request) -> int:
        assert isinstance(request, RequestState)
        tokens = 0
        for rank in self.ranks:
            if cache := rank.kv_pool.cache:
                cache.idle.trim(self._free_blocks(rank))
                tokens = max(tokens, cache.match(request)[1])
        return tokens

    def may_cache(self, request: Request, tokens: int) -> bool:
        for rank in self.ranks:
            if rank.kv_pool.cache and rank.kv_pool.cache.holds(request, tokens):
                return True
        return tokens <= 0

    def _free_blocks(self, rank: RankState) -> int:
        """As of now, counting the repeats that the rank has not heard of."""
        self._runner.skip_to(int(self._setup.clock.now))
        free = rank.kv.free
        for work in self._runner.in_flight:
            if work.ended:
                decoding = rank.batches[work.index].decoding
                free -= decoding.blocks_at(work.ended) - decoding.blocks
        return free
