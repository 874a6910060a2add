"""Routers choose a replica for each request. A new one is a class and an entry in `ROUTERS`."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Protocol

from servesim.engine.config import Pool
from servesim.engine.replica import Replica
from servesim.engine.request import Request
from servesim.errors import unknown

_load = attrgetter("load")


class Router(Protocol):
    def route(self, request: Request, replicas: Sequence[Replica], /) -> Replica:
        """Called as the request is sent. The replicas show their state at that instant."""


class RoundRobin:
    def __init__(self) -> None:
        self._routed = -1

    def route(self, _request: Request, replicas: Sequence[Replica]) -> Replica:
        self._routed += 1
        return replicas[self._routed % len(replicas)]


class LeastLoaded:
    """The replica with the fewest requests in flight."""

    def route(self, _request: Request, replicas: Sequence[Replica]) -> Replica:
        return min(replicas, key=_load)


class PrefixAware:
    """The replica that has most of the prompt cached, unless it is far busier than the least."""

    LOAD_FACTOR, LOAD_SLACK = 1.5, 8

    def route(self, request: Request, replicas: Sequence[Replica]) -> Replica:
        by_load = sorted(replicas, key=_load)
        best, most_tokens = by_load[0], 0
        too_busy = self.LOAD_FACTOR * best.load + self.LOAD_SLACK
        for replica in by_load if request.prefix_ids else ():
            if replica.load > too_busy:
                break
            if (tokens := replica.cached_tokens(request)) > most_tokens:
                best, most_tokens = replica, tokens
        return best


ROUTERS: dict[str, type[Router]] = {
    "round-robin": RoundRobin,
    "least-loaded": LeastLoaded,
    "prefix-aware": PrefixAware,
}


def make_router(pool: Pool) -> Router:
    if not isinstance(pool.router, str):
        return pool.router()
    if pool.router not in ROUTERS:
        raise unknown("router", pool.router, ROUTERS)
    return RoundRobin() if pool.replicas == 1 else ROUTERS[pool.router]()
