"""What a live vLLM or SGLang served between two saved scrapes of its /metrics."""

import re
from collections import defaultdict
from dataclasses import dataclass
from math import inf, isfinite
from pathlib import Path

import numpy as np
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from servesim.errors import InputError
from servesim.files.streams import read_text
from servesim.workload.histogram import Histogram

MAX_SCRAPE_BYTES = 64 * 2**20

_LATENCIES = {
    "ttft": ("time_to_first_token_seconds",),
    "tpot": ("request_time_per_output_token_seconds",),
    # The second name is that of older releases, in which it also counts each gap.
    "itl": ("inter_token_latency_seconds", "time_per_output_token_seconds"),
    "e2el": ("e2e_request_latency_seconds",),
}


@dataclass(frozen=True)
class _Names:
    """An engine's own names, without their prefix."""

    engine: str
    prompts: str
    outputs: str
    hits: tuple[str, ...]
    """Counters of the prompt tokens that were found in a cache, which add up."""
    queries: str


_ENGINES = {
    "vllm": _Names(
        "vLLM",
        "request_prompt_tokens",
        "request_generation_tokens",
        ("prefix_cache_hits_total", "external_prefix_cache_hits_total"),
        "prefix_cache_queries_total",
    ),
    "sglang": _Names(
        "SGLang",
        "prompt_tokens_histogram",
        "generation_tokens_histogram",
        ("cached_tokens_total",),
        "prompt_tokens_total",
    ),
}
# Some collectors turn the colon into an underscore.
_OWN_SAMPLE = re.compile(rf"\s*({'|'.join(_ENGINES)})[:_](\w+)")
_SIMULATED_CLOCK = "servesim:simulated_seconds_total"  # That of `servesim serve`, at any speed.
_USED = {
    *("num_requests_total", "prompt_tokens_total", "generation_tokens_total"),
    *(name for spellings in _LATENCIES.values() for name in spellings),
    *(
        name
        for own in _ENGINES.values()
        for name in (own.prompts, own.outputs, own.queries, *own.hits)
    ),
}


@dataclass(frozen=True)
class Served:
    engine: str
    interval_s: float
    prompts: Histogram
    outputs: Histogram
    """Of lengths in tokens. A server that keeps no histogram of them has a single bucket."""
    hit_rate: float
    """The share of prompt tokens that were found in a cache."""
    latencies: dict[str, Histogram]


@dataclass(frozen=True)
class _Scrape:
    prefix: str
    time_s: float | None
    counters: dict[str, dict[float, float]]
    """By name, and then by a bucket's bound, summed over all other labels. Others have `inf`."""


def read_scrapes(before: Path, after: Path, interval_s: float | None) -> Served:
    """`interval_s` stands in for the samples' timestamps."""
    first, last = _read(before), _read(after)
    if first.prefix != last.prefix:
        raise InputError(f"{before} and {after} are scrapes of different engines.")
    names, gains = _ENGINES[last.prefix], _Gains(first, last, f"from {before} to {after}")
    prompts = gains.histogram(names.prompts) or gains.mean_only("prompt_tokens_total")
    outputs = gains.histogram(names.outputs) or gains.mean_only("generation_tokens_total")
    if not (prompts and outputs):
        raise InputError(
            f"No request with known lengths ended between {before} and {after}. "
            "Scrape further apart, and keep every line."
        )
    if interval_s is None:
        if first.time_s is None or last.time_s is None or last.time_s <= first.time_s:
            raise InputError(
                f"{before} and {after} do not tell how far apart they were taken. "
                "Give --scrape-interval-s."
            )
        interval_s = last.time_s - first.time_s
    queries, hits = gains.counter(names.queries), sum(map(gains.counter, names.hits))
    latencies = {
        key: histogram
        for key, spellings in _LATENCIES.items()
        if (histogram := next(filter(None, map(gains.histogram, spellings)), None))
    }
    hit_rate = min(hits / queries, 1) if queries else 0
    return Served(names.engine, interval_s, prompts, outputs, hit_rate, latencies)


@dataclass(frozen=True)
class _Gains:
    """What the counters gained. One that the first scrape lacks was 0."""

    first: _Scrape
    last: _Scrape
    between: str

    def counter(self, name: str, bound: float = inf) -> float:
        before, after = (s.counters.get(name, {}).get(bound, 0) for s in (self.first, self.last))
        if after < before:
            raise InputError(
                f"{self.last.prefix}:{name} falls {self.between}. Give the earlier scrape first, "
                "and two between which the server did not restart."
            )
        return after - before

    def histogram(self, name: str) -> Histogram | None:
        """None if it counted nothing."""
        total, bounds = self.counter(f"{name}_sum"), self.last.counters.get(f"{name}_bucket", {})
        cumulative = np.array([self.counter(f"{name}_bucket", bound) for bound in sorted(bounds)])
        if not cumulative.any():
            return None
        is_whole = inf in bounds and f"{name}_sum" in self.last.counters
        if not is_whole or (np.diff(cumulative) < 0).any():
            raise InputError(
                f"The histogram {self.last.prefix}:{name} does not add up {self.between}. "
                "Save each scrape whole, from the same server."
            )
        return Histogram(np.array(sorted(bounds)), cumulative, total)

    def mean_only(self, tokens: str) -> Histogram | None:
        """SGLang before 1.0 keeps no histogram of lengths unless asked to."""
        requests, total = self.counter("num_requests_total"), self.counter(tokens)
        if not (requests and total):
            return None
        return Histogram(np.array([inf]), np.array([requests]), total)


def _read(path: Path) -> _Scrape:
    counters: dict[str, dict[float, float]] = defaultdict(lambda: defaultdict(float))
    prefixes, times_s, seen, clock_s = set(), [], set(), None
    # Line by line, so that an error has its line, and headers that curl saved are passed over.
    for number, line in enumerate(read_text(path.expanduser(), MAX_SCRAPE_BYTES).split("\n"), 1):
        if line.startswith(_SIMULATED_CLOCK):
            clock_s = _sample(line, f"{path}, line {number}")[0].value
        if not (match := _OWN_SAMPLE.match(line)):
            continue
        prefixes.add(match[1])
        if re.sub("_(bucket|sum)$", "", name := match[2]) not in _USED:
            continue
        sample, bound = _sample(line, f"{path}, line {number}")
        series = (name, *sorted(sample.labels.items()))
        if series in seen:
            raise InputError(f"{path}, line {number} repeats a series. Save one scrape to a file.")
        seen.add(series)
        counters[name][bound] += sample.value
        if sample.timestamp is not None:
            times_s.append(float(sample.timestamp))
    if len(prefixes) != 1:
        raise InputError(
            f"{path} is not a scrape of one vLLM or SGLang server. Save the text of its /metrics, "
            "which SGLang has with --enable-metrics."
        )
    time_s = max(times_s, default=None) if clock_s is None else clock_s
    return _Scrape(prefixes.pop(), time_s, dict(counters))


def _sample(line: str, where: str) -> tuple[Sample, float]:
    """With its bucket's bound."""
    try:
        [family] = text_string_to_metric_families(line.strip())
        [sample] = family.samples
        bound = float(sample.labels.get("le", inf))
        if isfinite(sample.value) and bound >= 0:
            return sample, bound
    except (ValueError, IndexError):
        pass
    raise InputError(f"{where} is not a count in Prometheus's text format.")
