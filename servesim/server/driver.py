"""Runs the engine against the wall clock, on an event loop."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from time import perf_counter

from prometheus_client import Metric

from servesim.engine import PS_PER_S, Cluster, Rejection, RequestState
from servesim.engine.clock import NEVER_PS
from servesim.engine.live import LiveSimulator
from servesim.server.generation import Generation, tokens_per_id
from servesim.server.metrics import Metrics
from servesim.server.protocol import ApiError, stopping
from servesim.server.recording import Recording

LATE_S = 0.1
"""In simulated time. The host has not kept up with a token that leaves later than this."""
_WARN_EVERY_S = 30
_LATE = (
    "The host cannot keep up with the simulated clock: tokens left %.1f ms late, which is %.3g s "
    "of simulated time. Clients see other latencies than those simulated. Lower --speedup or the "
    "load. servesim:late_tokens_total counts such tokens."
)
_LONGEST_ADVANCE_PS = 3600 * PS_PER_S

log = logging.getLogger(__name__)


class Driver:
    """The simulated clock starts with the first request, as that of a replayed trace does.

    `on_failure` takes an error after which the simulation cannot go on.
    """

    def __init__(
        self,
        cluster: Cluster,
        speedup: float,
        metrics: Metrics,
        recording: Recording | None,
        on_failure: Callable[[Exception], None],
    ) -> None:
        self._live = LiveSimulator(
            cluster, tokens_per_id(cluster), metrics, self._on_tokens, self._on_finish
        )
        self._speedup, self._metrics, self._recording = speedup, metrics, recording
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._generations: dict[int, Generation] = {}
        self._indices = count()
        self._start_s: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_ps = NEVER_PS
        self._uncounted: list[tuple[Generation, int, float]] = []
        """Replies, their new tokens, and when those left."""
        self._warned_s = -inf
        self.closed = False

    def submit(self, generation: Generation, arrived_s: float) -> Rejection | None:
        """`arrived_s` is of `perf_counter`. A request that is refused is recorded too."""
        request, prefix_ids = generation.request, list(generation.request.prefix_ids)
        if self._start_s is None:
            self._start_s = arrived_s
        with self._turn():
            request.index, request.sent_ps = next(self._indices), self._simulated_ps(arrived_s)
            rejection = self._live.submit(request)
            if not rejection:
                self._generations[request.index] = generation
            elif rejection is Rejection.SHED:
                self._metrics.count_shed(self._live.was_shed_for_tokens(request))
            if self._recording:
                self._recording.add(generation, prefix_ids)
        return rejection

    def cancel(self, generation: Generation) -> None:
        """Its client has left, unless it has ended."""
        request, generation.on_progress = generation.request, lambda _: None
        if request.index not in self._generations:
            return
        with self._turn():
            self._live.advance_to(self._simulated_ps(perf_counter()))
            if self._generations.pop(request.index, None):
                self._live.simulator.cancel(request)
                self._metrics.cancelled += 1
                if self._recording:
                    stayed_ps = self._live.now_ps - request.sent_ps
                    self._recording.add_cancellation(request.index, stayed_ps)

    def metric_families(self) -> list[Metric]:
        self._advance()
        requests = (generation.request for generation in self._generations.values())
        return list(self._metrics.families(self._live, requests))

    def close(self) -> None:
        """Stop the clock, and end the replies in flight where they are."""
        self.closed = True
        if self._timer:
            self._timer.cancel()
        while self._generations:
            _, generation = self._generations.popitem()
            generation.ended = True
            generation.on_progress(generation)

    def _simulated_ps(self, wall_s: float) -> int:
        """An autoscaler has work even when idle. If that falls far behind, the clock slips."""
        assert self._start_s is not None
        time_ps = round((wall_s - self._start_s) * self._speedup * PS_PER_S)
        if (excess_ps := time_ps - self._timer_ps - _LONGEST_ADVANCE_PS) > 0:
            self._start_s += excess_ps / PS_PER_S / self._speedup
            return time_ps - excess_ps
        return time_ps

    def _wall_s(self, time_ps: int) -> float:
        assert self._start_s is not None
        return self._start_s + time_ps / PS_PER_S / self._speedup

    def _advance(self) -> None:
        if self._start_s is not None and not self.closed:
            with self._turn():
                self._live.advance_to(self._simulated_ps(perf_counter()))

    def _on_timer(self) -> None:
        self._timer = None
        with suppress(ApiError):
            self._advance()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Around each use of the engine. Tokens are counted only once all of them have left."""
        due_s = self._wall_s(self._timer_ps)
        try:
            yield
            self._count(due_s)
        except Exception as error:
            self.close()
            self._on_failure(error)
            raise stopping() from None
        next_ps = self._live.next_ps
        if self._timer and next_ps != self._timer_ps:
            self._timer.cancel()
            self._timer = None
        self._timer_ps = next_ps
        if not self._timer and next_ps < NEVER_PS:
            delay_s = self._wall_s(next_ps) - perf_counter()
            self._timer = self._loop.call_later(delay_s, self._on_timer)

    def _on_tokens(self, request: RequestState, tokens: int) -> None:
        generation = self._generations[request.index]
        new = tokens - generation.tokens
        generation.tokens = tokens
        generation.on_progress(generation)
        self._uncounted.append((generation, new, perf_counter()))

    def _on_finish(self, request: RequestState, end_ps: int) -> None:
        generation = self._generations[request.index]
        generation.ended = True
        if request.rejection:
            self._metrics.count_shed(for_tokens=False)
            generation.on_progress(generation)
        else:
            generation.finish_ps = end_ps
            self._on_tokens(request, generation.length)
        del self._generations[request.index]

    def _count(self, due_s: float) -> None:
        """Each token is taken to have been due with the earliest event of this turn."""
        metrics, speedup = self._metrics, self._speedup
        for generation, new, left_s in self._uncounted:
            request, late_s = generation.request, left_s - due_s
            engine = self._live.engine_of(request.replica, request.rank)
            metrics.engines[engine].count_tokens(generation, new)
            metrics.lateness.observe(late_s, new)
            metrics.lag_s = late_s * speedup
            if metrics.lag_s > LATE_S:
                metrics.late_tokens += new
        if self._uncounted and metrics.lag_s > LATE_S and due_s > self._warned_s + _WARN_EVERY_S:
            self._warned_s = due_s
            log.warning(_LATE, metrics.lag_s / speedup * 1e3, metrics.lag_s)
        self._uncounted.clear()
