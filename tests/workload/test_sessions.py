"""Agent sessions: the formats that hold them, long pauses, and a warm start."""

import json

import numpy as np
import pytest

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_workload
from servesim.workload.prefixes import reusable_tokens


def waits(workload):
    """For each request by its input length: those of its parents, and its pause."""
    inputs, links = workload.input_tokens, workload.dependencies
    each = zip(inputs, np.split(links.parents, links.offsets[1:-1]), links.think_s, strict=True)
    return {own: (sorted(inputs[parents]), round(pause, 6)) for own, parents, pause in each}


def row(tokens, **keys):
    return {"input_length": tokens, "output_length": 1, "hash_ids": [tokens], **keys}


def test_a_mooncake_turn_follows_the_one_before_it(read):
    workload = read(
        [
            row(1, session_id="x", timestamp=2000),
            row(2, session_id="y", timestamp=1000),
            row(3, session_id="x", delay=500),
            row(4, timestamp=3000),
            row(5, session_id="x"),
            row(6, session_id="y", timestamp=9000),
        ]
    ).workload
    assert waits(workload) == {
        **{opener: ([], 0) for opener in (1, 2, 4, 6)},
        **{3: ([1], 0.5), 5: ([3], 0)},
    }
    assert workload.input_tokens.tolist() == [2, 1, 3, 5, 4, 6]
    assert workload.arrival_s[workload.openers].tolist() == [0, 1, 2, 8]
    assert workload.sessions.codes.tolist() == [0, 1, 1, 1, 2, 0]
    assert workload.sessions.names == ("y", "x", "")


@pytest.mark.parametrize("flags", [{"time_column": "none"}, {"request_rate": np.inf}])
def test_turns_that_lose_their_times_follow_each_other(read, flags):
    rows = [row(tokens, session_id=tokens % 2, timestamp=tokens) for tokens in (1, 2, 3)]
    assert read(rows).workload.dependencies is None
    assert waits(read(rows, **flags).workload)[3] == ([1], 0)


@pytest.mark.parametrize("keys", [{"session_id": 1, "delay": 5}, {"wait_for": ["a"]}])
def test_mooncakes_session_keys_tell_the_unit_of_time_without_hash_ids(read, keys):
    rows = [{"request_id": "a", "session_id": 1, "timestamp": 0}, keys, {"timestamp": 2000}]
    trace = read([each | {"input_length": 9, "output_length": 1} for each in rows])
    assert (trace.format, trace.workload.span_s) == ("Mooncake", 2)


JOIN = [
    row(1, request_id="a", session_id="main", timestamp=0, wait_for=[]),
    row(2, request_id="b", session_id="left", timestamp=7, wait_for=["a"], delay=10),
    row(3, request_id="c", session_id="right", wait_for=["a"], tool_wait_ms=20),
    row(4, request_id="d", session_id="main", wait_for=["b", "c", "b"], delay=1, tool_wait_ms=2),
    row(5, request_id="e", session_id="other", timestamp=4000, delay=99),
]


@pytest.mark.parametrize("order", [(0, 1, 2, 3, 4), (4, 3, 2, 1, 0), (3, 0, 4, 2, 1)])
def test_a_row_waits_for_those_that_it_names(read, order):
    workload = read([JOIN[place] for place in order]).workload
    expected = {1: ([], 0), 2: ([1], 0.01), 3: ([1], 0.02), 4: ([2, 3], 0.003), 5: ([], 0)}
    assert waits(workload) == expected
    assert (workload.dependencies.parents < workload.dependencies.children).all()
    assert (workload.span_s, workload.sessions.names) == (4, ("main", "other"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row(1, request_id="a", wait_for=["a"])], "line 1 is in a cycle.*a waits for a"),
        ([*JOIN[1:], JOIN[0] | {"wait_for": ["c"]}], "in a cycle.*(a waits for c|c waits for a)"),
        (JOIN[1:], "line 1 waits for 'a', which is the request_id of no row"),
        ([*JOIN, JOIN[0]], "line 6, column request_id: 'a' is the id of an earlier row"),
        ([row(1, timestamp=0), row(2, wait_for=[0])], "no column request_id"),
        ([JOIN[0], row(2, request_id="z")], "line 2, column timestamp.*waits for no other"),
        ([row(1, session_id=1, timestamp=0), row(2, session_id=1, delay=-1)], "line 2.*delay"),
        ([row(1, session_id=1, timestamp=0), row(2), row(3, timestamp="x")], "line 3.*timestamp"),
    ],
)
def test_rows_that_could_never_be_sent_are_refused(read, rows, message):
    with pytest.raises(InputError, match=message):
        read(rows)


def call(tokens, t, api_time=None, think_time=None, ids=()):
    times = {"t": t, "api_time": api_time, "think_time": think_time}
    return {"type": "n", "in": tokens, "out": 5, "hash_ids": ids, **times}


def subagent(t, *calls, **keys):
    return {"type": "subagent", "t": t, "status": "completed", "requests": calls, **keys}


def weka(*entries, **keys):
    return {"id": "s", "block_size": 64, "hash_id_scope": "local", "requests": entries, **keys}


