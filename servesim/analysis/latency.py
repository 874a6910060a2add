"""Latencies and their statistics, as `vllm bench serve` defines them."""

from dataclasses import dataclass

import numpy as np

from servesim.engine.records import Table
from servesim.workload.requests import Floats, Ints

PS_PER_MS = 1e9
PERCENTILES = {"median": 50, "p90": 90, "p99": 99}


@dataclass(frozen=True, eq=False)
class Latencies:
    """One value for each request. NaN for a rejected one, and for the TPOT of a single token."""

    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats

    @classmethod
    def of(cls, requests: Table, output_tokens: Ints) -> "Latencies":
        served = np.where(requests["rejection"] == 0, 1 / PS_PER_MS, np.nan)
        gaps = np.where(output_tokens > 1, output_tokens - 1, np.nan)
        sent, first, finish = (requests[f"{at}_ps"] for at in ("sent", "first_token", "finish"))
        return cls(
            (first - sent) * served, (finish - first) * served / gaps, (finish - sent) * served
        )


def statistics(values: Floats, weights: Floats | Ints | None = None) -> dict[str, float]:
    """The mean and `PERCENTILES` of the values that are present. Empty if none is."""
    present = ~np.isnan(values)
    if not present.any():
        return {}
    if weights is None:
        quantiles = np.percentile(values[present], list(PERCENTILES.values()))
        mean = values[present].mean()
    else:
        quantiles = np.percentile(
            values, list(PERCENTILES.values()), weights=weights, method="inverted_cdf"
        )
        mean = np.average(values, weights=weights)
    return {"mean": float(mean)} | dict(zip(PERCENTILES, quantiles.tolist(), strict=True))
