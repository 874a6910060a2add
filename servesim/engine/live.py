"""The driver for requests that arrive while the simulation runs, and that hear of each token.

It keeps no records, so it can run for ever. Steps are still skipped: one advance of the clock takes
any number of a batch's repeats together.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count
from typing import Protocol

from servesim.engine.clock import NEVER_PS
from servesim.engine.cluster import Cluster, Pool, Role
from servesim.engine.core import EngineCore
from servesim.engine.cost import Batch
from servesim.engine.decodes import Decodes
from servesim.engine.log import Log
from servesim.engine.rank import RankState
from servesim.engine.records import Rejection
from servesim.engine.replicas import ReplicaSet
from servesim.engine.request import RequestState
from servesim.engine.simulator import Simulator


class StepListener(Protocol):
    """It hears what would be recorded of the pool that decodes. See `BATCH` and `ODD_GAP`.

    As in vLLM, an engine is one attention-DP rank of one replica.
    """

    def steps(
        self, engine: int, batch: Batch, steps: int, first_ps: int, growth_ps: int
    ) -> None: ...

    def odd_gap(self, engine: int, gap_ps: int, count: int) -> None: ...


class LiveSimulator:
    """`on_tokens` takes a request and its output so far, when that may have grown.

    `on_finish` takes each request that ends without being cancelled, and the time. Both are called
    as an advance ends, and never from within the engine.
    """

    def __init__(
        self,
        cluster: Cluster,
        tokens_per_id: int,
        listener: StepListener,
        on_tokens: Callable[[RequestState, int], None],
        on_finish: Callable[[RequestState, int], None],
    ) -> None:
        self._front_end, self._on_tokens, self._on_finish = cluster.front_end, on_tokens, on_finish
        self._stepped: dict[int, RequestState] = {}
        self._finished: list[tuple[RequestState, int]] = []
        self.simulator = Simulator(
            cluster,
            lambda request, at_ps: self._finished.append((request, at_ps)),
            tokens_per_id,
            make_log=partial(_LiveLog, listener, self._stepped, self.engine_of),
        )
        self.simulator.clock.last_ps = NEVER_PS
        self._places = [{at: at for at in range(pool.replicas)} for pool in cluster.pools]
        """For each pool, the replicas' places in the numbering of engines."""
        self._step_end_ps = NEVER_PS
        self._last_sent_ps = -1

    @property
    def now_ps(self) -> int:
        return self.simulator.now_ps

    @property
    def next_ps(self) -> int:
        """Nothing happens before then. It is `NEVER_PS` if nothing ever will."""
        return int(min(self._step_end_ps, self.simulator.clock.peek()))

    def submit(self, request: RequestState) -> Rejection | None:
        """Send a request at its `sent_ps`, which is raised if that time is too long past.

        A past time will do while no replica could have heard of the request, and no router would
        have chosen otherwise. No two requests get the same time.
        """
        earliest_ps, front_end = self.now_ps, self._front_end
        if all(pool.routes_blindly for pool in self.simulator.pools):
            unseen_ps = front_end.delay_ps + front_end.token_ps * request.prompt
            earliest_ps -= max(0, unseen_ps - 1)
        request.sent_ps = max(request.sent_ps, earliest_ps, self._last_sent_ps + 1)
        self._last_sent_ps = request.sent_ps
        self.advance_to(request.sent_ps)
        return self.simulator.submit(request)

    def advance_to(self, time_ps: int) -> None:
        """Carry out all that happens up to and at a time, and tell of its tokens."""
        if time_ps < self.now_ps or time_ps == self.now_ps < self.next_ps:
            return
        self.simulator.advance_to(time_ps)
        *before, decoding = self.simulator.pools
        self._step_end_ps = NEVER_PS
        for replica in _alive(decoding):
            if replica.load:
                self._step_end_ps = min(self._step_end_ps, replica.update_to_now())
                if before:
                    self._note_transferred(replica)
        for request in self._stepped.values():
            if not (request.ended or request.cancelled):
                rank = decoding.replicas[request.replica].ranks[request.rank]
                self._on_tokens(request, _context(request, rank) - request.prompt)
        self._stepped.clear()
        finished, self._finished = self._finished, []
        for request, at_ps in finished:
            self._on_finish(request, at_ps)

    def _note_transferred(self, replica: EngineCore) -> None:
        """A request from a prefill pool may bring its first token, and be preempted at once."""
        for rank in replica.ranks:
            for request in rank.waiting:
                assert isinstance(request, RequestState)
                self._stepped[request.index] = request
            for batch in rank.batches:
                if batch.decoding.count:
                    self._stepped.update(_not_yet_stepped(batch.decoding))

    def engine_of(self, replica: int, rank: int, pool: int = -1) -> int:
        """A new replica takes the numbers of one that has stopped, so that they stay few."""
        replicas, places = self.simulator.pools[pool], self._places[pool]
        if replica not in places:
            taken = {places.get(each.index) for each in _alive(replicas)}
            places[replica] = next(place for place in count() if place not in taken)
        return places[replica] * replicas.setup.pool.ranks + rank

    def engines(self) -> Iterator[tuple[Pool, int, RankState]]:
        """Those that serve or drain, as they are now, each with its pool and its number there."""
        for at, replicas in enumerate(self.simulator.pools):
            for replica in _alive(replicas):
                for rank in replica.ranks:
                    yield replicas.setup.pool, self.engine_of(replica.index, rank.index, at), rank

    def was_shed_for_tokens(self, request: RequestState) -> bool:
        """Whether it was the limit on prompt tokens that `submit` has just shed a request for."""
        first = self.simulator.pools[0]
        limits = first.setup.pool.settings.queue_limits
        if not limits or limits.prompt_tokens is None:
            return False
        # Which prefill replica it was sent to is not kept.
        replicas = [first.replicas[request.replica]] if request.replica >= 0 else first.serving
        return limits.requests is None or all(each.load < limits.requests for each in replicas)


