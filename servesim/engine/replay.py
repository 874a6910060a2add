"""The driver that sends a workload's requests, in an open or a closed loop."""

import gc
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from servesim.engine.clock import LAST_PS, NEVER_PS, SEND, too_long
from servesim.engine.cluster import Cluster
from servesim.engine.cost import PS_PER_S
from servesim.engine.log import write_request
from servesim.engine.records import REQUEST, Records, Rows
from servesim.engine.request import RequestState
from servesim.engine.simulator import Simulator
from servesim.workload.requests import Floats, Ints, Workload, previous_in_group
from servesim.workload.warm_up import warm_up

SEND_AHEAD = 1024  # open-loop requests readied at a time
PROGRESS_EVERY = 4096
STOP_CHECKS = 24


def run(
    cluster: Cluster,
    workload: Workload,
    *,
    skip_steps: bool = True,
    progress: Callable[[int], None] | None = None,
    computed_tokens: Ints | None = None,
    stop: Callable[[Rows], object] | None = None,
) -> Records:
    """Send every request. Each ends once: completed, rejected, shed or timed out.

    `skip_steps=False` simulates each step on its own, for the same per-request results.
    `progress` is called now and then, and at the end, with the number of requests that have
    ended. `computed_tokens` declares each request's leading prompt tokens as already computed,
    as in a recorded run: they take KV blocks but no time, and count as prefix hits.
    `stop` is shown the requests' rows now and then, and ends the run early by returning True.
    The row of a request that has not ended is all zeros.
    """
    collecting = gc.isenabled()
    gc.disable()  # it would scan a long queue again and again, and find nothing
    try:
        replay = Replay(cluster, workload, skip_steps, progress, computed_tokens, stop)
        if beforehand := warm_up(workload):
            earlier = Replay(cluster, beforehand, skip_steps)
            earlier.run()
            replay.simulator.take_caches(earlier.simulator)
        return replay.run()
    finally:
        if collecting:
            gc.enable()


class Stopped(Exception):
    """Ends the clock's run from within an event."""


class Clients:
    """So many clients, and the first request of each session that has yet to get one."""

    def __init__(self, count: int, starts: Ints) -> None:
        self.count = count
        self.starts: Iterator[int] = iter(_column(starts))


class Sessions:
    """What is left of each session, and what each request still waits for."""

    def __init__(self, workload: Workload, codes: Ints) -> None:
        count, openers = len(workload), workload.openers
        self.codes, self.unended = _column(codes), _column(np.bincount(codes))
        # The next request of the same session that waits for no other, or 0.
        previous = previous_in_group(codes[openers])
        next_opener: Ints = np.zeros(count, np.int64)
        next_opener[openers[previous[previous >= 0]]] = openers[previous >= 0]
        self.next_opener = _column(next_opener)
        self.offsets = _column(np.zeros(count + 1, np.int64))
        """Request i is waited for by `children[offsets[i]:offsets[i + 1]]`."""
        if waits := workload.dependencies:
            order = np.argsort(waits.parents, kind="stable")
            self.children = _column(waits.children[order])
            self.offsets = _column(np.searchsorted(waits.parents[order], np.arange(count + 1)))
            self.unended_parents = _column(waits.counts)
            self.think_ps = _picoseconds(waits.think_s)


