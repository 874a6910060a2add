"""Prefill/decode disaggregation: the ranks of the two pools, and KV moving between them.

A request is in both pools at once, as twins. The prefill pool's twin has one token of output.
"""

from collections import deque

from servesim.engine.cluster import Link
from servesim.engine.core import EngineCore
from servesim.engine.cost import PS_PER_S
from servesim.engine.decodes import RankBatch
from servesim.engine.queues import Queue
from servesim.engine.rank import RankSetup, RankState
from servesim.engine.records import Limit
from servesim.engine.request import Arrival, RequestState, TransferEnd
from servesim.engine.views import NOT_YET, Request, Waiting


def prefill_twin(request: RequestState) -> RequestState:
    """The twin takes over the request's prefix, as the decode pool keeps no prefix cache."""
    twin = RequestState(request.index, request.prompt, 1, request.sent_ps)
    twin.prefix_ids, request.prefix_ids = request.prefix_ids, ()
    twin.computed, request.computed = request.computed, 0
    twin.hit_tokens = request.hit_tokens
    twin.encoder_items, twin.encoder_tokens = request.encoder_items, request.encoder_tokens
    twin.priority, twin.session, twin.adapter = request.priority, request.session, request.adapter
    twin.twin, request.twin = request, twin
    return twin


def copy_progress(source: RequestState, request: RequestState) -> None:
    """Tell a request how far its prefill twin has come."""
    request.scheduled_ps, request.prefilled_ps = source.scheduled_ps, source.prefilled_ps
    request.hit_tokens, request.offload_hit_tokens = source.hit_tokens, source.offload_hit_tokens
    request.disk_hit_tokens = source.disk_hit_tokens
    request.shared_hit_tokens = source.shared_hit_tokens


def _twin(request: RequestState) -> RequestState:
    assert request.twin
    return request.twin


def _pop(queue: Waiting) -> RequestState:
    request = queue[0]
    assert isinstance(request, RequestState)
    queue.remove(request)
    return request


class Transfers:
    """Each rank has a port that serves in order, so a transfer's end is known as it starts."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self.prefill_replicas: list[EngineCore] = []
        self.decode_replicas: list[EngineCore] = []

    def prefilled(self, source: RequestState, now_ps: int) -> None:
        request = _twin(source)
        copy_progress(source, request)
        if request.blocks:
            self.move(request, request.prompt, now_ps)
        else:
            self.decode_replicas[request.replica].post(Arrival(now_ps, request))

    def reserved(self, request: RequestState, now_ps: int) -> None:
        """The decode pool has set blocks aside, before the prefill or after it."""
        if request.prefilled_ps == NOT_YET:
            self.prefill_replicas[request.prefill_replica].post(Arrival(now_ps, _twin(request)))
        else:
            self.move(request, request.prompt, now_ps)

    def move(self, request: RequestState, tokens: int, now_ps: int) -> None:
        """Move the request's KV up to `tokens`."""
        link, source = self.link, _twin(request)
        prefill, decode = (
            self.prefill_replicas[source.replica],
            self.decode_replicas[request.replica],
        )
        sender, receiver = prefill.ranks[source.rank], decode.ranks[request.rank]
        assert isinstance(sender, PrefillRank)
        assert isinstance(receiver, DecodeRank)
        whole, stored = tokens == request.prompt, receiver.kv.rule.stored_tokens
        size = (stored(tokens) - stored(request.computed)) * link.bytes_per_token
        size += link.bytes_per_request if whole else 0
        request.computed = tokens
        send_ps = round(size / link.send_bytes_per_s * PS_PER_S)
        receive_ps = round(size / link.receive_bytes_per_s * PS_PER_S)
        sender.port_free_ps = max(sender.port_free_ps, now_ps) + send_ps
        receiver.port_free_ps = max(receiver.port_free_ps, now_ps) + receive_ps
        if whole:
            end_ps = max(sender.port_free_ps, receiver.port_free_ps) + link.latency_ps
            request.transferred_ps = end_ps
            prefill.post(TransferEnd(end_ps, source))
            decode.post(TransferEnd(end_ps, request))
            source.twin = None  # The pair is a cycle, and a replay pauses the garbage collector.


