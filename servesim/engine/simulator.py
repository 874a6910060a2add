"""A cluster in simulated time, for a driver to send requests to."""

from collections.abc import Callable
from functools import partial
from typing import Final

from servesim.engine.cache import Tier
from servesim.engine.clock import PAUSE, TIME_OUT, Clock
from servesim.engine.cluster import MAX_REPLICAS, Cluster, Pool, Role
from servesim.engine.core import CoreSetup
from servesim.engine.disaggregation import (
    DecodeRank,
    PrefillRank,
    Transfers,
    copy_progress,
    prefill_twin,
)
from servesim.engine.limits import LengthLimits
from servesim.engine.log import Log
from servesim.engine.rank import RankState
from servesim.engine.records import PoolRecords, Rejection
from servesim.engine.replicas import ReplicaSet
from servesim.engine.request import Arrival, Cancellation, RequestState
from servesim.engine.scaling import PoolScaler, Scalers
from servesim.engine.views import NOT_YET
from servesim.errors import InputError
from servesim.files.signals import HeldSignals

_ADAPTER_SHIFT: Final = 80  # beyond a prefix id's 64 bits, and those that checkpoints add


class Simulator:
    """`on_finish` takes each request that `submit` accepted and the driver did not cancel, with
    the time at which it ended. Its `rejection` is set if it was shed or timed out."""

    def __init__(
        self,
        cluster: Cluster,
        on_finish: Callable[[RequestState, int], None],
        tokens_per_id: int | None = None,
        skip_steps: bool = True,
        make_log: Callable[[Pool], Log] = Log,
    ) -> None:
        self.clock, self.limits = Clock(), LengthLimits(cluster)
        self.signals = HeldSignals()
        self._front_end, self._on_finish = cluster.front_end, on_finish
        self._has_adapters = all(pool.settings.adapters for pool in cluster.pools)
        self._has_queue_limits = bool(cluster.pools[0].settings.queue_limits)
        self._burst_parsed_ps = 0
        self._router_token_ps = cluster.router_token_ps
        transfers = Transfers(cluster.link) if cluster.link else None

        def replica_set(place: int, pool: Pool) -> ReplicaSet:
            first_order, shared = place * (MAX_REPLICAS + 1), Tier(pool.settings.shared)
            setup = partial(CoreSetup, pool, self.clock, make_log(pool), skip_steps, first_order)
            if transfers is None:
                return ReplicaSet(setup(on_finish, RankState, tokens_per_id, shared))
            if pool.role is Role.PREFILL:
                make_rank = partial(PrefillRank, transfers)
                return ReplicaSet(setup(transfers.prefilled, make_rank, tokens_per_id, shared))
            return ReplicaSet(setup(on_finish, partial(DecodeRank, transfers), None, shared))

        self.pools = [replica_set(place, pool) for place, pool in enumerate(cluster.pools)]
        if transfers:
            transfers.prefill_replicas = self.pools[0].replicas
            transfers.decode_replicas = self.pools[-1].replicas
        scalers = [
            PoolScaler(replicas, pool.scaling)
            for replicas, pool in zip(self.pools, cluster.pools, strict=True)
            if pool.scaling
        ]
        self._scalers = Scalers(self.clock, scalers, self._send_held) if scalers else None

    @property
    def now_ps(self) -> int:
        return int(self.clock.now)

    def expect_burst(self, requests: int) -> None:
        """So many are sent at time 0. A front end parses its whole share before it hands any on."""
        replicas = len(self.pools[0].serving)
        self._burst_parsed_ps = requests * self._front_end.request_ps // replicas

    def submit(self, request: RequestState) -> Rejection | None:
        """Send a request at its `sent_ps`, or say why it is refused at once.

        That time is now, or may be later if every pool `routes_blindly` and no request has a
        deadline. It never falls.
        """
        prompt, limits = request.prompt, self.limits
        is_short = (
            prompt <= limits.longest_prompt and prompt + request.max_tokens <= limits.longest_total
        )
        if not (is_short and prompt > 0 and request.max_tokens > 0):
            request.rejection = reason = limits.rejection(prompt, request.max_tokens)
            request.hit_tokens = 0
            return reason
        if request.adapter >= 0:
            self._give_own_prefixes(request)
        is_held = self._scalers is not None and self._scalers.holds(request)
        if not (is_held or self._send(request, request.sent_ps)):
            return Rejection.SHED
        if request.deadline_ps != NOT_YET:
            time_out = partial(self._time_out, request)
            self.clock.call_at(request.deadline_ps, TIME_OUT + request.index, time_out)
        return None

    def _give_own_prefixes(self, request: RequestState) -> None:
        """An adapter changes the KV of every token."""
        if not self._has_adapters:
            raise InputError(
                "The load names LoRA adapters, and the server has no room for any. "
                "Give --enable-lora or --max-loras."
            )
        offset = (request.adapter + 1) << _ADAPTER_SHIFT
        request.prefix_ids = [id_ + offset for id_ in request.prefix_ids]

    def _send(self, request: RequestState, at_ps: int) -> bool:
        """Route a request, and return whether its replica takes it."""
        first = prefill_twin(request) if len(self.pools) > 1 else request
        replica, front_end = self.pools[0].route(first), self._front_end
        if self._has_queue_limits and replica.is_over_limits():
            replica.load -= 1
            request.rejection, request.ended, first.prefilled_ps = Rejection.SHED, True, at_ps
            request.twin = None
            return False
        replica.sent_tokens += request.prompt
        if replica.front_end_ps < at_ps:
            replica.front_end_ps = at_ps
        replica.front_end_ps += front_end.request_ps + front_end.token_ps * request.prompt
        due_ps = replica.front_end_ps
        if due_ps < self._burst_parsed_ps:
            due_ps = self._burst_parsed_ps
        due_ps += front_end.delay_ps + self._router_token_ps * request.prompt
        # A wait for a replica to start counts as time in the queue.
        first.seen_ps = request.seen_ps = due_ps - (at_ps - request.sent_ps)
        if first is not request:
            request.prefill_replica = replica.index
            if (decoder := self.pools[-1].route(request)).scheduler.pushes_kv:
                first, replica = request, decoder
        replica.post(Arrival(due_ps, first))
        return True

    def _send_held(self, request: RequestState) -> None:
        if not self._send(request, self.now_ps):
            request.seen_ps = request.sent_ps
            self._on_finish(request, self.now_ps)

    def _time_out(self, request: RequestState, _alarm: object) -> None:
        if request.ended or request.cancelled:
            return
        if request.replica < 0:
            request.seen_ps = request.sent_ps
        elif request.twin and request.prefilled_ps == NOT_YET:
            copy_progress(request.twin, request)
        elif request.twin and request.first_token_ps == NOT_YET:
            # Its first token may have come in a step that was skipped.
            self.pools[-1].replicas[request.replica].update_to_now()
        request.rejection = Rejection.TIMED_OUT
        self.cancel(request)
        self._on_finish(request, self.now_ps)

    def cancel(self, request: RequestState) -> None:
        """Give up on a submitted request. Its blocks are freed when its replica next reads."""
        if self._scalers and request in self._scalers.held:
            del self._scalers.held[request]
            request.cancelled = request.ended = True
        for pool, part in zip(reversed(self.pools), (request, request.twin), strict=False):
            if part and not (part.ended or part.cancelled):
                part.cancelled = True
                pool.replicas[part.replica].post(Cancellation(self.now_ps, part))

    def take_caches(self, idle: "Simulator") -> None:
        """Start with the prefix caches of a simulator of the same cluster, which has ended."""
        self.pools[0].take_caches(idle.pools[0])

    def advance_to(self, time_ps: int) -> None:
        """Carry out all that happens up to and at a time."""
        pause = self.clock.call_at(time_ps, PAUSE, lambda _: None)
        with self.signals:
            while not pause.processed:  # `run(until=pause)` would leave an event behind for `peek`.
                self.clock.step()

    def run_until_idle(self) -> None:
        with self.signals:
            self.clock.run()

    def records(self) -> tuple[PoolRecords, ...]:
        return tuple(pool.setup.log.records() for pool in self.pools)
