"""Routers choose a replica for each request. A new one is a class and an entry in `ROUTERS`."""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from operator import attrgetter
from random import Random
from typing import ClassVar, Protocol

from mypy_extensions import mypyc_attr

from servesim.engine.views import NOT_YET, Replica, Request
from servesim.errors import unknown

_load = attrgetter("load")


class Router(Protocol):
    def route(self, request: Request, replicas: Sequence[Replica], /) -> Replica:
        """Called as the request is sent. The replicas show their state at that instant."""


@mypyc_attr(allow_interpreted_subclasses=True)
class RoundRobin:
    def __init__(self) -> None:
        self._routed = -1

    def route(self, _request: Request, replicas: Sequence[Replica]) -> Replica:
        self._routed += 1
        return replicas[self._routed % len(replicas)]


class AtRandom:
    def __init__(self) -> None:
        self._random = Random(0)

    def route(self, _request: Request, replicas: Sequence[Replica]) -> Replica:
        return replicas[self._random.randrange(len(replicas))]


class LeastLoaded:
    """The replica with the fewest requests in flight."""

    def route(self, _request: Request, replicas: Sequence[Replica]) -> Replica:
        return min(replicas, key=_load)


class PrefixAware:
    """The replica with the least prefill to do: what it was sent earlier, and what it lacks.

    Ties go to the least loaded, and a replica far busier than that one is passed over.
    """

    MISS_WEIGHT = 4  # a recomputed token also delays the requests that come later
    LOAD_FACTOR = 1.5
    LOAD_SLACK = 8
    reads_prompts: ClassVar[bool] = True
    """A router that says so takes time for each of a prompt's tokens."""

    def __init__(self) -> None:
        self._sent: defaultdict[Replica, deque[tuple[Request, int]]] = defaultdict(deque)
        self._unfinished_tokens: defaultdict[Replica, int] = defaultdict(int)

    def route(self, request: Request, replicas: Sequence[Replica]) -> Replica:
        best, *others = sorted(replicas, key=_load)
        if not request.prefix_ids:
            return best
        too_busy = self.LOAD_FACTOR * best.load + self.LOAD_SLACK
        best_backlog, best_cached = self._backlog(best), best.cached_tokens(request)
        whole = len(request.prefix_ids) * (best.tokens_per_id or 0)
        for replica in others:
            if replica.load > too_busy or (best_cached >= whole and not best_backlog):
                break
            backlog = self._unfinished_tokens[replica] and self._backlog(replica)
            to_beat = best_cached + (backlog - best_backlog) // self.MISS_WEIGHT
            if replica.may_cache(request, to_beat + 1) and (
                (cached := replica.cached_tokens(request)) > to_beat
            ):
                best, best_backlog, best_cached = replica, backlog, cached
        self._sent[best].append((request, request.prompt - best_cached))
        self._unfinished_tokens[best] += request.prompt - best_cached
        return best

    def _backlog(self, replica: Replica) -> int:
        sent = self._sent[replica]
        while sent and sent[0][0].prefilled_ps != NOT_YET:
            self._unfinished_tokens[replica] -= sent.popleft()[1]
        return self._unfinished_tokens[replica]


class PrefixEstimated:
    """It cannot see the caches, and takes each to hold the latest prompts that it sent there.

    As in the Gateway API inference extension's default profile, three scores weigh alike: the share
    of the prompt's start that is thought to be cached, free KV, and a short queue.
    """

    REMEMBERED_TOKENS = 500_000  # llm-d's default: 31,250 blocks of 16 tokens
    MATCHED_TOKENS = 4096  # 256 blocks of 64 characters
    reads_prompts: ClassVar[bool] = True
    remembers_prefixes: ClassVar[bool] = True
    """A router that says so is kept from a warm-up, as the caches are."""

    def __init__(self) -> None:
        self._sent: defaultdict[int, OrderedDict[int, None]] = defaultdict(OrderedDict)
        self._random = Random(0)  # It breaks ties.

    def route(self, request: Request, replicas: Sequence[Replica]) -> Replica:
        if len(self._sent) > len(replicas):
            for drained in self._sent.keys() - {replica.index for replica in replicas}:
                del self._sent[drained]
        replicas = self._random.sample(replicas, len(replicas))
        tokens_per_id = replicas[0].tokens_per_id or 1
        ids = request.prefix_ids[: -(-self.MATCHED_TOKENS // tokens_per_id)]
        queues = [replica.waiting for replica in replicas]
        longest, spread = max(queues), max(1, max(queues) - min(queues))
        scores = [
            self._share(ids, replica.index) - replica.kv_use() + (longest - waiting) / spread
            for replica, waiting in zip(replicas, queues, strict=True)
        ]
        best = replicas[scores.index(max(scores))]
        sent = self._sent[best.index]
        for id_ in reversed(ids):
            sent[id_] = None
            sent.move_to_end(id_)
        while len(sent) * tokens_per_id > self.REMEMBERED_TOKENS:
            sent.popitem(last=False)
        return best

    def _share(self, ids: Sequence[int], index: int) -> float:
        sent = self._sent[index]
        matched = next((at for at, id_ in enumerate(ids) if id_ not in sent), len(ids))
        return matched / max(1, len(ids))


class BySession:
    """Consistent hashing: a session stays on one replica, and few move as others come and go."""

    def route(self, request: Request, replicas: Sequence[Replica]) -> Replica:
        key = request.session if request.session >= 0 else request.index
        # The inner hash spreads out neighbouring numbers.
        scores = [hash((hash((key, replica.index)), key)) for replica in replicas]
        return replicas[scores.index(max(scores))]


BLIND = (RoundRobin, AtRandom, BySession)
"""Routers whose choices ignore the replicas' state."""

ROUTERS: dict[str, type[Router]] = {
    "round-robin": RoundRobin,
    "random": AtRandom,
    "least-loaded": LeastLoaded,
    "prefix-aware": PrefixAware,
    "prefix-estimated": PrefixEstimated,
    "session": BySession,
}


def make_router(router: str | Callable[[], Router]) -> Router:
    if not isinstance(router, str):
        return router()
    if router not in ROUTERS:
        raise unknown("router", router, ROUTERS)
    return ROUTERS[router]()
