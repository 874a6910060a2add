"""Latencies and their statistics, as `vllm bench serve` defines them."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from servesim.engine.cost import PS_PER_MS
from servesim.engine.records import Rows
from servesim.results.batches import slices
from servesim.workload.requests import Floats, Ints

PERCENTILES = {"median": 50, "p90": 90, "p99": 99}
STATISTICS = ("mean", *PERCENTILES)


@dataclass(frozen=True, eq=False)
class Latencies:
    """One value for each request. NaN unless it completed, and for the TPOT of a single token."""

    ttft_ms: Floats
    tpot_ms: Floats
    e2e_ms: Floats

    @classmethod
    def of(cls, requests: Rows, output_tokens: Ints) -> "Latencies":
        ttft_ms, tpot_ms, e2e_ms = np.empty((3, len(requests)))
        for some in slices(len(requests)):
            rows, outputs = requests[some], output_tokens[some]
            served = np.where(rows["rejection"] == 0, 1 / PS_PER_MS, np.nan)
            gaps = np.where(outputs > 1, outputs - 1, np.nan)
            sent, first, finish = (rows[f"{at}_ps"] for at in ("sent", "first_token", "finish"))
            ttft_ms[some] = (first - sent) * served
            tpot_ms[some] = (finish - first) * served / gaps
            e2e_ms[some] = (finish - sent) * served
        return cls(ttft_ms, tpot_ms, e2e_ms)

    def within(self, ttft_ms: Floats | float, tpot_ms: Floats | float) -> NDArray[np.bool_]:
        """Whether each request completed within both limits. One token alone has no TPOT."""
        return (self.ttft_ms <= ttft_ms) & ~(self.tpot_ms > tpot_ms)


def statistics(values: Floats, weights: Floats | Ints | None = None) -> dict[str, float]:
    """The mean and `PERCENTILES` of the values that are present. Empty if none is."""
    present = ~np.isnan(values)
    if not present.any():
        return {}
    if weights is None:
        values = values[present]
        mean = values.mean()
        quantiles = np.percentile(values, list(PERCENTILES.values()), overwrite_input=True)
    else:
        quantiles = np.percentile(
            values, list(PERCENTILES.values()), weights=weights, method="inverted_cdf"
        )
        mean = np.average(values, weights=weights)
    return {"mean": float(mean)} | dict(zip(PERCENTILES, quantiles.tolist(), strict=True))


def latency_figures(name: str, found: dict[str, float]) -> dict[str, float | None]:
    """`statistics` under keys such as `p99_ttft_ms`. None where there are none."""
    return {f"{statistic}_{name}": found.get(statistic) for statistic in STATISTICS}


def ttft_split_ms(requests: Rows, among: NDArray[np.bool_]) -> dict[str, float]:
    """The parts of some requests' mean time until a first token or a failure. Empty for none.

    `transfer` lasts from the end of the prefill until the decode pool gives the first token.
    """
    marks = ("sent_ps", "seen_ps", "scheduled_ps", "prefilled_ps", "first_token_ps")
    if not among.any():
        return {}
    total_ps = np.zeros(4)
    for some in slices(len(requests)):
        rows = requests[some]
        total_ps += [
            (rows[end] - rows[start]) * 1.0 @ among[some] for start, end in pairwise(marks)
        ]
    mean_ps = total_ps / among.sum()
    parts = ("front_end", "queue", "prefill", "transfer")
    return dict(zip(parts, (mean_ps / PS_PER_MS).tolist(), strict=True))
