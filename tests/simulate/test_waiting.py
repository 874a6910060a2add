"""Why was it slow: the parts of TTFT, the limit that binds, and the timeline."""

import json
from collections import Counter, defaultdict

import numpy as np
import pytest

from servesim.reports import timeline

BURST = "--input-len 1000:2000 --output-len 40:80 --num-requests 100"
STREAM = "--input-len 200:600 --output-len 100:300 --num-requests 100 --request-rate 20"
SPLIT = "--prefill-replicas 1"
GATHER = "--engine trtllm --batch-wait-steps 60 --batch-wait-ratio 0.9"
TINY = "--model qwen3-0.6b --input-len 8 --output-len 1 --num-requests 3000"
EACH_ENGINE = [
    (f"{STREAM} --max-num-seqs 4", "request_slots", "server", 256),
    (
        f"{STREAM} --gpu h200 --model qwen3-32b --block-size 16 --num-gpu-blocks-override 900",
        "kv_pool",
        "server",
        10**5,
    ),
    (f"{BURST} --max-num-batched-tokens 96", "token_budget", "server", 4096),
    (f"{BURST} --output-len 1", "compute", "server", 4),
    (f"{BURST} {SPLIT} --max-num-batched-tokens 96", "token_budget", "prefill", 4096),
    (f"{BURST} {SPLIT} --output-len 2", "compute", "prefill", 4),
    (f"{BURST} {SPLIT} --kv-transfer-gb-s 0.5", "link", "decode", 50),
    (f"{STREAM} {SPLIT} --max-num-seqs 4", "request_slots", "decode", 256),
    (f"{STREAM} {SPLIT} --block-size 16 --num-gpu-blocks-override 200", "kv_pool", "decode", 10**5),
]
CASES = [
    *(
        (f"{flags} --engine {engine} --enable-chunked-prefill", *rest)
        for flags, *rest in EACH_ENGINE
        for engine in ("vllm", "sglang", "trtllm")
    ),
    (f"{STREAM} --gpu-memory-utilization 0.25 --input-len 2000", "kv_pool", "server", 0.9),
    (f"{STREAM} --max-num-seqs 4 --pp 2", "request_slots", "server", 256),
    (f"{BURST} {SPLIT} --kv-transfer-gb-s 0.5 --num-gpu-blocks-override 900", "link", "decode", 50),
    (f"{BURST} {SPLIT} --output-len 300 --num-gpu-blocks-override 150", "kv_pool", "decode", 10**5),
    (f"{STREAM} {GATHER}", "batch_wait", "server", 1),
    (TINY, "front_end", "server", 4),
]


@pytest.mark.parametrize(("flags", "limit", "pool", "better"), CASES)
def test_the_named_flag_shortens_the_wait(run, flags, limit, pool, better):
    out = run(flags)
    found, ttft_ms = out.json["bottleneck"], out.json["mean_ttft_ms"]
    assert (found["limit"], found["pool"]) == (limit, pool)
    assert found["flag"] in out.report
    assert min(out.json["ttft_split_ms"].values()) >= 0
    assert sum(out.json["ttft_split_ms"].values()) == pytest.approx(ttft_ms)
    assert run(f"{flags} {found['flag']} {better}").json["mean_ttft_ms"] < 0.6 * ttft_ms


def test_a_stalled_prefill_pool_shows_its_queue(run):
    out = run(f"{BURST} {SPLIT} --output-len 300 --num-gpu-blocks-override 150").json
    prefill, queued_s = out["replicas"][0], 100 * out["ttft_split_ms"]["queue"] / 1e3
    assert prefill["busy"] < 0.2
    assert prefill["mean_queue"] == pytest.approx(queued_s / out["duration"], rel=0.1)


@pytest.mark.parametrize("layout", ["", SPLIT])
def test_a_light_load_meets_no_limit(run, layout):
    out = run(f"{STREAM} --request-rate 2 {layout}")
    split = out.json["ttft_split_ms"]
    assert out.json["bottleneck"] is None
    assert list(split) == ["front_end", "queue", "prefill", "transfer"]
    assert (split["transfer"] > 0) == bool(layout)


