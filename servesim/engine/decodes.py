"""Requests that decode together, held as running totals so that a step never visits them."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from math import ceil
from operator import itemgetter

from servesim.engine.blocks import BlockRule
from servesim.engine.cost import FOREVER, Batch, Span
from servesim.engine.request import NOT_YET, Request
from servesim.engine.sums import BlockSum, Quotients, span_sum


class Decodes:
    """After n steps each member has gained ⌊n × rate⌋ tokens."""

    __slots__ = (
        "_padding", "block_counts", "blocks", "count", "emitted", "endings", "members", "newcomers",
        "origins", "rate", "spans", "step", "token_ps",
    )  # fmt: skip

    def __init__(self, rate: float, rule: BlockRule, spans: Sequence[Span]) -> None:
        self.rate = int(rate) if rate == 1 else rate
        self.count = 0
        self.step = 0
        self.emitted: float = 0
        """step × rate"""
        self.members: dict[int, Request] = {}
        """By index, in order of joining."""
        self.endings: list[tuple[int, int, Request]] = []
        """Sorted (last step, index, request)."""
        self.origins: float = 0
        self.spans = [span_sum(span) for span in spans]
        self.blocks = 0
        """What the rank has given them."""
        self._padding = rule.padding
        is_plain = not (rule.windows or rule.state_blocks)
        self.block_counts = Quotients(rule.size) if is_plain else BlockSum(rule)
        self.token_ps = NOT_YET
        """When the members last got a token, apart from the `newcomers`."""
        self.newcomers: list[Request] = []

    def add(self, request: Request) -> None:
        request.origin = origin = request.tokens - self.emitted
        tokens_left = request.prompt + request.output - request.tokens
        request.last_step = self.step + ceil(tokens_left / self.rate)
        insort(self.endings, (request.last_step, request.index, request))
        self.members[request.index] = request
        self.count += 1
        self.origins += origin
        self.block_counts.add(origin + self._padding)
        for span in self.spans:
            span.add(origin)
        if request.token_ps != self.token_ps or request.token_ps == NOT_YET:
            self.newcomers.append(request)

    def pop_finished(self) -> Request:
        request = self.endings.pop(0)[2]
        self._forget(request)
        request.tokens = request.prompt + request.output
        return request

    def remove(self, request: Request) -> None:
        """Take out a request before its end."""
        del self.endings[bisect_left(self.endings, (request.last_step, request.index))]
        self._forget(request)
        request.tokens = self.tokens(request)
        if request in self.newcomers:
            self.newcomers.remove(request)
        else:
            request.token_ps = self.token_ps

    def _forget(self, request: Request) -> None:
        del self.members[request.index]
        self.count -= 1
        self.origins -= request.origin
        self.block_counts.remove(request.origin + self._padding)
        for span in self.spans:
            span.remove(request.origin)

    def tokens(self, request: Request) -> int:
        """A member's prompt and output so far."""
        return int(request.origin + self.emitted)

    def tokens_left_beyond(self, tokens: int) -> float:
        """The output still to come, not counting each member's next `tokens`."""
        step = self.step + tokens / self.rate
        lasting = self.endings[bisect_right(self.endings, (step, FOREVER)) :]
        return (sum(map(itemgetter(0), lasting)) - len(lasting) * step) * self.rate

    def blocks_at(self, steps: int) -> int:
        """The blocks needed by the step that many from now."""
        return self.block_counts.total((self.step + steps) * self.rate)

    def steps_that_fit(self, steps: int, free_blocks: int) -> int:
        """How many of the next steps the pool has blocks for."""
        return bisect_right(range(steps), self.blocks + free_blocks, key=self.blocks_at)

    def describe_spans(self, batch: Batch, steps: int) -> int:
        """Put the spans' sums into `batch`, and return for how many of `steps` they are linear."""
        batch.span_context, batch.span_growth = sums, growths = [], []
        for span in self.spans:
            total, growing, to_edge = span.line(self.emitted)
            sums.append(total)
            growths.append(growing * self.rate)
            if to_edge < steps * self.rate:
                steps = ceil(to_edge / self.rate)
        return steps
