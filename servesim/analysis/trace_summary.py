"""What a trace or a generated load asks of a server, before any simulation."""

from pathlib import Path

import numpy as np
import pandas as pd

from servesim.analysis.trace_statistics import TraceStatistics
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace
from servesim.workload.prefixes import reusable_tokens
from servesim.workload.requests import Floats, Ints

_PEAK_WINDOWS_S = (1, 10, 60, 3_600)
_QUANTILES = {"min": 0, "median": 0.5, "p90": 0.9, "p99": 0.99, "max": 1}
_MOST_BINS = 120


class TraceSummary(TraceStatistics):
    def plot(self, path: Path | str) -> None:
        """Draw it, as PNG, SVG or PDF."""
        from servesim.analysis.trace_plot import plot_trace

        plot_trace(self, Path(path))


def summarize_trace(traffic: Traffic) -> TraceSummary:
    """Rate over time, lengths, burstiness and reusable prefix of the load that `traffic` gives."""
    trace = build_trace(traffic)
    workload = trace.workload
    inputs, outputs = workload.input_tokens, workload.output_tokens
    arrival_s = workload.arrival_s[workload.openers]
    windows_s = [seconds for seconds in _PEAK_WINDOWS_S if 2 * seconds <= workload.span_s]
    return TraceSummary(
        name=Path(traffic.trace).name if traffic.trace else "Generated load",
        trace=trace,
        lengths=pd.DataFrame([_statistics(inputs), _statistics(outputs)], ["input", "output"]),
        timeline=_timeline(arrival_s),
        peak_rates={seconds: _peak_rate(arrival_s, seconds) for seconds in windows_s},
        burstiness=_burstiness(np.diff(arrival_s)),
        reusable_tokens=reusable_tokens(workload) if workload.prefixes else None,
        empty_requests=int(((inputs == 0) | (outputs == 0)).sum()),
    )


def _statistics(tokens: Ints) -> dict[str, float]:
    quantiles = zip(_QUANTILES, np.quantile(tokens, [*_QUANTILES.values()]).tolist(), strict=True)
    return {"total": int(tokens.sum()), "mean": float(tokens.mean()), **dict(quantiles)}


def _timeline(arrival_s: Floats) -> pd.DataFrame:
    if arrival_s[-1] == 0:
        return pd.DataFrame(columns=["start_s", "end_s", "arrivals_per_s"], dtype=float)
    # With few distinct times in a bin, noise or the clock's resolution would look like bursts.
    distinct_times = np.count_nonzero(np.diff(arrival_s)) + 1
    counts, edges = np.histogram(arrival_s, min(_MOST_BINS, int(distinct_times**0.5) + 1))
    rates = counts / np.diff(edges)
    return pd.DataFrame({"start_s": edges[:-1], "end_s": edges[1:], "arrivals_per_s": rates})


def _peak_rate(arrival_s: Floats, window_s: float) -> float:
    ends = np.searchsorted(arrival_s, arrival_s + window_s)
    return float((ends - np.arange(len(ends))).max() / window_s)


def _burstiness(gaps_s: Floats) -> float | None:
    if len(gaps_s) < 2 or not gaps_s.any():
        return None
    spread = float(np.var(gaps_s / gaps_s.mean()))
    return 1 / spread if spread > 1e-12 else np.inf