def _alive(replicas: ReplicaSet) -> list[EngineCore]:
    return replicas.serving + replicas.draining


def _not_yet_stepped(decoding: Decodes) -> Iterator[tuple[int, RequestState]]:
    """The members that have had no step since they joined. They are the last ones."""
    for index, request in reversed(decoding.members.items()):
        if request.origin + decoding.emitted > request.tokens:
            return
        yield index, request


def _context(request: RequestState, rank: RankState) -> int:
    for batch in rank.batches:
        if request.index in batch.decoding.members:
            return int(request.origin + batch.decoding.emitted)
    return request.tokens


class _LiveLog(Log):
    """Passes steps on, and notes the requests that were in them."""

    def __init__(
        self,
        listener: StepListener,
        stepped: dict[int, RequestState],
        engine_of: Callable[[int, int], int],
        pool: Pool,
    ) -> None:
        super().__init__(pool)
        self._listener, self._stepped, self._engine_of = listener, stepped, engine_of
        self._decodes = pool.role is not Role.PREFILL

    def add(
        self,
        replica: int,
        ranks: list[RankState],
        microbatch: int,
        start_ps: int,
        steps: int,
        first_ps: int,
        growth_ps: int,
    ) -> None:
        for rank in ranks if self._decodes else ():
            batch = rank.batches[microbatch]
            if batch.decodes:
                self._stepped.update(batch.decoding.members)
            for request in batch.sampling:
                self._stepped[request.index] = request
            if batch.decodes or batch.chunks:
                engine = self._engine_of(replica, rank.index)
                self._listener.steps(engine, batch, steps, first_ps, growth_ps)

    def odd_gaps_of(self, replica: int, rank: int) -> Callable[[int, int], None]:
        return lambda gap_ps, gaps: self._listener.odd_gap(
            self._engine_of(replica, rank), gap_ps, gaps
        )
