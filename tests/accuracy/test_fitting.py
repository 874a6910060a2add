from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from servesim import Deployment, Server, Traffic, simulate
from servesim.calibration.bands import fit_band
from servesim.calibration.cases import read_cases
from servesim.calibration.linear import Linearised, spreads
from servesim.calibration.sensitivity import fitted_latencies_ms, slopes_of
from servesim.calibration.shipped import NOISE, Observed, folds
from servesim.cost.constants import SPECS, shipped
from servesim.results.intervals import factors, risks

LOAD = Traffic(input_len="800:1000", output_len="150:250", concurrency=16, num_requests=160)
NAMES = ["kernel_scale", "front_end_ms"]
PRIOR = np.array([1.0, 15.0])


def linear_runs(true_values):
    """Runs that are exact when each has its own row of `true_values`."""
    slopes = np.random.default_rng(0).uniform(0.5, 1, (len(true_values), 3, 2)) * [1, 0.01]
    slopes[:, 1, 1] = 0
    return Linearised(NAMES, PRIOR, np.einsum("rlv,rv->rl", slopes, PRIOR - true_values), slopes)


@pytest.mark.parametrize(
    ("name", "change"),
    [("kernel_scale", 0.05), ("launch_us", 40), ("front_end_ms", 5), ("acceptance_rate", 0.05)],
)
def test_slopes_foretell_a_new_simulation(name, change):
    server = Server(model="qwen3-32b", gpu="h200", tp=2, engine="sglang", draft_tokens=2)
    # Waiting clients are in step with the server, so a small delay may cost them nothing.
    load = replace(LOAD, concurrency=None, request_rate=2) if name == "front_end_ms" else LOAD
    run = simulate(server, load)
    constants = run.deployment.pools[-1].constants
    moved = replace(constants, **{name: getattr(constants, name) + change})
    actual = fitted_latencies_ms(simulate(Deployment(server, moved), load)) / fitted_latencies_ms(
        run
    )
    foretold = slopes_of(run)[:, list(SPECS).index(name)] * change
    assert np.abs(foretold).max() > 0.01
    assert foretold == pytest.approx(np.log(actual), abs=0.015)


def test_the_fit_finds_the_constants_despite_a_stalled_run():
    runs = linear_runs(np.tile([1.1, 25], (200, 1)))
    runs.errors[0] -= 3
    solved = runs.solve(PRIOR, spreads(NAMES), np.ones(3), NOISE)
    assert solved == pytest.approx([1.1, 25], rel=0.03)


def test_a_held_out_group_does_not_move_its_own_constants():
    cases = read_cases()[::4]
    odd = np.array([case.group == cases[-1].group for case in cases])
    runs = linear_runs(np.where(odd[:, None], [1.05, 15], PRIOR))
    keys = [("all", "kernel_scale"), ("vllm", "front_end_ms")]
    seen = Observed(cases, keys, runs, runs.errors[:, [0, 1, 0, 2, 1, 1]], pd.DataFrame())
    errors = seen.held_out(folds(cases), among=np.full(len(cases), fill_value=True))
    assert errors[odd, :2] == pytest.approx(runs.errors[odd, :2], abs=1e-6)


def test_an_engine_without_data_follows_its_peers():
    cases = read_cases()[::40]
    slopes = np.zeros((len(cases), 3, 2))
    slopes[:, 0, 0] = 0.01
    runs = Linearised(["front_end_ms"] * 2, np.full(2, 15.0), -15 * slopes[..., 0], slopes)
    keys = [("sglang", "front_end_ms"), ("vllm", "front_end_ms")]
    seen = Observed(cases, keys, runs, runs.errors, pd.DataFrame())
    assert seen.solve(np.full(len(cases), fill_value=True)) == pytest.approx([30, 30], abs=1)


def test_a_band_holds_four_fifths_and_grows_with_a_real_risk():
    random = np.random.default_rng(0)
    risks = pd.DataFrame({"any": 1.0, "saturation": random.uniform(size=1500)})
    errors = random.normal(0, 0.05 + 0.2 * risks["saturation"])
    band = fit_band(risks, errors)
    low, high = np.log([factors(band, own) for own in risks.to_dict("records")]).T
    assert np.mean((low <= -errors) & (-errors <= high)) == pytest.approx(0.8, abs=0.02)
    assert band.width["saturation"] == pytest.approx(1.28 * 0.2, rel=0.2)


def test_every_shipped_constant_is_known_and_within_its_bounds():
    values = [pair for owned in shipped().values.values() for pair in owned.items()]
    assert {name for name, _ in values} == set(SPECS)
    for name, value in values:
        low, high = SPECS[name].metadata["bounds"]
        assert low <= value <= high


def test_p90_is_never_surer_than_both_the_mean_and_p99():
    mean, p90, p99 = (shipped().bands[name].width for name in ("ttft", "p90_ttft", "p99_ttft"))
    assert all(p90[risk] >= min(mean[risk], p99[risk]) for risk in p90)


@pytest.mark.parametrize(
    "riskier", [{"gpu": "h100-pcie"}, {"model": "nemotron-h-56b", "tp": 2}, {"max_num_seqs": 4}]
)
def test_intervals_widen_with_estimates_unseen_mechanisms_and_saturation(riskier):
    def width(**options):
        server = Server(**{"model": "llama-3.1-8b", "gpu": "h100"} | options)
        low, high = simulate(server, LOAD).intervals["mean_tpot_ms"]
        return high / low

    assert width(**riskier) > width()


@pytest.mark.parametrize(
    ("server", "prompt", "risk"),
    [
        ({"prefill_replicas": 1}, "8192", 0),
        ({"prefill_pp": 4}, "100", 1),
        ({"prefill_gpu": "a100"}, "100", 1),
        ({}, "16384", 0.5),
        ({}, "100000", 1),
    ],
)
def test_the_unseen_risk_covers_the_prefill_pool_and_long_prompts(server, prompt, risk):
    load = Traffic(input_len=prompt, output_len="2", num_requests=2)
    run = simulate(Server(model="llama-3.1-8b", gpu="h100", **server), load)
    assert risks(run)["unseen"] == risk
