"""The driver that sends a workload's requests, in an open or a closed loop."""

import gc
from collections.abc import Callable
from functools import partial

import numpy as np

from servesim.engine.clock import LAST_PS, NEVER_PS, SEND, too_long
from servesim.engine.cluster import Cluster
from servesim.engine.cost import PS_PER_S
from servesim.engine.log import row_format
from servesim.engine.records import REQUEST, Records
from servesim.engine.request import RequestState
from servesim.engine.simulator import Simulator
from servesim.workload.requests import Floats, Ints, Workload
from servesim.workload.trace import Trace, head

SEND_AHEAD = 1024  # open-loop requests readied at a time
PROGRESS_EVERY = 4096
_write_row = row_format(REQUEST).pack_into
_ROW_BYTES = REQUEST.itemsize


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
    """
    collecting = gc.isenabled()
    gc.disable()  # it would scan a long queue again and again, and find nothing
    try:
        replay = Replay(cluster, workload, skip_steps, progress, computed_tokens)
        if workload.warm_requests:
            earlier = Replay(cluster, _warm_up(workload), skip_steps)
            earlier.run()
            replay.simulator.take_caches(earlier.simulator)
        return replay.run()
    finally:
        if collecting:
            gc.enable()


def _warm_up(workload: Workload) -> Workload:
    return head(Trace(workload, "warm-up"), workload.warm_requests).workload


class Replay:
    """A client sends a chat's turns one after another. A lone request is a chat of one turn."""

    def __init__(
        self,
        cluster: Cluster,
        workload: Workload,
        skip_steps: bool = True,
        progress: Callable[[int], None] | None = None,
        computed_tokens: Ints | None = None,
    ) -> None:
        self._prefixes = prefixes = workload.prefixes
        tokens_per_id = prefixes.tokens_per_id if prefixes else None
        self.simulator = Simulator(cluster, self._receive, tokens_per_id, skip_steps)
        self._rows = np.zeros(len(workload), REQUEST)
        self._bytes = self._rows.view(np.uint8).data
        self._ended, self._progress = 0, progress
        self._concurrency = workload.concurrency
        self._arrival_ps = _picoseconds(workload.arrival_s)
        self._prompts = _column(workload.input_tokens)
        self._outputs = _column(workload.output_tokens)
        self._computed = None if computed_tokens is None else _column(computed_tokens)
        if prefixes:
            self._ids, self._offsets = _column(prefixes.ids), _column(prefixes.offsets)
        images = workload.images
        self._encodes = (_column(images.views), _column(images.tokens)) if images else None
        self._chats = iter(range(len(workload)))
        self._turns = turns = workload.turns
        if turns:
            follows = turns.previous >= 0
            next_turn: Ints = np.zeros(len(workload), np.int64)  # request 0 follows no other
            next_turn[turns.previous[follows]] = np.flatnonzero(follows)
            self._next_turn = _column(next_turn)
            self._think_ps = _picoseconds(np.where(follows, turns.think_s, 0))
            self._chats = iter(_column(np.flatnonzero(~follows)))
        # Requests may be submitted ahead of their time, as long as they stay in order of time.
        # Think times would break that order, and so would a rejection that frees its client.
        self._ahead = (
            all(pool.routes_blindly for pool in self.simulator.pools)
            and not turns
            and not (self._concurrency and self._rejects_any(workload))
        )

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
        if self._concurrency is None:
            self._open_some(next(self._chats, None))
        else:
            for _, index in zip(range(self._concurrency), self._chats, strict=False):
                self._send(index, self._arrival_ps[index])
        self.simulator.run_until_idle()
        if stuck := len(self._rows) - self._ended:
            raise RuntimeError(f"The scheduler left {stuck} requests unserved on idle replicas.")
        if self._progress:
            self._progress(self._ended)
        return Records(self._rows, self.simulator.records())

    def _open_some(self, index: int | None, _alarm: object = None) -> None:
        for _ in range(SEND_AHEAD):
            if index is None:
                break
            self._send(index, self._arrival_ps[index])
            index = next(self._chats, None)
        clock = self.simulator.clock
        next_ps = NEVER_PS if index is None else self._arrival_ps[index]
        if self._ahead and len(self.simulator.pools) == 1:
            clock.independent_until_ps = next_ps
        if index is not None:
            clock.call_at(next_ps, SEND + index, partial(self._open_some, index))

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
        if rejection := self.simulator.submit(request):
            _write_row(self._bytes, index * _ROW_BYTES, *[sent_ps] * 7, 0, 0, 0, -1, -1, rejection)
            self._follow(index, sent_ps)

    def _receive(self, request: RequestState, finish_ps: int) -> None:
        _write_row(
            self._bytes,
            request.index * _ROW_BYTES,
            request.sent_ps,
            request.seen_ps,
            request.scheduled_ps,
            request.prefilled_ps,
            request.transferred_ps,
            request.first_token_ps,
            finish_ps,
            request.hit_tokens,
            request.offload_hit_tokens,
            request.preemptions,
            request.replica,
            request.prefill_replica,
            0,
        )
        self._follow(request.index, finish_ps)

    def _follow(self, index: int, ended_ps: int) -> None:
        """Send what was waiting for a request to end."""
        self._ended += 1
        if self._progress and self._ended % PROGRESS_EVERY == 0:
            self._progress(self._ended)
        if self._turns and (turn := self._next_turn[index]):
            self._send(turn, ended_ps + self._think_ps[turn])
        elif self._concurrency and (chat := next(self._chats, None)) is not None:
            self._send(chat, max(ended_ps, self._arrival_ps[chat]))


def _column(values: Ints) -> memoryview:
    """A view that yields Python integers, several times faster than the array does."""
    return np.ascontiguousarray(values, np.int64).data


def _picoseconds(seconds: Floats) -> memoryview:
    if np.any(seconds >= LAST_PS / PS_PER_S):
        raise too_long()
    return _column(np.rint(seconds * PS_PER_S).astype(np.int64))
