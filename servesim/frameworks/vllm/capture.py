"""The batch sizes for which vLLM captures CUDA graphs."""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from servesim.frameworks.graphs import Graphs

_PREFILL_TOKENS = [
    *(1, 2, 4, *range(8, 64, 8)),
    *(low + quarter * low // 4 for low in (64, 128, 256, 512) for quarter in range(4)),
    *(*range(1024, 7680, 256), 7680),
]
_DECODE_REQUESTS = [
    *(*range(1, 6), *range(6, 16, 2), *range(16, 48, 4), *range(48, 128, 8)),
    *(*range(128, 352, 16), *range(352, 1024, 32), *range(1024, 2816, 64)),
    *range(2816, 8192, 128),
]


class CaptureLimits(NamedTuple):
    slots: int
    token_budget: int
    queries: int
    """The tokens of one decode, with its drafts."""

    def separate(self, most_tokens: int) -> Graphs:
        """Prefills and decodes each have their own list, which ends at its cap."""
        cap = min(most_tokens, self.token_budget)
        requests = _ending_at(_DECODE_REQUESTS, min(cap // self.queries, self.slots))
        return self._graphs(requests, _ending_at(_PREFILL_TOKENS, cap))

    def shared(self, most_tokens: int) -> Graphs:
        """One list in tokens. Decodes round each size up to whole requests."""
        cap = min(2 * self.slots * self.queries, most_tokens, self.token_budget)
        batches = (size * self.queries for size in _ending_at(_grid(self.slots), self.slots))
        tokens = [size for size in (*_grid(cap), *batches, self.token_budget) if size <= cap]
        requests = (ceil(size / self.queries) for size in tokens)
        fitting = (min(size, self.slots) for size in requests if size * self.queries <= max(tokens))
        return self._graphs(fitting, tokens)

    def capped(self, requests: int) -> Graphs:
        """The shared list, under a cap that the user gave."""
        tokens = _grid(min(requests * self.queries, self.token_budget))
        return self._graphs(_ending_at(tokens, min(requests, self.slots)), tokens)

    def _graphs(self, requests: Iterable[int], tokens: Iterable[int]) -> Graphs:
        whole = {size * self.queries for size in requests if size}
        return Graphs(tuple(sorted(whole)), piecewise=tuple(sorted({*tokens})))


def _grid(cap: int) -> list[int]:
    return [size for size in (1, 2, 4, *range(8, 256, 8), *range(256, cap + 1, 16)) if size <= cap]


def _ending_at(sizes: list[int], cap: int) -> list[int]:
    return [*(size for size in sizes if size < cap), cap]
