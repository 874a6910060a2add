"""Weka's agent sessions, also called AgentX: a session's calls, and those of its sub-agents."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Discriminator, Field, Tag

from servesim.errors import InputError
from servesim.files.documents import Excerpt, validated
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import MAX_SPAN_S
from servesim.workload.prefixes import chain
from servesim.workload.requests import Dependencies, Ints, Labels, Prefixes, Workload
from servesim.workload.rows import joined

_Seconds = Annotated[float, Field(ge=0, le=MAX_SPAN_S)]
_CLOCK_S = 1.5
"""How far two recorded times may disagree, as those of calls are in whole seconds."""


class _Call(Excerpt):
    t: _Seconds
    input_tokens: int = Field(alias="in", ge=0, le=MAX_TOKENS)
    output_tokens: int = Field(alias="out", ge=0, le=MAX_TOKENS)
    hash_ids: list[Annotated[int, Field(ge=-(2**63), lt=2**63)]] | None = None
    api_time: _Seconds | None = None
    think_time: float | None = Field(None, le=MAX_SPAN_S)

    @property
    def end_s(self) -> float:
        return self.t + (self.api_time or 0)


def _kind(entry: Any) -> str:
    return "subagent" if isinstance(entry, dict) and "requests" in entry else "call"


class _Subagent(Excerpt):
    t: _Seconds
    duration_ms: float | None = Field(None, ge=0)
    status: str | None = None
    requests: list["_Entry"]


_Entry = Annotated[
    Annotated[_Call, Tag("call")] | Annotated[_Subagent, Tag("subagent")], Discriminator(_kind)
]


class _Session(Excerpt):
    id: str | int = ""
    block_size: int = Field(64, ge=1, le=MAX_TOKENS)
    hash_id_scope: Literal["local", "global"] = "local"
    requests: list[_Entry]


@dataclass(frozen=True)
class _Ended:
    """A call that later ones wait for, with its recorded start and end in the session's time."""

    row: int
    start_s: float
    end_s: float


@dataclass
class _Rows:
    calls: list[_Call] = field(default_factory=list)
    pauses_s: list[float] = field(default_factory=list)
    links: list[tuple[int, int]] = field(default_factory=list)
    """Pairs of a row and one that it waits for."""

    def add_agent(self, entries: list[_Entry], zero_s: float, before: list[_Ended]) -> list[_Ended]:
        """Add the calls of an agent whose times count from `zero_s`, and return its last ones."""
        own: _Ended | None = None
        subagents: list[_Ended] = []
        for entry in entries:
            if isinstance(entry, _Subagent):
                callers = [own] if own else before
                since_s = max((caller.end_s for caller in callers), default=zero_s)
                start_s = zero_s + _zero_of(entry, since_s - zero_s)
                last = self.add_agent(entry.requests, start_s, callers)
                if entry.status != "async_launched":
                    subagents += [ended for ended in last if ended not in callers]
                continue
            parents, start_s = [*([own] if own else before), *subagents], zero_s + entry.t
            # After sub-agents, `think_time` spans their run too, and so the recorded gap is used.
            pause_s = start_s - max((parent.end_s for parent in parents), default=start_s)
            if own and not subagents and entry.think_time is not None:
                # It counts from the last end that is known, which may be of an earlier call.
                pause_s = min(entry.think_time, start_s - own.start_s)
            own, subagents = _Ended(len(self.calls), start_s, zero_s + entry.end_s), []
            self.calls.append(entry)
            self.pauses_s.append(max(pause_s, 0))
            self.links += [(own.row, parent.row) for parent in parents]
        return [*([own] if own else before), *subagents]


def is_weka(record: Mapping[str, Any]) -> bool:
    return isinstance(record.get("requests"), list)


def read_weka(records: Iterable[tuple[str, Mapping[str, Any]]]) -> Workload | None:
    """Sessions that are all ready at once. Each record comes with its place, for errors."""
    parts, scopes, shared = [], set(), []
    for where, record in records:
        session, rows = validated(_Session, record, f"{where}: "), _Rows()
        rows.add_agent(session.requests, 0, [])
        scopes.add(session.block_size if session.hash_id_scope == "global" else None)
        if len(scopes) > 1:
            raise InputError(f"{where} has another hash_id_scope or block_size than those before.")
        if rows.calls:
            contents, counts = _whole_blocks(where, rows.calls, session.block_size)
            if session.hash_id_scope == "global":
                shared.append((contents, counts))
            prefixes = None if shared else chain(contents, counts, session.block_size)
            parts.append(_workload(rows, str(session.id), prefixes))
    if not parts:
        return None
    if not shared:
        return joined(parts)
    contents, counts = map(np.concatenate, zip(*shared, strict=True))
    return replace(joined(parts), prefixes=chain(contents, counts, session.block_size))


def _zero_of(subagent: _Subagent, caller_end_s: float) -> float:
    """What a sub-agent's own times count from, in its caller's time.

    Some sets count them as the caller's, and others from the sub-agent's start. Of those, some
    stamp the sub-agent itself at its end.
    """
    if not subagent.requests:
        return 0
    first, last = subagent.requests[0], subagent.requests[-1]
    if first.t >= subagent.t or first.t > max(caller_end_s - _CLOCK_S, 0):
        return 0
    duration_s = (subagent.duration_ms or 0) / 1e3 or getattr(last, "end_s", last.t)
    start_s = subagent.t - duration_s
    return start_s if start_s >= caller_end_s - _CLOCK_S else subagent.t


def _whole_blocks(where: str, calls: list[_Call], size: int) -> tuple[Ints, Ints]:
    """All the ids in one array, and how many each call has."""
    each = []
    for number, call in enumerate(calls, 1):
        ids = np.array(call.hash_ids or (), np.int64)
        if len(ids) > -(-call.input_tokens // size):
            raise InputError(
                f"{where}: call {number} has more hash_ids than its {call.input_tokens:,} tokens "
                f"have blocks of {size}. Check block_size."
            )
        each.append(ids[: call.input_tokens // size])
    return np.concatenate(each), np.array([len(ids) for ids in each])


def _workload(rows: _Rows, name: str, prefixes: Prefixes | None) -> Workload:
    count = len(rows.calls)
    children, parents = np.array(rows.links, np.int64).reshape(-1, 2).T
    return Workload(
        np.zeros(count),
        np.array([call.input_tokens for call in rows.calls]),
        np.array([call.output_tokens for call in rows.calls]),
        prefixes=prefixes,
        dependencies=Dependencies.of(children, parents, np.array(rows.pauses_s, float)),
        sessions=Labels(np.zeros(count, np.int64), (name,)),
    )
