"""One benchmark run as its result file records it, whichever client wrote the file."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS
from servesim.workload.arrivals import at_rate
from servesim.workload.requests import Floats, Ints, Workload
from servesim.workload.trace import Trace

MAX_RUNS = 200
MAX_REQUESTS = 2_000_000
"""Over all the runs of a fit."""
MAX_FAILED_SHARE = 0.05
_STEADY = 1e9
"""The shape of a gamma distribution that hardly varies."""


@dataclass(frozen=True)
class BenchRun:
    name: str
    workload: Workload
    latencies_ms: Mapping[str, float | None]
    """By the keys of `RunResult.metrics`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The options of `Benchmarked` that the file states. None states that there was no such."""
    likely: Mapping[str, Any] = field(default_factory=dict)
    """Those that it only suggests, so that a flag may differ."""
    observed: Mapping[str, tuple[Any, str]] = field(default_factory=dict)
    """The one value that each of these may have if a flag gives it, and the evidence."""
    required: Mapping[str, str] = field(default_factory=dict)
    """Those whose default the file shows to be wrong, each with the reason."""
    served_model: str | None = None
    """The server's own name for its model."""
    formats: tuple[str, ...] | None = None
    """Those that its weights may have. Empty for the checkpoint's own, and None if unknown."""
    acceptance_length: float | None = None
    """The tokens that a speculative step gave a request, on average."""
    ids: frozenset[Hashable] = frozenset()
    """Two files that share one of these record the same run."""
    is_case: bool = False
    """A row of a CSV, whose rounded latencies may equal those of another run."""
    has_requests: bool = False
    """Whether `workload` was recorded, and not rebuilt from a summary."""
    uses_length_spread: bool = False
    starts_s: Floats | None = None
    """When each request was sent, where the file does not state its load."""
    unusable: str = ""
    """Why it cannot be fitted without a record of its requests. It follows the run's name."""
    notes: tuple[str, ...] = ()
    """What had to be assumed or left out."""


def check_size(runs: int, requests: int) -> None:
    for count, limit, what in ((runs, MAX_RUNS, "runs"), (requests, MAX_REQUESTS, "requests")):
        if count > limit:
            raise InputError(
                f"The results are over a fit's limit of {limit:,} {what}. "
                "Give a few runs, spread over the load."
            )


def check_served(name: str, served: int, sent: int) -> tuple[str, ...]:
    """Refuse a run with more than a few failures. For those few, return a note."""
    lost = f"{sent - served:,} of its {sent:,} requests failed or returned no tokens"
    if not served or sent - served > MAX_FAILED_SHARE * sent:
        raise InputError(f"{name} is a failed run: {lost}. Run the benchmark again.")
    return (f"{lost}, and are left out",) if served < sent else ()


def of_trace(name: str, trace: Trace) -> BenchRun:
    """From a record of each request."""
    served = np.flatnonzero(trace.workload.output_tokens)
    notes = check_served(name, len(served), len(trace.workload))
    trace = trace.take(served).in_time_order()
    assert trace.measured
    seconds = dict(zip(("ttft", "tpot", "e2el"), vars(trace.measured).values(), strict=True))
    latencies_ms = {
        f"mean_{latency}_ms": float(np.nanmean(values)) * 1e3
        for latency, values in seconds.items()
        if not np.isnan(values).all()
    }
    if "mean_ttft_ms" in latencies_ms:
        latencies_ms["p99_ttft_ms"] = float(np.nanquantile(seconds["ttft"], 0.99)) * 1e3
    return BenchRun(name, trace.workload, latencies_ms, has_requests=True, notes=notes)


@dataclass(frozen=True)
class Lengths:
    """A summary gives only the total. `variation` is the standard deviation over the mean."""

    total: float
    variation: float = 0
    uniform: bool = False
    """Or else they have a gamma distribution's long tail."""

    @classmethod
    def within(cls, total: float, spread: float) -> "Lengths":
        return cls(total, spread / np.sqrt(3), uniform=True)

    @classmethod
    def around(cls, mean: float, deviation: float, count: int) -> "Lengths":
        return cls(mean * count, deviation / mean)

    def draw(self, count: int, random: np.random.Generator) -> Ints:
        shares: Floats = (
            1 + np.sqrt(3) * self.variation * random.uniform(-1, 1, count)
            if self.uniform
            else random.gamma(max(self.variation, 1 / _STEADY) ** -2, size=count)
        )
        ends = np.rint(shares.cumsum() * (self.total / shares.sum()))
        lengths: Ints = np.diff(ends, prepend=0).clip(1, MAX_TOKENS).astype(np.int64)
        return lengths


def rebuilt(
    count: int,
    inputs: Lengths,
    outputs: Lengths,
    concurrency: int | None,
    rate: float,
    burstiness: float = 1,
) -> Workload:
    """Requests like those behind a summary, with the same totals."""
    check_size(1, count)
    random = np.random.default_rng(0)
    lengths = inputs.draw(count, random), outputs.draw(count, random)
    workload = Workload(np.zeros(count), *lengths, concurrency)
    return workload if np.isinf(rate) else at_rate(workload, rate, min(burstiness, _STEADY))
