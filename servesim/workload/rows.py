"""Making a workload from the rows of others: some of them, several passes, or several loads."""

from dataclasses import replace
from typing import Any

import numpy as np

from servesim.workload.prefixes import numbered, take_prefixes
from servesim.workload.requests import Dependencies, Ints, Labels, Workload, renumbered

_PLAIN_COLUMNS = ("input_tokens", "output_tokens", "priorities", "timeout_s", "warm_tokens")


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
        arrival_s=(workload.arrival_s + repeat * count / rate).ravel(),
        prefixes=prefixes,
        dependencies=waits,
        sessions=sessions,
    )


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
    return Labels(codes, names) if len(starts) < len(rows) or any(names) else None
