"""What is sent before a run, unmeasured, to fill the prefix caches."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from servesim.workload.prefixes import first_uses, offsets_of, positions, ranges
from servesim.workload.requests import Ints, Labels, Prefixes, Workload
from servesim.workload.rows import taken
from servesim.workload.seeds import Stream, generator


def under_way(workload: Workload, seed: int) -> Workload:
    """The load as if it had begun earlier. What is past is left out, but is in the caches.

    Sessions that start at once are entered a quarter to three quarters of the way through. Paced
    ones are entered once nine in ten of the first could have ended, and by half of the load.
    """
    waits, sessions, starts = workload.dependencies, workload.sessions, workload.session_starts
    assert waits is not None
    assert sessions is not None
    codes, arrival_s = sessions.codes, workload.arrival_s
    limits, groups = workload.client_groups()
    classes = workload.classes.codes[starts] if workload.classes else np.zeros_like(starts)
    is_paced = (np.bincount(classes, arrival_s[starts]) > 0)[classes]
    starts_at_once = ~is_paced & (_turn(groups) < np.array([n or np.inf for n in limits])[groups])
    shares = generator(seed, Stream.WARM_START).uniform(0.25, 0.75, len(starts))
    is_past = _turn(codes) < (shares * np.bincount(codes) * starts_at_once).astype(int)[codes]
    if is_paced.any():
        ready_s = np.where(waits.counts > 0, 0, arrival_s)
        sent_s = waits.earliest_s(ready_s, waits.think_s)
        end_s = np.zeros(len(starts))
        np.maximum.at(end_s, codes, sent_s)
        span_s = workload.span_s
        entry_s = min(np.quantile((end_s - arrival_s[starts])[is_paced], 0.9), span_s / 2)
        is_past |= is_paced[codes] & (sent_s < entry_s)
        arrival_s = np.where(is_paced[codes], sent_s.clip(entry_s, span_s) - entry_s, arrival_s)
    workload = replace(workload, arrival_s=arrival_s, warm_tokens=_warm_tokens(workload, is_past))
    kept = np.flatnonzero(~is_past)
    return taken(workload, kept[np.argsort(arrival_s[kept], kind="stable")])


def _turn(groups: Ints) -> Ints:
    """How many rows of the same group come before each."""
    turns = np.empty_like(groups)
    turns[np.argsort(groups, kind="stable")] = positions(np.bincount(groups))
    return turns


def _warm_tokens(workload: Workload, is_past: NDArray[np.bool_]) -> Ints | None:
    """The leading tokens that past requests have computed, in the first prompt to use them."""
    if (prefixes := workload.prefixes) is None:
        return None
    ids, offsets, size = first_uses(workload, prefixes), prefixes.offsets, prefixes.tokens_per_id
    is_cached = np.zeros(len(ids), bool)
    is_cached[ids[np.repeat(is_past, np.diff(offsets))]] = True
    depths = np.diff(offsets_of(is_cached[ids].astype(np.int64))[offsets])
    depths = np.minimum(depths, workload.input_tokens // size)
    rows = np.flatnonzero(~is_past & (depths > 0))
    rows = rows[np.unique(ids[offsets[rows] + depths[rows] - 1], return_index=True)[1]]
    tokens = np.zeros(len(workload), np.int64) if (own := workload.warm_tokens) is None else own
    tokens = tokens.copy()
    tokens[rows] = np.maximum(tokens[rows], depths[rows] * size)
    return tokens


def warm_up(workload: Workload) -> Workload | None:
    """Its prefix ids, sessions and adapters are numbered as in `workload`."""
    if count := workload.warm_requests:
        return _first(workload, count)
    if workload.warm_tokens is None or not workload.warm_tokens.any():
        return None
    count = int(np.flatnonzero(workload.warm_tokens)[-1]) + 1
    first, tokens = _first(workload, count), workload.warm_tokens[:count]
    if prefixes := first.prefixes:
        counts = np.minimum(np.diff(prefixes.offsets), tokens // prefixes.tokens_per_id)
        ids = prefixes.ids[ranges(prefixes.offsets[:-1], counts)]
        prefixes = Prefixes(ids, offsets_of(counts), prefixes.tokens_per_id)
    # A request with nothing to warm keeps its place as an empty one, which is rejected at no cost.
    return replace(
        first,
        arrival_s=np.zeros(count),
        input_tokens=tokens,
        output_tokens=np.ones(count, np.int64),
        prefixes=prefixes,
        dependencies=None,
        images=None,
    )


def _first(workload: Workload, count: int) -> Workload:
    first = taken(workload, np.arange(count)) if count < len(workload) else workload
    sessions = workload.sessions and Labels(workload.sessions.codes[:count])
    return replace(first, sessions=sessions, timeout_s=None)
