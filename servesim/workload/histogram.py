"""A histogram as Prometheus keeps it."""

from dataclasses import dataclass

import numpy as np

from servesim.workload.requests import Floats


@dataclass(frozen=True, eq=False)
class Histogram:
    """`cumulative[i]` values were at most `bounds[i]`. The last bound is infinite."""

    bounds: Floats
    cumulative: Floats
    total: float
    """The sum of all the values."""

    @property
    def count(self) -> float:
        return float(self.cumulative[-1])

    @property
    def mean(self) -> float:
        return self.total / self.count

    def quantile(self, share: float) -> float:
        """As in PromQL: linear within a bucket, and at most the last finite bound."""
        bucket = int(np.searchsorted(self.cumulative, share * self.count))
        ends = slice(bucket, bucket + 2)
        low, high = np.append(0, self.bounds)[ends]
        counts = np.append(0, self.cumulative)[ends]
        return float(low if high == np.inf else np.interp(share * self.count, counts, [low, high]))
