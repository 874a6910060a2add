"""Reading the columns by which a trace groups its rows into sessions, and makes them wait."""

from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter

import numpy as np
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.columns import InputTable, matches
from servesim.options.traffic import MAX_SPAN_S
from servesim.workload.cells import check_ids, places_in, read_labels, split_words
from servesim.workload.requests import (
    Dependencies,
    Floats,
    Ints,
    Labels,
    Workload,
    connected,
    previous_in_group,
)
from servesim.workload.rows import taken

_SESSION_COLUMNS = ("chat", "session_id", "session", "conversation_id")
# A row's pause is the sum of these, each with its parts to a second.
_PAUSE_COLUMNS = {"think_s": 1, "delay": 1e3, "delay_ms": 1e3, "tool_wait_ms": 1e3}


@dataclass(frozen=True, eq=False)
class _Links:
    """`children[i]` waits for `parents[i]`. Both are rows of the file."""

    children: Ints
    parents: Ints


def timed_rows(table: InputTable, times: str) -> Ints | None:
    """The rows that have a time, if rows that wait for others leave theirs blank."""
    if not (table.find(_SESSION_COLUMNS) or "wait_for" in table):
        return None
    is_blank = matches(table.strings(times, optional=True), "^$")
    return np.flatnonzero(~is_blank) if is_blank.any() and not is_blank.all() else None


def with_sessions(workload: Workload, table: InputTable, times: str | None) -> Workload:
    """The file's requests, each after, and no earlier than, those that it waits for.

    A row without a time comes with an `arrival_s` of minus infinity.
    """
    column = table.find(_SESSION_COLUMNS)
    if not (column or "wait_for" in table):
        if "think_s" in table:
            raise table.missing("chat")
        return workload
    labels = read_labels(table, column or "chat")
    # A row without a label is a session of its own.
    groups = np.where(labels.codes < 0, -1 - np.arange(len(table)), labels.codes)
    pauses_s = _pauses_s(table)
    if "wait_for" in table:
        links = _named_links(table)
    else:
        has_pause = ~np.isnan(pauses_s) | ("think_s" in table or times is None)
        links = _turns(groups, workload.arrival_s, has_pause)
    waits = Dependencies.of(links.children, links.parents, np.nan_to_num(pauses_s))
    if times:
        is_untimed = np.isinf(workload.arrival_s)
        is_untimed[links.children] = False
        table.check(times, is_untimed, "is blank in a row that waits for no other. Fill it in")
    sessions = _sessions(labels, groups, links)
    workload = replace(workload, dependencies=waits, sessions=sessions)
    places = np.argsort(np.argsort(workload.arrival_s, kind="stable"))
    if (places[links.parents] < places[links.children]).all():
        return workload  # In order of time, every request comes after those that it waits for.
    if (links.parents >= links.children).any():
        workload = taken(workload, _parents_first(table, links))
    assert workload.dependencies is not None
    arrival_s = workload.dependencies.earliest_s(workload.arrival_s, np.zeros(len(workload)))
    return replace(workload, arrival_s=arrival_s - arrival_s.min())


def _pauses_s(table: InputTable) -> Floats:
    """NaN for a row that gives none."""
    columns = np.full((len(_PAUSE_COLUMNS), len(table)), np.nan)
    for place, (name, per_second) in enumerate(_PAUSE_COLUMNS.items()):
        if name in table:
            values = table.floats(name, blank=np.nan, low=0, high=MAX_SPAN_S * per_second)
            columns[place] = values / per_second
    return np.where(np.isnan(columns).all(axis=0), np.nan, np.nansum(columns, axis=0))


def _turns(groups: Ints, arrival_s: Floats, has_pause: NDArray[np.bool_]) -> _Links:
    """A row follows the one before it in its session, unless it has a time and no pause."""
    is_untimed = np.isinf(arrival_s)
    order = np.arange(len(groups)) if is_untimed.any() else np.argsort(arrival_s, kind="stable")
    previous = previous_in_group(groups[order])
    follows = (previous >= 0) & (has_pause | is_untimed)[order]
    return _Links(order[follows], order[previous[follows]])


def _named_links(table: InputTable) -> _Links:
    wanted, counts = split_words(table, "wait_for")
    children = np.repeat(np.arange(len(table)), counts)
    if not len(children):
        return _Links(children, children)
    if "request_id" not in table:
        raise table.missing("request_id", "wait_for names rows by it.")
    ids = table.strings("request_id", optional=True)
    check_ids(table, "request_id", ids)
    known = ids.combine_chunks()
    is_repeat = places_in(known, ids) != np.arange(len(table))
    table.check("request_id", is_repeat & ~matches(ids, "^$"), "is the id of an earlier row too")
    parents = places_in(known, wanted)
    if (parents < 0).any():
        place = int(parents.argmin())
        raise InputError(
            f"{table.where(children[place])} waits for {str(wanted[place])!r:.60}, "
            "which is the request_id of no row."
        )
    return _Links(children, parents)


def _sessions(labels: Labels, groups: Ints, links: _Links) -> Labels | None:
    """Rows are in one session if they have one label, or one waits for the other."""
    previous = previous_in_group(groups)
    later = np.flatnonzero(previous >= 0)
    firsts, seconds = np.append(links.children, later), np.append(links.parents, previous[later])
    if not len(firsts):
        return None
    codes = connected(len(groups), firsts, seconds)
    starts = np.unique(codes, return_index=True)[1]
    known = (*labels.names, "")
    names = tuple(known[code] for code in labels.codes[starts].tolist())
    are_numbers = all(name == str(code) for code, name in enumerate(names))
    return Labels(codes, names if any(names) and not are_numbers else ())


def _parents_first(table: InputTable, links: _Links) -> Ints:
    sorter: TopologicalSorter[int] = TopologicalSorter(dict.fromkeys(range(len(table)), ()))
    for child, parent in zip(links.children.tolist(), links.parents.tolist(), strict=True):
        sorter.add(child, parent)
    try:
        return np.array([*sorter.static_order()])
    except CycleError as error:
        rows = error.args[1][::-1]
    ids = [table.cell(row, "request_id")[:40] for row in rows[:8]]
    if len(rows) > len(ids):
        ids.append("…")
    raise InputError(
        f"{table.where(rows[0])} is in a cycle, so it could never be sent: "
        f"{' waits for '.join(ids)}."
    )
