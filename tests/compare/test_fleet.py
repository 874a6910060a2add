"""Classes, sessions, autoscaling and power in a search."""

import pytest

from servesim import InputError, simulate

FEWEST = {"gpus": None, "tp": 1, "disaggregate": False}


def test_every_class_meets_its_own_limits(ask):
    chat = {"name": "chat", "request_rate": 8, "priority": 0, "ttft_ms": 150, "input_len": 500}
    batch = {"name": "batch", "request_rate": 24, "priority": 1, "ttft_ms": 5000}
    found = ask(**FEWEST, classes=[chat, batch], ttft_ms=None, tpot_ms=60, num_requests=400)
    server, traffic = found.winner
    classes = simulate(server, traffic, tpot_ms=60).to_dict()["classes"]
    assert traffic.request_rate == 32
    assert classes["chat"]["p90_ttft_ms"] == found.recommendation["classes.chat.p90_ttft_ms"] <= 150
    assert classes["batch"]["p90_ttft_ms"] <= 5000
    strict = ask(**FEWEST, classes=[chat | {"ttft_ms": 1}, batch], ttft_ms=None)
    assert "the limit of class chat" in next(strict.findings())


def test_sessions_stay_with_their_prefixes(ask):
    chats = {"turns": "3:5", "think_time_s": 0.2, "input_len": "1500"}
    server, traffic = ask(tp=1, disaggregate=False, **chats).winner
    assert server.router in ("prefix-aware", "prefix-estimated", "session")
    assert simulate(server, traffic).metrics["p90_ttft_ms"] <= 800


def test_an_autoscaler_is_set_beside_the_fixed_fleet(ask):
    day = {"request_rate": 1.2, "peak_to_trough": 20, "duration_s": 3000, "num_requests": None}
    load = {"gpu": "l40s", "input_len": "9000", "ttft_ms": 3000, "tpot_ms": 200, "price": 1}
    found = ask(**FEWEST, **day, **load, autoscaler="hpa", startup_s=20)
    scaled, (fixed,) = found.autoscaled, found.measured.query("note.str.contains('fixed')").iloc
    assert "--autoscaler hpa" in scaled["command"]
    assert "--autoscaler" not in fixed["command"]
    assert scaled["cost_per_hour"] == pytest.approx(scaled["mean_gpus"])
    assert scaled["cost_per_hour"] < fixed["cost_per_hour"] == fixed["gpus"]
    run = simulate(*found.winner)
    assert run.mean_gpus == pytest.approx(scaled["mean_gpus"])
    assert run.metrics["p90_ttft_ms"] <= 3000
    with pytest.raises(InputError, match="leave out --gpus"):
        ask(autoscaler="hpa")


def test_energy_may_rank_against_price(ask):
    two = {"gpu": ("a100", "h200"), "gpus": 1, "price": ("a100=0.1", "h200=9"), "tpot_ms": 90}
    assert ask(**two).recommendation["gpu"] == "a100"
    rows = ask(**two, rank_by="energy").measured
    assert rows["gpu"].tolist() == ["h200", "a100"]
    assert rows["energy_j_per_token"].is_monotonic_increasing


def test_a_power_budget_leaves_gpus_unused(ask):
    row = ask(gpus=4, tp=1, disaggregate=False, power_budget_w=1700).recommendation
    assert row["gpus"] == 2
    assert row["power_w_high"] * row["gpus"] <= 1700
    with pytest.raises(InputError, match="No candidate keeps within the power budget"):
        ask(**FEWEST, request_rate=60, power_budget_w=700)