class PrefillRank(RankState):
    """Holds a prompt's KV until it has been transferred."""

    def __init__(self, transfers: Transfers, index: int, setup: RankSetup) -> None:
        super().__init__(index, setup)
        self.port_free_ps = 0
        self._transfers = transfers
        self._pushing: dict[int, list[tuple[RequestState, int]]] = {}
        """For each microbatch, the prompts whose chunks go as soon as they are computed."""
        self._pushed: list[tuple[RequestState, int]] = []

    def prefill(self, request: Request, most_tokens: int) -> int:
        assert isinstance(request, RequestState)
        tokens = super().prefill(request, most_tokens)
        if _twin(request).blocks and request.computed < request.tokens:
            self._pushed.append((_twin(request), request.computed))
        return tokens

    def finish_batch(self, microbatch: int) -> RankBatch:
        if self._pushed:
            self._pushing[microbatch], self._pushed = self._pushed, []
        if self.limit == Limit.KV_POOL and self.port_free_ps > self.now_ps:
            self.limit = Limit.LINK
        return super().finish_batch(microbatch)

    def update(
        self, microbatch: int, start_ps: int, first_ps: int, steps: int, now_ps: int
    ) -> None:
        for request, tokens in self._pushing.pop(microbatch, []):
            self._transfers.move(request, tokens, now_ps)
        super().update(microbatch, start_ps, first_ps, steps, now_ps)

    def _prefilled(self, request: RequestState, batch: RankBatch, now_ps: int) -> None:
        self._free_slot(request)
        self.transferring += 1
        self.prefilled_tokens += request.prompt
        request.prefilled_ps = now_ps
        self._leave(request, now_ps)
        request.ended = False

    def transferred(self, request: RequestState) -> None:
        self.transferring -= 1
        self.kv_pool.release(request, request.prompt)
        request.ended = True

    def cancel(self, request: RequestState, now_ps: int, in_flight: list[int]) -> bool:
        if request.prefilled_ps == NOT_YET:
            return super().cancel(request, now_ps, in_flight)
        self.transferred(request)
        return True


class DecodeRank(RankState):
    """Sets blocks aside for a request, waits for its KV, then gives it a slot.

    `waiting` holds only preempted requests, which recompute here and go before newcomers.
    """

    def __init__(self, transfers: Transfers, index: int, setup: RankSetup) -> None:
        super().__init__(index, setup)
        self.port_free_ps = 0
        self._transfers = transfers
        settings = setup.pool.settings
        self.arrivals = Queue(by_priority=True) if settings.by_priority else deque()
        self._receiving: set[RequestState] = set()
        self._received: Waiting = deque()
        if not settings.has_plain_queue:
            self._received = Queue(settings.by_priority, self.adapter_slots)

    def transferred(self, request: RequestState) -> None:
        self._received.append(request)

    def start_batch(self, microbatch: int, now_ps: int) -> bool:
        pending = super().start_batch(microbatch, now_ps)
        while self._received and self.running < self.max_running:
            self._start(_pop(self._received), self.batches[microbatch], now_ps)
            pending = super().start_batch(microbatch, now_ps)
        if self._received:
            self.limit = Limit.REQUEST_SLOTS
        elif len(self._received):
            self.limit = Limit.ADAPTER_SLOTS
        elif self.port_free_ps > now_ps:
            self.limit = Limit.LINK
        while self.arrivals and not self.waiting:
            if limit := self.scheduler.refuses_transfer(self, self.arrivals[0]):
                self.limit = limit
                break
            request = _pop(self.arrivals)
            self.waiting_tokens -= request.tokens
            self.kv_pool.admit(request, now_ps)
            self.kv_pool.extend(request, request.tokens)
            self.transferring += 1
            self._receiving.add(request)
            self._transfers.reserved(request, now_ps)
        return pending

    def _start(self, request: RequestState, batch: RankBatch, now_ps: int) -> None:
        self._receiving.remove(request)
        self.transferring -= 1
        self.running += 1
        if self.adapter_slots:
            self.kv_pool.load_ps += self.adapter_slots.take(request)
        if not self.scheduler.samples_first_token:
            request.first_token_ps = request.token_ps = now_ps
            request.tokens += 1
        self._join(request, batch, now_ps)

    def cancel(self, request: RequestState, now_ps: int, in_flight: list[int]) -> bool:
        if request in self._receiving:
            self._receiving.remove(request)
            self.transferring -= 1
            self.kv_pool.release(request, 0)
            if request in self._received:
                self._received.remove(request)
        elif request in self.arrivals:
            self.arrivals.remove(request)
            self.waiting_tokens -= request.tokens
        else:
            return super().cancel(request, now_ps, in_flight)
        self._leave(request, now_ps)
        return True