@pytest.mark.parametrize(
    ("stamps", "zero"),
    [((41, 61), 0), ((11, 11), 0), ((11, 11), 11)],
    ids=["stamped at the end", "stamped at the start", "in the session's time"],
)
def test_sub_agents_start_together_and_their_caller_waits(read, stamps, zero):
    short = call(2, zero, 4, 0), call(3, zero + 10, 20, 6)
    session = weka(
        call(1, 0, 10, 0),
        subagent(stamps[0], *short, duration_ms=30_000),
        subagent(stamps[1], call(4, zero, 50, 0), duration_ms=50_000),
        call(5, 70, 5, think_time=60),
    )
    assert waits(read([session]).workload) == {
        **{1: ([], 0), 2: ([1], 1), 3: ([2], 6), 4: ([1], 1)},
        5: ([1, 3, 4], 9),
    }


def test_no_call_waits_for_a_background_sub_agent(read):
    background = subagent(10, call(2, 0, 500), status="async_launched", duration_ms=None)
    workload = read([weka(call(1, 0, 10), background, subagent(10), call(3, 12, 1, 2))]).workload
    assert waits(workload) == {1: ([], 0), 2: ([1], 0), 3: ([1], 2)}


def test_a_think_time_that_spans_earlier_calls_is_not_counted_twice(read):
    workload = read([weka(call(1, 0, 5), call(2, 12, None, 7), call(3, 22, None, 17))]).workload
    assert workload.dependencies.think_s.tolist() == [0, 7, 10]


@pytest.mark.parametrize(("scope", "shared"), [("local", 0), ("global", 64)])
def test_a_folder_of_sessions(tmp_path, scope, shared):
    for name in "ba":
        calls = call(100, 0, ids=[1]), call(200, 9, ids=[1, 2, 3])
        session = weka(*calls, id=name, hash_id_scope=scope)
        (tmp_path / f"{name}.json").write_text(json.dumps(session, indent=1))
    (tmp_path / "LICENSE").write_text("Not a session.")
    traffic = Traffic(trace=tmp_path)
    workload = build_workload(traffic)
    assert workload.sessions.names == ("a", "b")
    assert reusable_tokens(workload).tolist() == [0, 64, shared, 192 if shared else 64]
    assert traffic.files == (tmp_path, tmp_path / "a.json", tmp_path / "b.json")


@pytest.mark.parametrize(
    ("session", "message"),
    [
        (weka(), "have no requests"),
        (weka(call(-1, 0)), r"line 1: requests\.0.*in is -1"),
        (weka(subagent(1, {"t": 0, "in": 5})), "out is required"),
        (weka(call(64, 0, ids=[1, 2])), "call 1 has more hash_ids"),
    ],
)
def test_bad_weka_sessions(read, session, message):
    with pytest.raises(InputError, match=message):
        read([session])


def test_a_folder_without_sessions_is_refused(tmp_path):
    with pytest.raises(InputError, match="is a folder, but not of Weka"):
        build_workload(Traffic(trace=tmp_path))


def test_llmservingsim(read):
    def step(tokens, pause_s):
        ids = {"input_tok_ids": [*range(tokens)], "output_tok_ids": [*range(tokens, tokens + 20)]}
        return {"input_toks": tokens, "output_toks": 20, "tool_duration_ns": pause_s * 10**9, **ids}

    calls = [step(30, 2), step(70, 3), step(100, 0)]
    trace = read(
        [
            {"input_toks": 9, "output_toks": 1, "arrival_time_ns": 5 * 10**9},
            {"session_id": "s", "arrival_time_ns": 10**9, "sub_requests": calls},
        ]
    )
    assert (trace.format, trace.workload.span_s) == ("LLMServingSim", 4)
    assert waits(trace.workload) == {30: ([], 0), 70: ([30], 2), 100: ([70], 3), 9: ([], 0)}
    assert reusable_tokens(trace.workload).tolist() == [0, 48, 80, 0]


def test_max_pause_s(read):
    assert read(JOIN, max_pause_s=0.005).workload.dependencies.think_s.max() == 0.005
    assert waits(read(JOIN, max_pause_s=0.005).workload)[4] == ([2, 3], 0.003)


CHATS = {"input_len": 96, "output_len": 32, "turns": 8, "think_time_s": 5, "num_requests": 1600}


def test_a_warm_start_enters_each_clients_first_session_part_way():
    workload = build_workload(Traffic(**CHATS, concurrency=50, warm_start=True))
    sizes, starts = np.bincount(workload.sessions.codes), workload.session_starts
    assert {*sizes[:50]} == {3, 4, 5, 6}
    assert {*sizes[50:]} == {8}
    assert (workload.warm_tokens[starts] == (8 - sizes) * 128).all()
    assert np.count_nonzero(workload.warm_tokens) == 50


def test_a_warm_start_keeps_a_class_that_is_ready_at_once():
    chats = {"name": "chats", "request_rate": 10, "concurrency": 10**4, **CHATS}
    batch = {"name": "batch", "input_len": 5, "output_len": 5, "num_requests": 30}
    workload = build_workload(Traffic(classes=[chats, batch], warm_start=True))
    in_batch = workload.classes.codes == 1
    assert in_batch.sum() == 30
    assert (workload.arrival_s[~in_batch] == 0).sum() == 0


def test_a_warm_start_of_paced_sessions_has_its_rate_from_the_first_second():
    def sent_in_10_s(**flags):
        workload = build_workload(Traffic(**CHATS | {"num_requests": 16_000}, **flags))
        links = workload.dependencies
        ready_s = np.where(links.counts, 0, workload.arrival_s)
        return (links.earliest_s(ready_s, links.think_s) < 10).sum()

    assert sent_in_10_s(request_rate=100) < 400
    assert sent_in_10_s(request_rate=100, warm_start=True) == pytest.approx(1000, rel=0.08)
