"""Making a workload from the rows of others: some of them, several passes, or several loads."""

from collections.abc import Sequence
from dataclasses import replace
from math import gcd
from typing import Any

import numpy as np

from servesim.workload.prefixes import numbered, offsets_of, refined, take_prefixes
from servesim.workload.requests import (
    Dependencies,
    Images,
    Ints,
    Labels,
    Prefixes,
    Workload,
    renumbered,
)

# The columns of plain numbers, and what stands in them for a load that leaves one out.
_PLAIN_COLUMNS = {
    "input_tokens": 0,
    "output_tokens": 0,
    "priorities": 0,
    "timeout_s": np.inf,
    "warm_tokens": 0,
}


def taken(whole: Workload, rows: Ints) -> Workload:
    """These requests, in this order, from time 0. None waits for a request that is left out."""
    return replace(
        whole,
        **_own_columns(whole, rows),
        arrival_s=whole.arrival_s[rows] - whole.arrival_s[rows[0]],
        prefixes=whole.prefixes and take_prefixes(whole.prefixes, rows),
        dependencies=whole.dependencies and _take_dependencies(whole.dependencies, rows),
        sessions=whole.sessions and _take_sessions(whole.sessions, rows),
    )


def looped(workload: Workload, repeats: int) -> Workload:
    """Repeats share no prefix, since sending the same prompts again would give only cache hits."""
    if repeats == 1:
        return workload
    rate = workload.request_rate or np.inf  # Requests that have no times get none.
    count, repeat = len(workload), np.arange(repeats)[:, None]
    # The recorded time of a turn that follows the last opener must not reach into the next pass.
    arrival_s = np.minimum(workload.arrival_s, workload.span_s)
    if prefixes := workload.prefixes:
        ids, counts = prefixes.ids + repeat * len(prefixes.ids), np.diff(prefixes.offsets)
        prefixes = numbered(ids.ravel(), np.tile(counts, repeats), prefixes.tokens_per_id)
    if waits := workload.dependencies:
        children, parents = waits.children + repeat * count, waits.parents + repeat * count
        waits = Dependencies.of(children.ravel(), parents.ravel(), np.tile(waits.think_s, repeats))
    if sessions := workload.sessions:
        codes = sessions.codes + repeat * (sessions.codes.max() + 1)
        again = (name and f"{name}#{n + 1}" for n in range(1, repeats) for name in sessions.names)
        sessions = Labels(codes.ravel(), (*sessions.names, *again) if sessions.names else ())
    return replace(
        workload,
        **_own_columns(workload, np.tile(np.arange(count), repeats)),
        arrival_s=(arrival_s + repeat * count / rate).ravel(),
        prefixes=prefixes,
        dependencies=waits,
        sessions=sessions,
    )


def joined(parts: Sequence[Workload]) -> Workload:
    """The rows of one load after those of another, not yet in time order. They share no prefix.

    Their clients and classes are left to the caller.
    """
    columns = {
        name: _filled(parts, [getattr(part, name) for part in parts], blank)
        for name, blank in _PLAIN_COLUMNS.items()
    }
    images = None
    if any(part.images for part in parts):
        each = [part.images or np.zeros((len(Images._fields), len(part)), int) for part in parts]
        images = Images(*np.concatenate(each, axis=1))
    return Workload(
        np.concatenate([part.arrival_s for part in parts]),
        **columns,
        prefixes=_joined_prefixes(parts),
        dependencies=_joined_dependencies(parts),
        images=images,
        sessions=_joined_sessions(parts),
        adapters=_joined_adapters(parts),
    )


def _filled(parts: Sequence[Workload], columns: Sequence[Any], blank: float) -> Any:
    """One column from each part's, where that may be None. None if all are."""
    if all(column is None for column in columns):
        return None
    pairs = zip(parts, columns, strict=True)
    return np.concatenate([np.full(len(part), blank) if c is None else c for part, c in pairs])


def _joined_prefixes(parts: Sequence[Workload]) -> Prefixes | None:
    if not (size := gcd(*(part.prefixes.tokens_per_id for part in parts if part.prefixes))):
        return None
    each = [part.prefixes and refined(part.prefixes, size) for part in parts]
    counts = _filled(parts, [own and np.diff(own.offsets) for own in each], 0)
    ids, start = np.empty(counts.sum(), np.int64), 0
    for own in filter(None, each):
        ids[start : start + len(own.ids)] = own.ids + start
        start += len(own.ids)
    return Prefixes(ids, offsets_of(counts), size)


def _joined_dependencies(parts: Sequence[Workload]) -> Dependencies | None:
    each = [part.dependencies for part in parts]
    if not any(each):
        return None
    starts = offsets_of(np.array([len(part) for part in parts]))
    parents = [own.parents + start for own, start in zip(each, starts, strict=False) if own]
    counts = _filled(parts, [own and own.counts for own in each], 0)
    think_s = _filled(parts, [own and own.think_s for own in each], 0.0)
    return Dependencies(np.concatenate(parents), offsets_of(counts), think_s)


def _joined_sessions(parts: Sequence[Workload]) -> Labels | None:
    if not any(part.sessions for part in parts):
        return None
    each = [part.sessions or Labels(np.arange(len(part))) for part in parts]
    counts = np.array([own.codes.max() + 1 for own in each])
    codes = [own.codes + start for own, start in zip(each, offsets_of(counts), strict=False)]
    names: list[str] = []
    if any(own.names for own in each):
        for own, count in zip(each, counts.tolist(), strict=True):
            names += own.names or [""] * count
    return Labels(np.concatenate(codes), tuple(names))


def _joined_adapters(parts: Sequence[Workload]) -> Labels | None:
    """Adapters of the same name are the same."""
    code_of: dict[str, int] = {}

    def recoded(own: Labels) -> Any:
        codes = [code_of.setdefault(name, len(code_of)) for name in own.names]
        return np.array([*codes, -1])[own.codes]

    codes = _filled(parts, [part.adapters and recoded(part.adapters) for part in parts], -1)
    return None if codes is None else Labels(codes, tuple(code_of))


def _own_columns(whole: Workload, rows: Ints) -> dict[str, Any]:
    """The columns in which no request refers to another."""
    columns = {name: getattr(whole, name) for name in _PLAIN_COLUMNS}
    classes, adapters = whole.classes, whole.adapters
    return {name: values[rows] for name, values in columns.items() if values is not None} | {
        "images": whole.images and whole.images.take(rows),
        "classes": classes and replace(classes, codes=classes.codes[rows]),
        "adapters": adapters and replace(adapters, codes=adapters.codes[rows]),
    }


def _take_dependencies(waits: Dependencies, rows: Ints) -> Dependencies | None:
    new_place = np.full(len(waits.think_s), -1)
    new_place[rows] = np.arange(len(rows))
    children, parents = new_place[waits.children], new_place[waits.parents]
    kept = (children >= 0) & (parents >= 0)
    return Dependencies.of(children[kept], parents[kept], waits.think_s[rows])


def _take_sessions(sessions: Labels, rows: Ints) -> Labels | None:
    codes, starts = renumbered(sessions.codes[rows])
    kept = sessions.codes[rows[starts]].tolist() if sessions.names else ()
    names = tuple(sessions.names[code] for code in kept)
    return Labels(codes, names) if len(starts) < len(rows) else None
