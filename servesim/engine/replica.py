"""The engine loop of one replica, which advances a stretch of like steps at a time."""

from bisect import insort
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import floor, sqrt
from operator import attrgetter

from simpy import Environment, Event

from servesim.engine.clock import LAST_PS, NEVER_PS, STEP_END, WAKE, Alarm, too_long
from servesim.engine.config import Pool
from servesim.engine.cost import FOREVER
from servesim.engine.log import Log
from servesim.engine.rank import Rank
from servesim.engine.request import Request
from servesim.engine.schedulers import make_scheduler


@dataclass(frozen=True)
class Wiring:
    """A pool's place in a run."""

    env: Environment
    deliver: Callable[[Request, int], None]
    """Takes a request's last token, and the time at which it was sampled."""
    undisturbed_until_ps: Callable[[], int]
    """Until then a replica may run without regard to the others."""
    skip_steps: bool
    make_rank: "Callable[[Replica], Rank]"
    tokens_per_id: int | None
    first_order: int = 0
    """Replicas act in a fixed order at ties, numbered from this."""


class Replica:
    """Routers may read `index`, `load` and `waiting`, and call `cached_tokens` and `kv_use`.

    A busy replica sees mail that is due strictly before it forms a step. An idle one wakes when
    mail is due, after everything else at that instant.
    """

    __slots__ = (
        "_alarm", "_batches", "_cost", "_first_ps", "_growth_ps", "_lag", "_next_ps", "_offloads",
        "_order", "_policy_steps", "_polls", "_prefills", "_recv_step", "_skip_steps", "_start_ps",
        "_step", "_steps", "_undisturbed_until_ps", "deliver", "env", "front_end_ps", "inbox",
        "index", "load", "log", "pool", "ranks", "scheduler", "tokens_per_id",
    )  # fmt: skip

    def __init__(self, index: int, pool: Pool, log: Log, wiring: Wiring) -> None:
        self.index, self.pool, self.log = index, pool, log
        self.env, self.deliver = wiring.env, wiring.deliver
        self._undisturbed_until_ps = wiring.undisturbed_until_ps
        self.tokens_per_id = wiring.tokens_per_id
        self.load = 0
        """Requests routed here that have not left."""
        self.scheduler = make_scheduler(pool)
        self.ranks = [wiring.make_rank(self) for _ in range(pool.ranks)]
        self.inbox: deque[Request] = deque()
        self.front_end_ps = 0
        """When its front end is next free."""
        self._batches = [rank.batch for rank in self.ranks]
        self._order = wiring.first_order + index
        self._skip_steps = wiring.skip_steps and vars(type(self.scheduler)).get("allows_skipping")
        self._cost = pool.cost
        self._offloads = pool.settings.offload is not None
        self._lag = int(pool.settings.overlap)
        self._polls = pool.settings.recv_interval > 1
        self._alarm: Event | None = None
        self._next_ps = NEVER_PS  # the end of the stretch, or the time to wake
        self._step = 0  # steps before this stretch
        self._policy_steps = FOREVER  # how long the policy's latest decision stands
        self._recv_step = 0  # the inbox is read every recv_interval steps from this one
        # The stretch in progress. It has no steps while the replica is idle.
        self._start_ps = self._first_ps = self._growth_ps = self._steps = 0
        self._prefills = False

    @property
    def waiting(self) -> int:
        """Requests routed here that are not running yet."""
        return self.load - sum(rank.running for rank in self.ranks)

    def cached_tokens(self, request: Request) -> int:
        """How much of the request's prompt is cached here now, on the rank that has most."""
        tokens, steps = 0, self._catch_up()
        for rank in self.ranks:
            if rank.kv.cache:
                rank.evict_through(steps)
                tokens = max(tokens, rank.kv.cache.match(request)[1])
        return tokens

    def may_cache(self, request: Request, tokens: int) -> bool:
        """A quick test, false only if `cached_tokens` is less than `tokens`."""
        for rank in self.ranks:
            if rank.kv.cache and rank.kv.cache.holds(request, tokens):
                return True
        return tokens <= 0

    def kv_use(self) -> float:
        """The share of KV blocks that requests hold now."""
        steps = self._catch_up()
        free = sum(rank.free_through(steps) for rank in self.ranks)
        return 1 - free / (self.pool.settings.num_blocks * len(self.ranks))

    def _catch_up(self) -> int:
        """Bring the ranks' view up to now, but for the steps whose number is returned."""
        return self._steps and self._steps_started(int(self.env.now))

    def post(self, request: Request, due_ps: int) -> None:
        """Announce a new request, or the end of one's KV transfer. The time may be ahead."""
        request.due_ps = due_ps
        inbox = self.inbox
        if inbox and inbox[-1].due_ps > due_ps:
            insort(inbox, request, key=attrgetter("due_ps"))
        else:
            inbox.append(request)
        if due_ps < self._next_ps and inbox[0] is request:
            planned_ps = self._next_ps
            self._aim(due_ps)
            if self._next_ps < planned_ps:
                self._set_alarm()

    def _set_alarm(self) -> None:
        phase = STEP_END if self._steps else WAKE
        self._alarm = Alarm(self.env, self._next_ps, phase + self._order, self._run)

    def _run(self, alarm: Event) -> None:
        """Work on, ahead of simpy's clock, until something else is due."""
        if alarm is not self._alarm:
            return
        now_ps, alone_ps, peek = self._next_ps, self._undisturbed_until_ps(), self.env.peek
        while now_ps < LAST_PS:
            self._advance(now_ps)
            self._aim(now_ps)
            now_ps = self._next_ps
            if now_ps >= alone_ps and now_ps >= peek() and now_ps != NEVER_PS:
                self._set_alarm()
                return
        if now_ps != NEVER_PS:
            raise too_long()

    def _advance(self, now_ps: int) -> None:
        """End the stretch in progress, if any, and start the next, if there is work."""
        inbox = self.inbox
        if steps := self._steps:
            start_ps, first_ps, growth_ps = self._start_ps, self._first_ps, self._growth_ps
            self.log.stretch(self.index, self.ranks, start_ps, steps, first_ps, growth_ps)
            for rank in self.ranks:
                rank.end(start_ps, first_ps, steps, now_ps)
            self._step += steps
            if inbox and inbox[0].due_ps < now_ps and not (self._polls and self._steps_to_read(0)):
                self._receive(now_ps - (first_ps + growth_ps * (steps - 1) if self._lag else 0))
        else:
            self._recv_step = self._step
            self._receive(now_ps + 1)
        self._start_ps = now_ps
        steps = self._form(now_ps)
        if self._prefills:
            self._first_ps = self._cost.step_ps(self._batches)
            self._growth_ps = 0
            self._recv_step = self._step + 1
            if self._offloads:
                self._first_ps += self._load_ps()
        elif steps:
            self._first_ps, self._growth_ps, holds = self._cost.decode_line(self._batches)
            if holds < steps:
                steps = holds
        self._steps = steps

    def _receive(self, before_ps: int) -> None:
        inbox, arrivals = self.inbox, []
        while inbox and inbox[0].due_ps < before_ps:
            request = inbox.popleft()
            if request.rank:
                request.rank.transferred(request)
            elif len(self.ranks) == 1:
                self.ranks[0].enqueue(request)
            else:
                arrivals.append(request)
        if arrivals:
            self.scheduler.place(arrivals, self.ranks)

    def _form(self, now_ps: int) -> int:
        """Fill the batches, and return for how many steps they hold: 0 if they are empty."""
        pending = self._prefills = False
        for rank in self.ranks:
            if rank.begin(now_ps):
                pending = True
        self._policy_steps = self.scheduler.plan(self.ranks, self._step) if pending else FOREVER
        steps = FOREVER
        for rank in self.ranks:
            if (holds := rank.seal()) < steps:
                steps = holds
            if pending and rank.batch.chunks:
                self._prefills = True
        if steps == FOREVER:
            return 0
        if not self._skip_steps:
            return 1
        return steps if steps < self._policy_steps else self._policy_steps

    def _load_ps(self) -> int:
        """How long the step waits for KV from CPU memory."""
        slowest = max([rank.kv.load_ps for rank in self.ranks])
        for rank in self.ranks:
            rank.kv.load_ps = 0
        return slowest

    def _aim(self, now_ps: int) -> None:
        """Set `_next_ps`, cutting the stretch short at the first step that would see new mail."""
        steps, inbox = self._steps, self.inbox
        if steps == 1:
            self._next_ps = self._start_ps + self._first_ps
        elif steps:
            self._next_ps = self._step_start_ps(steps)
            if inbox and inbox[0].due_ps < self._next_ps:
                sees = self._steps_started(inbox[0].due_ps) + self._lag or 1
                if self._polls:
                    sees += self._steps_to_read(sees)
                if sees < steps:
                    self._steps = sees
                    self._next_ps = self._step_start_ps(sees)
        else:
            self._next_ps = max(now_ps, inbox[0].due_ps) if inbox else NEVER_PS

    def _steps_to_read(self, step: int) -> int:
        """How long after one of the stretch's steps the inbox is next read."""
        return (self._recv_step - self._step - step) % self.pool.settings.recv_interval

    def _step_start_ps(self, step: int) -> int:
        return self._start_ps + step * self._first_ps + (step * (step - 1) >> 1) * self._growth_ps

    def _steps_started(self, at_ps: int) -> int:
        """How many of the stretch's steps start at or before a time within it."""
        elapsed = at_ps - self._start_ps + 0.5
        if elapsed < 0.0:
            return 0
        # The quadratic's root in its stable form. Near a step's edge, integers decide.
        slope = self._first_ps - 0.5 * self._growth_ps
        root = 2.0 * elapsed / (slope + sqrt(slope * slope + 2.0 * elapsed * self._growth_ps))
        step = floor(root + 0.001)
        if root - step < 0.001 and self._step_start_ps(step) > at_ps:
            step -= 1
        return step + 1
