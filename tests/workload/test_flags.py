"""Each flag of Traffic takes effect, or is refused."""

from dataclasses import fields, replace

import numpy as np
import pytest

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_workload
from servesim.workload.prefixes import reusable_tokens

TRACE = "arrival_s,input_tokens,output_tokens\n0,10,1\n1,20,2\n1,30,3\n6,40,4\n"
LENGTHS = "input_tokens,output_tokens\n10,1\n20,2\n30,3\n"


def generated(**flags):
    return build_workload(Traffic(**{"input_len": 100, "output_len": 28} | flags))


def test_every_flag_has_a_test():
    # These are tested in test_benchmark_loads.py.
    elsewhere = {"lengths", "input_mean", "output_mean", "output_sd", "distinct_prompts"}
    # And these in test_classes.py, test_scrapes.py and test_sessions.py.
    elsewhere |= {"classes", "metrics", "scrape_interval_s", "max_pause_s", "warm_start"}
    names = {field.name for field in fields(Traffic)} - elsewhere - {"warm_cache", "steady_state"}
    assert {f"test_{name}" for name in names} <= globals().keys()


def test_trace(read, tmp_path, monkeypatch):
    assert len(build_workload(Traffic(trace="chat"))) == 1_000
    read(TRACE, name="chat")
    monkeypatch.chdir(tmp_path)
    assert build_workload(Traffic(trace="chat")).input_tokens.tolist() == [10, 20, 30, 40]
    with pytest.raises(InputError, match=r"no trace file chta.*agent, chat"):
        build_workload(Traffic(trace="chta"))


def test_input_len():
    assert set(generated(input_len=7).input_tokens) == {7}
    assert set(generated(input_len="7:9").input_tokens) == {7, 8, 9}


def test_images_per_request():
    assert set(generated(images_per_request=3, image_size=64).images.count_) == {3}


def test_image_size():
    images = generated(images_per_request=1, image_size="640x480").images
    assert (set(images.width), set(images.height)) == ({640}, {480})


def test_output_len():
    assert set(generated(output_len="3:4").output_tokens) == {3, 4}


def test_num_requests(read):
    assert [len(generated()), len(generated(num_requests=7))] == [1_000, 7]
    assert read(TRACE, num_requests=2).workload.input_tokens.tolist() == [10, 20]
    assert len(read(TRACE, num_requests=99).workload) == 4


def test_repeat(read):
    once, twice = read(TRACE).workload, read(TRACE, repeat=2).workload
    assert twice.input_tokens.tolist() == 2 * once.input_tokens.tolist()
    assert twice.arrival_s[4:] - twice.arrival_s[4] == pytest.approx(once.arrival_s)
    assert twice.arrival_s[4] > once.arrival_s[-1]


@pytest.mark.parametrize(("repeat", "count"), [(3, 6), (3, 2), (2, 99), (10**7 * 5, 9)])
def test_num_requests_counts_after_repeats(read, repeat, count):
    kept = read(TRACE, repeat=repeat, num_requests=count).workload
    assert kept.input_tokens.tolist() == ([10, 20, 30, 40] * min(repeat, 3))[:count]


def test_head(read):
    assert read(TRACE, head=2, repeat=2).workload.input_tokens.tolist() == [10, 20, 10, 20]


@pytest.mark.parametrize("rate", [np.inf, "inf"])
def test_an_infinite_rate_sends_all_at_once(read, rate):
    assert not generated(request_rate=rate, turns=2).arrival_s.any()
    assert read(TRACE, request_rate=rate, start_s=1).workload.arrival_s.tolist() == [0, 0, 0]
    assert read(LENGTHS, request_rate=rate).workload.arrival_s.tolist() == [0, 0, 0]


def test_request_rate(read):
    assert not generated().arrival_s.any()
    assert generated(request_rate=4).arrival_s[-1] == pytest.approx(999 / 4)
    assert read(TRACE, request_rate=1).workload.arrival_s.tolist() == [0, 0.5, 0.5, 3]
    assert read(LENGTHS, request_rate=0.5).workload.arrival_s[-1] == pytest.approx(4)


@pytest.mark.parametrize("shape", [0.25, 1, 4])
def test_burstiness(shape):
    gaps = np.diff(generated(request_rate=2, burstiness=shape, num_requests=50_000).arrival_s)
    assert gaps.mean() ** 2 / gaps.var() == pytest.approx(shape, rel=0.05)


def test_concurrency(read):
    assert [generated().concurrency, generated(concurrency=8).concurrency] == [None, 8]
    workload = read(TRACE, concurrency=2).workload
    assert (workload.concurrency, workload.span_s) == (2, 6)


def test_ramp_s():
    assert generated(concurrency=4, ramp_s=8).ramp_s == 8
    with pytest.raises(InputError, match="--ramp-s does not apply"):
        generated(ramp_s=8)


