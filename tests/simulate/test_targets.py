"""Attainment, goodput and cost."""

import pytest

from servesim import Server, Traffic, simulate

LOAD = "--input-len 100:900 --output-len 1:20 --num-requests 60 --request-rate 80"
SIMULATE = f"simulate --model llama-3.1-8b --gpu h100 {LOAD}"


def test_figures_that_need_a_flag_are_null_without_it(run):
    result = run(f"{LOAD} --tp 2 --replicas 2").json
    needy = ("slo_attainment", "request_goodput", "cost_per_million_output_tokens")
    assert [result[key] for key in needy] == [None] * 3
    assert result["gpu_hours"] == pytest.approx(4 * result["duration"] / 3600)


@pytest.mark.parametrize("names", [["ttft_ms"], ["tpot_ms"], ["ttft_ms", "tpot_ms"]])
def test_attainment_is_the_share_of_all_requests_that_meet_both_limits(run, names):
    load = f"{LOAD} --max-model-len 800"
    rows = run(load).requests
    limits = rows[names].quantile(0.7).round(2)
    out = run(load + "".join(f" --{name[:4]}-ms {ms}" for name, ms in limits.items()))
    met = ((rows.status == "completed") & ~(rows[names] > limits).any(axis=1)).sum()
    assert 0 < met < out.json["completed"] < 60
    assert out.json["slo_attainment"] == pytest.approx(met / 60)
    assert out.json["request_goodput"] == pytest.approx(met / out.json["duration"])
    assert "of all requests meet" in out.report


def test_a_run_that_serves_nothing_attains_nothing_and_has_no_cost_per_token(run):
    result = run(f"{LOAD} --max-model-len 50 --ttft-ms 500 --price 2").json
    assert (result["slo_attainment"], result["request_goodput"]) == (0, 0)
    assert result["cost_per_million_output_tokens"] is None


def test_goodput_keeps_to_the_steady_state(run):
    load = "--input-len 100 --output-len 5:20 --num-requests 60 --concurrency 8 --steady-state"
    result = run(f"{load} --ttft-ms 1e6").json
    assert result["request_goodput"] == pytest.approx(result["request_throughput"])


def test_each_pool_is_priced_by_its_own_gpu(run, folder):
    (folder / "c.yaml").write_text("price: [H100=2, h200=$3.5]\n")
    out = run(f"{LOAD} --tp 2 --prefill-gpu h200 --prefill-tp 1 --config c.yaml")
    cost = (2 * 2 + 3.5) * out.json["duration"] / 3600
    per_million = cost / out.json["total_output_tokens"] * 1e6
    assert out.json["cost_per_million_output_tokens"] == pytest.approx(per_million)
    assert "$7.50 an hour" in out.report


def test_flags_config_and_python_agree(run, folder):
    (folder / "c.yaml").write_text("ttft-ms: 60\ntpot_ms: 12\nprice: 3.5\n")
    traffic = Traffic(input_len="100:900", output_len="1:20", num_requests=60, request_rate=80)
    server = Server(model="llama-3.1-8b", gpu="h100")
    result = simulate(server, traffic, ttft_ms=60, tpot_ms=12, price=3.5).to_dict()
    assert result == run(f"{LOAD} --ttft-ms 60 --tpot-ms 12 --price 3.5").json
    assert result == run(f"{LOAD} --config c.yaml").json


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--ttft-ms 0", "--ttft-ms is 0"),
        ("--tpot-ms nan", "--tpot-ms is nan"),
        ("--price 0", "a number above 0"),
        ("--price a100=2", "Unknown GPU in --price"),
        ("--price 2 --price 3", "twice"),
        ("--prefill-gpu h200 --price 2", "as h100=2"),
        ("--prefill-gpu h200 --price h100=2", "no --price for h200"),
    ],
)
def test_bad_input(refused, flags, cause):
    assert cause in refused(f"{SIMULATE} {flags}")
