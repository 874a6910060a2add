"""Requests that decode together, held as running totals so that a step never visits them."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from math import ceil
from operator import itemgetter

from servesim.engine.blocks import BlockRule
from servesim.engine.cost import FOREVER, Batch, Span
from servesim.engine.request import RequestState
from servesim.engine.sums import BlockSum, Quotients, span_sum
from servesim.engine.views import NOT_YET

Ending = tuple[int, int, RequestState]
"""(last step, index, request)"""


class Decodes:
    """After n steps each member has gained ⌊n × rate⌋ tokens."""

    def __init__(self, rate: float, rule: BlockRule, spans: Sequence[Span]) -> None:
        self.rate = float(rate)
        self.count = 0
        self.step = 0
        self.emitted = 0.0
        """step × rate"""
        self.members: dict[int, RequestState] = {}
        """By index, in order of joining."""
        self.endings: list[Ending] = []
        """Sorted."""
        self.origins = 0.0
        self.spans = [span_sum(span) for span in spans]
        self.blocks = 0
        """What the rank has given them."""
        self.block_sum = Quotients(rule.size) if rule.is_plain else BlockSum(rule)
        self._padding = rule.padding
        self._stopping_early = False
        self.token_ps = NOT_YET
        """When the members last got a token, apart from the `newcomers`."""
        self.newcomers: list[RequestState] = []
        self.adapters: dict[int, int] = {}
        """How many members use each."""

    def add(self, request: RequestState) -> None:
        request.origin = origin = request.tokens - self.emitted
        request.last_step = self.step + ceil((request.final_tokens - request.tokens) / self.rate)
        insort(self.endings, (request.last_step, request.index, request))
        self.members[request.index] = request
        self.count += 1
        self.origins += origin
        self.block_sum.add(origin + self._padding)
        for span in self.spans:
            span.add(origin)
        if request.token_ps != self.token_ps or request.token_ps == NOT_YET:
            self.newcomers.append(request)
        if request.final_tokens < request.prompt + request.max_tokens:
            self._stopping_early = True
        if request.adapter >= 0:
            self.adapters[request.adapter] = self.adapters.get(request.adapter, 0) + 1

    def pop_finished(self) -> RequestState:
        request = self.endings.pop(0)[2]
        self._forget(request)
        request.tokens = request.final_tokens
        return request

    def remove(self, request: RequestState) -> None:
        """Take out a request before its end."""
        del self.endings[bisect_left(self.endings, (request.last_step, request.index))]
        self._forget(request)
        request.tokens = int(request.origin + self.emitted)
        if request in self.newcomers:
            self.newcomers.remove(request)
        else:
            request.token_ps = self.token_ps

    def _forget(self, request: RequestState) -> None:
        del self.members[request.index]
        self.count -= 1
        self.origins -= request.origin
        self.block_sum.remove(request.origin + self._padding)
        for span in self.spans:
            span.remove(request.origin)
        if request.adapter >= 0 and (others := self.adapters.pop(request.adapter) - 1):
            self.adapters[request.adapter] = others

    def output_left(self, request: RequestState) -> float:
        """Until a member reaches its `max_tokens`."""
        return request.prompt + request.max_tokens - request.origin - self.emitted

    def latest_endings(self) -> list[Ending]:
        """The endings if every member reached its `max_tokens`."""
        if not self._stopping_early:
            return self.endings
        return sorted(
            (self.step + ceil(self.output_left(request) / self.rate), index, request)
            for index, request in self.members.items()
        )

    def output_left_beyond(self, tokens: int) -> float:
        step, endings = self.step + tokens / self.rate, self.latest_endings()
        lasting = endings[bisect_right(endings, (step, FOREVER)) :]
        return float(sum(map(itemgetter(0), lasting)) - len(lasting) * step) * self.rate

    def blocks_at(self, steps: int) -> int:
        """The blocks needed by the step that many from now."""
        return self.block_sum.total((self.step + steps) * self.rate)


class RankBatch(Batch):
    """One rank's share of a microbatch: its sums for the step cost, and the requests in it."""

    def __init__(self, decoding: Decodes) -> None:
        super().__init__()
        self.decoding = decoding
        self.sampling: list[RequestState] = []
        """The requests whose prefills end in this step."""
        self.paused = False
        self.adapted_chunks: list[tuple[int, int]] = []
        """(adapter, tokens) of the chunks that have one."""
        self.tokens_to_edge = float(FOREVER)
        """Until a context reaches the edge of a window or chunk, where `span_growth` changes."""

    def count_adapters(self, tokens_per_decode: int) -> None:
        decodes = self.decoding.adapters if self.decodes else {}
        self.adapters = len({*decodes, *[adapter for adapter, _ in self.adapted_chunks]})
        self.adapter_tokens = tokens_per_decode * sum(decodes.values())
        self.adapter_tokens += sum([tokens for _, tokens in self.adapted_chunks])

    def add_up_spans(self) -> None:
        decoding = self.decoding
        sums: list[float] = []
        growths: list[float] = []
        self.span_context, self.span_growth = sums, growths
        self.tokens_to_edge = float(FOREVER)
        for span in decoding.spans:
            total, growing, to_edge = span.line(decoding.emitted) if self.decodes else (0.0, 0, 0.0)
            sums.append(total)
            growths.append(growing * decoding.rate)
            if to_edge < self.tokens_to_edge:
                self.tokens_to_edge = to_edge