def test_a_detailed_benchmark_result_is_set_beside_the_prediction(run, folder):
    load = "--input-len 300 --output-len 11 --num-requests 4 --concurrency 1"
    ours = run(load).json
    result = {
        "input_lens": [300] * 5,
        "output_lens": [11] * 4 + [0],
        "ttfts": [2 * ours["mean_ttft_ms"] / 1e3] * 5,
        "itls": [[ours["mean_tpot_ms"] / 1e3] * 10] * 5,
        "errors": [""] * 4 + ["timed out"],
        "max_concurrency": 1,
    }
    (folder / "bench.json").write_text(json.dumps(result))
    out = run("--trace bench.json --plot out.svg")
    versus = out.json["versus_measured"]
    assert versus["mean_ttft_ms"]["error"] == pytest.approx(-0.5)
    assert versus["p99_tpot_ms"]["measured"] == pytest.approx(ours["mean_tpot_ms"])
    assert "error -50% -50%" in " ".join(out.report.split())
    assert "<!-- measured -->" in (folder / "out.svg").read_text()
    assert ours["versus_measured"] is None


def read_timeline(path):
    """Check the trace event format's rules. Returns slices by process, requests and notes."""
    document = json.loads(path.read_text())
    events = document["traceEvents"]
    names = {e["pid"]: e["args"]["name"] for e in events if e["name"] == "process_name"}
    slices, requests = defaultdict(list), {}
    free_us, opened = Counter(), defaultdict(list)
    for event in events:
        assert event["ph"] in "MXCbei"
        if event["ph"] == "X":
            assert event["ts"] >= free_us[event["tid"]]
            free_us[event["tid"]] = event["ts"] + event["dur"]
            slices[names[event["pid"]]].append(event)
        elif event["ph"] == "b":
            opened[event["id2"]["local"]].append(event)
        elif event["ph"] == "e":
            begin = opened[event["id2"]["local"]].pop()
            assert begin["name"] == event["name"]
            spans = requests.setdefault(int(event["id2"]["local"], 16), {})
            spans[event["name"]] = (event["ts"] - begin["ts"]) / 1e3
    assert not any(opened.values())
    return slices, requests, document["otherData"]["left_out"]


@pytest.mark.parametrize(
    ("layout", "processes"),
    [
        ("--replicas 2", ["server replica 0", "server replica 1"]),
        ("--pp 2", ["server replica 0"]),
        ("--prefill-replicas 2", ["decode replica 0", "prefill replica 0", "prefill replica 1"]),
    ],
)
def test_the_timeline_holds_every_step_and_request(run, folder, layout, processes):
    out = run(f"{STREAM} {layout} --timeline line.json")
    slices, requests, notes = read_timeline(folder / "line.json")
    assert (sorted(slices), notes) == (processes, [])
    steps = [event["args"] for events in slices.values() for event in events]
    assert sum(step["prefill_tokens"] for step in steps) == out.json["total_input_tokens"]
    decoded = sum(step["decodes"] * step["steps"] for step in steps)
    assert decoded == out.json["total_output_tokens"] - 100 * ("prefill" not in layout)
    e2e_ms, decode_ms = ([requests[i][name] for i in range(100)] for name in ("request", "decode"))
    np.testing.assert_allclose(e2e_ms, out.requests.e2e_ms, atol=0.002)
    np.testing.assert_allclose(np.subtract(e2e_ms, decode_ms), out.requests.ttft_ms, atol=0.002)


def test_a_long_timeline_keeps_the_slowest_request_and_says_what_it_left_out(
    run, folder, monkeypatch
):
    monkeypatch.setattr(timeline, "MOST_BATCHES", 50)
    monkeypatch.setattr(timeline, "MOST_REQUESTS", 10)
    out = run(f"{STREAM} --max-model-len 800 --timeline line.json")
    slices, requests, notes = read_timeline(folder / "line.json")
    assert 40 <= len(slices["server replica 0"]) <= 50
    assert len(requests) == 10
    assert out.requests.ttft_ms.idxmax() in requests
    assert [note.split()[1] for note in notes] == ["are", "of", "rejected"]
    assert " ".join(notes) in " ".join(out.report.split())
