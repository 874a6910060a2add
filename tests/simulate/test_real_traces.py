"""Public traces and results, which are not ours to ship."""

import pytest

from servesim import Server, Traffic, simulate

SERVER = {"model": "llama-3.1-8b", "gpu": "h100"}


@pytest.mark.parametrize("server", ["", "--model deepseek-r1 --gpu b200 --tp 8 --ep 8"])
def test_the_azure_conversation_trace_is_served_whole(run, shared, server):
    path = shared / "traces/azure-2023/AzureLLMInferenceTrace_conv.csv"
    result = run(f"--trace {path} {server}").json
    counts = [result[key] for key in ("completed", "total_input_tokens", "total_output_tokens")]
    assert counts == [19_366, 22_361_870, 4_088_665]


@pytest.fixture
def mooncake(shared):
    return Traffic(trace=shared / "traces/mooncake/conversation_trace.jsonl")


def test_an_unlimited_cache_finds_every_reusable_token(mooncake):
    run = simulate(Server(**SERVER, num_gpu_blocks_override=10**8), mooncake)
    assert run.metrics["prefix_hit_tokens"] == pytest.approx(54_063_104, rel=0.02)


def test_routing_by_prefix_beats_round_robin(mooncake):
    blind, aware = (
        simulate(Server(**SERVER, replicas=8, router=router), mooncake).metrics
        for router in ("round-robin", "prefix-aware")
    )
    assert aware["prefix_hit_tokens"] > blind["prefix_hit_tokens"]
    assert aware["mean_ttft_ms"] < blind["mean_ttft_ms"]


def test_agent_sessions_are_served_whole_and_reuse_their_prompts(shared):
    server = Server(
        **SERVER, max_model_len=2**19, allow_long_context=True, num_gpu_blocks_override=10**8
    )
    metrics = simulate(server, Traffic(trace=shared / "traces/weka")).metrics
    assert (metrics["completed"], metrics["total_output_tokens"]) == (621, 343_751)
    assert metrics["prefix_hit_tokens"] == pytest.approx(31_854_656, rel=0.02)


def test_a_mooncake_turn_is_sent_its_delay_after_the_last_ends(run, shared):
    first, second = run(f"--trace {shared}/faults/session-delay.jsonl").requests.itertuples()
    assert second.arrival_s == pytest.approx(first.e2e_ms / 1e3 + 0.5)


def test_a_detailed_vllm_result_replays_beside_its_measurements(run, shared, folder):
    path = shared / "samples/bench-results/vllm/detailed_qwen3-8b_tp8.json"
    out = run(f"--model qwen3-8b --tp 8 --trace {path} --plot out.svg")
    assert (out.json["completed"], out.json["total_output_tokens"]) == (500, 64_000)
    for key, measured in {"mean_ttft_ms": 558.352, "mean_tpot_ms": 14.039}.items():
        versus = out.json["versus_measured"][key]
        assert versus["measured"] == pytest.approx(measured, abs=1e-3)
        assert versus["predicted"] == pytest.approx(out.json[key])
    assert "measured 558" in " ".join(out.report.split())
    assert "<!-- measured -->" in (folder / "out.svg").read_text()
