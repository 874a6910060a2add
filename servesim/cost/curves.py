"""Sums of op times as functions of the load, worked out at a few knots and only when needed."""

from collections.abc import Callable, Iterable
from functools import partial
from math import ceil, floor, sqrt
from typing import Final

from servesim.cost.memo import Curve, Memo
from servesim.cost.stage import OpCall
from servesim.engine.cost import FOREVER, Batch
from servesim.model.block import AttentionWindow
from servesim.ops.attention import causal_pairs

Price = Callable[[Iterable[OpCall]], int]
"""The picoseconds that some calls take together."""

Line = tuple[int, int, int]
"""(the first step's ps, their growth per step, the steps for which that holds)."""

_Segment = tuple[int, float, int]
"""(ps at a context of 0, ps per token, the context at which the next segment starts)."""

_QUERY_TILE: Final = 64
_LONG: Final = 8192

SLOPE_PS = 64
"""Contexts are multiples of 1/64, so a slope that is a multiple of this gives whole times."""


class DecodeCurve:
    """Attention for decodes: linear in their summed context between mean lengths of 2^i."""

    def __init__(
        self,
        calls: Callable[[int, int], Iterable[OpCall]],
        price: Price,
        acceptance_length: float,
        span: int,
    ) -> None:
        """`span` says which of a batch's `span_context` to follow; -1 is its whole context."""
        self.calls, self._emitted, self._span = calls, acceptance_length, span
        self._by_batch = Memo(lambda length: Curve(lambda batch: price(calls(batch, length))))
        self._segments: dict[int, dict[int, _Segment]] = Memo(
            lambda batch: Memo(partial(self._segment, batch))
        )

    def line(self, batch: Batch) -> Line:
        count = batch.decodes
        if self._span < 0:
            context, gain = batch.context, count * self._emitted
        else:
            context, gain = batch.span_context[self._span], batch.span_growth[self._span]
        start_ps, slope, end = self._segments[count][floor(context / count).bit_length()]
        steps = ceil((end - context) / gain) if gain else FOREVER
        return start_ps + floor(slope * context), floor(slope * gain), steps

    def _segment(self, batch: int, octave: int) -> _Segment:
        low, high = 1 << octave >> 1, 1 << octave
        low_ps, high_ps = self._by_batch[max(low, 1)][batch], self._by_batch[high][batch]
        slope = round((high_ps - low_ps) / (batch * (high - low) * SLOPE_PS)) * SLOPE_PS
        return low_ps - slope * batch * low, float(slope), batch * high


class PrefillCurve:
    """Attention for prefill chunks, as equal fresh prompts with as many query-key pairs."""

    def __init__(
        self,
        window: AttentionWindow | None,
        calls: Callable[[int, int], Iterable[OpCall]],
        price: Price,
    ) -> None:
        self.window, self.calls = window, calls
        # A recurrent layer's work follows new tokens alone, like that of a one-token window.
        self._window: int = 1 if window is None else window.tokens // (1 + window.chunked)
        self._by_length: dict[int, dict[int, int]] = Memo(
            lambda batch: Curve(partial(self._exact_ps, price, batch))
        )

    def ps(self, chunks: list[tuple[int, int]]) -> int:
        batch, length = self.equivalent(chunks)
        return self._by_length[batch][length]

    @property
    def tile_ps(self) -> float:
        """For a tile of queries to pass over one key, at the rate of long prompts."""
        return _QUERY_TILE * self._by_length[1][_LONG] / causal_pairs(_LONG, self._window)

    def equivalent(self, chunks: list[tuple[int, int]]) -> tuple[int, int]:
        """How many prompts, and of what length."""
        if len(chunks) == 1 and not chunks[0][1]:
            return 1, chunks[0][0]
        window, tokens, squares, pairs = self._window, 0, 0, 0.0
        for new, past in chunks:
            tokens += new
            squares += new * new
            # However few the queries, a whole tile of them passes over the past.
            rows = _QUERY_TILE if past and new < _QUERY_TILE else new
            pairs += causal_pairs(rows + past, window) - causal_pairs(past, window)
        batch = round(tokens * tokens / squares)
        pairs /= batch
        within_window = not window or pairs <= window * window / 2
        length = sqrt(2 * pairs) if within_window else pairs / window + window / 2
        return batch, max(1, round(length))

    def _exact_ps(self, price: Price, batch: int, length: int) -> int:
        return price(self.calls(batch, length))


class SkimmingCurve(PrefillCurve):
    """For attention whose work on a token is a fixed part, plus a part that follows its position.

    Pairs alone would overstate a chunk late in a prompt. It is costed instead as its share of the
    tokens of fresh prompts, in which a token has the same position on average.
    """

    def ps(self, chunks: list[tuple[int, int]]) -> int:
        tokens, length = _tokens_and_length(chunks)
        batch = max(1, round(tokens / length))
        ps = self._by_length[batch][length] * tokens // (batch * length)
        # A small share of a long prompt would leave out the launches.
        return max(ps, self._by_length[1][tokens]) if tokens < length else ps

    def equivalent(self, chunks: list[tuple[int, int]]) -> tuple[int, int]:
        tokens, length = _tokens_and_length(chunks)
        return max(1, round(tokens / length)), length


def _tokens_and_length(chunks: list[tuple[int, int]]) -> tuple[int, int]:
    """The new tokens, and twice their mean position."""
    tokens = positions = 0
    for new, past in chunks:
        rows = _QUERY_TILE if past and new < _QUERY_TILE else new
        tokens += rows
        positions += rows * (2 * past + rows)
    return tokens, positions // tokens
