"""Asks each pool's autoscaler in turn, and holds requests while a pool has no replica ready."""

from collections.abc import Callable
from math import inf

from servesim.engine.autoscalers import PoolMetrics
from servesim.engine.blocks import BlockRule
from servesim.engine.clock import SCALE, Clock
from servesim.engine.cluster import Scaling
from servesim.engine.cost import PS_PER_S
from servesim.engine.replicas import ReplicaSet
from servesim.engine.request import RequestState
from servesim.errors import InputError

IDLE_PS = 300 * PS_PER_S
"""A pool keeps its last replica until it has had no request for so long, as under KEDA."""


class PoolScaler:
    def __init__(self, replicas: ReplicaSet, scaling: Scaling) -> None:
        self.replicas, self.scaling, self.autoscaler = replicas, scaling, scaling.autoscaler()
        if not self.autoscaler.interval_s >= 0.1:
            raise InputError("An autoscaler's interval_s must be at least 0.1.")
        self._interval_ps = self._ask_ps = round(self.autoscaler.interval_s * PS_PER_S)
        self._busy_ps = self._requests = self._input_tokens = self._output_tokens = 0
        pool = replicas.setup.pool
        blocks = pool.ranks * pool.settings.num_blocks / BlockRule(pool.settings).groups
        self._kv_tokens = blocks * pool.settings.block_size

    def count(self, request: RequestState) -> None:
        """Hear of a request as it is sent, and start a replica for it if the pool has none."""
        self._busy_ps = request.sent_ps
        self._requests += 1
        self._input_tokens += request.prompt
        self._output_tokens += request.max_tokens
        if not (self.replicas.serving or self.replicas.starting):
            self.replicas.add_replica(self.scaling.startup_ps)

    @property
    def next_ps(self) -> int:
        starting = self.replicas.starting
        return min(self._ask_ps, starting[0][0]) if starting else self._ask_ps

    def act(self, now_ps: int, holds_requests: bool) -> None:
        replicas = self.replicas
        replicas.open_ready()
        if now_ps < self._ask_ps:
            return
        self._ask_ps = now_ps + self._interval_ps
        if holds_requests or any(replica.load for replica in replicas.serving):
            self._busy_ps = now_ps
        if not replicas.serving:
            return
        metrics = self._metrics(now_ps)
        least = max(self.scaling.min_replicas, 1 if now_ps - self._busy_ps < IDLE_PS else 0)
        wanted = min(max(self.autoscaler.wanted(metrics), least), self.scaling.max_replicas)
        for _ in range(wanted - metrics.replicas):
            replicas.add_replica(self.scaling.startup_ps)
        for _ in range(metrics.replicas - wanted):
            replicas.remove_newest()
        self._requests = self._input_tokens = self._output_tokens = 0

    def _metrics(self, now_ps: int) -> PoolMetrics:
        replicas, pool = self.replicas, self.replicas.setup.pool
        return PoolMetrics(
            now_s=now_ps / PS_PER_S,
            ready=[replica.metrics() for replica in replicas.serving],
            starting=len(replicas.starting),
            draining=len(replicas.draining),
            requests=self._requests,
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            role=pool.role,
            settings=pool.settings,
            ranks=pool.ranks,
            kv_tokens=self._kv_tokens,
        )


class Scalers:
    """They share one alarm, which is not set again once nothing else is left to happen."""

    def __init__(
        self, clock: Clock, pools: list[PoolScaler], send: Callable[[RequestState], None]
    ) -> None:
        self._clock, self._pools, self._send = clock, pools, send
        self.held: dict[RequestState, None] = {}
        self._alarm: object = None
        self._set_alarm()

    def holds(self, request: RequestState) -> bool:
        """Hear of a request, and keep it until every pool has a replica, if one has none."""
        is_ready = True
        for pool in self._pools:
            pool.count(request)
            if not pool.replicas.serving:
                is_ready = False
        if not is_ready:
            self.held[request] = None
        if self._alarm is None or (not is_ready and len(self.held) == 1):
            self._set_alarm()
        return not is_ready

    def _set_alarm(self) -> None:
        at_ps = max(int(self._clock.now), min([pool.next_ps for pool in self._pools]))
        self._alarm = self._clock.call_at(at_ps, SCALE, self._act)

    def _act(self, alarm: object) -> None:
        if alarm is not self._alarm:
            return
        if not self.held and self._clock.peek() == inf:
            self._alarm = None
            return
        for pool in self._pools:
            pool.act(int(self._clock.now), bool(self.held))
        self._set_alarm()
        if self.held and all(pool.replicas.serving for pool in self._pools):
            held, self.held = self.held, {}
            for request in held:
                self._send(request)
