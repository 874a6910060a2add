"""The figures that describe a load."""

from dataclasses import dataclass

import pandas as pd

from servesim.workload.requests import Ints, Workload
from servesim.workload.trace import Trace


@dataclass(frozen=True, eq=False)
class TraceStatistics:
    """A request that waits for others has no set time, so gaps and peaks leave it out."""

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
    sessions: pd.DataFrame | None
    """Rows `requests` in a session and, where any waits, `pause_s`. Columns as in `lengths`."""
    classes: pd.DataFrame | None
    """By name: requests, request_rate, mean input and output, priority, limits and clients."""
    adapters: "pd.Series[int] | None"
    """Requests by adapter, the commonest first."""

    @property
    def workload(self) -> Workload:
        return self.trace.workload
