"""Tokens leave when the simulation says, and a recording gives the same simulation again.

Nothing here depends on the host's speed: times are simulated, or are bounded from below.
"""

import errno
import gc
import logging
import signal
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from io import BytesIO
from itertools import count
from random import Random

import numpy as np
import pandas as pd
import pytest

from benchmarks.serve_clients import started
from servesim import InputError, Server, Traffic, simulate
from servesim.server.histogram import Histogram
from tests.server.client import Client, parsed_stream

LLAMA = {"model": "llama-3.1-8b", "gpu": "h100"}
TIGHT = {"num_gpu_blocks_override": 150, "block_size": 16, "max_model_len": 2000}
DEPLOYMENTS = {
    "preempting": TIGHT,
    "sglang behind a router": {"engine": "sglang", "replicas": 3, "router": "prefix-aware"},
    "two pools": {"prefill_replicas": 1, "replicas": 2},
    "pipeline": {"engine": "trtllm", "pp": 2},
    "sessions and priorities": TIGHT
    | {"replicas": 2, "router": "session", "scheduling_policy": "priority"},
    "tiers": TIGHT | {"kv_offload_gib": 0.2, "kv_disk_gib": 1},
    "autoscaling": TIGHT | {"autoscaler": "llm-d", "startup_s": 1},
    "windows": {"model": "gpt-oss-20b"},
    "recurrent layers": {"model": "nemotron-3-nano-30b-a3b", "tp": 2, "engine": "sglang"},
    "drafting ranks": {"model": "qwen3-30b-a3b", "attention_dp": 2, "ep": 2, "draft_tokens": 2},
}


class FullDisk(BytesIO):
    def write(self, _data):
        raise OSError(errno.ENOSPC, "")


def total(scrape, name):
    return sum(value for _, value in scrape[name])


def send_mix(client, requests=60):
    """From 12 clients, with shared prefixes, sessions and priorities. Returns their statuses."""

    def ask(number):
        random = Random(number)
        prompt = [number % 3] * 200 + [number] * random.randint(1, 600)
        body = {"prompt": prompt, "max_tokens": random.randint(2, 300), "stream": number % 2 == 0}
        body |= {"priority": number % 4, "session_id": f"s{number % 7}" if number % 5 else None}
        return client.send("/v1/completions", body)[0]

    with ThreadPoolExecutor(12) as threads:
        return list(threads.map(ask, range(requests)))


def check_replay(client, options, trace):
    scrape = client.scrape()
    client.running.stop()
    run = simulate(Server(**LLAMA | options), Traffic(trace=trace))
    served = run.requests.dropna(subset="ttft_ms")
    for name, column in {
        "time_to_first_token_seconds": served["ttft_ms"] / 1e3,
        "request_time_per_output_token_seconds": served["tpot_ms"] / 1e3,
        "e2e_request_latency_seconds": served["e2e_ms"] / 1e3,
        "request_prompt_tokens": served["input_tokens"],
        "request_generation_tokens": served["output_tokens"],
    }.items():
        assert total(scrape, f"vllm:{name}_count") == len(served)
        assert total(scrape, f"vllm:{name}_sum") == pytest.approx(column.sum(), rel=1e-6), name
    streaming_s = (served["e2e_ms"] - served["ttft_ms"]).sum() / 1e3
    assert total(scrape, "vllm:inter_token_latency_seconds_sum") == pytest.approx(streaming_s)
    assert total(scrape, "vllm:generation_tokens_total") == served["output_tokens"].sum()
    rows = run.records.requests
    assert total(scrape, "vllm:prompt_tokens_cached_total") == rows["hit_tokens"].sum() > 0
    assert total(scrape, "vllm:num_preemptions_total") == rows["preemptions"].sum()
    return run


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_a_recording_replays_to_the_latencies_that_were_served(start, tmp_path, name):
    client = start(**DEPLOYMENTS[name], speedup=20, record=tmp_path / "trace.csv")
    assert set(send_mix(client)) == {200}
    assert len(check_replay(client, DEPLOYMENTS[name], tmp_path / "trace.csv").requests) == 60


