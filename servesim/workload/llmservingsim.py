"""LLMServingSim's workloads: sessions of calls with a tool after each, and lone requests."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from servesim.files.documents import Excerpt, validated
from servesim.options.base import MAX_TOKENS
from servesim.options.traffic import MAX_SPAN_S
from servesim.workload.prefixes import block_contents, chain
from servesim.workload.requests import Dependencies, Ints, Labels, Workload, previous_in_group

_TOKENS_PER_ID = 16
_TokenIds = list[Annotated[int, Field(ge=-(2**63), lt=2**63)]]


class _Call(Excerpt):
    input_toks: int = Field(ge=0, le=MAX_TOKENS)
    output_toks: int = Field(ge=0, le=MAX_TOKENS)
    tool_duration_ns: float = Field(0, ge=0, le=MAX_SPAN_S * 1e9)
    """The pause after it."""
    input_tok_ids: _TokenIds | None = None
    output_tok_ids: _TokenIds | None = None


class _Arrival(Excerpt):
    session_id: str | int = ""
    arrival_time_ns: float = Field(ge=0, lt=2**63)


class _Session(_Arrival):
    sub_requests: list[_Call]


def is_llmservingsim(record: Mapping[str, Any]) -> bool:
    return "sub_requests" in record or "input_toks" in record


def read_llmservingsim(records: Iterable[tuple[str, Mapping[str, Any]]]) -> Workload | None:
    """In the file's order. Each record comes with its place, for errors."""
    rows, pauses_ns, contents = [], [], []
    names: list[str] = []
    for where, record in records:
        if "sub_requests" in record:
            head: _Arrival = (session := validated(_Session, record, f"{where}: "))
            calls = session.sub_requests
        else:
            head = validated(_Arrival, record, f"{where}: ")
            calls = [validated(_Call, record, f"{where}: ")]
        for call in calls:
            rows.append((int(head.arrival_time_ns), call.input_toks, call.output_toks, len(names)))
            pauses_ns.append(call.tool_duration_ns)
            contents.append(_contents(call))
        if calls:
            names.append(str(head.session_id))
    if not rows:
        return None
    arrival_ns, inputs, outputs, codes = np.array(rows).T
    previous = previous_in_group(codes)
    waits = Dependencies.chains(previous, np.array(pauses_ns)[previous] / 1e9)
    return Workload(
        (arrival_ns - arrival_ns.min()) / 1e9,
        inputs,
        outputs,
        prefixes=chain(np.concatenate(contents), np.array([*map(len, contents)]), _TOKENS_PER_ID),
        dependencies=waits,
        sessions=Labels(codes, tuple(names) if any(names) else ()) if waits else None,
    )


def _contents(call: _Call) -> Ints:
    """A number for each whole block of the tokens that the call gives."""
    tokens = (call.input_tok_ids or [])[: call.input_toks]
    if len(tokens) == call.input_toks:
        tokens += (call.output_tok_ids or [])[: call.output_toks]
    return block_contents(np.array(tokens, np.int64), _TOKENS_PER_ID)
