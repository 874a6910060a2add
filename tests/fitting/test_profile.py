"""A fit, tried on a simulated server whose true constants are known."""

import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from servesim import Benchmarked, Deployment, InputError, Server, Traffic, fit, simulate
from servesim.calibration.profile import fit_profile
from servesim.calibration.runs import MeasuredRun
from servesim.cli.main import app
from servesim.cost.constants import read_profile, shipped
from servesim.results import intervals

SERVER = Server(model="llama-3.1-8b", gpu="h100")
MEANS = ("mean_ttft_ms", "mean_tpot_ms")
SIMULATE = "simulate --model llama-3.1-8b --input-len 500 --output-len 20 --num-requests 4"


def traffic(prompt=1000, **load):
    lengths = {"input_len": f"{prompt * 4 // 5}:{prompt}", "output_len": "80:100"}
    return Traffic(**lengths, **{"num_requests": 4 * load.get("concurrency", 30), **load})


def on_the_real_server(load, statistics=MEANS, slower=1.2):
    constants = Deployment(SERVER).pools[-1].constants
    real = replace(
        constants,
        kernel_scale=constants.kernel_scale * slower,
        front_end_ms=constants.front_end_ms * slower**4,
    )
    run = simulate(Deployment(SERVER, real), load)
    measured_ms = tuple(run.metrics[key] for key in statistics)
    return MeasuredRun("run", SERVER, run.workload, measured_ms, statistics)


def cli(line):
    return CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture(scope="module")
