"""Requests like those that a live server's metrics count."""

from bisect import bisect_left
from pathlib import Path

import numpy as np

from servesim.errors import InputError
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import Traffic
from servesim.workload.arrivals import at_rate
from servesim.workload.histogram import Histogram
from servesim.workload.prefixes import check_id_count, offsets_of, positions, tokens_per_id_for
from servesim.workload.requests import Ints, Prefixes, Workload
from servesim.workload.scrapes import read_scrapes
from servesim.workload.seeds import Stream, generator
from servesim.workload.trace import Trace

MAX_DEFAULT_REQUESTS = 100_000


def scraped_load(scrapes: tuple[Path, Path], traffic: Traffic) -> Trace:
    """As many requests as were served, at their mean rate."""
    served = read_scrapes(*scrapes, traffic.scrape_interval_s)
    rate = served.prompts.count / served.interval_s
    count = traffic.size(rate)[0] or min(max(round(served.prompts.count), 2), MAX_DEFAULT_REQUESTS)
    random = generator(traffic.seed, Stream.SCRAPED_LENGTHS)
    prompts = random.permutation(_lengths(served.prompts, count))
    outputs = random.permutation(_lengths(served.outputs, count))
    prefixes = _prefixes(prompts, served.hit_rate)
    workload = Workload(np.zeros(count), prompts, outputs, prefixes=prefixes)
    workload = at_rate(workload, rate, traffic.burstiness, traffic.seed)
    return Trace(workload, f"{served.engine} metrics", scraped=served.latencies)


def _lengths(histogram: Histogram, count: int) -> Ints:
    """Each bucket gets its share. Within all, lengths lean to the side that gives the true mean."""
    if histogram.mean > MAX_TOKENS:
        raise InputError(f"The scraped lengths are over the limit of {MAX_TOKENS:,} tokens.")
    if len(histogram.bounds) == 1:
        return np.full(count, max(round(histogram.mean), 1))
    below = np.append(0, histogram.cumulative)
    ranks = (np.arange(count) + 0.5) / count * histogram.count
    bucket = np.searchsorted(histogram.cumulative, ranks)
    within = (ranks - below[bucket]) / np.diff(below)[bucket]
    highs = np.floor(histogram.bounds).clip(1, MAX_TOKENS)
    # The last bucket ends at the context limit, which is taken to be a power of two.
    highs[-1] = 2 ** np.ceil(np.log2(highs[-2] + 1))
    while highs[bucket].mean() < histogram.mean and bucket[-1] == len(highs) - 1:
        highs[-1] *= 2
    low, high = np.minimum(np.append(1, highs[:-1] + 1), highs)[bucket], highs[bucket]

    def leaning(power: float) -> Ints:
        lengths: Ints = np.rint(low * (high / low) ** within**power).astype(np.int64)
        return lengths.clip(1, MAX_TOKENS)

    powers = np.geomspace(1e6, 1e-6, 2**16)
    return leaning(
        powers[bisect_left(powers[:-1], histogram.mean, key=lambda p: leaning(p).mean())]
    )


def _prefixes(prompts: Ints, hit_rate: float) -> Prefixes | None:
    """Every prompt begins with the same share of one text, which gives this rate of hits."""
    size = tokens_per_id_for(prompts)
    most = (prompts - 1) // size  # An engine computes at least the last token.
    # Rounding each in its own way lets equal prompts reach a rate between two whole blocks.
    rounding = np.arange(len(prompts)) * 0.618 % 1

    def counts_at(share: float) -> Ints:
        counts: Ints = np.minimum(share * prompts / size + rounding, most).astype(np.int64)
        return counts

    def hit_tokens(share: float) -> int:
        counts = counts_at(share)
        return int(counts.sum() - counts.max()) * size  # Each block is missed once.

    shares, wanted_tokens = np.linspace(0, 1, 2**12), hit_rate * int(prompts.sum())
    counts = counts_at(shares[bisect_left(shares[:-1], wanted_tokens, key=hit_tokens)])
    check_id_count(int(counts.sum()))
    if not counts.any():
        return None
    # As `numbered` would name them: by the place where each depth first occurs.
    depths, offsets = positions(counts), offsets_of(counts)
    first_rows = np.searchsorted(np.maximum.accumulate(counts), np.arange(counts.max()), "right")
    return Prefixes(offsets[first_rows][depths] + depths, offsets, size)
