"""A replica whose layers are split into stages, with up to one batch in flight for each."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from servesim.engine.clock import NEVER_PS
from servesim.engine.config import Pool
from servesim.engine.cost import FOREVER
from servesim.engine.log import Log
from servesim.engine.replica import Replica, Wiring


@dataclass(slots=True)
class _Flight:
    """A lane's batch, going through the stages lap after lap."""

    lane: int
    stages: Sequence[tuple[int, int, int]]
    """(stage, ps in lap 0, growth per lap)"""
    last_lap: int
    """Until this lap ends, the batch changes only in its contexts."""
    least_ps: int
    """No lap up to that one is quicker."""
    start_ps: int
    """When `first_lap` began. The ranks know of the laps before it."""
    first_lap: int = 0
    lap: int = 0
    lap_start_ps: int = 0
    end_ps: int = 0


class Pipeline(Replica):
    """A request decodes in the lane that ended its prefill. Batches never overtake each other.

    A lane is filled as soon as it is empty, and an empty lane wakes for mail. Batches wait for
    each other, so laps have no closed form. Uneventful ones are worked out late, in a tight loop,
    and the alarm is set for the earliest time at which anything else could happen.
    """

    __slots__ = ("_empty_lanes", "_flights", "_lane_slots", "_queues", "_stage_free_ps")

    def __init__(self, index: int, pool: Pool, log: Log, wiring: Wiring) -> None:
        super().__init__(index, pool, log, wiring)
        self._flights: deque[_Flight] = deque()
        self._empty_lanes = list(range(pool.stages))
        self._stage_free_ps = [0] * pool.stages
        share = -(-pool.settings.max_seqs // pool.stages)
        self._lane_slots = min(share, self.scheduler.max_batch)
        self._queues: list[tuple[int, int, int]] = []  # as the policy last saw them

    def _advance(self, now_ps: int) -> None:
        before_ps = now_ps + 1
        if self._steps:
            self._coast(now_ps)
            if self._flights[0].end_ps > now_ps:
                return
            before_ps = now_ps
        self._settle()
        if self._steps:
            flight = self._flights.popleft()
            self._end(flight, 1, now_ps)
            self._empty_lanes.append(flight.lane)
        if self.inbox and self.inbox[0].due_ps < before_ps:
            self._receive(before_ps)
            self._queues = []
        # Only the lane that has just landed can hold decodes, so if it has no work none has.
        while self._empty_lanes and self._launch(self._empty_lanes[-1], now_ps):
            self._empty_lanes.pop()
        spare_laps = self._spare_laps()
        for flight in self._flights:
            if flight.lap + spare_laps < flight.last_lap:
                flight.last_lap = flight.lap + spare_laps

    def _enter(self, lane: int) -> None:
        for rank in self.ranks:
            rank.decodes, rank.batch, rank.sampling = rank.lanes[lane]

    def _end(self, flight: _Flight, laps: int, end_ps: int) -> None:
        """Tell the ranks of laps that have ended, as a stretch of their mean time."""
        self._enter(flight.lane)
        lap_ps = (end_ps - flight.start_ps) // laps
        self.log.stretch(self.index, self.ranks, flight.start_ps, laps, lap_ps, 0)
        for rank in self.ranks:
            rank.end(flight.start_ps, lap_ps, laps, end_ps)

    def _launch(self, lane: int, now_ps: int) -> bool:
        self._enter(lane)
        for rank in self.ranks:
            room = self._lane_slots - rank.decodes.count - len(rank.prefilling)
            rank.max_running = min(self.pool.settings.max_seqs, rank.running + room)
        steps = self._form(now_ps)
        if not steps:
            return False
        stage_ps, growth_ps, holds = self._cost.stage_lines([r.batch for r in self.ranks])
        # A newcomer's first gap needs its lap's own time, which coasting does not keep.
        last_lap = 0 if any(r.decodes.newcomers for r in self.ranks) else min(steps, holds) - 1
        stages = list(zip(range(len(stage_ps)), stage_ps, growth_ps, strict=True))
        least_ps = sum(stage_ps) + min(sum(growth_ps), 0) * last_lap
        flight = _Flight(lane, stages, last_lap, least_ps, now_ps)
        self._fly(flight, now_ps + (self._load_ps() if self._offloads else 0))
        return True

    def _fly(self, flight: _Flight, at_ps: int) -> None:
        free_ps, lap = self._stage_free_ps, flight.lap
        for stage, stage_ps, growth_ps in flight.stages:
            if free_ps[stage] > at_ps:
                at_ps = free_ps[stage]
            free_ps[stage] = at_ps = at_ps + (stage_ps + lap * growth_ps)
        flight.end_ps = at_ps
        self._flights.append(flight)
        self._step += 1

    def _spare_laps(self) -> int:
        """How many laps every lane can add before a preemption or a new decision is possible."""
        queues = [(rank.queued, rank.running, rank.kv.releases) for rank in self.ranks]
        changed, self._queues = queues != self._queues, queues
        laps = FOREVER
        for rank in self.ranks:
            if rank.prefilling or (rank.queued and (changed or self._policy_steps < FOREVER)):
                return 0
            if rank.running:
                blocks_each = rank.kv.free / (rank.running * rank.kv.rule.groups) - 1
                laps = min(laps, int(blocks_each * rank.kv.block_size / rank.decodes.rate))
        return max(laps, 0)

    def _coast(self, until_ps: int) -> None:
        """Send round again every batch that lands before a time."""
        flights = self._flights
        while flights[0].end_ps < until_ps:
            flight = flights.popleft()
            flight.lap += 1
            flight.lap_start_ps = flight.end_ps
            self._fly(flight, flight.end_ps)

    def _settle(self) -> None:
        """Bring the ranks up to the laps in flight."""
        for flight in self._flights:
            if laps := flight.lap - flight.first_lap:
                self._end(flight, laps, flight.lap_start_ps)
                flight.first_lap, flight.start_ps = flight.lap, flight.lap_start_ps
                for rank in self.ranks:
                    rank.kv.fit(rank.decodes)
                    rank.seal()

    def _aim(self, now_ps: int) -> None:
        mail_ps = max(now_ps, self.inbox[0].due_ps) if self.inbox else NEVER_PS
        lands_ps = self._flights[0].end_ps if self._flights else NEVER_PS
        if mail_ps < lands_ps:
            self._steps = int(not self._empty_lanes)
            self._next_ps = lands_ps if self._steps else mail_ps
            return
        self._steps, self._next_ps = 1, mail_ps
        for flight in self._flights:
            soonest_ps = flight.end_ps + (flight.last_lap - flight.lap) * flight.least_ps
            if soonest_ps < self._next_ps:
                self._next_ps = soonest_ps

    def _catch_up(self) -> int:
        if self._flights:
            self._coast(int(self.env.now) + 1)
            self._settle()
        return 0