def cases():
    rows = []
    for clients, prompt in ((1, 4000), (8, 500), (32, 1500)):
        ttft_ms, tpot_ms = on_the_real_server(traffic(prompt, concurrency=clients)).measured_ms
        rows.append(
            {"case": f"c{clients}", "model": SERVER.model, "gpu": SERVER.gpu}
            | {"input_min": prompt * 4 // 5, "input_max": prompt, "output_min": 80}
            | {"output_max": 100, "concurrency": clients, "num_requests": 4 * clients}
            | {"ttft_ms": ttft_ms, "tpot_ms": tpot_ms}
        )
    return pd.DataFrame(rows)


@pytest.fixture(scope="module")
def fitted(cases, tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "cases.csv"
    cases.to_csv(path, index=False)
    return fit(path, Benchmarked(workers=1))


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch, cases, fitted):
    monkeypatch.chdir(tmp_path)
    cases.to_csv("cases.csv", index=False)
    fitted.save("profile.yaml")


def test_three_runs_predict_another_load(fitted):
    assert np.abs(fitted.before[:, :2]).min() > 0.1
    assert np.nanmax(np.abs(fitted.after)) < 0.04
    load = traffic(2500, concurrency=16)
    predicted = simulate(replace(SERVER, profile=Path("profile.yaml")), load).metrics
    real_ms = on_the_real_server(load).measured_ms
    assert [predicted[key] for key in MEANS] == pytest.approx(real_ms, rel=0.04)


def runs_under(server, changes, loads):
    real = Deployment(server, replace(Deployment(server).constants, **changes))
    for run in (simulate(real, load) for load in loads):
        means_ms = tuple(run.metrics[key] for key in MEANS)
        tail_ms = run.metrics["p99_ttft_ms"]
        yield MeasuredRun("run", server, run.workload, means_ms, p99_ttft_ms=tail_ms)


@pytest.mark.parametrize(
    ("name", "value", "clients"),
    [("host_step_us", 9000, (1, 16)), ("stream_us", 200, (64, 128))],
)
def test_a_fit_discovers_a_host_that_the_shipped_constants_hide(name, value, clients):
    server = Server(model="qwen3-0.6b" if name == "stream_us" else "llama-3.1-8b", gpu="b200")
    loads = [traffic(100, concurrency=count, num_requests=2 * count) for count in clients]
    fitted = fit_profile([*runs_under(server, {name: value}, loads)], workers=1)
    assert fitted.before[:, 1].min() < -0.4
    assert np.abs(fitted.after[:, 1]).max() < 0.07
    assert fitted.profile.constants[name] == pytest.approx(value, rel=0.15)


def test_a_fit_follows_the_tail_where_the_means_agree():
    (run,) = runs_under(SERVER, {}, [traffic(100, concurrency=64, num_requests=640)])
    fitted = fit_profile([replace(run, p99_ttft_ms=1.25 * run.p99_ttft_ms)], workers=1)
    tail = fitted.errors.set_index("statistic").loc["p99_ttft_ms"]
    assert tail["before"] == pytest.approx(-0.2)
    assert tail["after"] > tail["before"] + 0.01


def test_constants_that_the_runs_do_not_use_stay(fitted):
    unused = fitted.constants.loc[["moe_scale", "collective_scale", "handoff_ms"]]
    assert unused["fitted"].tolist() == pytest.approx(unused["shipped"].tolist(), rel=1e-3)


def test_a_run_left_out_has_no_say_in_its_prediction(fitted):
    odd = replace(fitted.runs[0], measured_ms=tuple(1.1 * ms for ms in fitted.runs[0].measured_ms))
    refitted = fit_profile([odd, *fitted.runs[1:]], workers=1)
    assert 1.1 * (1 + refitted.left_out[0, :2]) == pytest.approx(
        1 + fitted.left_out[0, :2], rel=0.02
    )
    assert (1.1 * (1 + refitted.after[0, :2]) > 1.02 * (1 + fitted.after[0, :2])).all()


def test_a_stalled_run_hardly_moves_the_rest(fitted):
    ttft_ms, tpot_ms = fitted.runs[1].measured_ms
    stalled = replace(fitted.runs[1], measured_ms=(ttft_ms * 20, tpot_ms))
    refitted = fit_profile([*fitted.runs, stalled], workers=1)
    assert refitted.after[:3] == pytest.approx(fitted.after, abs=0.03, nan_ok=True)


def test_each_statistic_is_set_beside_its_own_kind():
    load, statistics = traffic(concurrency=16), ("median_ttft_ms", "mean_e2el_ms")
    run = on_the_real_server(load, statistics, slower=1)
    assert run.measured_ms[0] != pytest.approx(simulate(SERVER, load).metrics[MEANS[0]], rel=0.1)
    refitted = fit_profile([run])
    assert refitted.before[:, :2] == pytest.approx(0)
    assert refitted.constants["shift"].abs().max() < 0.01


def test_a_fit_settles_where_slower_steps_lengthen_the_queue():
    run = on_the_real_server(traffic(request_rate=28, num_requests=200))
    refitted = fit_profile([run])
    assert np.nanmax(refitted.before) < -0.25
    assert np.nanmax(np.abs(refitted.after)) < 0.06
    assert np.isnan(refitted.left_out).all()


def test_a_good_profile_narrows_the_intervals(monkeypatch):
    halved = {
        k: band.model_copy(update={"with_profile": 0.5}) for k, band in shipped().bands.items()
    }
    monkeypatch.setattr(
        intervals, "shipped", lambda: shipped().model_copy(update={"bands": halved})
    )
    load = traffic(concurrency=4)
    before, after = (
        simulate(replace(SERVER, profile=path), load).intervals
        for path in (None, Path("profile.yaml"))
    )
    for name in before.keys() - {"power_w"}:  # A profile fits no constant of power.
        assert after[name][1] / after[name][0] < before[name][1] / before[name][0]


def test_the_command_reports_what_validate_then_finds(fitted):
    result = cli("calibrate fit cases.csv --output own.yaml --workers 2")
    assert result.exit_code == 0
    assert read_profile(Path("own.yaml")) == fitted.profile
    assert (fitted.profile.engine, fitted.profile.gpu) == ("vllm", "h100")
    row = next(line for line in result.stdout.splitlines() if "case c8" in line)
    errors = (fitted.before[1, 0], fitted.after[1, 0], fitted.left_out[1, 0])
    assert row.split()[-3:] == [f"{error:+.1%}" for error in errors]
    cli("validate cases.csv --profile own.yaml --output out.csv --workers 1")
    predicted = pd.read_csv("out.csv")[["predicted_ttft_ms", "predicted_tpot_ms"]].to_numpy()
    assert predicted / [run.measured_ms for run in fitted.runs] == pytest.approx(
        1 + fitted.after[:, :2]
    )


@pytest.mark.parametrize("flags", ["--gpu h200", "--gpu h100 --engine sglang"])
def test_simulate_refuses_the_profile_of_another_server(flags):
    result = cli(f"{SIMULATE} {flags} --profile profile.yaml")
    assert result.exit_code == 2
    assert "was fitted for vllm on h100" in result.stderr


def test_validate_answers_no_case_of_another_server(cases):
    cases.assign(gpu=["h100", "h200", "h100"]).to_csv("cases.csv", index=False)
    cli("validate cases.csv --profile profile.yaml --output out.csv --workers 1")
    predictions = pd.read_csv("out.csv")
    assert predictions["predicted_tpot_ms"].isna().tolist() == [False, True, False]
    assert "was fitted for vllm on h100" in predictions["error"][1]


def test_runs_of_two_servers_make_no_profile(cases):
    cases.assign(engine=["vllm", "vllm", "trtllm"]).to_csv("cases.csv", index=False)
    with pytest.raises(InputError, match="trtllm on h100, vllm on h100"):
        fit("cases.csv")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--output cases.csv", "is an input of this command"),
        ("--output profile.yaml --max-model-len 2000", "case c1: 4 requests were rejected"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(flags, message):
    files = {path: path.read_bytes() for path in Path().iterdir()}
    result = cli(f"calibrate fit cases.csv --workers 1 {flags}")
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert {path: path.read_bytes() for path in Path().iterdir()} == files
