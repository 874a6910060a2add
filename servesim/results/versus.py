"""Predicted latencies beside those of a real server."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from servesim.results.latency import PERCENTILES, Latencies, statistics
from servesim.workload.histogram import Histogram
from servesim.workload.requests import Floats
from servesim.workload.trace import Measured

if TYPE_CHECKING:
    import pandas as pd

Pair = tuple[dict[str, float], dict[str, float]]
"""The statistics of one latency in ms: predicted, and measured."""


def versus_benchmark(predicted: Latencies, measured: Measured) -> "pd.DataFrame":
    """Over the requests that have both a prediction and a measurement."""
    pairs = {}
    for name, ours, theirs in (
        ("ttft", predicted.ttft_ms, measured.ttft_s * 1e3),
        ("tpot", predicted.tpot_ms, measured.tpot_s * 1e3),
        ("e2el", predicted.e2e_ms, measured.e2e_s * 1e3),
    ):
        both = ~np.isnan(ours + theirs)
        pairs[name] = statistics(ours[both]), statistics(theirs[both])
    return _frame(pairs)


def versus_scrapes(
    predicted: Latencies, token_gaps: tuple[Floats, Floats], scraped: Mapping[str, Histogram]
) -> "pd.DataFrame":
    """A percentile read from wide buckets can be far off, so ours are read from the same ones."""
    values_s = {
        "ttft": predicted.ttft_ms / 1e3,
        "tpot": predicted.tpot_ms / 1e3,
        "itl": token_gaps[0],
        "e2el": predicted.e2e_ms / 1e3,
    }
    pairs = {}
    for name, theirs in scraped.items():
        values = values_s[name]
        counts = token_gaps[1] if name == "itl" else ~np.isnan(values)
        if counts.any():
            values = np.nan_to_num(values)
            buckets = np.bincount(theirs.bounds.searchsorted(values), counts, len(theirs.bounds))
            ours = Histogram(theirs.bounds, buckets.cumsum(), float(values @ counts))
            pairs[name] = _statistics_ms(ours), _statistics_ms(theirs)
    return _frame(pairs)


def _statistics_ms(seconds: Histogram) -> dict[str, float]:
    found = {name: seconds.quantile(percent / 100) for name, percent in PERCENTILES.items()}
    return {name: value * 1e3 for name, value in ({"mean": seconds.mean} | found).items()}


def _frame(pairs: Mapping[str, Pair]) -> "pd.DataFrame":
    """A row for each statistic."""
    import pandas as pd

    rows = {
        f"{key}_{name}_ms": (ours[key], theirs[key])
        for name, (ours, theirs) in pairs.items()
        for key in ours
    }
    frame = pd.DataFrame([*rows.values()], [*rows], ["predicted", "measured"], dtype=float)
    return frame.assign(error=frame["predicted"] / frame["measured"].replace(0, np.nan) - 1)
