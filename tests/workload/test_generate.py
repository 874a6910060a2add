import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim.options.traffic import Traffic
from servesim.workload.export import write_workload
from servesim.workload.load import build_workload, read_traffic, reshape
from servesim.workload.prefixes import chain, reusable_tokens
from servesim.workload.trace import window


@st.composite
def traffics(draw):
    prefix_len = draw(st.none() | st.integers(16, 3_000))
    turns = draw(st.sampled_from([None, "2", "1:6"]))
    rate = draw(st.none() | st.floats(0.01, 1_000))
    return Traffic(
        input_len=draw(st.sampled_from(["1", "50:900", "4000"])),
        output_len=draw(st.sampled_from(["1", "1:300"])),
        num_requests=draw(st.integers(1, 60)),
        request_rate=rate,
        burstiness=draw(st.sampled_from([0.01, 1, 9])) if rate else 1,
        concurrency=draw(st.none() | st.integers(1, 9)),
        prefix_len=prefix_len,
        num_prefixes=draw(st.integers(1, 4)) if prefix_len else 1,
        turns=turns,
        think_time_s=draw(st.floats(0, 30)) if turns else 0,
        seed=draw(st.integers(0, 9)),
    )


def check_contract(workload):
    assert workload.arrival_s[0] == 0
    assert (np.diff(workload.arrival_s) >= 0).all()
    if prefixes := workload.prefixes:
        covered = np.diff(prefixes.offsets) * prefixes.tokens_per_id
        assert (covered <= workload.input_tokens + workload.output_tokens).all()
        before = {}
        for ids in np.split(prefixes.ids, prefixes.offsets[1:-1]):
            for earlier, block in zip([None, *ids], ids, strict=False):
                assert before.setdefault(block, earlier) == earlier
    if waits := workload.dependencies:
        assert (waits.parents < waits.children).all()
        sessions = workload.sessions.codes
        assert (sessions[waits.parents] == sessions[waits.children]).all()


def test_lengths_follow_the_inferencex_protocol():
    workload = build_workload(Traffic(input_len="819:1024", output_len="819:1024", num_requests=40))
    assert workload.input_tokens[:4].tolist() == [991, 866, 936, 1011]
    drawn = np.random.RandomState(0).randint(819, 1025, 80)
    assert [*workload.input_tokens, *workload.output_tokens] == drawn.tolist()


@given(traffics())
def test_generated_load_keeps_the_contract_and_its_rate(traffic):
    workload = build_workload(traffic)
    check_contract(workload)
    assert len(workload) == traffic.num_requests
    if len(workload.openers) > 1:
        assert workload.request_rate == pytest.approx(traffic.request_rate)


@given(traffics())
def test_only_times_change_with_the_rate(plain, traffic):
    slow, fast = (build_workload(replace(traffic, request_rate=rate)) for rate in (1, 8))
    assert plain(replace(fast, arrival_s=fast.arrival_s * 8)) == plain(slow)


@given(traffics().filter(lambda traffic: traffic.turns))
def test_a_turn_can_reuse_the_whole_chat_before_it(traffic):
    workload = build_workload(traffic)
    reusable = reusable_tokens(workload)
    if waits := workload.dependencies:
        history = (workload.input_tokens + workload.output_tokens)[waits.parents]
        hidden = history % (workload.prefixes.tokens_per_id if workload.prefixes else 16)
        assert (reusable[waits.children] == history - hidden).all()


@settings(max_examples=150)
@given(traffics(), st.sampled_from([".csv", ".csv.gz", ".parquet"]))
def test_an_export_reads_back_equal(tmp_path_factory, plain, traffic, suffix):
    path = tmp_path_factory.getbasetemp() / f"export{suffix}"
    workload = build_workload(traffic)
    write_workload(workload, path)
    assert plain(build_workload(Traffic(trace=path))) == plain(workload)


@given(st.lists(st.lists(st.integers(0, 2), max_size=5), max_size=12).filter(any))
def test_chained_ids_are_equal_exactly_where_prefixes_are(rows):
    contents = np.array([content for row in rows for content in row], np.int64)
    ids = chain(contents, np.array([len(row) for row in rows]), 16).ids
    whole = [tuple(row[: end + 1]) for row in rows for end in range(len(row))]
    assert ids.tolist() == [whole.index(prefix) for prefix in whole]


def test_reading_once_and_reshaping_equals_reading_each_time(plain):
    trace = read_traffic(Traffic(trace="agent"))
    for rate in (0.5, 40):
        traffic = Traffic(trace="agent", request_rate=rate, start_s=20, num_requests=101)
        workload = reshape(trace, traffic).workload
        check_contract(workload)
        assert plain(workload) == plain(build_workload(traffic))
        assert workload.request_rate == pytest.approx(rate)


def test_a_window_keeps_chats_whole():
    trace = read_traffic(Traffic(trace="agent"))
    parts = [window(trace, None, 50).workload, window(trace, 50, None).workload]
    assert sum(map(len, parts)) == len(trace.workload)
    assert sum(len(part.openers) for part in parts) == len(trace.workload.openers)


@pytest.mark.parametrize(
    ("flags", "unwanted"),
    [("input_len=9, output_len=9, request_rate=1", "pyarrow"), ("trace='chat'", "pandas")],
)
def test_heavy_libraries_stay_unloaded(flags, unwanted):
    script = (
        "import sys; from servesim.workload.load import build_workload;"
        f"from servesim.options.traffic import Traffic; build_workload(Traffic({flags}));"
        f"sys.exit({unwanted!r} in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
