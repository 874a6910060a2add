"""What a trace or a generated load asks of a server, before any simulation."""

from pathlib import Path

import numpy as np
import pandas as pd

from servesim.analysis.trace_statistics import TraceStatistics
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace
from servesim.workload.prefixes import reusable_tokens
from servesim.workload.requests import Floats, Ints, Workload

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
        sessions=_sessions(workload),
        classes=_classes(workload),
        adapters=_adapters(workload),
    )


def _sessions(workload: Workload) -> pd.DataFrame | None:
    if not workload.sessions:
        return None
    rows = {"requests": _statistics(np.bincount(workload.sessions.codes))}
    if waits := workload.dependencies:
        rows["pause_s"] = _statistics(waits.think_s[waits.counts > 0])
    return pd.DataFrame.from_dict(rows, orient="index")


def _classes(workload: Workload) -> pd.DataFrame | None:
    """A class's rate is over the whole load's span, and its priority is its most urgent."""
    if not (classes := workload.classes):
        return None
    columns = {
        "input": workload.input_tokens,
        "output": workload.output_tokens,
        "priority": 0 if workload.priorities is None else workload.priorities,
    }
    groups = pd.DataFrame(columns).groupby(classes.codes)
    frame = groups.agg(
        requests=("input", "size"),
        mean_input=("input", "mean"),
        mean_output=("output", "mean"),
        priority=("priority", "min"),
    ).reindex(range(len(classes.names)))
    frame["requests"] = frame["requests"].fillna(0).astype(int)
    rates = frame["requests"] / len(workload) * (workload.request_rate or np.nan)
    frame.insert(1, "request_rate", rates)
    return pd.DataFrame(map(vars, classes.members)).join(frame).set_index("name")


def _adapters(workload: Workload) -> "pd.Series[int] | None":
    if not (adapters := workload.adapters):
        return None
    counts = np.bincount(adapters.codes[adapters.codes >= 0], minlength=len(adapters.names))
    return pd.Series(counts, adapters.names).sort_values(ascending=False, kind="stable")


def _statistics(values: Ints | Floats) -> dict[str, float]:
    quantiles = zip(_QUANTILES, np.quantile(values, [*_QUANTILES.values()]).tolist(), strict=True)
    return {"total": values.sum().item(), "mean": float(values.mean()), **dict(quantiles)}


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
