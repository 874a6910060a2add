import json
import shlex
from dataclasses import replace

import numpy as np
import pytest

from servesim import InputError, simulate
from servesim.search.verdict import QUEUE, REJECTIONS


@pytest.fixture(scope="module")
def found(ask):
    return ask(gpus=4, tp=(1, 2), input_len="1000:3000", output_len="10:30", price="2.5")


def test_each_row_is_what_its_command_prints(found, cli, tmp_path):
    assert {"tensor parallel", "disaggregated"} <= set(found.measured["strategy"])
    for row in found.measured.itertuples():
        cli([*shlex.split(row.command)[1:], "--json", tmp_path / "run.json"])
        run = json.loads((tmp_path / "run.json").read_text())
        assert run["output_throughput"] / row.gpus == row.output_tokens_per_gpu_s
        assert (run["p90_ttft_ms"], run["p90_tpot_ms"]) == pytest.approx((row.ttft_ms, row.tpot_ms))
        assert row.meets_slo
        assert row.ttft_ms <= 800
        assert row.tpot_ms <= 40
        hourly = row.cost_per_million_tokens * run["output_throughput"] * 3600 / 1e6
        assert hourly == pytest.approx(2.5 * row.gpus)


def test_goodput_is_the_edge(found):
    server, traffic = found.winner

    def meets(share, seed):
        load = replace(traffic, request_rate=share * traffic.request_rate, seed=seed)
        metrics = simulate(server, load).metrics
        return metrics["p90_ttft_ms"] <= 800 and metrics["p90_tpot_ms"] <= 40

    assert meets(0.85, seed=1)
    assert not meets(1.15, seed=0)


def test_ramps_cost_little_throughput(ask):
    row = ask(gpus=1, input_len="200", output_len="400", num_requests=2).measured.iloc[0]
    assert 0.9 < row["output_throughput"] / (400 * row["request_rate"]) <= 1


def test_pruning_loses_little_and_says_why(ask):
    free = {"gpus": 4, "pp": (1, 2), "output_len": "2", "num_requests": 100}
    pruned, whole = ask(**free), ask(**free, exhaustive=True)
    assert pruned.measured["goodput"].max() >= 0.97 * whole.measured["goodput"].max()
    assert "pruned" not in set(whole.candidates["status"])
    dropped = pruned.candidates[len(pruned.measured) :]
    assert set(dropped["status"]) == {"pruned"}
    assert dropped["reason"].str.len().min() > 10
    assert dropped["output_tokens_per_gpu_s"].isna().all()
    assert not dropped["meets_slo"].any()


def test_without_limits_a_growing_queue_stops_the_load(ask):
    found = ask(gpus=1, ttft_ms=None, tpot_ms=None, num_requests=1000)
    server, traffic = found.winner
    flooded = simulate(server, replace(traffic, request_rate=None)).metrics["request_throughput"]
    assert found.measured["binds"][0] == QUEUE
    assert 0.85 < traffic.request_rate / flooded < 1.02


def test_rejections_count_against_the_percentile(ask):
    a_fifth_too_long = {"gpus": 1, "input_len": "1000:2000", "max_model_len": 1820}
    strict, loose = ask(**a_fifth_too_long), ask(**a_fifth_too_long, percentile=60)
    assert strict.winner is None
    assert strict.measured["binds"][0] == REJECTIONS
    assert loose.winner
    assert "It rejects" in " ".join(loose.findings())


@pytest.mark.parametrize(("limit", "name"), [("ttft_ms", "TTFT"), ("tpot_ms", "TPOT")])
def test_an_impossible_limit_is_named(ask, limit, name):
    found = ask(**{limit: 0.5}, disaggregate=False)
    assert found.winner is found.launch_command is None
    assert not found.candidates["meets_slo"].any()
    assert found.measured[limit].is_monotonic_increasing
    assert f"{name} is the bottleneck" in next(found.findings())
    assert "No number of replicas" in " ".join(found.findings())


def test_fewest_gpus(ask):
    found = ask(gpus=None, request_rate=70, tp=(1, 2))
    rows = found.measured
    assert (rows["request_rate"] == 70).all()
    assert (rows["gpus_low"] <= rows["gpus"]).all()
    assert (rows["gpus"] <= rows["gpus_high"]).all()
    assert ask(gpus=int(rows["gpus"].min()) - 1, tp=(1, 2)).measured["goodput"].max() < 70 * 1.03


def test_named_layouts_are_all_there_is(ask):
    rows = ask(gpus=4, pp=(), layout=("tp=4", "TP=1, replicas=2", "tp=2,prefill-tp=1", "tp=8"))
    assert set(rows.measured["name"]) == {"1×TP4", "2×TP1", "2×TP1 → 1×TP2"}
    assert rows.candidates.iloc[-1][["name", "status"]].tolist() == ["1×TP8", "too large"]


def test_experts_are_split_several_ways(ask):
    rows = ask(model="qwen3-30b-a3b", gpus=4, disaggregate=False, tpot_ms=80).measured
    assert rows["ep"].nunique() >= 3
    assert "attention DP" in set(rows["strategy"])


def test_prices_decide_between_gpus(ask):
    def winner(*prices):
        return ask(gpu=("h100", "l40s"), gpus=1, price=prices, tpot_ms=200).winner[0].gpu

    assert winner("h100=2", "l40s=2") == "h100"
    assert winner("H100=200", "l40s=$2") == "l40s"


def test_a_setting_reaches_only_candidates_that_take_it(ask):
    rows = ask(
        engine=("vllm", "sglang"), recv_interval=2, router="least-loaded", disaggregate=False
    )
    for row in rows.candidates.itertuples():
        assert ("--recv-interval 2" in row.command) == (row.engine == "sglang")
        assert ("--router least-loaded" in row.command) == (row.replicas > 1)


def test_a_short_trace_is_judged_on_repeat(ask, tmp_path):
    trace = tmp_path / "brief.csv"
    lines = (f"{second},2000,200\n" for second in np.arange(12))
    trace.write_text("arrival_s,input_tokens,output_tokens\n" + "".join(lines))
    load = {"gpus": 1, "tpot_ms": 20, "num_requests": None}
    found = ask(**load, trace=trace, input_len=None, output_len=None)
    even = ask(**load | {"num_requests": 2}, output_len="200", burstiness=1e6)
    assert found.runs[0].load == pytest.approx(even.runs[0].load, rel=0.05)
    assert "--repeat" in found.measured["command"][0]
    assert found.measured["output_throughput"][0] > 0.9 * 200 * found.runs[0].load


def test_nothing_fits(ask):
    with pytest.raises(InputError, match=r"does not fit on 2 GPUs\. The fewest .* are 16 × h100"):
        ask(model="llama-3.1-405b")
    with pytest.raises(InputError, match=r"in this layout\. The fewest .* are \d+ × h100"):
        ask(model="llama-3.1-405b", tp=1)