def test_duration_s(read):
    by_rate = generated(duration_s=50, request_rate=4)
    assert (len(by_rate), by_rate.request_rate) == (200, pytest.approx(4))
    assert generated(duration_s=50, num_requests=100).request_rate == pytest.approx(2)
    assert read(TRACE, duration_s=20).workload.input_tokens.tolist() == [10, 20, 30, 40] * 2 + [
        10,
        20,
    ]
    assert len(read(TRACE, duration_s=4).workload) == 2
    assert read(LENGTHS, duration_s=10, request_rate=2).workload.span_s == pytest.approx(9.5)


def hourly(workload):
    return np.histogram(workload.arrival_s, 24)[0]


def test_peak_to_trough():
    day = generated(peak_to_trough=4, request_rate=2)
    assert (len(day), day.request_rate) == (172_800, pytest.approx(2))
    squeezed = generated(peak_to_trough=4, request_rate=200, num_requests=172_800)
    for counts in (hourly(day), hourly(squeezed)):
        assert counts[11:13].sum() / counts[[0, 23]].sum() == pytest.approx(4, rel=0.06)
    two_days = hourly(generated(peak_to_trough=4, request_rate=1, duration_s=172_800))
    assert two_days[[5, 6, 17, 18]].min() > 3 * two_days[[0, 11, 12, 23]].max()


def test_peak_hour():
    counts = hourly(generated(peak_to_trough=9, peak_hour=20.5, request_rate=1, burstiness=1e4))
    assert (counts.argmax(), counts.argmin()) == (20, 8)


def test_timeout_s(read):
    assert generated(timeout_s=3, num_requests=2).timeout_s.tolist() == [3, 3]
    text = "isl,osl,timeout_s\n1,1,2\n1,1,\n"
    assert read(text).workload.timeout_s.tolist() == [2, np.inf]
    assert read(text, timeout_s=5).workload.timeout_s.tolist() == [5, 5]


def test_adapters(read):
    assert generated(adapters=3).adapters.names == ("adapter-0", "adapter-1", "adapter-2")
    chats = generated(adapters="sql, code", turns=4, prefix_len=64)
    assert chats.adapters.names == ("sql", "code")
    assert (chats.adapters.codes[::4] == chats.adapters.codes.reshape(-1, 4).T).all()
    assert (reusable_tokens(chats) == 0).sum() == 2  # Each computes the shared prefix once.
    assert len({*read(TRACE, adapters=["a", "b"], repeat=9, seed=2).workload.adapters.codes}) == 2
    named = read("isl,osl,LoRA\n1,1,sql\n1,1,\n1,1,code\n1,1,sql\n").workload.adapters
    assert (named.names, named.codes.tolist()) == (("sql", "code"), [0, -1, 1, 0])


def test_adapter_skew():
    counts = np.bincount(generated(adapters=3, adapter_skew=1, num_requests=33_000).adapters.codes)
    assert counts == pytest.approx([18_000, 9_000, 6_000], rel=0.03)


def test_seed(plain, read):
    first, again, other = (generated(input_len="1:999", request_rate=1, seed=s) for s in (1, 1, 2))
    assert plain(first) == plain(again)
    assert (first.input_tokens != other.input_tokens).any()
    assert (first.arrival_s != other.arrival_s).any()
    assert len({read(LENGTHS, request_rate=1, seed=s).workload.arrival_s[1] for s in (1, 2)}) == 2


def test_length_distribution():
    flags = {"input_len": "100:10000", "num_requests": 20_000}
    lengths = generated(length_distribution="lognormal", **flags).input_tokens
    assert np.median(lengths) == pytest.approx(1_000, rel=0.03)
    assert (lengths == 10_000).mean() == pytest.approx(0.01, rel=0.3)
    assert (lengths.min(), lengths.max()) == (100, 10_000)


def test_prefix_len():
    workload = generated(prefix_len=1024, num_requests=3)
    assert workload.input_tokens.tolist() == [1124] * 3
    assert reusable_tokens(workload).tolist() == [0, 1024, 1024]


def test_num_prefixes():
    assert (reusable_tokens(generated(prefix_len=64, num_prefixes=5)) == 0).sum() == 5


def test_turns():
    workload = generated(turns=3, num_requests=5)
    assert workload.input_tokens.tolist() == [100, 228, 356, 100, 228]
    assert workload.dependencies.parents.tolist() == [0, 1, 3]
    assert reusable_tokens(workload).tolist() == [0, 128, 256, 0, 128]


def test_think_time_s():
    think_s = generated(turns=2, think_time_s=7, num_requests=20_000).dependencies.think_s
    assert think_s[1::2].mean() == pytest.approx(7, rel=0.05)
    assert not think_s[::2].any()


def test_start_s(read):
    assert read(TRACE, start_s=1).workload.arrival_s.tolist() == [0, 0, 5]


def test_end_s(read):
    assert read(TRACE, end_s=6).workload.input_tokens.tolist() == [10, 20, 30]


def test_time_column(read):
    text = "sent (ms),input_tokens,output_tokens\n500,1,1\n2000,1,1\n"
    assert read(text, time_column="Sent (ms)").workload.span_s == 1.5
    assert read(text, time_column="none").workload.span_s == 0
    with pytest.raises(InputError, match=r"sent \(ms\).*--time-column"):
        read(text)


