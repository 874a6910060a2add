"""`sweep` gives what `simulate` gives, for each combination."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from servesim import InputError, Server, Traffic, simulate, sweep
from servesim.reports.sweep_charts import sweep_charts

LOAD = "--input-len 100:900 --output-len 2:20 --num-requests 30"
SWEEP = f"sweep --model llama-3.1-8b --workers 1 {LOAD}"
MANY = ",".join(map(str, range(1, 102)))
SERVER = Server(model="llama-3.1-8b", gpu="h100")
TRAFFIC = Traffic(input_len="100:900", output_len="2:20", num_requests=30)


@pytest.fixture
def swept(cli):
    def swept(flags):
        result = cli(f"{SWEEP} --csv all.csv {flags}")
        assert result.exit_code == 0, result.output
        return pd.read_csv("all.csv"), result.stdout

    return swept


def test_each_row_has_the_scalars_of_its_command(swept, cli, folder):
    vary = "--vary request-rate=20,80 --vary kv-cache-dtype=bf16,FP8 --vary gpu=h100,h200"
    (folder / "c.yaml").write_text("price: [h100=2, h200=3.5]\n")
    rows, report = swept(f"{vary} --burstiness 0.5 --ttft-ms 40 --config c.yaml --json all.json")
    varied = rows[rows.columns[:3]]
    assert varied.columns.tolist() == ["request_rate", "kv_cache_dtype", "gpu"]
    assert varied.to_numpy()[[0, 1, 7]].tolist() == [
        [20, "bf16", "h100"],
        [20, "bf16", "h200"],
        [80, "fp8", "h200"],
    ]
    assert rows["mean_ttft_ms"].nunique() == 8
    assert max(map(len, report.splitlines())) <= 80
    assert "…" not in report
    for place in (0, 7):
        row = rows.loc[place]
        cli(row["simulate_command"].removeprefix("servesim") + " --json one.json")
        result = json.loads((folder / "one.json").read_text())
        assert json.loads((folder / "all.json").read_text())[place]["result"] == result
        scalars = {key: v for key, v in result.items() if isinstance(v, int | float | str)}
        assert row[[*scalars]].to_dict() == pytest.approx(scalars)
        hourly = row["cost_per_million_output_tokens"] * row["output_throughput"] * 3600 / 1e6
        assert hourly == pytest.approx({"h100": 2, "h200": 3.5}[row["gpu"]])


def test_the_python_call_is_the_same_on_any_number_of_workers():
    vary = {"tensor_parallel_size": (1, 2), "enable_chunked_prefill": [None, False]}
    one, two = (sweep(SERVER, TRAFFIC, vary, price=2, workers=n).runs for n in (1, 2))
    pd.testing.assert_frame_equal(one, two)
    assert one["enable_chunked_prefill"].tolist() == ["default", False] * 2
    alone = simulate(Server(model="llama-3.1-8b", gpu="h100", tp=2), TRAFFIC, price=2).metrics
    assert one.loc[2, [*alone]].dropna().to_dict() == {
        k: v for k, v in alone.items() if v is not None
    }


def test_a_flag_is_left_out_of_the_runs_to_which_it_does_not_apply(swept):
    flags = "--gpu h100 --router random --acceptance-rate 0.5"
    rows, report = swept(f"{flags} --vary replicas=1,2 --vary draft-tokens=default,2")
    commands = rows["simulate_command"].str
    assert commands.contains("--router").tolist() == [False, False, True, True]
    assert commands.contains("--acceptance-rate").tolist() == [False, True] * 2
    assert "left out of 2 of the 4 runs" in " ".join(report.split())


def test_a_note_that_holds_for_some_runs_names_them(swept):
    _, report = swept("--gpu h100 --vary model=llama-3.1-8b --vary gpu-memory-utilization=0.9,0.3")
    assert "gpu-memory-utilization 0.3: The context is shortened" in " ".join(report.split())


def test_each_class_has_columns_of_its_own(swept, folder):
    (folder / "c.yaml").write_text(
        "classes: [{name: a, request-rate: 50, ttft-ms: 1}, {name: b, request-rate: 25}]\n"
        "vary: {tpot-ms: [1, 1000]}\n"
    )
    rows, report = swept("--gpu h100 --config c.yaml")
    assert rows.filter(like=".slo_attainment").to_numpy().tolist() == [[0, 0], [0, 1]]
    assert (rows["classes.a.completed"] + rows["classes.b.completed"]).tolist() == [30, 30]
    assert "met in" in report


def test_measure_times_the_kernels_of_each_run(monkeypatch, slow_tables):
    def measured(spec, workload, progress):
        return replace(spec, options=replace(spec.options, tables=(slow_tables,)))

    monkeypatch.setattr("servesim.deployment.measuring.measured", measured)
    timed = sweep(SERVER, TRAFFIC, "concurrency=1,4", measure=True).runs
    slow = sweep(replace(SERVER, tables=slow_tables), TRAFFIC, "concurrency=1,4", workers=1).runs
    assert timed["mean_tpot_ms"].tolist() == slow["mean_tpot_ms"].tolist()


def test_an_autoscaled_run_has_its_mean_gpus(swept):
    scaling = "--vary autoscaler=default,hpa --startup-s 0 --replicas 4 --request-rate 0.02"
    rows, _ = swept(f"--gpu h100 {scaling}")
    assert 1 < rows["gpus"][1] < rows["gpus"][0] == 4


def test_launch_commands_can_be_varied(swept):
    commands = [f"vllm serve Qwen/Qwen3-8B --max-num-seqs {seqs}" for seqs in (1, 64)]
    rows, _ = swept(f"--gpu h100 --vary 'command={commands[0]},{commands[1]},{commands[0]}'")
    assert rows["command"].tolist() == commands
    assert rows["mean_ttft_ms"][0] > 2 * rows["mean_ttft_ms"][1]


def test_a_run_that_does_not_fit_is_a_row_with_its_reason(swept):
    rows, report = swept("--gpu h100 --vary model=llama-3.1-70b,llama-3.1-8b --plot out.png")
    assert rows["completed"].fillna(0).tolist() == [0, 30]
    assert rows["error"].notna().tolist() == [True, False]
    assert "No result for model llama-3.1-70b" in report


@pytest.mark.parametrize(
    ("vary", "kind", "x_label", "labels"),
    [
        ({"request_rate": [80, 20], "tp": [1, 2]}, "points", "Requests/s", ("tp 1", "tp 2")),
        ({"max_num_seqs": np.array([2, 4, 8])}, "points", "max-num-seqs", ()),
        ({"tp": [1, 2]}, "bars", "", ()),
    ],
)
def test_charts_are_lines_against_the_load_or_else_bars(vary, kind, x_label, labels):
    result = sweep(SERVER, TRAFFIC, vary, ttft_ms=90, workers=1)
    chart = sweep_charts(result)[1]
    assert (chart.kind, chart.x_label, chart.labels, chart.limit) == (kind, x_label, labels, 90)
    assert chart.points["y"].sort_index().tolist() == result.runs["p99_ttft_ms"].tolist()
    if kind == "points":
        assert all(series.points["x"].is_monotonic_increasing for series in chart.series)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Give a flag and its values"),
        ("--vary tp", "NAME=V1,V2"),
        ("--vary tp=1,,2", "NAME=V1,V2"),
        ("--vary request-rte=1,2", "Did you mean request-rate"),
        ("--vary tp=1 --vary tensor-parallel-size=2", "twice"),
        ("--vary tp=1,x", "With --tp x"),
        ("--vary request-rate=1,2 --vary gpu=h100,h2000", "With --gpu h2000"),
        ("--vary lengths=chat,none.csv", "no trace file none.csv"),
        ("--vary tp=1,2 --router random", "--router does not apply"),
        ("--vary router=default,random", "--router does not apply"),
        ("--vary gpu=h100,h200 --price 2", "names no GPU"),
        ("--vary tp=1,2 --price h200=2", "Unknown GPU in --price"),
        ("--vary model=llama-3.1-70b,deepseek-r1", "No run is possible"),
        ("--vary tp=1,2 --measure", "--workers does not apply"),
        ("--vary tp=1,2 --html no/out.html", "no folder"),
        (f"--vary seed={MANY} --vary concurrency={MANY}", "over the limit"),
    ],
)
def test_bad_input(refused, flags, cause):
    assert cause in refused(f"{SWEEP} --gpu h100 {flags}")


def test_no_output_replaces_a_varied_input(refused, trace):
    trace((10, 2))
    line = "sweep --model llama-3.1-8b --gpu h100 --vary trace=chat,trace.csv --csv trace.csv"
    assert "is an input" in refused(line)


def test_an_unknown_setting_is_refused_in_python():
    with pytest.raises(InputError, match="Unknown setting 'modle'"):
        sweep({"modle": "qwen3-8b"}, TRAFFIC, "gpu=h100,h200")
