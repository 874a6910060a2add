"""Building and slicing `Prefixes`.

An id is always the place, in the flat list, where its prefix first occurs. So two workloads with
the same sharing have the same ids, and a block is new exactly when its id is its own place.
"""

import numpy as np
from numpy.typing import NDArray

from servesim.workload.requests import Ints, Prefixes, Workload


def offsets_of(counts: Ints) -> Ints:
    return np.concatenate([[0], np.cumsum(counts)])


def positions(counts: Ints) -> Ints:
    """0, 1, 2… counted afresh within each of consecutive groups of these sizes."""
    return ranges(np.zeros_like(counts), counts)


def ranges(starts: Ints, counts: Ints) -> Ints:
    """For each start, that many integers from it on, all in one array."""
    values = np.repeat(starts - offsets_of(counts)[:-1], counts)
    values += np.arange(len(values))
    return values


def numbered(labels: NDArray[np.integer], counts: Ints, tokens_per_id: int) -> Prefixes | None:
    """Prefixes from any labels that are equal where prefixes are. None if there are no labels."""
    if len(labels) == 0:
        return None
    return Prefixes(_first_places(labels), offsets_of(counts), tokens_per_id)


def chain(contents: Ints, counts: Ints, tokens_per_id: int) -> Prefixes | None:
    """Prefixes from ids that name one block's content only: [1, 2] and [4, 2] share nothing.

    As in the engines, a hash of all blocks so far stands for a prefix. It has 64 bits, so the
    chance of any collision among 20 million ids is one in 100,000.
    """
    hashes = np.zeros(len(contents) + 1, np.uint64)
    hashes[1:] = _mix(contents.astype(np.uint64)) + positions(counts).view(np.uint64)
    np.cumsum(_mix(hashes), out=hashes)
    hashes = hashes[1:] - np.repeat(hashes[offsets_of(counts)[:-1]], counts)
    return numbered(hashes, counts, tokens_per_id)


def take_prefixes(prefixes: Prefixes, rows: Ints) -> Prefixes | None:
    counts = np.diff(prefixes.offsets)[rows]
    ids = prefixes.ids[ranges(prefixes.offsets[rows], counts)]
    return numbered(ids, counts, prefixes.tokens_per_id)


def reusable_tokens(workload: Workload) -> Ints:
    """Tokens of each prompt that an earlier request has computed, if nothing is ever evicted."""
    if (prefixes := workload.prefixes) is None:
        return np.zeros(len(workload), np.int64)
    seen = offsets_of(
        (_first_places(prefixes.ids) != np.arange(len(prefixes.ids))).astype(np.int64)
    )
    whole_blocks = workload.input_tokens // prefixes.tokens_per_id
    return np.minimum(np.diff(seen[prefixes.offsets]), whole_blocks) * prefixes.tokens_per_id


def _first_places(values: NDArray[np.integer]) -> Ints:
    """For each value, the index at which it first occurs."""
    order = np.argsort(values)
    ordered = values[order]
    starts = np.flatnonzero(np.concatenate([[True], ordered[1:] != ordered[:-1]]))
    places = np.empty(len(values), np.int64)
    places[order] = np.repeat(
        np.minimum.reduceat(order, starts), np.diff(starts, append=len(order))
    )
    return places


def _mix(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's scrambling, one to one on 64 bits. It overwrites `words`."""
    words += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        words ^= words >> np.uint64(shift)
        words *= np.uint64(factor)
    return words
