"""Priorities, queue limits, LoRA and autoscaling, as a client of the server meets them."""

from contextlib import ExitStack, closing

import pandas as pd
import pytest

from servesim import InputError, Server, Traffic, simulate
from servesim.workload.load import build_workload
from tests.server.client import parsed_stream

COMPLETIONS = "/v1/completions"


@pytest.fixture
def stream():
    """Start a request that goes on until the test ends, or its clock lets it finish."""
    with ExitStack() as stack:

        def stream(client, prompt, max_tokens, **others):
            response, connection = client.start(prompt, max_tokens, **others)
            stack.enter_context(closing(connection))
            return response

        yield stream


@pytest.mark.parametrize(("policy", "first"), [("priority", 7), ("fcfs", 5)])
def test_an_urgent_request_passes_the_queue(start, clock, stream, caplog, policy, first):
    client = start(max_num_seqs=1, scheduling_policy=policy, speedup=1)
    stream(client, [1], 100)
    clock.s = 0.1
    stream(client, [2] * 5, 100, priority=3)
    stream(client, [3] * 7, 100, priority=1)
    while (prompt_tokens := client.metric("vllm:prompt_tokens_total")) <= 1:
        clock.s += 0.1
    assert prompt_tokens == 1 + first
    assert client.metric("vllm:num_requests_waiting") == 1
    assert caplog.text.count("--scheduling-policy priority") == (policy == "fcfs")


def test_a_gateway_s_header_beats_the_body_s_priority(start, tmp_path):
    client = start(scheduling_policy="priority", record=tmp_path / "trace.csv")
    for header in ("-4", "soon"):
        client.json(COMPLETIONS, {"prompt": "a", "priority": 2}, {"X-Vllm-Priority": header})
    client.running.stop()
    assert pd.read_csv(tmp_path / "trace.csv")["priority"].tolist() == [-4, 2]


def test_any_priority_that_is_served_can_be_replayed(start, tmp_path):
    client, ends = start(record=tmp_path / "trace.csv"), [-(2**31), 2**31 - 1]
    for priority in ends:
        client.complete("a", priority=priority)
    client.running.stop()
    assert build_workload(Traffic(trace=tmp_path / "trace.csv")).priorities.tolist() == ends


@pytest.mark.parametrize("pools", [{}, {"prefill_replicas": 1}])
@pytest.mark.parametrize("limit", ["max_num_queued_reqs", "max_num_queued_tokens"])
def test_a_full_queue_gets_503_until_there_is_room(start, clock, stream, tmp_path, limit, pools):
    options = {"max_num_queued_reqs": 50, "max_num_queued_tokens": 50, limit: 2, **pools}
    client = start(**options, speedup=1, record=tmp_path / "trace.csv")
    accepted = [stream(client, [1], 10) for _ in range(2)]
    error = client.json(COMPLETIONS, {"prompt": [1], "stream": True}, status=503)["error"]
    assert (error["type"], error["code"]) == ("Service Unavailable", 503)
    rejections = "vllm:admission_rejections_total"
    assert client.metric(rejections) == client.metric(rejections, reason=limit) == 1
    clock.s = 1
    assert [len(parsed_stream(each.read().decode())) for each in accepted] == [10, 10]
    stream(client, [1], 10)
    client.running.stop()
    server = Server(model="llama-3.1-8b", gpu="h100", **options)
    run = simulate(server, Traffic(trace=tmp_path / "trace.csv"))
    assert run.requests["ttft_ms"].isna().tolist() == [False, False, True, False]


def test_a_request_that_is_shed_from_the_queue_is_told_so(start, clock, stream):
    client = start(engine="sglang", max_num_seqs=1, max_num_queued_reqs=1, speedup=1)
    for _ in range(2):
        stream(client, [1], 1000)
        clock.s += 0.2
    shed = stream(client, [1], 1000)
    clock.s += 0.2
    assert [chunk["error"]["code"] for chunk in parsed_stream(shed.read().decode())] == [503]


def test_a_request_s_model_picks_an_adapter(start, clock, stream, tmp_path):
    command = "vllm serve Qwen/Qwen3-8B --enable-lora --max-loras 1 --lora-modules sql=/a "
    command += """'{"name": "code", "path": "/b"}'"""
    client = start(model="", command=command, speedup=1, record=tmp_path / "trace.csv")
    cards = client.json("/v1/models")["data"]
    assert [(card["id"], card["parent"]) for card in cards[1:]] == [
        ("sql", "Qwen/Qwen3-8B"),
        ("code", "Qwen/Qwen3-8B"),
    ]
    replies = [stream(client, [1] * 200, 100, model=name) for name in ("code", "sql", "")]
    clock.s = 0.3
    ((labels, _),) = client.scrape()["vllm:lora_requests_info"]
    assert labels == {
        "max_lora": "1",
        "running_lora_adapters": "code",
        "waiting_lora_adapters": "sql",
    }
    clock.s = 9
    assert parsed_stream(replies[1].read().decode())[0]["model"] == "sql"
    assert client.metric("vllm:prefix_cache_hits_total") == 0
    client.running.stop()
    assert pd.read_csv(tmp_path / "trace.csv")["adapter"].fillna("").tolist() == ["code", "sql", ""]


def test_adapters_need_room_on_the_server(start):
    with pytest.raises(InputError, match="--enable-lora"):
        start(lora_modules="sql")


def test_replicas_come_and_go_and_their_series_stay_few(start, clock, stream):
    options = {"autoscaler": "hpa", "min_replicas": 0, "max_replicas": 2, "startup_s": 10}
    client = start(**options, max_num_seqs=2, speedup=1)
    for round_ in range(1, 4):
        for _ in range(8):
            stream(client, [1], 4000)
        clock.s += 45
        assert client.metric("servesim:replicas", state="serving") == 2
        stream(client, [1], 10)
        stream(client, [1], 10)
        clock.s += 2000
        assert client.metric("servesim:replicas") == 0
        assert client.metric("vllm:request_success_total") == 10 * round_
    series = client.scrape()["vllm:generation_tokens_total"]
    assert [(labels["engine"], tokens > 0) for labels, tokens in series] == [
        ("0", True),
        ("1", True),
    ]


def test_the_clock_slips_where_an_idle_autoscaler_would_never_catch_up(start, clock):
    client = start(autoscaler="dynamo", speedup=1e6)
    _, connection = client.start([1], 2)
    clock.s = 1e6
    assert client.metric("vllm:request_success_total") == 1
    assert client.metric("servesim:late_tokens_total") == 2
    assert client.metric("servesim:simulated_seconds_total") < 86_400
    connection.close()
