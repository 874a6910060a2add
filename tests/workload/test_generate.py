import subprocess
import sys
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim.errors import InputError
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
    if workload.sessions:
        starts = workload.session_starts
        assert workload.sessions.codes[starts].tolist() == [*range(len(starts))]
        assert len(workload.sessions.names) in (0, len(starts))
        assert np.isin(starts, workload.openers).all()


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


# A file numbers these in order of first use, so they are compared as it spells them.
LABELS = dict.fromkeys(("classes", "adapters", "sessions"))


def random_mix(rng, trace):
    def some(share, **flags):
        return {name: value for name, value in flags.items() if rng.random() < share}

    def load():
        chats = {"turns": "1:4", "think_time_s": 2, "prefix_len": rng.choice([48, 512])}
        generated = {"input_len": "20:900", "output_len": "1:90"}
        source = rng.choice([generated, generated | chats, {"trace": trace}])
        sizes = some(0.6, request_rate=rng.choice([0.5, 3]), num_requests=rng.choice([1, 12]))
        return source | sizes | some(0.25, concurrency=2, timeout_s=9, adapters=3)

    flags = some(0.2, request_rate=2, duration_s=20, concurrency=3, max_pause_s=1, warm_start=True)
    flags |= some(0.3, peak_to_trough=3) | {"num_requests": rng.choice([3, 40])}
    if rng.random() < 0.3:
        return load() | flags
    own = [load() | some(0.5, priority=n, ttft_ms=50) for n in range(rng.randint(1, 3))]
    return flags | {"classes": [{"name": f"c{n}"} | each for n, each in enumerate(own)]}


def test_any_mix_keeps_the_contract_at_any_rate_and_reads_back_equal(tmp_path, plain):
    trace, export = tmp_path / "trace.csv", tmp_path / "export.csv"
    trace.write_text(
        "arrival_s,isl,osl,request_id,wait_for,delay,chat,tokens_per_id,prefix_ids\n"
        "0,40,9,a,,,x,16,1 2\n,50,9,b,a,900,y,16,1 2 3\n1,9,9,c,,,,16,\n"
        "7,60,9,d,a b,50,x,16,1 2 4\n3,30,9,e,,,z,16,1\n4,30,9,f,,,z,16,1\n"
    )
    built = 0
    for seed in range(60):
        try:
            traffic = Traffic(**random_mix(Random(seed), trace))
            loads = build_workload(traffic), build_workload(traffic.at(7, 55))
        except InputError:  # Such as a flag that has no effect on this mix.
            continue
        built += 1
        for workload in loads:
            check_contract(workload)
            write_workload(workload, export)
            again = build_workload(Traffic(trace=export))
            assert plain(replace(again, **LABELS)) == plain(replace(workload, **LABELS))
            write_workload(again, tmp_path / "again.csv")
            assert (tmp_path / "again.csv").read_text() == export.read_text()
    assert built > 30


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
