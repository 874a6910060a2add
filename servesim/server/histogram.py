"""A histogram whose observations have weights, which prometheus_client's have not."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from prometheus_client.utils import floatToGoString


class Histogram:
    def __init__(self, bounds: Sequence[float]) -> None:
        self._bounds, self._counts = bounds, [0] * (len(bounds) + 1)
        self.sum = 0.0

    def observe(self, value: float, count: int = 1) -> None:
        """A negative count takes back earlier observations."""
        self._counts[bisect_left(self._bounds, value)] += count
        self.sum += value * count

    def observe_line(self, first: float, growth: float, values: int, count: int) -> None:
        """Observe first + i × growth for each i below `values`, each so many times."""
        last = first + growth * (values - 1)
        if bisect_left(self._bounds, first) == bisect_left(self._bounds, last):
            self.observe((first + last) / 2, values * count)
        else:
            half = values // 2
            self.observe_line(first, growth, half, count)
            self.observe_line(first + half * growth, growth, values - half, count)

    def buckets(self) -> list[tuple[str, float]]:
        """Cumulative, by upper bound."""
        names = map(floatToGoString, (*self._bounds, float("inf")))
        return list(zip(names, accumulate(self._counts), strict=True))
