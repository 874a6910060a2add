"""A cluster in simulated time, for a driver to send requests to."""

from collections.abc import Callable
from functools import partial

from servesim.engine.clock import LAST_PS, PAUSE, Clock
from servesim.engine.cluster import MAX_REPLICAS, Cluster, Pool, Role
from servesim.engine.core import CoreSetup, EngineCore
from servesim.engine.disaggregation import DecodeRank, PrefillRank, Transfers, prefill_twin
from servesim.engine.limits import LengthLimits
from servesim.engine.log import Log
from servesim.engine.rank import RankState
from servesim.engine.records import PoolRecords, Rejection
from servesim.engine.request import Arrival, Cancellation, RequestState
from servesim.engine.routers import BLIND, PrefixEstimated, make_router
from servesim.errors import InputError


class ReplicaSet:
    """A pool's replicas, and their router."""

    def __init__(self, setup: CoreSetup) -> None:
        self.setup, self.router = setup, make_router(setup.pool.router)
        self._is_built_in = isinstance(setup.pool.router, str)
        self.replicas: list[EngineCore] = []
        """All that there have been, by index."""
        self.serving: list[EngineCore] = []
        for _ in range(setup.pool.replicas):
            self.add_replica()

    def add_replica(self) -> EngineCore:
        """A new replica with an empty cache, which takes requests from now on."""
        if len(self.replicas) == MAX_REPLICAS:
            raise InputError(f"A pool has started over the limit of {MAX_REPLICAS:,} replicas.")
        replica = EngineCore(len(self.replicas), self.setup)
        self.replicas.append(replica)
        now_ps = int(self.setup.clock.now)
        self.setup.log.lifetimes.append([now_ps, now_ps, LAST_PS, LAST_PS])
        self.serving.append(replica)
        return replica

    def drain(self, index: int) -> None:
        """Send a replica no more requests. It finishes those that it has."""
        if self.serving == [self.replicas[index]]:
            raise InputError("A pool's last replica cannot be drained. Add another first.")
        self.serving.remove(self.replicas[index])

    def route(self, request: RequestState) -> EngineCore:
        is_forced = len(self.serving) == 1 and self._is_built_in
        chosen = self.serving[0] if is_forced else self.router.route(request, self.serving)
        replica = self.replicas[chosen.index]
        request.replica = replica.index
        replica.load += 1
        return replica

    @property
    def routes_blindly(self) -> bool:
        """Whether its choices ignore the replicas' state."""
        return (len(self.serving) == 1 and self._is_built_in) or type(self.router) in BLIND


class Simulator:
    """`on_finish` takes each request that completes, and the time of its last token."""

    def __init__(
        self,
        cluster: Cluster,
        on_finish: Callable[[RequestState, int], None],
        tokens_per_id: int | None = None,
        skip_steps: bool = True,
        make_log: Callable[[Pool], Log] = Log,
    ) -> None:
        self.clock, self.limits = Clock(), LengthLimits(cluster)
        self._front_end = cluster.front_end
        transfers = Transfers(cluster.link) if cluster.link else None

        def replica_set(place: int, pool: Pool) -> ReplicaSet:
            first_order = place * (MAX_REPLICAS + 1)
            shared = partial(CoreSetup, pool, self.clock, make_log(pool), skip_steps, first_order)
            if transfers is None:
                return ReplicaSet(shared(on_finish, RankState, tokens_per_id))
            if pool.role is Role.PREFILL:
                make_rank = partial(PrefillRank, transfers)
                return ReplicaSet(shared(transfers.prefilled, make_rank, tokens_per_id))
            return ReplicaSet(shared(on_finish, partial(DecodeRank, transfers), None))

        self.pools = [replica_set(place, pool) for place, pool in enumerate(cluster.pools)]
        if transfers:
            transfers.prefill_replicas = self.pools[0].replicas
            transfers.decode_replicas = self.pools[-1].replicas

    @property
    def now_ps(self) -> int:
        return int(self.clock.now)

    def submit(self, request: RequestState) -> Rejection | None:
        """Send a request at its `sent_ps`, or say why it can never be served.

        That time is now, or may be later if every pool `routes_blindly`. It never falls.
        """
        prompt, limits = request.prompt, self.limits
        is_short = (
            prompt <= limits.longest_prompt and prompt + request.max_tokens <= limits.longest_total
        )
        if not (is_short and prompt > 0 and request.max_tokens > 0):
            request.rejection = reason = limits.rejection(prompt, request.max_tokens)
            request.hit_tokens = 0
            return reason
        first = prefill_twin(request) if len(self.pools) > 1 else request
        replica, front_end = self.pools[0].route(first), self._front_end
        if replica.front_end_ps < request.sent_ps:
            replica.front_end_ps = request.sent_ps
        replica.front_end_ps += front_end.request_ps + front_end.token_ps * prompt
        request.seen_ps = replica.front_end_ps + front_end.delay_ps
        if first is not request:
            request.prefill_replica = replica.index
            if (decoder := self.pools[-1].route(request)).scheduler.pushes_kv:
                first, replica = request, decoder
        replica.post(Arrival(request.seen_ps, first))
        return None

    def cancel(self, request: RequestState) -> None:
        """Give up on a submitted request. Its blocks are freed when its replica next reads."""
        for pool, part in zip(reversed(self.pools), (request, request.twin), strict=False):
            if part and not (part.ended or part.cancelled):
                part.cancelled = True
                pool.replicas[part.replica].post(Cancellation(self.now_ps, part))

    def take_caches(self, idle: "Simulator") -> None:
        """Start with the prefix caches of a simulator of the same cluster, which has ended."""
        own, other = self.pools[0], idle.pools[0]
        if isinstance(other.router, PrefixEstimated):
            own.router = other.router
        for replica, earlier in zip(own.replicas, other.replicas, strict=True):
            for rank, earlier_rank in zip(replica.ranks, earlier.ranks, strict=True):
                if rank.kv_pool.cache:
                    rank.kv_pool.cache = earlier_rank.kv_pool.cache

    def advance_to(self, time_ps: int) -> None:
        """Carry out all that happens up to and at a time."""
        pause = self.clock.call_at(time_ps, PAUSE, lambda _: None)
        self.clock.run(until=pause)

    def run_until_idle(self) -> None:
        self.clock.run()

    def records(self) -> tuple[PoolRecords, ...]:
        return tuple(pool.setup.log.records() for pool in self.pools)