def test_each_token_is_generated_at_its_own_time(start, clock):
    load = Traffic(input_len=500, output_len=10, num_requests=1)
    row = simulate(Server(**LLAMA), load).requests.iloc[0]
    client = start(speedup=4)
    response, connection = client.start([1] * 500, 10)
    for tokens in range(10):
        due_ms = row["ttft_ms"] + tokens * row["tpot_ms"]
        clock.s = (due_ms - 0.01) / 4e3
        assert client.metric("vllm:generation_tokens_total") == tokens
        clock.s = (due_ms + 0.01) / 4e3
        while b"choices" not in response.readline():
            pass
    connection.close()


def test_its_own_scrapes_give_its_tpot_again(start, clock, tmp_path):
    client, random = start(speedup=1), Random(0)
    before, after = tmp_path / "before.txt", tmp_path / "after.txt"
    before.write_text(client.send("/metrics")[1])
    streams = []
    for number in range(200):
        streams.append(client.start([number] * random.randint(200, 3000), random.randint(50, 300)))
        clock.s += random.expovariate(8)
    while client.metric("vllm:request_success_total") < 200:
        clock.s += 0.2
    for _, connection in streams:
        connection.close()
    after.write_text(client.send("/metrics")[1])
    run = simulate(Server(**LLAMA), Traffic(metrics=(before, after)))
    served_ms = client.metric("vllm:request_time_per_output_token_seconds_sum") / 200 * 1e3
    assert len(run.requests) == 200
    assert run.metrics["mean_tpot_ms"] == pytest.approx(served_ms, rel=0.1)


def test_no_token_leaves_before_its_time_and_the_clock_is_scaled(start):
    expected = simulate(Server(**LLAMA), Traffic(input_len=500, output_len=4, num_requests=1))
    ttft_s, tpot_s = (expected.metrics[f"mean_{name}_ms"] / 1e3 for name in ("ttft", "tpot"))
    client, begun = start(speedup=0.05), time.perf_counter()
    response, connection = client.start([1] * 500, 4)
    times = np.array([time.perf_counter() - begun for line in response if b"choices" in line])
    connection.close()
    assert (times * 0.05 >= ttft_s + 0.99 * tpot_s * np.arange(4)).all()
    assert client.metric("vllm:time_to_first_token_seconds_sum") == pytest.approx(ttft_s)
    assert client.metric("servesim:token_lateness_seconds_count") == 4


@pytest.mark.parametrize("options", [{}, {"prefill_replicas": 1}])
@pytest.mark.parametrize("stream", [True, False])
def test_a_client_that_leaves_frees_its_blocks(start, tmp_path, stream, options):
    client = start(**options, speedup=1, record=tmp_path / "trace.csv")
    body = {"prompt": [1] * 1000, "max_tokens": 100_000, "stream": stream, "n": 2}
    connection = client.open("/v1/completions", body)
    client.wait_for("vllm:num_requests_running", lambda running: running == 2, engine="0")
    client.wait_for("vllm:generation_tokens_total", lambda tokens: tokens > 4)
    assert client.metric("vllm:kv_cache_usage_perc") > 0
    connection.close()
    client.wait_for("vllm:kv_cache_usage_perc", lambda usage: usage == 0)
    assert client.metric("vllm:num_requests_running") == 0
    assert client.metric("servesim:cancelled_requests_total") == 2
    assert client.metric("vllm:request_success_total") == 0
    client.running.stop()
    assert pd.read_csv(tmp_path / "trace.csv")["timeout_s"].between(0.01, 100).all()


def test_a_client_that_leaves_does_so_in_the_replay_too(start, clock, tmp_path):
    client = start(max_num_seqs=1, speedup=1, record=tmp_path / "trace.csv")
    (_, leaving), (_, staying) = client.start([1], 1000), client.start([2], 2)
    clock.s = 0.5
    leaving.close()
    client.wait_for("servesim:cancelled_requests_total", bool)
    clock.s = 1
    e2e_s = client.metric("vllm:e2e_request_latency_seconds_sum")
    staying.close()
    client.running.stop()
    run = simulate(Server(**LLAMA, max_num_seqs=1), Traffic(trace=tmp_path / "trace.csv"))
    assert 0.5 < e2e_s == pytest.approx(run.requests["e2e_ms"][1] / 1e3)


