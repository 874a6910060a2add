"""Runs microbatches through a replica's stages, and skips the steps in which nothing happens.

A batch of decodes repeats unchanged until a request finishes, the KV pool fills, a context reaches
the edge of a window, the cost's line ends or the policy wants a say. Each repeat takes a little
longer than the last, by a fixed amount. The `StepRunner` carries out those repeats by itself, and
the engine loop hears of them together. The result is exactly that of taking each step in turn.
"""

from bisect import bisect_right
from collections import deque
from math import ceil, floor, sqrt

from servesim.engine.clock import NEVER_PS
from servesim.engine.cost import FOREVER, StepCost
from servesim.engine.decodes import RankBatch
from servesim.engine.views import Kv, Rank


def steps_unchanged(batch: RankBatch, kv: Kv) -> int:
    """For how many steps a rank's batch of decodes stays as it is."""
    decoding = batch.decoding
    steps, rate = decoding.endings[0][0] - decoding.step, decoding.rate
    if batch.tokens_to_edge < steps * rate:
        steps = ceil(batch.tokens_to_edge / rate)
    if steps * rate > (kv.free // (decoding.count * kv.rule.groups) - 1) * kv.block_size:
        return bisect_right(range(steps), decoding.blocks + kv.free, key=decoding.blocks_at)
    return steps


def repeats_that_fit(rank: Rank, rate: float) -> int:
    """How often every microbatch of a pipeline can surely repeat before the blocks run out."""
    if not rank.running:
        return FOREVER
    blocks_each = rank.kv.free / (rank.running * rank.kv.rule.groups) - 1
    return max(0, int(blocks_each * rank.kv.block_size / rate))


class Stage:
    def __init__(self) -> None:
        self.free_ps = 0


class StageTime:
    """A microbatch's time in one stage. Compiled, attributes are far quicker than lists."""

    def __init__(self, stage: Stage) -> None:
        self.stage = stage
        self.ps = self.growth_ps = 0


class Microbatch:
    """A batch for each rank, which step together. Without pipeline stages a replica has one."""

    def __init__(self, index: int, batches: list[RankBatch], stages: list[Stage]) -> None:
        self.index, self.batches = index, batches
        self.start_ps = self.first_ps = self.ended = 0
        """The steps that have ended unheard of: the first one's start and time, and their count."""
        self.step_start_ps = self.end_ps = self.step_ps = 0
        """The step in progress. `step_ps` leaves out waits for a busy stage."""
        self.repeats = self.growth_ps = 0
        """How many more steps may follow that one, and how much longer each takes."""
        self.stage_times = [StageTime(stage) for stage in stages]

    def end_after_ps(self, repeats: int) -> int:
        """When so many more steps would end, if no other microbatch held them up."""
        return (
            self.end_ps + repeats * self.step_ps + (repeats * (repeats + 1) >> 1) * self.growth_ps
        )

    def pass_stages(self, at_ps: int, steps_grown: int) -> None:
        """Take a step through a pipeline, in which it waits for each stage that is busy."""
        for own in self.stage_times:
            stage = own.stage
            if stage.free_ps > at_ps:
                at_ps = stage.free_ps
            own.ps = own_ps = own.ps + steps_grown * own.growth_ps
            stage.free_ps = at_ps = at_ps + own_ps
        self.end_ps = at_ps

    def steps_ended_by(self, at_ps: int) -> int:
        """How many steps end at or before a time, from the one in progress on, likewise."""
        elapsed = at_ps - self.end_ps + 0.5
        if elapsed < 0.0:
            return 0
        # The quadratic's root in its stable form. Near a step's edge, integers decide.
        slope = self.step_ps + 0.5 * self.growth_ps
        root = 2.0 * elapsed / (slope + sqrt(slope * slope + 2.0 * elapsed * self.growth_ps))
        repeats = floor(root + 0.001)
        if root - repeats < 0.001 and self.end_after_ps(repeats) > at_ps:
            repeats -= 1
        return repeats + 1


class StepRunner:
    """The GPUs of one replica. Microbatches wait for a busy stage, and never overtake."""

    def __init__(self, cost: StepCost, stages: int) -> None:
        self._cost = cost
        self.stages = [Stage() for _ in range(stages)] if stages > 1 else []
        self.in_flight: deque[Microbatch] = deque()
        """In the order in which their steps end."""
        self.steps = 0
        """How many have started."""

    def start(
        self, work: Microbatch, now_ps: int, wait_ps: int, prefills: bool, steps: int
    ) -> None:
        """Start a step after `wait_ps`, and repeat it up to `steps` in all."""
        if self.stages:
            times, growths, linear = self._cost.stage_lines(work.batches)
            for at, own in enumerate(work.stage_times):
                own.ps, own.growth_ps = times[at], growths[at]
            work.step_ps, work.growth_ps = sum(times), sum(growths)
            work.pass_stages(now_ps + wait_ps, 0)
        else:
            if prefills:
                work.step_ps = self._cost.step_ps(work.batches)
                work.growth_ps, linear = 0, 1
            else:
                work.step_ps, work.growth_ps, linear = self._cost.decode_line(work.batches)
            work.step_ps += wait_ps
            work.end_ps = now_ps + work.step_ps
        work.start_ps, work.first_ps, work.ended = now_ps, work.step_ps, 0
        work.repeats = (steps if steps < linear else linear) - 1
        self.in_flight.append(work)
        self.steps += 1

    def next_stop_ps(self) -> int:
        """No microbatch runs out of repeats before then. For a lone one, the time is exact."""
        stop_ps = NEVER_PS
        for work in self.in_flight:
            end_ps = work.end_after_ps(work.repeats) if work.repeats else work.end_ps
            if end_ps < stop_ps:
                stop_ps = end_ps
        return stop_ps

    def finish(self) -> Microbatch:
        """Take the first microbatch at its stop. In a pipeline, call `skip_to` first."""
        work = self.in_flight.popleft()
        repeats = 0 if self.stages else work.repeats
        self.steps += repeats
        work.ended += repeats + 1
        work.step_ps += repeats * work.growth_ps
        return work

    def skip_to(self, now_ps: int) -> None:
        """Repeat every step that ends at or before a time."""
        in_flight = self.in_flight
        if not in_flight or in_flight[0].end_ps > now_ps:
            return
        works, turn = list(in_flight), 0
        count = len(works)
        while (work := works[turn]).end_ps <= now_ps:
            # A lone microbatch never waits, so its steps have a closed form.
            steps = work.steps_ended_by(now_ps) if count == 1 else 1
            work.step_start_ps = work.end_after_ps(steps - 1) if steps > 1 else work.end_ps
            work.step_ps += steps * work.growth_ps
            work.ended += steps
            work.repeats -= steps
            self.steps += steps
            if self.stages:
                work.pass_stages(work.step_start_ps, steps)
            else:
                work.end_ps = work.step_start_ps + work.step_ps
            turn = (turn + 1) % count
        in_flight.rotate(-turn)
