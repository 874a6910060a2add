"""A replica whose layers are split into stages, with up to one batch in flight for each."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from servesim.engine.clock import NEVER_PS
from servesim.engine.config import Pool
from servesim.engine.log import Log
from servesim.engine.replica import Replica, Wiring


@dataclass(slots=True)
class _Flight:
    """A lane's batch on its way through the stages."""

    lane: int
    start_ps: int
    stage_ps: Sequence[int]
    growth_ps: Sequence[int]
    repeats: int
    """How many more times the batch can go round unchanged."""
    end_ps: int = 0


class Pipeline(Replica):
    """A request decodes in the lane that ended its prefill. Batches never overtake each other.

    A lane is filled as soon as it is empty, and an empty lane wakes for mail.
    """

    def __init__(self, index: int, pool: Pool, log: Log, wiring: Wiring) -> None:
        super().__init__(index, pool, log, wiring)
        self._flights: deque[_Flight] = deque()
        self._empty_lanes = list(range(pool.stages))
        self._stage_free_ps = [0] * pool.stages
        share = -(-pool.settings.max_seqs // pool.stages)
        self._lane_slots = min(share, self.scheduler.max_batch)

    def _advance(self, now_ps: int) -> None:
        before_ps = now_ps + 1
        if self._steps:
            flight = self._flights.popleft()
            self._enter(flight.lane)
            self._end(flight.start_ps, 1, now_ps - flight.start_ps, 0, now_ps)
            self._empty_lanes.append(flight.lane)
            before_ps = now_ps
        self._receive(before_ps, now_ps)
        # Only the lane that has just landed can hold decodes, so if it has no work none has.
        while self._empty_lanes and self._launch(self._empty_lanes[-1], now_ps):
            self._empty_lanes.pop()

    def _enter(self, lane: int) -> None:
        for rank in self.ranks:
            rank.decodes, rank.batch, rank.sampling = rank.lanes[lane]

    def _launch(self, lane: int, now_ps: int) -> bool:
        self._enter(lane)
        for rank in self.ranks:
            room = self._lane_slots - rank.decodes.count - len(rank.prefilling)
            rank.max_running = min(self.pool.settings.max_seqs, rank.running + room)
        steps, _ = self._form(now_ps)
        if not steps:
            return False
        stage_ps, growth_ps, holds = self.pool.cost.stage_lines([r.batch for r in self.ranks])
        flight = _Flight(lane, now_ps, stage_ps, growth_ps, min(steps, holds) - 1)
        self._fly(flight, now_ps + self._load_ps(), 0)
        return True

    def _fly(self, flight: _Flight, at_ps: int, repeat: int) -> None:
        free_ps, growth_ps = self._stage_free_ps, flight.growth_ps
        for stage, stage_ps in enumerate(flight.stage_ps):
            if free_ps[stage] > at_ps:
                at_ps = free_ps[stage]
            free_ps[stage] = at_ps = at_ps + stage_ps + repeat * growth_ps[stage]
        flight.end_ps = at_ps
        self._flights.append(flight)
        self._step += 1

    def _aim(self, now_ps: int) -> None:
        lands_ps = self._flights[0].end_ps if self._flights else NEVER_PS
        mail_ps = (
            max(now_ps, self.inbox[0].due_ps) if self.inbox and self._empty_lanes else NEVER_PS
        )
        self._next_ps = min(lands_ps, mail_ps)
        self._steps = int(lands_ps <= mail_ps)

    def _steps_started(self, at_ps: int) -> int:
        return 1
