import json

import numpy as np
import pandas as pd
import pytest

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_workload
from servesim.workload.prefixes import reusable_tokens


def hashed(ids, length, timestamp=0, **more):
    row = {"timestamp": timestamp, "input_length": length, "output_length": 5, "hash_ids": ids}
    return row | more


def vllm_result(**changes):
    result = {
        "request_rate": "inf",
        "max_concurrency": 2,
        "input_lens": [10, 20, 30],
        "output_lens": [5, 1, 7],
        "ttfts": [0.1, 0.2, 0.3],
        "itls": [[0.1, 0.3], [], [0.1]],
        "start_times": [900.0, 900.5, 900.25],
        "errors": ["", "", "Traceback\nOSError: reset"],
    }
    return [result | changes]


def aiperf_row(start_ms, phase="profiling", error=None):
    metrics = {
        "input_sequence_length": {"value": 100, "unit": "tokens"},
        "output_sequence_length": {"value": 11, "unit": "tokens"},
        "time_to_first_token": {"value": 50.0, "unit": "ms"},
        "request_latency": {"value": 0.25, "unit": "s"},
    }
    start_ns = 1_762_551_801_663_056_063 + start_ms * 10**6
    metadata = {"request_start_ns": start_ns, "benchmark_phase": phase, "was_cancelled": False}
    return {"metadata": metadata, "metrics": {} if error else metrics, "error": error}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("servesim", "arrival_s,input_tokens,output_tokens,ttft_ms\n3,10,2,\n5,20,0,1.5"),
        ("Vidur", "arrived_at,num_prefill_tokens,num_decode_tokens\n0.0,10,2\n2.0,20,0"),
        ("BurstGPT", "Timestamp,Session ID,Request tokens,Response tokens\n5,a,10,2\n7,a,20,0"),
        (
            "Azure",
            "TIMESTAMP,ContextTokens,GeneratedTokens\r\n"
            "2023-11-16 18:15:46.6805900,10,2\r\n2023-11-16 18:15:48.6805900,20,0",
        ),
        (
            "Azure",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n"
            "2024-05-12 00:00:02.000000+00:00,20,0\n2024-05-12 00:00:00+00:00,10,2",
        ),
        ("table", "arrival_ms,prompt_tokens,completion_tokens\n0,10,2\n2000,20,0"),
        ("table", "timestamp,isl,osl\n1700000000,10,2\n1700000002,20,0"),
        ("table", "timestamp,isl,osl\n1700000000000000001,10,2\n1700000002000000001,20,0"),
        (
            "Mooncake",
            '{"timestamp": 0, "input_length": 10, "output_length": 2, "hash_ids": [0]}\n'
            '{"timestamp": 2000, "input_length": 20, "output_length": 0}',
        ),
    ],
)
def test_each_format_gives_the_same_requests(read, name, text):
    trace = read(text)
    assert trace.format == name
    assert trace.workload.arrival_s.tolist() == [0, 2]
    assert trace.workload.input_tokens.tolist() == [10, 20]
    assert trace.workload.output_tokens.tolist() == [2, 0]


@pytest.mark.parametrize(
    "times",
    [
        pd.to_datetime(["2024-05-12 10:00:00.0", "2024-05-12 10:00:01.5"], utc=True),
        pd.to_timedelta([0, 1.5], "s"),
    ],
)
def test_parquet_with_typed_times_and_lists(tmp_path, times):
    rows = [hashed([1, 2], 1024, time) for time in times]
    pd.DataFrame(rows).to_parquet(tmp_path / "trace.parquet")
    workload = build_workload(Traffic(trace=tmp_path / "trace.parquet"))
    assert workload.arrival_s.tolist() == [0, 1.5]
    assert reusable_tokens(workload).tolist() == [0, 1024]


@pytest.mark.parametrize(
    "content",
    [
        "timestamp,isl,osl\n0,1,1\n3000,1,1\n",
        "timestamps,isl,osl\n0,1,1\n3000,1,1\n",
        "timestamp,input_length,output_length\n0,1,1\n3000,1,1\n",
        [hashed([1, 2], 32, 3000)],
        [{"timestamp": at, "input_length": 9, "output_length": 9} for at in (0, 20, 60)],
        [hashed([], 9, at) for at in (0, 20, 60)],
    ],
)
def test_an_unknown_unit_is_not_guessed(read, content):
    with pytest.raises(InputError, match="--time-unit"):
        read(content)


def test_dates_under_an_unknown_name_are_not_dropped(read):
    with pytest.raises(InputError, match=r"Zeit.*--time-column"):
        read("Zeit,isl,osl\n2024-01-01 10:00,1,1\n")


@pytest.mark.parametrize("cell", ["abc", "", "1.5", "-5", "nan", "1e30", "99999999"])
def test_a_bad_token_count_names_line_and_column(read, cell):
    with pytest.raises(InputError, match=r"trace\.csv, line 4, column Output_Tokens"):
        read(f"arrival_s,input_tokens,Output_Tokens\n0,1,1\n\n1,1,{cell}\n")


@pytest.mark.parametrize("value", ["abc", None, 1.5, -5, True, [1, 2]])
def test_a_bad_token_count_in_json_names_line_and_key(read, value):
    with pytest.raises(InputError, match=r"line 2, column input_length"):
        read([hashed([1], 5), hashed([1], value)])


def test_a_row_of_totals_is_no_request(read):
    for text in ("n,isl,osl\na,7,1\nb,9,2\nTotal,16,3", "isl,osl\n" + "7,2\n" * 5 + "35,10"):
        with pytest.raises(InputError, match="holds the totals"):
            read(text)
    assert len(read("isl,osl\n100,10\n200,20\n300,30").workload) == 3


