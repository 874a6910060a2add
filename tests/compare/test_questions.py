"""What may be asked besides a rate or a number of GPUs, and how the answer is ranked."""

from dataclasses import replace

import pytest

from servesim import simulate
from servesim.cost.constants import load_constants
from servesim.hardware.gpu import load_gpu
from servesim.search.ranking import ranked
from servesim.search.verdict import GRAPH_CLIFF, REJECTIONS

FEWEST = {"gpus": None, "tp": 1, "disaggregate": False}
TRACE = {"input_len": None, "output_len": None, "num_requests": None}


def meets(server, traffic):
    metrics = simulate(server, traffic).metrics
    return metrics["p90_ttft_ms"] <= 800 and metrics["p90_tpot_ms"] <= 40


def test_gpus_for_users_are_the_fewest(ask):
    found = ask(**FEWEST, concurrency=40, price=2, sweep=True)
    assert found.loads["concurrency"].nunique() == 4
    server, traffic = found.winner
    assert found.unit == "users"
    assert traffic.concurrency == found.recommendation["concurrency"] == 40
    assert meets(server, traffic)
    assert not meets(replace(server, replicas=server.replicas - 1), traffic)
    assert found.recommendation["cost_per_hour"] == 2 * server.replicas


def test_without_a_ttft_limit_users_may_not_just_queue(ask):
    server, _ = ask(**FEWEST, concurrency=100, ttft_ms=None, tpot_ms=500).winner
    assert server.replicas >= 3  # Each has 32 slots.


def test_a_closed_loop_benchmark_is_a_number_of_users(ask, shared):
    path = shared / "samples/bench-results/aiperf-0.13/concurrency4/profile_export.jsonl"
    found = ask(**FEWEST, **TRACE, trace=path)
    assert found.winner[1].concurrency == found.trials.asked > 1
    assert ask(**TRACE, trace=path, gpus=1).recommendation["concurrency"] > 1


def test_a_trace_brings_its_own_rate(ask, tmp_path):
    rows = "".join(f"{row / 45},2000,20\n" for row in range(200))
    (tmp_path / "t.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
    row = ask(**FEWEST, **TRACE, trace=tmp_path / "t.csv").recommendation
    assert row["request_rate"] == pytest.approx(45)
    assert row["gpus"] > 1


def test_headroom_is_spare_load(ask):
    server, traffic = ask(**FEWEST, request_rate=40, headroom=0.5).winner
    assert traffic.request_rate == 40
    assert server.replicas == ask(**FEWEST, request_rate=60).winner[0].replicas
    row = ask(gpus=1, headroom=0.25).recommendation
    assert row["request_rate"] == pytest.approx(row["goodput"] / 1.25, rel=1e-3)


def test_whole_nodes_are_paid_for_and_filled(ask):
    row = ask(**FEWEST, request_rate=40, whole_nodes=True, price=2).recommendation
    assert (row["gpus"], row["replicas"], row["cost_per_hour"]) == (8, 8, 16)


def test_each_gpu_and_format_has_its_true_best(ask):
    free = FEWEST | {"tp": (1, 2), "request_rate": 70, "kv_cache_dtype": ("bf16", "fp8")}
    rows = ask(**free, gpu=("a100", "h100", "b200")).measured
    alone = ask(**free | {"kv_cache_dtype": "fp8"}).measured
    fewest = rows.groupby(["gpu", "kv_cache_dtype"])["gpus"].min()
    assert len(fewest) == 6
    assert fewest["h100", "fp8"] == alone["gpus"].min()


def test_a_layout_takes_any_flag_and_leaves_the_rest_to_the_search(ask):
    layouts = ("tp=1,max-num-seqs=4,no-async-scheduling", "tensor-parallel-size=2,gpu=h200")
    rows = ask(pp=(), layout=layouts, max_num_batched_tokens=None, output_len="60", tpot_ms=16)
    commands = dict(zip(rows.measured["name"], rows.measured["command"], strict=True))
    assert "--max-num-seqs 4 " in commands["h100 2×TP1"]
    assert "--no-async-scheduling" in commands["h100 2×TP1"]
    assert "--max-num-seqs 32 " in commands["h200 1×TP2"]
    assert rows.measured["max_num_batched_tokens"].notna().any()


def test_an_interval_is_what_slower_steps_would_carry(ask, tmp_path):
    load = {"gpus": 1, "output_len": "100", "tpot_ms": 20, "num_requests": 600, "price": 2}
    row = ask(**load).recommendation
    slower = row["mean_tpot_ms_high"] / row["mean_tpot_ms"]
    scale = load_constants("vllm", load_gpu("h100")).kernel_scale * slower
    profile = tmp_path / "slow.yaml"
    profile.write_text(f"{{engine: vllm, gpu: h100, constants: {{kernel_scale: {scale}}}}}")
    assert row["goodput_low"] < row["goodput"] / slower < row["goodput"] < row["goodput_high"]
    assert ask(**load, profile=profile).runs[0].load == pytest.approx(row["goodput_low"], rel=0.12)
    costs = [row[f"cost_per_million_tokens{end}"] for end in ("_low", "", "_high")]
    assert costs == sorted(costs)


def test_the_cautious_end_decides_and_the_riskier_row_is_named(ask):
    found = ask(tp=(1, 2), disaggregate=False)
    fast, slow = sorted(found.runs, key=lambda run: -run.load)
    risky = replace(fast, figures=fast.figures | {"goodput_low": slow.figures["goodput_low"] / 2})
    result = replace(found, runs=ranked([risky, slow], found.trials))
    assert result.recommendation["name"] == slow.candidate.name
    assert result.riskier["name"] == fast.candidate.name
    assert f"Riskier, but it may do better: {fast.candidate.name}" in " ".join(result.findings())
    assert found.riskier is None


def test_no_count_is_offered_for_a_prompt_that_cannot_prefill_in_time(ask):
    found = ask(**FEWEST, request_rate=50, input_len="500:30000", percentile=99, ttft_ms=500)
    assert found.winner is None
    assert found.measured["gpus"].tolist() == [1]
    assert "No number of replicas can meet it: the p99 prompt has 29," in " ".join(found.findings())


def test_a_graph_cliff_is_named(ask):
    load = {"input_len": "20", "output_len": "100", "max_num_seqs": 256, "tpot_ms": 9}
    found = ask(gpus=1, engine="trtllm", quant="fp8", graph_max_batch=16, **load)
    assert found.recommendation["binds"] == GRAPH_CLIFF


def test_a_tenth_that_is_rejected_is_named(ask, shared):
    trace = shared / "faults" / "tenth-rejected.csv"
    found = ask(**TRACE, gpus=1, trace=trace, max_model_len=8192, ttft_ms=1000)
    assert found.measured["binds"][0] == REJECTIONS
    assert "rejects 10% of requests" in next(found.findings())
