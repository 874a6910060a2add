import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from servesim import Check, Server, Traffic, simulate, validate
from servesim.calibration.cases import BUNDLED_CASES, read_cases
from servesim.cli.main import app
from servesim.files.bundled import MODEL_SPECS, bundled

HEADER = "case,model,gpu,tp,input_min,input_max,output_min,output_max,concurrency,num_requests"
ROW = "llama-3.1-8b,h100,1,80,100,20,30,4,12"


def run(*words):
    return CliRunner().invoke(app, ["validate", "--workers", "1", *map(str, words)])


@pytest.fixture
def cases(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(f"{HEADER}\n=a,{ROW}\nb,{ROW.replace('h100,1', 'h100,3')}\n")
    return path


def test_every_bundled_run_has_valid_settings():
    cases = read_cases()
    assert len(cases) == 1_894
    assert {bool(case.server.prefill_replicas) for case in cases if case.suite == "disagg"} == {
        True
    }


def test_a_case_is_what_simulate_gives_and_a_bad_one_stops_nothing(cases, tmp_path):
    result = run(cases, "--output", tmp_path / "out.csv")
    good, bad = pd.read_csv(tmp_path / "out.csv").to_dict("records")
    traffic = Traffic(input_len="80:100", output_len="20:30", concurrency=4, num_requests=12)
    expected = simulate(Server(model="llama-3.1-8b", gpu="h100"), traffic).metrics
    assert result.exit_code == 0
    assert good["case"] == "'=a"
    assert good["predicted_ttft_ms"] == pytest.approx(expected["mean_ttft_ms"])
    assert good["tpot_low_ms"] < expected["mean_tpot_ms"] < good["tpot_high_ms"]
    assert np.isnan(bad["predicted_tpot_ms"])
    assert "cannot be split 3 ways" in bad["error"]


def test_measurements_give_errors_and_a_plot(tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text("".join(BUNDLED_CASES.read_text().splitlines(keepends=True)[:2]))
    result = run(path, "--plot", tmp_path / "out.svg", "--suite", "disagg")
    assert "disagg deepseek-r1 fp8_block b200 sglang" in result.output
    assert (tmp_path / "out.svg").stat().st_size > 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--suite", "singel"], "Unknown suite"),
        (["--plot", "out.png"], "needs the column"),
        (["--tables", "nowhere"], "nowhere"),
        (["--profile", "nowhere.yaml"], "Cannot read"),
    ],
)
def test_bad_input_stops_before_any_run(cases, words, message):
    result = run(cases, *words)
    assert result.exit_code == 2
    assert message in result.output


def test_the_cases_are_never_overwritten(cases):
    before = cases.read_text()
    assert run(cases, "--output", cases).exit_code == 2
    assert cases.read_text() == before


def test_field_columns_are_the_loads_that_flags_give(tmp_path):
    (tmp_path / "sharegpt-lengths.csv").write_text("input_tokens,output_tokens\n40,9\n90,30\n")
    (tmp_path / "mine.yaml").write_text(bundled(MODEL_SPECS)["qwen3-0.6b"].read_text())
    (tmp_path / "cases.csv").write_text(
        f"{HEADER},arrivals,request_rate,lengths,prefix_len,distinct_prompts,warm_cache\n"
        "a,mine.yaml,h100,1,4,80,4,99,,12,open,5,sharegpt,64,4,true\n"
    )
    (row,) = validate(tmp_path / "cases.csv", Check(workers=1)).predictions.to_dict("records")
    load = {"input_len": "4:80", "output_len": "4:99", "num_requests": 12, "request_rate": 5}
    load |= {"prefix_len": 64, "distinct_prompts": 4, "warm_cache": True}
    traffic = Traffic(**load, lengths=tmp_path / "sharegpt-lengths.csv")
    expected = simulate(Server(model="qwen3-0.6b", gpu="h100"), traffic).metrics
    for key in ("p90_ttft_ms", "p99_ttft_ms", "p99_tpot_ms", "output_throughput"):
        assert row[f"predicted_{key}"] == pytest.approx(expected[key])
    assert row["p99_ttft_low_ms"] < expected["p99_ttft_ms"] < row["p99_ttft_high_ms"]
