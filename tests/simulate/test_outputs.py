"""The report, the files and the process, as a user meets them."""

import os
import re
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import servesim
from servesim import Server, Traffic, simulate
from servesim.cli import terminal
from servesim.files.bundled import GPU_SPECS, MODEL_SPECS
from servesim.reports.text import figure
from servesim.results import batches

SIMULATE = "simulate --model llama-3.1-8b --gpu h100"
LOAD = "--input-len 100:900 --output-len 2:40 --num-requests 40 --request-rate 50"
CLUSTER = "--replicas 17 --prefill-replicas 2 --prefix-len 512 --max-num-seqs 1"
PROGRAM = [sys.executable, "-c", "from servesim.cli.main import app; app()"]


def test_json_and_csv_follow_vllm_bench_serve(run):
    out = run(f"{LOAD} --max-model-len 800")
    result, served = out.json, out.requests[out.requests.status == "completed"]
    columns = "arrival_s input_tokens output_tokens ttft_ms tpot_ms e2e_ms status"
    assert out.requests.columns[:7].tolist() == columns.split()
    assert (result["completed"], result["failed"]) == (len(served), 40 - len(served))
    assert 0 < result["failed"] < 40
    inputs, outputs = served.input_tokens.sum(), served.output_tokens.sum()
    duration = (served.arrival_s + served.e2e_ms / 1e3).max()
    expected = {
        "duration": duration,
        "total_input_tokens": inputs,
        "total_output_tokens": outputs,
        "request_throughput": len(served) / duration,
        "output_throughput": outputs / duration,
        "total_token_throughput": (inputs + outputs) / duration,
        "mean_itl_ms": (served.e2e_ms - served.ttft_ms).sum() / (outputs - len(served)),
        "preemptions": 0,
        "prefix_hit_tokens": 0,
    }
    for name, column in {"ttft": "ttft_ms", "tpot": "tpot_ms", "e2el": "e2e_ms"}.items():
        expected[f"mean_{name}_ms"] = served[column].mean()
        expected[f"median_{name}_ms"] = served[column].median()
        expected[f"p99_{name}_ms"] = np.percentile(served[column], 99)
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert 0 < result["median_itl_ms"] < result["p99_itl_ms"]
    assert result["kv_capacity_tokens"] > 100_000
    assert result["settings"]["max_num_batched_tokens"] == 8192


@pytest.mark.parametrize(
    ("key", "parts"),
    [
        ("timing_sources", "measured interpolated estimated"),
        ("time_by_op", "attention gemm moe quant collective other"),
    ],
)
def test_shares_of_gpu_time_sum_to_one(run, key, parts):
    shares = run(LOAD).json[key]
    assert set(shares) == set(parts.split())
    assert sum(shares.values()) == pytest.approx(1)


def test_headline_figures_lie_inside_their_intervals(run):
    out = run(LOAD)
    tails = {"p90_ttft_ms", "p99_ttft_ms", "p99_tpot_ms"}
    means = {"mean_ttft_ms", "mean_tpot_ms", "output_throughput", "power_w", "energy_j_per_token"}
    assert set(out.json["intervals"]) == means | tails
    for key, (low, high) in out.json["intervals"].items():
        assert low < out.json[key] < high
        assert f"{figure(low)} to {figure(high)}" in out.report


def test_the_python_call_gives_what_the_command_writes(run):
    traffic = Traffic(input_len="100:900", output_len="2:40", num_requests=40, request_rate=50)
    result, out = simulate(Server(model="llama-3.1-8b", gpu="h100"), traffic), run(LOAD)
    assert result.to_dict() == out.json
    np.testing.assert_allclose(result.requests.ttft_ms, out.requests.ttft_ms)


def test_a_long_run_read_in_slices_and_samples_gives_the_same_figures(monkeypatch):
    server = Server(model="llama-3.1-8b", gpu="h100", replicas=2, prefill_replicas=1)
    traffic = Traffic(input_len="100:3000", output_len="2:200", num_requests=500, request_rate=30)
    whole = simulate(server, traffic).to_dict()
    monkeypatch.setattr(batches, "ROWS_AT_A_TIME", 77)
    monkeypatch.setattr(batches, "SAMPLED_BATCHES", 500)
    sliced = simulate(server, traffic).to_dict()
    assert sliced["mean_tpot_ms"] == whole["mean_tpot_ms"]
    assert sliced["ttft_split_ms"] == pytest.approx(whole["ttft_split_ms"])
    assert sliced["time_by_op"] == pytest.approx(whole["time_by_op"], abs=0.03)
    pd.testing.assert_frame_equal(*(pd.DataFrame(one["replicas"]) for one in (sliced, whole)))


@pytest.mark.parametrize(
    "line",
    [
        f"{SIMULATE} {LOAD}",
        f"{SIMULATE} {LOAD} {CLUSTER}",
        "explain --model deepseek-r1 --gpu b200 --tp 8 --draft-tokens 1",
        "list models",
        "list gpus",
    ],
)
def test_reports_fit_80_columns(cli, line):
    lines = cli(line).stdout.splitlines()
    assert len(lines) > 10
    assert [text for text in lines if len(text) > 80 or text.endswith(" ") or "…" in text] == []


