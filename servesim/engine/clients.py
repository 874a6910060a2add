"""Sends a workload's requests, in an open or a closed loop, and records how each one ends."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from simpy import Environment, Event

from servesim.engine.clock import LAST_PS, NEVER_PS, SEND, Alarm, too_long
from servesim.engine.cost import PS_PER_S
from servesim.engine.log import row_format
from servesim.engine.records import REQUEST
from servesim.engine.request import Request
from servesim.workload.requests import Floats, Ints, Workload

SEND_AHEAD = 1024  # open-loop requests readied at a time
PROGRESS_EVERY = 4096
_write_row = row_format(REQUEST).pack_into
_ROW_BYTES = REQUEST.itemsize


class Clients:
    """A client sends a chat's turns one after another. A lone request is a chat of one turn."""

    def __init__(
        self,
        env: Environment,
        workload: Workload,
        rejections: NDArray[np.uint8],
        computed_tokens: Ints | None,
        delivery_ps: int,
        progress: Callable[[int], None] | None,
    ) -> None:
        self.rows = np.zeros(len(workload), REQUEST)
        self.ended = 0
        self._bytes = self.rows.view(np.uint8).data
        self._env, self._delivery_ps, self._progress = env, delivery_ps, progress
        self._concurrency = workload.concurrency
        self._rejections = rejections.data
        self._arrival_ps = _picoseconds(workload.arrival_s)
        self._prompts, self._outputs = (
            _column(workload.input_tokens),
            _column(workload.output_tokens),
        )
        self._computed = None if computed_tokens is None else _column(computed_tokens)
        self._prefixes = prefixes = workload.prefixes
        if prefixes:
            self._ids, self._offsets = _column(prefixes.ids), _column(prefixes.offsets)
        self._chats = iter(range(len(workload)))
        self._dispatched_until_ps = 0
        self._turns = turns = workload.turns
        if turns:
            follows = turns.previous >= 0
            next_turn = np.zeros(len(workload), np.int64)  # request 0 follows no other
            next_turn[turns.previous[follows]] = np.flatnonzero(follows)
            self._next_turn = _column(next_turn)
            self._think_ps = _picoseconds(np.where(follows, turns.think_s, 0))
            self._chats = iter(_column(np.flatnonzero(~follows)))

    def start(self, dispatch: Callable[[Request], None], reads_state: bool) -> None:
        """Requests go to `dispatch` ahead of their time, unless it reads the replicas' state."""
        self._dispatch = dispatch
        # A front end must get requests in order of time. Think times would break that, and so
        # would a rejection that frees its client.
        freed_early = self._concurrency and np.any(self._rejections)
        self._ahead = not (reads_state or self._turns or freed_early)
        if self._concurrency is None:
            self._open_some(next(self._chats, None))
            return
        for _, index in zip(range(self._concurrency), self._chats, strict=False):
            self._send(index, self._arrival_ps[index])

    def dispatched_until_ps(self) -> int:
        """No request is left to send before then, whatever the replicas do."""
        return self._dispatched_until_ps

    def _open_some(self, index: int | None) -> None:
        for _ in range(SEND_AHEAD):
            if index is None:
                break
            self._send(index, self._arrival_ps[index])
            index = next(self._chats, None)
        next_ps = NEVER_PS if index is None else self._arrival_ps[index]
        if self._ahead:
            self._dispatched_until_ps = next_ps
        if index is not None:
            Alarm(self._env, next_ps, SEND + index, lambda _: self._open_some(index))

    def _send(self, index: int, at_ps: int) -> None:
        if self._ahead and not self._rejections[index]:
            self._dispatch(self._request(index, at_ps))
        else:
            Alarm(self._env, at_ps, SEND + index, partial(self._send_now, index, at_ps))

    def _send_now(self, index: int, now_ps: int, _alarm: Event) -> None:
        if rejection := self._rejections[index]:
            _write_row(self._bytes, index * _ROW_BYTES, *[now_ps] * 7, 0, 0, 0, -1, -1, rejection)
            self._follow(index, now_ps)
        else:
            self._dispatch(self._request(index, now_ps))

    def _request(self, index: int, sent_ps: int) -> Request:
        prompt = self._prompts[index]
        request = Request(index, prompt, self._outputs[index], prompt, sent_ps)
        if self._prefixes:
            request.prefix_ids = self._ids[self._offsets[index] : self._offsets[index + 1]].tolist()
        if self._computed:
            request.computed = request.hit_tokens = max(min(self._computed[index], prompt - 1), 0)
        return request

    def receive(self, request: Request, sampled_ps: int) -> None:
        """Take a request's last token."""
        finish_ps = sampled_ps + self._delivery_ps
        prefill = request.twin or request
        _write_row(
            self._bytes,
            request.index * _ROW_BYTES,
            request.sent_ps,
            request.seen_ps,
            prefill.scheduled_ps,
            request.prefilled_ps,
            request.transferred_ps,
            request.first_token_ps + self._delivery_ps,
            finish_ps,
            prefill.hit_tokens,
            prefill.offload_hit_tokens,
            request.preemptions,
            request.replica.index,
            prefill.replica.index if request.twin else -1,
            0,
        )
        request.twin = None  # the pair is a cycle, and the garbage collector is paused
        self._follow(request.index, finish_ps)

    def _follow(self, index: int, ended_ps: int) -> None:
        """Send what was waiting for a request to end."""
        self.ended += 1
        if self._progress and self.ended % PROGRESS_EVERY == 0:
            self._progress(self.ended)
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
