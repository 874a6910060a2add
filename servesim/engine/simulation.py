"""Wires a cluster to a workload and runs it."""

import gc
from collections.abc import Callable
from functools import partial

from simpy import Environment

from servesim.engine.checks import check_cluster, rejections
from servesim.engine.clients import Clients
from servesim.engine.config import Cluster, Pool
from servesim.engine.handoff import DecodeRank, PrefillRank, split
from servesim.engine.log import Log
from servesim.engine.pipeline import Pipeline
from servesim.engine.rank import Rank
from servesim.engine.records import Records
from servesim.engine.replica import Replica, Wiring
from servesim.engine.request import Request
from servesim.engine.routers import RoundRobin, make_router
from servesim.workload.requests import Ints, Workload


def run(
    cluster: Cluster,
    workload: Workload,
    *,
    skip_steps: bool = True,
    progress: Callable[[int], None] | None = None,
    computed_tokens: Ints | None = None,
) -> Records:
    """Serve every request, or reject it with a reason.

    `skip_steps=False` simulates each step on its own, for the same per-request results.
    `progress` is called now and then, and at the end, with the number of requests that have
    ended. `computed_tokens` declares each request's leading prompt tokens as already computed,
    as in a recorded run: they take KV blocks but no time, and count as prefix hits.

    For gaps between tokens, call `token_gaps(cluster, workload, records)`, which returns
    (gap in seconds, weight).
    """
    collecting = gc.isenabled()
    gc.disable()  # it would scan a long queue again and again, and find nothing
    try:
        return Simulation(cluster, workload, skip_steps, progress, computed_tokens).run()
    finally:
        if collecting:
            gc.enable()


class _Fleet:
    """A pool's replicas, their router and their log."""

    def __init__(self, pool: Pool, wiring: Wiring) -> None:
        self.router = make_router(pool)
        self.log = Log(pool)
        kind = Pipeline if pool.stages > 1 else Replica
        self.replicas = [kind(index, pool, self.log, wiring) for index in range(pool.replicas)]

    def assign(self, request: Request) -> Replica:
        request.replica = replica = self.router.route(request, self.replicas)
        replica.load += 1
        return replica


class Simulation:
    def __init__(
        self,
        cluster: Cluster,
        workload: Workload,
        skip_steps: bool = True,
        progress: Callable[[int], None] | None = None,
        computed_tokens: Ints | None = None,
    ) -> None:
        check_cluster(cluster)
        self._env = env = Environment()
        self._front_end = cluster.front_end
        self._progress = progress
        self._clients = Clients(
            env,
            workload,
            rejections(cluster, workload),
            computed_tokens,
            cluster.front_end.delivery_ps,
            progress,
        )
        # The replicas of two pools send each other mail.
        undisturbed = (lambda: 0) if cluster.prefill else self._clients.dispatched_until_ps
        wiring = partial(Wiring, env, self._clients.receive, undisturbed, skip_steps)
        tokens_per_id = workload.prefixes.tokens_per_id if workload.prefixes else None
        self.decoders: _Fleet | None = None
        if cluster.prefill and cluster.link:
            self.entry = _Fleet(cluster.prefill, wiring(PrefillRank, tokens_per_id))
            decode_rank = partial(DecodeRank, link=cluster.link)
            self.decoders = _Fleet(
                cluster.pool, wiring(decode_rank, None, cluster.prefill.replicas)
            )
        else:
            self.entry = _Fleet(cluster.pool, wiring(Rank, tokens_per_id))
        self.fleets = [fleet for fleet in (self.entry, self.decoders) if fleet]

    def run(self) -> Records:
        clients = self._clients
        reads_state = any(type(fleet.router) is not RoundRobin for fleet in self.fleets)
        clients.start(self._dispatch, reads_state)
        self._env.run()
        if stuck := len(clients.rows) - clients.ended:
            raise RuntimeError(f"The scheduler left {stuck} requests unserved on idle replicas.")
        if self._progress:
            self._progress(clients.ended)
        if self.decoders:
            return Records(clients.rows, self.decoders.log.records(), self.entry.log.records())
        return Records(clients.rows, self.entry.log.records(), None)

    def _dispatch(self, request: Request) -> None:
        """Route a request and pass it through its replica's front end."""
        front_end = self._front_end
        replica = self.entry.assign(request)
        if replica.front_end_ps < request.sent_ps:
            replica.front_end_ps = request.sent_ps
        replica.front_end_ps += front_end.request_ps + front_end.token_ps * request.prompt
        request.seen_ps = replica.front_end_ps + front_end.delay_ps
        if self.decoders:
            twin = split(request)
            if self.decoders.assign(twin).scheduler.pushes_kv:
                request = twin
        request.replica.post(request, request.seen_ps)
