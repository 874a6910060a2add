"""The errors of the shipped constants on fixed samples of the measured runs."""

from servesim import Check, validate
from servesim.calibration.cases import FIELD_CASES, read_cases

# Each is about a tenth above what its sample gives.
LIMITS = {
    "single": {"tpot": 0.058, "ttft": 0.142},
    "mtp": {"tpot": 0.147, "ttft": 0.155},
    "disagg": {"tpot": 0.061, "ttft": 0.7},
    "sweep": {"tpot": 0.12, "ttft": 0.92},
    "field": {"tpot": 0.073, "ttft": 0.25, "p99_ttft": 0.285, "throughput": 0.095},
    "chat": {"tpot": 0.11, "ttft": 0.146, "p99_ttft": 0.105, "throughput": 0.087},
    "other-gpus": {"tpot": 0.05, "ttft": 0.095, "p99_ttft": 0.205, "throughput": 0.055},
}
LIMITS_OF_UNSHIPPED_RUNS = {
    "other-gpus": {"tpot": 0.12, "ttft": 0.44, "throughput": 0.163},
    "power": {"power": 0.063, "energy": 0.094},
}


def quick(cases):
    return [case for case in cases if case.traffic_options["num_requests"] <= 2000]


def check(errors, limits):
    assert errors["answered"] == errors["runs"]
    assert {name: errors[name] for name in limits if not errors[name] < limits[name]} == {}


def test_errors_and_intervals_on_the_bundled_runs():
    cases = quick(read_cases())[::9] + quick(read_cases(FIELD_CASES))[::3]
    result = validate(cases, Check(workers=1))
    summary, rows = result.summary(), result.results
    for suite, limits in LIMITS.items():
        check(summary.loc[suite], limits)
    assert summary.loc["single", "tpot_half_width"] < 0.13
    for name in ("ttft", "tpot", "p99_ttft"):
        known = rows.dropna(subset=f"{name}_ms")
        within = known[f"{name}_ms"].between(known[f"{name}_low_ms"], known[f"{name}_high_ms"])
        assert 0.7 < within.mean() < 0.92


def test_errors_on_the_runs_that_are_not_shipped(shared):
    cases = quick(read_cases(shared / "validation" / "field" / "cases.csv"))
    unshipped = [case for case in cases if case.source in ("blis", "inferencex-amd", "mlenergy")]
    summary = validate(unshipped[::4], Check(workers=1)).summary()
    for suite, limits in LIMITS_OF_UNSHIPPED_RUNS.items():
        check(summary.loc[suite], limits)
