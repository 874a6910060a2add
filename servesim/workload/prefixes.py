"""Building and slicing `Prefixes`.

An id is always the place, in the flat list, where its prefix first occurs. So two workloads with
the same sharing have the same ids, and a block is new exactly when its id is its own place.
"""

import numpy as np
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.workload.requests import Ints, Prefixes, Workload

MAX_PREFIX_IDS = 100_000_000


def check_id_count(count: int) -> None:
    if count > MAX_PREFIX_IDS:
        raise InputError(
            f"These prompts need over the limit of {MAX_PREFIX_IDS:,} prefix ids. "
            "Lower --num-requests or --turns."
        )


def tokens_per_id_for(prompts: Ints) -> int:
    """What an id hides is computed again, so ids are fine enough to hide little of a prompt."""
    return 1 << int(np.clip(np.log2(prompts.mean() / 64), 4, 9))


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


def block_contents(tokens: Ints, size: int) -> Ints:
    """For `chain`: a hash of each whole block of token ids."""
    blocks = tokens[: len(tokens) // size * size].reshape(-1, size).astype(np.uint64)
    _mix(blocks)
    blocks += np.arange(size, dtype=np.uint64)
    hashes: Ints = _mix(blocks).sum(axis=1).view(np.int64)
    return hashes


def take_prefixes(prefixes: Prefixes, rows: Ints) -> Prefixes | None:
    counts = np.diff(prefixes.offsets)[rows]
    ids = prefixes.ids[ranges(prefixes.offsets[rows], counts)]
    return numbered(ids, counts, prefixes.tokens_per_id)


def refined(prefixes: Prefixes, tokens_per_id: int) -> Prefixes:
    """The same sharing, with ids of a size that divides the present one."""
    if (parts := prefixes.tokens_per_id // tokens_per_id) == 1:
        return prefixes
    check_id_count(len(prefixes.ids) * parts)
    ids = prefixes.ids[:, None] * parts + np.arange(parts)
    return Prefixes(ids.ravel(), prefixes.offsets * parts, tokens_per_id)


def first_uses(workload: Workload, prefixes: Prefixes) -> Ints:
    """For each id, the place at which it first occurs with the same adapter."""
    ids = prefixes.ids
    if adapters := workload.adapters:
        ids = ids * (len(adapters.names) + 1) + np.repeat(adapters.codes, np.diff(prefixes.offsets))
    return _first_places(ids)


def reusable_tokens(workload: Workload) -> Ints:
    """Tokens of each prompt that an earlier request has computed, if nothing is ever evicted."""
    if (prefixes := workload.prefixes) is None:
        return np.zeros(len(workload), np.int64)
    is_seen = first_uses(workload, prefixes) != np.arange(len(prefixes.ids))
    seen = offsets_of(is_seen.astype(np.int64))
    whole_blocks = workload.input_tokens // prefixes.tokens_per_id
    return np.minimum(np.diff(seen[prefixes.offsets]), whole_blocks) * prefixes.tokens_per_id


def _first_places(values: NDArray[np.integer]) -> Ints:
    """For each value, the index at which it first occurs."""
    if len(values) and values.min() >= 0 and (end := int(values.max()) + 1) <= 4 * len(values):
        first: Ints = np.full(end, len(values))  # A table takes half a sort's time and memory.
        np.minimum.at(first, values, np.arange(len(values)))
        return first.take(values)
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