class Replay:
    """A client stays with a session until all its requests have ended. A lone request is one."""

    def __init__(
        self,
        cluster: Cluster,
        workload: Workload,
        skip_steps: bool = True,
        progress: Callable[[int], None] | None = None,
        computed_tokens: Ints | None = None,
        stop: Callable[[Rows], object] | None = None,
    ) -> None:
        self._prefixes = prefixes = workload.prefixes
        tokens_per_id = prefixes.tokens_per_id if prefixes else None
        self.simulator = Simulator(cluster, self._receive, tokens_per_id, skip_steps)
        self._rows = np.zeros(len(workload), REQUEST)
        self._bytes = self._rows.view(np.uint8).data
        self._ended, self._progress = 0, progress
        self._stop, self._stop_every = stop, max(32, len(workload) // STOP_CHECKS)
        self._arrival_ps = _picoseconds(workload.arrival_s)
        self._prompts = _column(workload.input_tokens)
        self._outputs = _column(workload.output_tokens)
        self._computed = None if computed_tokens is None else _column(computed_tokens)
        if prefixes:
            self._ids, self._offsets = _column(prefixes.ids), _column(prefixes.offsets)
        images = workload.images
        self._encodes = (_column(images.views), _column(images.tokens)) if images else None
        priorities, adapters, timeout_s = workload.priorities, workload.adapters, workload.timeout_s
        self._priorities = None if priorities is None else _column(priorities)
        self._adapters = _column(adapters.codes) if adapters else None
        self._timeout_ps = None
        if timeout_s is not None:
            self._timeout_ps = _picoseconds(np.where(timeout_s < LAST_PS / PS_PER_S, timeout_s, 0))
        self._sessions = Sessions(workload, workload.sessions.codes) if workload.sessions else None
        self._ramp_ps = round(workload.ramp_s * PS_PER_S)
        self._assign_clients(workload)
        self.simulator.expect_burst(workload.first_burst)
        # Requests may be submitted ahead of their time, as long as they stay in order of time.
        # Think times would break that order, and so would a rejection that frees its client.
        self._ahead = (
            all(pool.routes_blindly for pool in self.simulator.pools)
            and not workload.dependencies
            and timeout_s is None
            and not workload.ramp_s
            and not (
                self._clients
                and (workload.sessions or workload.classes or self._rejects_any(workload))
            )
        )

    def _assign_clients(self, workload: Workload) -> None:
        self._clients: list[Clients] = []
        if not workload.has_clients:
            self._open: Iterator[int] = iter(_column(workload.openers))
            return
        limits, groups = workload.client_groups()
        starts = workload.session_starts
        for group, limit in enumerate(limits):
            self._clients.append(Clients(int(limit), starts[groups == group]))
        if workload.sessions:
            groups = groups[workload.sessions.codes]
        self._groups = _column(groups)
        openers = workload.openers[: 0 if workload.concurrency else None]
        self._open = iter(_column(openers[groups[openers] == 0]))

    def _rejects_any(self, workload: Workload) -> bool:
        prompts, outputs = workload.input_tokens, workload.output_tokens
        extremes = (
            prompts.argmin(),
            outputs.argmin(),
            prompts.argmax(),
            (prompts + outputs).argmax(),
        )
        return any(
            self.simulator.limits.rejection(self._prompts[at], self._outputs[at]) for at in extremes
        )

    def run(self) -> Records:
        with suppress(Stopped):
            self._send_all()
        return Records(self._rows, self.simulator.records())

    def _send_all(self) -> None:
        for clients in self._clients:
            for client, start in zip(range(clients.count), clients.starts, strict=False):
                self._start_session(start, self._ramp_ps * client // clients.count)
        if (first := next(self._open, None)) is not None:
            self._open_some(first)
        self.simulator.run_until_idle()
        if stuck := len(self._rows) - self._ended:
            raise RuntimeError(f"The scheduler left {stuck} requests unserved on idle replicas.")
        if self._progress:
            self._progress(self._ended)

    def _open_some(self, index: int | None, _alarm: object = None) -> None:
        for _ in range(SEND_AHEAD):
            if index is None:
                break
            self._send(index, self._arrival_ps[index])
            index = next(self._open, None)
        clock = self.simulator.clock
        next_ps = NEVER_PS if index is None else self._arrival_ps[index]
        if self._ahead and len(self.simulator.pools) == 1:
            clock.independent_until_ps = next_ps
        if index is not None:
            clock.call_at(next_ps, SEND + index, partial(self._open_some, index))

    def _start_session(self, index: int, free_ps: int) -> None:
        """On a client that is free from then. Its openers keep the time that lies between them."""
        late_ps = max(0, free_ps - self._arrival_ps[index])
        self._send(index, self._arrival_ps[index] + late_ps)
        if sessions := self._sessions:
            while index := sessions.next_opener[index]:
                self._send(index, self._arrival_ps[index] + late_ps)

    def _send(self, index: int, at_ps: int) -> None:
        if self._ahead:
            self._submit(index, at_ps)
        else:
            self.simulator.clock.call_at(at_ps, SEND + index, partial(self._submit, index, at_ps))

    def _submit(self, index: int, sent_ps: int, _alarm: object = None) -> None:
        prompt = self._prompts[index]
        request = RequestState(index, prompt, self._outputs[index], sent_ps)
        if self._prefixes:
            request.prefix_ids = self._ids[self._offsets[index] : self._offsets[index + 1]].tolist()
        if encodes := self._encodes:
            request.encoder_items, request.encoder_tokens = encodes[0][index], encodes[1][index]
        if self._computed:
            request.computed = request.hit_tokens = max(min(self._computed[index], prompt - 1), 0)
        if self._sessions:
            request.session = self._sessions.codes[index]
        if self._priorities:
            request.priority = self._priorities[index]
        if self._adapters:
            request.adapter = self._adapters[index]
        if self._timeout_ps and (timeout_ps := self._timeout_ps[index]):
            request.deadline_ps = sent_ps + timeout_ps
        if self.simulator.submit(request):
            self._receive(request, sent_ps)

    def _receive(self, request: RequestState, ended_ps: int) -> None:
        """Record a request that has ended, in whichever way, and send what waited for it."""
        write_request(self._bytes, request, ended_ps)
        self._ended += 1
        if self.simulator.signals.pending:
            self.simulator.signals.deliver()
        if self._progress and self._ended % PROGRESS_EVERY == 0:
            self._progress(self._ended)
        if self._stop and self._ended % self._stop_every == 0 and self._stop(self._rows):
            raise Stopped
        index = request.index
        if sessions := self._sessions:
            for place in range(sessions.offsets[index], sessions.offsets[index + 1]):
                child = sessions.children[place]
                sessions.unended_parents[child] -= 1
                if not sessions.unended_parents[child]:
                    self._send(child, ended_ps + sessions.think_ps[child])
            session = sessions.codes[index]
            sessions.unended[session] -= 1
            if sessions.unended[session]:
                return
        if self._clients:
            clients = self._clients[self._groups[index]]
            if clients.count and (start := next(clients.starts, None)) is not None:
                if sessions:
                    self._start_session(start, ended_ps)
                else:
                    self._send(start, max(ended_ps, self._arrival_ps[start]))


def _column(values: Ints) -> memoryview:
    """A view that yields Python integers, several times faster than the array does."""
    return np.ascontiguousarray(values, np.int64).data


def _picoseconds(seconds: Floats) -> memoryview:
    if np.any(seconds >= LAST_PS / PS_PER_S):
        raise too_long()
    return _column(np.rint(seconds * PS_PER_S).astype(np.int64))