def test_a_slow_reader_holds_up_no_one_takes_no_memory_and_loses_nothing(start, clock):
    client = start(speedup=1)
    response, connection = client.start("a", 100_000)  # 20 MB, which no socket buffers
    tracemalloc.start()
    while not client.metric("vllm:request_success_total"):
        clock.s += 30
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 2e6
    other, other_connection = client.start("b", 50)
    clock.s += 1
    assert len(parsed_stream(other.read().decode())) == 50
    assert response.read().count(b'"text":') == 100_000
    connection.close()
    other_connection.close()


def test_a_recording_that_cannot_be_written_stops_the_server(start, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("servesim.server.recording.TemporaryFile", lambda dir: FullDisk())
    client = start(record=tmp_path / "trace.csv")
    client.json("/v1/completions", {"prompt": "a"}, status=503)
    with pytest.raises(InputError, match="No space left"):
        client.running.wait()
    assert "Traceback" not in caplog.text


def test_it_says_when_the_host_cannot_keep_up(start, caplog):
    keeping_up = start(speedup=0.01)
    keeping_up.complete("a", 1)
    assert keeping_up.metric("servesim:late_tokens_total") == 0
    assert not caplog.records
    behind = start(speedup=1e6)
    for _ in range(3):
        behind.complete("a", 1000)
    assert behind.metric("servesim:late_tokens_total") == 3000
    assert behind.metric("servesim:clock_lag_seconds") > 0.1
    (warning,) = caplog.records
    assert (warning.levelno, "cannot keep up" in warning.message) == (logging.WARNING, True)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_cleanly_with_the_recording_whole(tmp_path, stop):
    trace = tmp_path / "trace.csv"
    with started("--record", trace, "--block-size", 16) as (url, process):
        client = Client(url)
        client.complete("a secret of mine " * 10, session_id="secret", cache_salt="secret")
        client.json("/v1/completions", {"prompt": [1] * 140_000}, status=400)
        response, connection = client.start("another secret", 100_000)
        process.send_signal(stop)
        process.send_signal(stop)
        assert parsed_stream(response.read().decode())[-1]["error"]["code"] == 503
        connection.close()
        assert process.wait() == 0
        log = process.stderr.read()
    assert "Saved 3 requests" in log
    assert "Traceback" not in log
    assert list(tmp_path.iterdir()) == [trace]
    assert "secret" not in trace.read_text()
    rows = pd.read_csv(trace)
    assert rows["output_tokens"].tolist() == [4, 16, 100_000]
    assert rows["prefix_ids"][0] == "0 1"
    assert "timeout_s" not in rows


def test_with_no_request_an_earlier_recording_stays(start, tmp_path):
    (trace := tmp_path / "trace.csv").write_text("earlier")
    start(record=trace).running.stop()
    assert trace.read_text() == "earlier"


def test_a_run_of_steps_fills_the_buckets_that_each_step_would():
    random, bounds = Random(0), (1, 5, 20, 100)
    for _ in range(200):
        first, growth, steps = random.randint(0, 60), random.randint(-3, 3), random.randint(1, 50)
        together, apart = Histogram(bounds), Histogram(bounds)
        together.observe_line(first, growth, steps, 3)
        for step in range(steps):
            apart.observe(first + step * growth, 3)
        assert (together.buckets(), together.sum) == (apart.buckets(), apart.sum)


@pytest.mark.parametrize("name", DEPLOYMENTS)
def test_prompts_that_are_all_different_leave_nothing_behind(start, tmp_path, name):
    small = {"num_gpu_blocks_override": 100, "max_model_len": 256, "block_size": 64}
    client, ids = start(**DEPLOYMENTS[name] | small, record=tmp_path / "trace.csv"), count()

    def objects_after(requests):
        for _ in range(requests // 50):
            client.complete([[next(ids)] * length for length in range(30, 80)], 2)
        gc.collect()
        return sys.getallocatedblocks()

    earlier = objects_after(1500)  # The caches are full by then.
    assert objects_after(1000) - earlier < 500