def test_the_report_shows_each_pool(run, folder):
    out = run(f"{LOAD} {CLUSTER} --plot out.png")
    assert re.search(r"prefill 1 +20 .*\ndecode, min of 17 +2 ", out.report)
    assert [row["requests"] for row in out.json["replicas"]] == [20] * 2 + [3] * 6 + [2] * 11
    assert (folder / "out.png").read_bytes().startswith(b"\x89PNG")


def test_a_name_from_a_file_stays_text(run, folder):
    spec = (MODEL_SPECS / "llama-3.1-8b.yaml").read_text()
    (folder / "m.yaml").write_text(spec.replace("llama-3.1-8b", r"'[/b] $\x$ :smile:'"))
    assert run(f"{LOAD} --model m.yaml --plot out.svg").report.startswith(r"[/b] $\x$ :smile:")


@pytest.mark.parametrize("flag", ["--json", "--requests", "--timeline"])
@pytest.mark.parametrize("victim", ["trace.csv", "m.yaml", "g.yaml", "c.yaml", "link.csv"])
def test_no_output_replaces_an_input(refused, trace, folder, flag, victim):
    load = trace((10, 2))
    (folder / "m.yaml").write_text((MODEL_SPECS / "llama-3.1-8b.yaml").read_text())
    (folder / "g.yaml").write_text((GPU_SPECS / "h100.yaml").read_text())
    (folder / "c.yaml").write_text("model: m.yaml\ngpu: g.yaml\n")
    (folder / "link.csv").symlink_to("trace.csv")
    before = (folder / victim).read_bytes()
    assert "is an input" in refused(f"simulate --config c.yaml {load} {flag} {victim}")
    assert (folder / victim).read_bytes() == before


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--json no/out.json", "no folder"),
        ("--plot no/out.png", "no folder"),
        ("--timeline .", "not a regular file"),
        ("--json a --requests a", "two outputs"),
    ],
)
def test_a_path_that_cannot_be_written_fails_before_the_run(refused, monkeypatch, flags, cause):
    monkeypatch.setattr("servesim.results.simulation.simulate", None)
    assert cause in refused(f"{SIMULATE} {LOAD} {flags}")


def test_a_failed_write_leaves_the_old_file(refused, folder, monkeypatch):
    def fill_the_disk(_table, stream, _options):
        stream.write(b"0.5,12")
        raise OSError(28, "No space left on device")

    (folder / "out.csv").write_text("old")
    monkeypatch.setattr("pyarrow.csv.write_csv", fill_the_disk)
    assert "No space left" in refused(f"{SIMULATE} {LOAD} --requests out.csv")
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("out.csv", "old")]


def test_measure_simulates_from_the_tables_that_it_makes(run, monkeypatch, slow_tables):
    def measured(spec, workload, progress):
        assert len(workload) == 40
        return replace(spec, options=replace(spec.options, tables=(slow_tables,)))

    monkeypatch.setattr("servesim.deployment.measuring.measured", measured)
    assert run(f"{LOAD} --measure").json == run(f"{LOAD} --tables {slow_tables}").json
    deployment = servesim.Deployment(Server(model="llama-3.1-8b", gpu="h100"))
    with pytest.raises(servesim.InputError, match="give its Server"):
        simulate(deployment, Traffic(trace="chat"), measure=True)


def test_piped_output_is_plain_text():
    plain = {key: value for key, value in os.environ.items() if "COLOR" not in key}
    line = f"{SIMULATE} --input-len 10 --output-len 2 --num-requests 9000".split()
    done = subprocess.run([*PROGRAM, *line], capture_output=True, env=plain | {"TERM": "xterm"})
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"9,000 completed" in done.stdout
    assert not re.search(rb"[\x1b\r]", done.stdout)


def test_long_work_logs_its_progress_when_piped(monkeypatch, capsys):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    clock = SimpleNamespace(monotonic=iter([0, 1, 6, 7, 20, 30]).__next__)
    monkeypatch.setattr(terminal, "time", clock)
    with terminal.progress_bar("Searching", logged=True) as progress:
        for done in (1, 2, 3, 2, 8):
            progress(done, 8)
    assert capsys.readouterr() == ("", "Searching: 25% after 6 s\nSearching: 100% after 30 s\n")


def test_ctrl_c_leaves_no_traceback_and_no_file(folder):
    os.mkfifo("c.yaml")
    line = f"{SIMULATE} --config c.yaml --json out.json --num-requests 2000000 --concurrency 8"
    with subprocess.Popen(
        [*PROGRAM, *line.split()],
        stderr=subprocess.PIPE,
        # A shell's background jobs inherit a SIGINT that is ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        # Writing to the pipe waits until the command is under way.
        (folder / "c.yaml").write_text("input-len: 9\noutput-len: 1:900\n")
        time.sleep(2)
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1].strip(), process.returncode) == (b"", 130)
    assert [path.name for path in folder.iterdir()] == ["c.yaml"]


def test_help_loads_no_heavy_library():
    line = [sys.executable, "-X", "importtime", *PROGRAM[1:], "simulate", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "--timeline" in done.stdout
    assert "typer" in loaded
    heavy = {"numpy", "pandas", "pyarrow", "scipy", "matplotlib", "simpy", "torch", "yaml"}
    assert not loaded & heavy
