"""Results split by class and by session."""

import numpy as np
import pandas as pd
import pytest

CLASSES = """
input-len: 200:2000
output-len: 2:30
num-requests: 90
classes:
  - {name: chat, request-rate: 30, ttft-ms: 60}
  - {name: "=batch [b]", request-rate: 10, input-len: 1500:2600, tpot-ms: 25}
  - {name: rest, request-rate: 5}
"""
CHATS = "--input-len 50:400 --output-len 5:20 --num-requests 30 --turns 2:5 --think-time-s 0.2"


@pytest.fixture
def classes(folder):
    (folder / "classes.yaml").write_text(CLASSES)
    return "--config classes.yaml --max-model-len 2400"


def test_each_class_has_the_figures_of_its_own_requests_and_limits(run, classes):
    out = run(f"{classes} --ttft-ms 150 --plot out.png")
    rows = out.requests.assign(name=out.requests["class"].str.removeprefix("'"))
    limits = {"chat": (60, None), "=batch [b]": (150, 25), "rest": (150, None)}
    assert list(out.json["classes"]) == list(limits)
    for name, (ttft_ms, tpot_ms) in limits.items():
        own, found = rows[rows["name"] == name], out.json["classes"][name]
        done = own[own["status"] == "completed"]
        met = (own["ttft_ms"] <= ttft_ms) & (own["tpot_ms"] <= (tpot_ms or np.inf))
        expected = {
            "requests": len(own),
            "completed": len(done),
            "rejected": len(own) - len(done),
            "ttft_ms": ttft_ms,
            "tpot_ms": tpot_ms,
            "mean_ttft_ms": done["ttft_ms"].mean(),
            "p99_tpot_ms": done["tpot_ms"].quantile(0.99),
            "output_throughput": done["output_tokens"].sum() / out.json["duration"],
            "slo_attainment": met.mean(),
            "request_goodput": met.sum() / out.json["duration"],
        }
        assert {key: found[key] for key in expected} == pytest.approx(expected)
        assert own["meets_slo"].tolist() == met.tolist()
        assert out.report.count(f"\n{name} ") == 2
    assert 0 < out.json["slo_attainment"] == pytest.approx(rows["meets_slo"].mean())
    assert out.json["rejected"] == out.json["classes"]["=batch [b]"]["rejected"] > 0
    assert max(map(len, out.report.splitlines())) <= 80
    assert "…" not in out.report


def test_a_class_without_limits_has_no_attainment_and_counts_if_it_completes(run, classes):
    out = run(classes)
    assert out.json["classes"]["rest"]["slo_attainment"] is None
    assert out.requests.query("`class` == 'rest'")["meets_slo"].all()


def test_a_class_that_a_cut_leaves_empty_has_no_figures(run, folder):
    rows = "arrival_s,input_tokens,output_tokens,class\n0,10,2,early\n1,10,2,early\n9,10,2,late\n"
    (folder / "trace.csv").write_text(rows)
    late = run("--trace trace.csv --end-s 5 --ttft-ms 99 --plot out.png").json["classes"]["late"]
    assert (late["requests"], late["slo_attainment"], late["mean_ttft_ms"]) == (0, None, None)


def test_a_load_without_classes_or_sessions_says_null(run):
    result = run("--input-len 10 --output-len 2 --num-requests 3 --sessions s.csv").json
    assert (result["classes"], result["sessions"]) == (None, None)
    assert pd.read_csv("s.csv")["requests"].tolist() == [1, 1, 1]


def test_a_session_lasts_from_its_first_request_to_the_end_of_its_last(run):
    out = run(f"{CHATS} --concurrency 2 --max-model-len 900 --sessions s.csv")
    rows = out.requests.eval("end_s = arrival_s + e2e_ms.fillna(0) / 1000")
    chats, sessions = rows.groupby("chat"), pd.read_csv("s.csv")
    durations_s = chats["end_s"].max() - chats["arrival_s"].min()
    np.testing.assert_allclose(sessions["duration_s"], durations_s)
    np.testing.assert_allclose(sessions["request_time_s"], chats["e2e_ms"].sum() / 1e3)
    whole = chats["e2e_ms"].count() == chats.size()
    assert 0 < out.json["sessions"]["completed"] == whole.sum() < out.json["sessions"]["count"]
    assert out.json["sessions"]["mean_duration_s"] == pytest.approx(durations_s[whole].mean())
    assert sessions["prefix_hit_tokens"].sum() == out.json["prefix_hit_tokens"] > 0
    assert "\nSession " in out.report


def test_hits_are_split_by_tier(run):
    load = "--input-len 50 --output-len 5 --prefix-len 1024 --num-prefixes 4 --num-requests 30"
    out = run(f"{load} --concurrency 1 --num-gpu-blocks-override 40 --kv-offload-gib 1")
    tiers = out.json["prefix_hit_tokens_by_tier"]
    assert sum(tiers.values()) == out.json["prefix_hit_tokens"]
    assert 0 < tiers["cpu"] == out.requests["cpu_hit_tokens"].sum() < sum(tiers.values())
    assert "CPU memory" in out.report
