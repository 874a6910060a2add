"""Prefill/decode disaggregation: the ranks of the two pools, and KV moving between them.

A request is in both pools at once, as twins. The prefill pool's twin has one token of output.
"""

from collections import deque
from typing import cast

from servesim.engine.config import Link
from servesim.engine.cost import PS_PER_S
from servesim.engine.rank import Rank
from servesim.engine.records import Limit
from servesim.engine.replica import Replica
from servesim.engine.request import NOT_YET, Request


def split(request: Request) -> Request:
    """Make a request's twin, to be sent to the decode pool, which keeps no prefix cache."""
    twin = Request(request.index, request.prompt, request.output, request.prompt, request.sent_ps)
    twin.twin, twin.seen_ps = request, request.seen_ps
    request.twin, request.output = twin, 1
    return twin


def _twin(request: Request) -> Request:
    return cast(Request, request.twin)


class PrefillRank(Rank):
    """Holds a prompt's KV until it has been transferred."""

    def __init__(self, replica: Replica) -> None:
        super().__init__(replica)
        self.port_free_ps = 0
        self._pushing: dict[int, list[tuple[Request, int]]] = {}  # unfinished chunks, by batch

    def prefill(self, request: Request, most_tokens: int) -> int:
        tokens = super().prefill(request, most_tokens)
        if _twin(request).blocks and request.computed < request.tokens:
            self._pushing.setdefault(id(self.batch), []).append((request, request.computed))
        return tokens

    def seal(self) -> int:
        if self.limit == Limit.KV_POOL and self.port_free_ps > self.now_ps:
            self.limit = Limit.LINK
        return super().seal()

    def end(self, start_ps: int, first_ps: int, steps: int, now_ps: int) -> None:
        for request, tokens in self._pushing.pop(id(self.batch), ()):
            cast(DecodeRank, _twin(request).rank).pull(_twin(request), tokens, now_ps)
        super().end(start_ps, first_ps, steps, now_ps)

    def _prefilled(self, request: Request, now_ps: int) -> None:
        self.running -= 1
        self.parked += 1
        self.placed -= 1
        self.prompt_tokens -= request.prompt
        self.replica.load -= 1
        twin = _twin(request)
        request.prefilled_ps = twin.prefilled_ps = now_ps
        if twin.blocks:
            cast(DecodeRank, twin.rank).pull(twin, twin.prompt, now_ps)
        else:
            twin.replica.post(twin, now_ps)

    def transferred(self, request: Request) -> None:
        self.parked -= 1
        self.kv.release(request, request.prompt)


class DecodeRank(Rank):
    """Sets blocks aside for a request, waits for its KV, then gives it a slot.

    `waiting` holds only preempted requests, which recompute here and go before newcomers.
    """

    def __init__(self, replica: Replica, link: Link) -> None:
        super().__init__(replica)
        self.link = link
        self.port_free_ps = 0
        self._incoming: deque[Request] = deque()
        self._landed: deque[Request] = deque()

    def enqueue(self, request: Request) -> None:
        super().enqueue(request)
        self._incoming.append(self.waiting.pop())

    def transferred(self, request: Request) -> None:
        self._landed.append(request)

    def begin(self, now_ps: int) -> bool:
        pending = super().begin(now_ps)
        while self._landed and self.running < self.max_running:
            self._start(self._landed.popleft(), now_ps)
            pending = super().begin(now_ps)
        if self._landed:
            self.limit = Limit.REQUEST_SLOTS
        elif self.port_free_ps > now_ps:
            self.limit = Limit.LINK
        while self._incoming and not self.waiting:
            if limit := self.scheduler.refuses_transfer(self, self._incoming[0]):
                self.limit = limit
                break
            self._reserve(self._incoming.popleft(), now_ps)
        return pending

    def _reserve(self, request: Request, now_ps: int) -> None:
        self.kv.reserve(request)
        self.parked += 1
        if request.prefilled_ps == NOT_YET:
            _twin(request).replica.post(_twin(request), now_ps)
        else:
            self.pull(request, request.prompt, now_ps)

    def pull(self, request: Request, tokens: int, now_ps: int) -> None:
        """Move the request's KV up to `tokens`. Ports serve in order, so the end is known now."""
        link, source = self.link, _twin(request)
        sender = cast(PrefillRank, source.rank)
        whole = tokens == request.prompt
        stored = self.kv.rule.stored_tokens
        size = (stored(tokens) - stored(request.computed)) * link.bytes_per_token
        size += link.bytes_per_request if whole else 0
        request.computed = tokens
        send_ps = round(size / link.send_bytes_per_s * PS_PER_S)
        receive_ps = round(size / link.receive_bytes_per_s * PS_PER_S)
        sender.port_free_ps = max(sender.port_free_ps, now_ps) + send_ps
        self.port_free_ps = max(self.port_free_ps, now_ps) + receive_ps
        if whole:
            request.transferred_ps = max(sender.port_free_ps, self.port_free_ps) + link.latency_ps
            source.replica.post(source, request.transferred_ps)
            self.replica.post(request, request.transferred_ps)

    def _start(self, request: Request, now_ps: int) -> None:
        self.parked -= 1
        self.running += 1
        if not self.scheduler.samples_first_token:
            request.first_token_ps = request.token_ps = now_ps
            request.tokens += 1
        self._join(request, now_ps)
