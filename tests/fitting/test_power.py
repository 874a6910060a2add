"""The intervals of power, its fit, and its columns in `validate`."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from servesim import Server, Traffic, simulate, validate
from servesim.calibration import power
from servesim.calibration.cases import read_cases
from servesim.cost.constants import shipped
from servesim.cost.power import PowerConstants, shipped_power
from servesim.files.documents import read_spec
from servesim.hardware.gpu import load_gpu

TRUTH = PowerConstants(memory_pj=110, flop_pj=1.2, link_pj=250, knee=3)


@pytest.fixture
def cases_path(tmp_path):
    rows = [
        {"case": f"{gpu} {model} {clients}", "model": model, "gpu": gpu, "concurrency": clients}
        | {"num_requests": 2 * clients, "power_w": 500, "energy_j_per_token": 1}
        | {"input_min": 512, "input_max": 512, "output_min": 16, "output_max": 64}
        for gpu in ("h100", "b200")
        for model in ("qwen3-8b", "qwen3-32b")
        for clients in (1, 8, 32)
    ]
    pd.DataFrame(rows).to_csv(path := tmp_path / "cases.csv", index=False)
    return path


def test_intervals_stay_within_what_a_gpu_can_draw_and_are_wider_without_runs():
    widths = {}
    for gpu in ("h100", "a100"):
        load = Traffic(input_len=4096, output_len=2, num_requests=64, concurrency=8)
        run = simulate(Server(model="qwen3-8b", gpu=gpu), load)
        low_w, high_w = run.intervals["power_w"]
        assert low_w < run.metrics["power_w"] < high_w == pytest.approx(load_gpu(gpu).power_w.limit)
        low_j, high_j = run.intervals["energy_j_per_token"]
        assert low_j < run.metrics["energy_j_per_token"] < high_j
        widths[gpu] = run.metrics["power_w"] / low_w
    assert widths["a100"] > widths["h100"]


def test_validate_predicts_and_scores_power_and_energy(cases_path):
    validation = validate(read_cases(cases_path)[:3])
    predicted = validation.predictions
    per_second_j = (
        predicted["predicted_energy_j_per_token"] * predicted["predicted_output_throughput"]
    )
    assert per_second_j.to_numpy() == pytest.approx(predicted["predicted_power_w"].to_numpy())
    errors = (predicted["predicted_power_w"] / 500 - 1).abs()
    assert validation.summary()["power"].item() == pytest.approx(errors.median())


def test_the_fit_finds_the_constants_that_made_the_runs(cases_path, tmp_path, monkeypatch):
    monkeypatch.setattr(power, "SHIPPED", written := tmp_path / "power.yaml")
    runs, cases = power.observe(read_cases(cases_path), shipped().values), []
    for run in runs:
        watts = replace(run.power, constants=TRUTH).gpu_w
        cases.append(replace(run.case, measured=run.case.measured | {"power_w": watts}))
    power.publish_power(cases, shipped().values)
    fitted = read_spec(PowerConstants, written)
    errors = [
        run._replace(case=case).errors(fitted)[0] for run, case in zip(runs, cases, strict=True)
    ]
    assert np.abs(errors).max() < 0.01
    assert fitted.memory_pj == pytest.approx(TRUTH.memory_pj, rel=0.05)
    assert fitted.width < 0.02


def test_without_measured_power_the_constants_stay(tmp_path, monkeypatch):
    monkeypatch.setattr(power, "SHIPPED", written := tmp_path / "power.yaml")
    power.publish_power(read_cases(), shipped().values)
    assert not written.exists()


def test_the_shipped_constants_are_within_their_bounds():
    for name, prior in power.PRIORS.items():
        assert prior["low"] < getattr(shipped_power(), name) < prior["high"]