def test_input_column(read):
    assert read(TRACE, input_column="output_tokens").workload.input_tokens.tolist() == [1, 2, 3, 4]


def test_output_column(read):
    assert read("isl,reply\n5,6\n", output_column="reply").workload.output_tokens.tolist() == [6]
    with pytest.raises(InputError, match=r"It has: isl, reply. Name one with --output-column"):
        read("isl,reply\n5,6\n")


@pytest.mark.parametrize(("unit", "span_s"), [("s", 3e3), ("ms", 3), ("us", 3e-3), ("ns", 3e-6)])
def test_time_unit(read, unit, span_s):
    assert read("timestamp,isl,osl\n0,1,1\n3000,1,1\n", time_unit=unit).workload.span_s == span_s


@pytest.mark.parametrize(("day_first", "days"), [(True, 1), (False, 31)])
def test_day_first(read, day_first, days):
    text = "timestamp,isl,osl\n01/02/2024 10:00,1,1\n02/02/2024 10:00,1,1\n"
    assert read(text, day_first=day_first).workload.span_s == days * 86_400
    with pytest.raises(InputError, match=r"line 2.*--day-first or --no-day-first"):
        read(text)


def test_tokens_per_id(read):
    rows = [{"timestamp": 0, "input_length": 130, "output_length": 1, "hash_ids": [1, 2, 3]}] * 2
    assert reusable_tokens(read(rows, tokens_per_id=64).workload).tolist() == [0, 128]
    with pytest.raises(InputError, match=r"line 1, column hash_ids.*--tokens-per-id"):
        read(rows)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"output_len": None}, "both --input-len and --output-len"),
        *(({"input_len": bad}, "--input-len") for bad in (0, "9:3", "1.5", "-4", "a", 10**9)),
        *(({"request_rate": bad}, "--request-rate") for bad in (0, -1, np.nan, -np.inf, 1e-9)),
        ({"num_requests": 10**12}, "--num-requests"),
        ({"turns": 9_000, "input_len": 10**6}, "over the limit"),
        ({"burstiness": 0.5}, "--burstiness does not apply"),
        ({"burstiness": 0.5, "request_rate": np.inf}, "--burstiness does not apply"),
        ({"num_prefixes": 2}, "--num-prefixes does not apply"),
        ({"think_time_s": 2}, "--think-time-s does not apply"),
        ({"think_time_s": 2, "turns": 1}, "--think-time-s does not apply"),
        ({"length_distribution": "lognormal"}, "--length-distribution does not apply"),
        ({"start_s": 2}, "--start-s does not apply"),
        ({"day_first": False}, "--day-first does not apply"),
        ({"duration_s": 5}, "--duration-s needs --request-rate"),
        ({"duration_s": 5, "request_rate": 1, "num_requests": 5}, "Give two of"),
        ({"duration_s": 1e6, "request_rate": 1e6}, "over the limit"),
        ({"peak_to_trough": 2, "request_rate": np.inf}, "--peak-to-trough does not apply"),
        ({"peak_hour": 3}, "--peak-hour does not apply"),
        *(({"adapters": bad}, "--adapters") for bad in (0, -1, 1.5, 10**9, "a,,b")),
        ({"adapters": 1, "adapter_skew": 1}, "--adapter-skew does not apply"),
        ({"max_pause_s": 1}, "--max-pause-s does not apply"),
        ({"warm_start": True}, "--warm-start does not apply"),
        ({"scrape_interval_s": 1}, "--scrape-interval-s does not apply"),
        ({"trace": "", "input_len": None, "output_len": None}, "There is no trace file"),
        ({"trace": "chat"}, "--input-len does not apply"),
    ],
)
def test_refused_for_generated_load(flags, message):
    with pytest.raises(InputError, match=message):
        generated(**flags)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (TRACE, {"seed": 1}, "--seed does not apply"),
        (TRACE, {"request_rate": 1, "burstiness": 2}, "--burstiness does not apply"),
        (TRACE, {"day_first": True}, "--day-first does not apply"),
        (TRACE, {"tokens_per_id": 16}, "--tokens-per-id does not apply"),
        (TRACE, {"start_s": 7}, "runs from 0 to 6 s"),
        (TRACE, {"start_s": 2, "end_s": 2}, "--end-s must be later"),
        (TRACE, {"time_column": "when"}, "no column when"),
        ("isl,osl,adapter\n1,1,a\n", {"adapters": 2}, "--adapters does not apply"),
        (LENGTHS, {"end_s": 2}, "--end-s does not apply"),
        (LENGTHS, {"time_unit": "s"}, "--time-unit does not apply"),
        (LENGTHS, {"seed": 1}, "--seed does not apply"),
        ("timestamp,isl,osl\n2024-01-01 10:00,1,1", {"time_unit": "s"}, "does not apply to dates"),
    ],
)
def test_refused_for_a_trace(read, text, flags, message):
    with pytest.raises(InputError, match=message):
        read(text, **flags)


def test_a_search_can_vary_rate_count_and_seed():
    traffic = replace(Traffic(input_len=5, output_len=5), request_rate=2, num_requests=9, seed=3)
    assert build_workload(traffic).span_s == pytest.approx(4)
