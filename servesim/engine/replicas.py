"""A pool's replicas from start to stop, and the router in front of them."""

from collections import deque
from dataclasses import replace
from typing import Final

from servesim.engine.clock import LAST_PS
from servesim.engine.cluster import MAX_REPLICAS
from servesim.engine.core import CoreSetup, EngineCore
from servesim.engine.request import RequestState
from servesim.engine.routers import BLIND, make_router
from servesim.errors import InputError

_READY: Final = 1
_DRAINING: Final = 2
_STOPPED: Final = 3


class ReplicaSet:
    """A replica starts, serves, drains and stops."""

    def __init__(self, setup: CoreSetup) -> None:
        self.setup, self.router = setup, make_router(setup.pool.router)
        self._is_built_in = isinstance(setup.pool.router, str)
        self.replicas: list[EngineCore] = []
        """All that there have been, by index."""
        self.starting: deque[tuple[int, EngineCore]] = deque()
        """Each with the time at which it is to be ready, earliest first."""
        self.serving: list[EngineCore] = []
        self.draining: list[EngineCore] = []
        for _ in range(setup.pool.replicas):
            self.add_replica()

    @property
    def _now_ps(self) -> int:
        return int(self.setup.clock.now)

    def add_replica(self, startup_ps: int = 0) -> EngineCore:
        """A new replica with an empty cache. If it takes time to start, call `open_ready` then."""
        if len(self.replicas) == MAX_REPLICAS:
            raise InputError(f"A pool has started over the limit of {MAX_REPLICAS:,} replicas.")
        replica = EngineCore(len(self.replicas), self.setup)
        self.replicas.append(replica)
        self.setup.log.lifetimes.append([self._now_ps, LAST_PS, LAST_PS, LAST_PS])
        if startup_ps:
            self.starting.append((self._now_ps + startup_ps, replica))
        else:
            self._open(replica, self._now_ps)
        return replica

    def open_ready(self) -> None:
        """Let the replicas that have finished starting take requests."""
        while self.starting and self.starting[0][0] <= self._now_ps:
            ready_ps, replica = self.starting.popleft()
            self._open(replica, ready_ps)

    def _open(self, replica: EngineCore, ready_ps: int) -> None:
        self.serving.append(replica)
        self.setup.log.lifetimes[replica.index][_READY] = ready_ps

    def drain(self, index: int) -> None:
        """Send a replica no more requests. It stops once it has finished those that it has."""
        replica = self.replicas[index]
        if self.serving == [replica] and not self.setup.pool.scaling:
            raise InputError("A pool's last replica cannot be drained. Add another first.")
        self.serving.remove(replica)
        self._retire(replica)

    def remove_newest(self) -> None:
        if self.starting:
            replica = self.starting.pop()[1]
            self.setup.log.lifetimes[replica.index][_READY] = self._now_ps
            self._retire(replica)
        else:
            self.drain(self.serving[-1].index)

    def _retire(self, replica: EngineCore) -> None:
        self.draining.append(replica)
        self.setup.log.lifetimes[replica.index][_DRAINING] = self._now_ps
        if replica.is_idle():
            self._stop(replica, self._now_ps)
        else:
            replica.on_idle = self._stop

    def _stop(self, replica: EngineCore, now_ps: int) -> None:
        self.draining.remove(replica)
        self.setup.log.lifetimes[replica.index][_STOPPED] = now_ps
        replica.on_idle = None
        for rank in replica.ranks:
            rank.kv_pool.cache = None

    def route(self, request: RequestState) -> EngineCore:
        serving = self.serving
        if len(serving) == 1 and self._is_built_in:
            replica = serving[0]
        else:
            replica = self.replicas[self.router.route(request, serving).index]
        request.replica = replica.index
        replica.load += 1
        return replica

    @property
    def routes_blindly(self) -> bool:
        """Whether what happens to a request as it is sent ignores the replicas' state."""
        pool = self.setup.pool
        if pool.scaling or pool.settings.queue_limits or pool.settings.shared:
            return False
        return (len(self.serving) == 1 and self._is_built_in) or type(self.router) in BLIND

    def take_caches(self, ended: "ReplicaSet") -> None:
        """Start with the caches of the same pool in an earlier run."""
        self.setup = replace(self.setup, shared=ended.setup.shared)
        if getattr(ended.router, "remembers_prefixes", False):
            self.router = ended.router
        for replica, earlier in zip(self.replicas, ended.replicas, strict=False):
            for rank, earlier_rank in zip(replica.ranks, earlier.ranks, strict=True):
                rank.kv_pool.take_cache(earlier_rank.kv_pool)