def test_too_long_a_trace_is_refused_but_can_be_cut(read):
    text = "arrival_s,isl,osl\n0,1,1\n1e8,1,1\n"
    with pytest.raises(InputError, match="limit of 100 days"):
        read(text)
    assert len(read(text, end_s=10).workload) == 1


@pytest.mark.parametrize(
    ("one", "other"),
    [(1, 4294967297), (1, 2**64 + 1), (2**64, 2**64 + 1), (-1, 2**64 - 1), ("a1", "b1")],
)
def test_distinct_ids_do_not_collide(read, one, other):
    trace = read([hashed([one], 512), hashed([other], 512), hashed([other], 512)])
    assert reusable_tokens(trace.workload).tolist() == [0, 0, 512]


def test_mooncake_has_milliseconds_and_shares_whole_blocks_only(read):
    trace = read([hashed([7, 8], 1000), hashed([], 9, 700), hashed([7, 8], 1000, 1500)])
    assert (trace.format, trace.workload.span_s) == ("Mooncake", 1.5)
    assert reusable_tokens(trace.workload).tolist() == [0, 0, 512]


@pytest.mark.parametrize("keys", [{}, {"chat_id": 1, "parent_chat_id": -1}])
def test_bailian_has_seconds_and_its_ids_are_chained(read, keys):
    lists = [[1, 2, 3], [4, 2, 3], [1, 2, 5]]
    trace = read([hashed(ids, 48, 0.75 * row, **keys) for row, ids in enumerate(lists)])
    assert (trace.format, trace.workload.span_s) == ("Qwen Bailian", 1.5)
    assert reusable_tokens(trace.workload).tolist() == [0, 0, 32]


def test_ids_saved_in_csv_as_lists(read):
    text = pd.DataFrame([hashed([1, 2], 1024), hashed([1, 3], 1024)]).to_csv()
    assert reusable_tokens(read(text).workload).tolist() == [0, 512]


def test_a_missing_id_is_not_shared(read):
    with pytest.raises(InputError, match="line 1, column hash_ids"):
        read([hashed([None], 512)] * 2)


def test_unsorted_rows_take_their_prefixes_with_them(read, plain):
    rows = [hashed([row % 3, row][: 1 + row % 2], 512 + row % 2 * 512, row) for row in range(30)]
    shuffled = [rows[place] for place in np.random.default_rng(0).permutation(30)]
    assert plain(read(shuffled).workload) == plain(read(rows).workload)


def test_chats_are_linked_in_time_order(read):
    header = "arrival_s,input_tokens,output_tokens,chat,think_s\n"
    workload = read(header + "9,30,1,a,4\n0,10,1,a,\n1,5,1,,\n2,20,1,a,3\n3,5,1,,\n").workload
    assert workload.dependencies.parents.tolist() == [0, 2]
    assert workload.dependencies.think_s.tolist() == [0, 0, 3, 0, 4]


def test_a_closed_loop_result_replays_as_a_closed_loop(read):
    trace = read(vllm_result())
    assert (trace.workload.concurrency, trace.workload.span_s) == (2, 0)
    assert trace.workload.output_tokens.tolist() == [5, 1, 0]
    np.testing.assert_allclose(trace.measured.ttft_s, [0.1, 0.2, np.nan])
    np.testing.assert_allclose(trace.measured.tpot_s, [0.1, np.nan, np.nan])
    np.testing.assert_allclose(trace.measured.e2e_s, [0.5, 0.2, np.nan])


def test_a_paced_result_replays_its_start_times(read):
    trace = read(json.dumps(vllm_result(request_rate=4)[0], indent=2), name="result.json")
    assert trace.workload.arrival_s.tolist() == [0, 0.25, 0.5]
    np.testing.assert_allclose(trace.measured.ttft_s, [0.1, np.nan, 0.2])


def test_a_result_without_start_times_gets_its_rate(read):
    trace = read(vllm_result(request_rate=4, start_times=None))
    assert trace.workload.request_rate == pytest.approx(4)


def test_measurements_hold_only_for_the_load_that_was_measured(read):
    assert read(vllm_result(), concurrency=2, num_requests=1).measured.ttft_s.tolist() == [0.1]
    assert read(vllm_result(), concurrency=3).measured is None
    assert read(vllm_result(), request_rate=3).measured is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (vllm_result(output_lens=[0, 0, 0]), "failed run: 3 of its 3.*OSError: reset"),
        (vllm_result(ttfts=[0.1]), "3 input_lens but 1 ttfts"),
        (vllm_result(input_lens=[1, -5, 1]), r"input_lens\.1 is -5"),
        (vllm_result() * 2, "several benchmark runs"),
        ([{"completed": 5, "total_input_tokens": 50}], "--save-detailed"),
        ([aiperf_row(0, error={"message": "refused"})], "failed run.*refused"),
        ([aiperf_row(0, "warmup")], "warm-up requests only"),
    ],
)
def test_results_that_cannot_be_replayed(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


def test_aiperf(read):
    rows = [aiperf_row(0, "warmup"), aiperf_row(600), aiperf_row(100)]
    trace = read([*rows, aiperf_row(700, error={"code": 500, "message": "reset"})])
    np.testing.assert_allclose(trace.workload.arrival_s, [0, 0.5, 0.6])
    assert trace.workload.output_tokens.tolist() == [11, 11, 0]
    np.testing.assert_allclose(trace.measured.tpot_s, [0.02, 0.02, np.nan])
