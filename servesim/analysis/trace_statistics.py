"""The figures that describe a load."""

from dataclasses import dataclass

import pandas as pd

from servesim.workload.requests import Ints, Workload
from servesim.workload.trace import Trace


@dataclass(frozen=True, eq=False)
class TraceStatistics:
    """Only the first turn of a chat has a set time, so gaps and peaks are those of chats."""

    name: str
    trace: Trace
    lengths: pd.DataFrame
    """Rows `input` and `output`; columns total, mean, min, median, p90, p99 and max."""
    timeline: pd.DataFrame
    """Equal intervals from `start_s` to `end_s`, with `arrivals_per_s`. Empty without times."""
    peak_rates: dict[int, float]
    """Arrivals per second in the busiest window of each length, in seconds."""
    burstiness: float | None
    """The shape of gamma gaps that vary as much as these: 1 for Poisson, less if burstier."""
    reusable_tokens: Ints | None
    """For each prompt, its leading tokens that an earlier request computed. None if not known."""
    empty_requests: int
    """Requests without input or without output, such as failed ones. A run rejects them."""

    @property
    def workload(self) -> Workload:
        return self.trace.workload
