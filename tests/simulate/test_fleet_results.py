"""Every figure stays right when replicas come and go, and when requests are lost."""

import json

import numpy as np
import pandas as pd
import pytest

from servesim import Server, Traffic, simulate
from servesim.engine import Role
from servesim.results.over_time import OverTime

SMALL = {"model": "llama-3.1-8b", "gpu": "h100", "max_num_seqs": 4}
LOAD = "--input-len 500 --output-len 20:200 --num-requests 60 --max-num-seqs 4"


class Schedule:
    """One replica, then three from 2 s, and one again from 8 s."""

    interval_s = 1

    def wanted(self, pool):
        return 3 if 2 <= pool.now_s < 8 else 1


@pytest.fixture(scope="module")
def scaled():
    server = Server(**SMALL, tp=2, autoscaler="hpa", max_replicas=3, startup_s=3)
    load = Traffic(input_len="500", output_len="50:150", num_requests=150, request_rate=10)
    return simulate(server, load, autoscaler=Schedule, price=2, ttft_ms=200)


def bursts(folder, *times_s, requests=12):
    rows = "".join(f"{at},500,300\n" * requests for at in times_s)
    (folder / "trace.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
    return "--trace trace.csv --max-num-seqs 4"


def test_a_replica_costs_from_its_start_until_it_has_drained(scaled):
    replicas, requests = scaled.replicas, scaled.requests
    last_s = (requests["arrival_s"] + requests["e2e_ms"] / 1e3).groupby(requests["replica"]).max()
    assert (
        replicas[["started_s", "ready_s", "draining_s"]][1:].to_numpy().tolist() == [[2, 5, 8]] * 2
    )
    held_s = scaled.duration_s + (last_s[1:].clip(lower=8) - 2).sum()
    assert scaled.metrics["gpu_hours"] == pytest.approx(2 * held_s / 3600)
    per_million = 2 * 2 * held_s / 3600 / requests["output_tokens"].sum() * 1e6
    assert scaled.metrics["cost_per_million_output_tokens"] == pytest.approx(per_million)


def test_a_replicas_means_are_over_its_time_in_service(scaled):
    late, ran = scaled.replicas.loc[2], scaled.records.pools[0]
    busy_s = ran.duration_ps()[ran.batches["replica"] == 2].sum() / 1e12
    assert late["busy"] == pytest.approx(busy_s / (late["stopped_s"] - 5))
    assert scaled.replicas["requests"].sum() == 150


def test_the_lines_over_time_add_up_to_the_runs_figures(scaled):
    over_time, metrics = OverTime(scaled, 50, scaled.duration_s), scaled.metrics
    held = over_time.replicas(Role.SERVER, "started_s", "stopped_s")
    assert (held.min(), held.max(), 2 * held.mean()) == pytest.approx((1, 3, scaled.mean_gpus))
    assert over_time.output_tokens_per_s().mean() == pytest.approx(metrics["output_throughput"])
    sent, met = over_time.sent_per_s(), over_time.share(scaled.meets_slo)
    assert 0 < np.nansum(sent * met) / sent.sum() == pytest.approx(metrics["slo_attainment"])


def test_the_timeline_has_each_replica_with_its_start(scaled, folder):
    scaled.timeline("out.json")
    events = json.loads((folder / "out.json").read_text())["traceEvents"]
    named = {event["pid"] for event in events if event["name"] == "process_name"}
    assert named == {event["pid"] for event in events} == {1, 2, 3, 4}
    assert [event["ts"] for event in events if event["name"] == "starting"] == [2e6, 5e6] * 2


def test_a_wait_for_a_pool_at_zero_is_blamed_on_the_start(run, folder):
    scaling = "--autoscaler hpa --min-replicas 0 --startup-s 30"
    out = run(f"{bursts(folder, 0, 1000, requests=2)} {scaling} --plot out.png")
    found = out.json["bottleneck"]
    assert (found["limit"], found["flag"]) == ("startup", "--min-replicas")
    assert found["mean_wait_ms"] == pytest.approx(15_000)
    assert out.json["gpu_hours"] * 3600 < 0.5 * out.json["duration"]
    assert "0 to 1 replicas" in out.report


@pytest.mark.parametrize(("most", "flag"), [(1, "--max-replicas"), (9, "--min-replicas")])
def test_advice_names_the_autoscalers_own_flags(run, most, flag):
    load = "--input-len 8000 --output-len 2 --num-requests 30"
    found = run(f"{load} --autoscaler hpa --max-replicas {most}").json["bottleneck"]
    assert (found["limit"], found["flag"]) == ("compute", flag)


def test_a_request_that_times_out_counts_against_attainment_and_in_no_latency(run, folder):
    out = run(
        f"{LOAD} --request-rate 12 --timeout-s 1.5 --ttft-ms 1e6 --timeline t.json --plot out.png"
    )
    result, rows = out.json, out.requests
    done, lost = rows[rows["status"] == "completed"], rows[rows["status"] == "timed out"]
    assert 5 < len(lost) == result["timed_out"] == result["failed"] == 60 - len(done)
    assert result["slo_attainment"] == pytest.approx(len(done) / 60)
    assert result["mean_ttft_ms"] == pytest.approx(done["ttft_ms"].mean())
    assert sum(result["ttft_split_ms"].values()) == pytest.approx(result["mean_ttft_ms"])
    assert result["total_output_tokens"] == done["output_tokens"].sum()
    ends_s = rows["arrival_s"] + rows["e2e_ms"].fillna(1500) / 1e3
    assert result["duration"] == pytest.approx(ends_s.max())
    assert result["replicas"][0]["requests"] == len(done)
    events = json.loads((folder / "t.json").read_text(), parse_constant=pytest.fail)["traceEvents"]
    statuses = [event["args"]["status"] for event in events if "status" in event.get("args", ())]
    assert statuses == rows["status"].tolist()


@pytest.mark.parametrize(
    ("flags", "limit", "flag"),
    [
        ("--max-num-queued-reqs 2", "queue_limit", "--max-num-queued-reqs"),
        ("--max-num-queued-reqs 12", "request_slots", "--max-num-seqs"),
        ("--max-num-queued-reqs 8 --engine sglang", "request_slots", "--max-num-seqs"),
    ],
)
def test_shed_requests_count_against_attainment_and_have_a_cause(run, flags, limit, flag):
    out = run(f"{LOAD} --request-rate 12 {flags} --ttft-ms 1e6")
    result, shed = out.json, (out.requests["status"] == "shed").sum()
    assert 5 < shed == result["shed"] == result["failed"]
    assert result["slo_attainment"] == pytest.approx(1 - shed / 60)
    assert (result["bottleneck"]["limit"], result["bottleneck"]["flag"]) == (limit, flag)
    assert sum(result["ttft_split_ms"].values()) == pytest.approx(result["mean_ttft_ms"])


def test_a_wait_for_an_adapter_slot_is_named(run):
    load = "--input-len 500 --output-len 50 --num-requests 30 --request-rate 20"
    result = run(f"{load} --adapters 4 --max-loras 1").json
    assert (result["bottleneck"]["limit"], result["bottleneck"]["flag"]) == (
        "adapter_slots",
        "--max-loras",
    )


@pytest.mark.parametrize(
    ("priority", "policy", "notes"), [(1, "fcfs", 1), (1, "priority", 0), (0, "priority", 1)]
)
def test_a_priority_or_a_policy_without_effect_is_noted(run, folder, priority, policy, notes):
    rows = f"arrival_s,input_tokens,output_tokens,priority\n0,9,2,0\n1,9,2,{priority}\n"
    (folder / "trace.csv").write_text(rows)
    assert len(run(f"--trace trace.csv --scheduling-policy {policy}").json["notes"]) == notes


def test_a_queue_that_times_out_does_not_last_until_the_next_request(run, folder):
    out = run(f"{bursts(folder, 0, 500)} --timeout-s 1 --price 2 --ttft-ms 99 --plot out.png")
    result = out.json
    assert (result["timed_out"], result["slo_attainment"], result["duration"]) == (24, 0, 501)
    assert result["gpu_hours"] == pytest.approx(501 / 3600)
    assert result["bottleneck"]["limit"] == "request_slots"
    # Two requests in three wait for nearly all of their second.
    assert result["bottleneck"]["mean_wait_ms"] == pytest.approx(667, rel=0.1)
    assert result["replicas"][0]["mean_queue"] == pytest.approx(16 / 501, rel=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_any_mix_gives_whole_and_finite_outputs(run, folder, seed):
    random = np.random.default_rng(seed)
    features = [
        "--autoscaler hpa --min-replicas 0 --max-replicas 20 --startup-s 5",
        "--prefill-replicas 1",
        "--timeout-s 4",
        "--turns 1:3 --think-time-s 1",
        "--stream-interval 4",
        "--max-model-len 690",
        "--pp 2",
        "--max-num-queued-reqs 9",
    ]
    flags = " ".join(feature for feature in features if random.random() < 0.6)
    load = "--input-len 100:500 --output-len 20:300 --num-requests 300 --request-rate 6"
    out = run(f"{load} --max-num-seqs 4 {flags} --ttft-ms 500 --timeline t.json")
    result, replicas = out.json, pd.DataFrame(out.json["replicas"])
    ended = sum(result[key] for key in ("completed", "rejected", "shed", "timed_out"))
    assert ended == len(out.requests) == result["completed"] + sum(result["rejections"].values())
    assert (replicas.groupby("pool")["requests"].sum() == result["completed"]).all()
    assert replicas[["busy", "mean_kv_use", "hit_rate"]].stack().between(0, 1).all()
    held_s = (replicas["stopped_s"] - replicas["started_s"]).sum()
    assert result["gpu_hours"] * 3600 == pytest.approx(held_s * (2 if "--pp" in flags else 1))
    if found := result["bottleneck"]:
        assert found["mean_wait_ms"] <= (
            4000 if "--timeout-s" in flags else 1.1 * result["mean_ttft_ms"]
        )
    assert max(map(len, out.report.splitlines())) <= 80
    assert "nan" not in out.report
    assert "…" not in out.report
    json.loads((folder / "t.json").read_text(), parse_constant=pytest.fail)
