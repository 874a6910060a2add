import re
import shlex

import numpy as np
import pytest
from typer.testing import CliRunner

from servesim.analysis.trace_summary import summarize_trace
from servesim.cli.main import app
from servesim.files.bundled import TRACES
from servesim.options.traffic import Traffic
from servesim.workload.export import export_trace
from servesim.workload.load import build_workload

ROWS = "arrival_s,input_tokens,output_tokens\n0,10,1\n1,20,2\n1.5,30,0\n6,40,5\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.csv").write_text(ROWS)
    return tmp_path


def run(line):
    return CliRunner().invoke(app, ["trace", *shlex.split(line)])


def test_summary_figures():
    summary = summarize_trace(Traffic(trace="mine.csv"))
    lengths, timeline = summary.lengths, summary.timeline
    assert lengths.loc["input", ["total", "median", "max"]].tolist() == [100, 25, 40]
    assert (summary.peak_rates, summary.empty_requests) == ({1: 2}, 1)
    assert (timeline.arrivals_per_s * (timeline.end_s - timeline.start_s)).sum() == pytest.approx(4)
    assert summary.burstiness == pytest.approx(4 / np.var([1, 0.5, 4.5]))


CLASSES = """
input-len: 100:200
output-len: 8
duration-s: 20
classes:
  - {name: "=chat, $1$", request-rate: 2, turns: 3, think-time-s: 4, priority: 0, ttft-ms: 500}
  - name: bulk
    trace: mine.csv
    concurrency: 2
    timeout_s: 30
    adapters: [sql, -code]
"""


def test_summary_and_export_of_classes(folder):
    (folder / "load.yaml").write_text(CLASSES)
    output = " ".join(run("summary --config load.yaml --plot load.svg").output.split())
    assert "Requests 50 in 24 sessions" in output
    assert "Adapters 2; " in output
    assert "Time-out 30 s to none" in output
    assert "=chat, $1$ 500 40 " in output
    assert run("export --config load.yaml --output load.csv").exit_code == 0
    assert ',"\'=chat, $1$",' in (folder / "load.csv").read_text()
    again = " ".join(run("summary --trace load.csv").output.split())
    assert again.partition("Requests")[2] == output.partition("Requests")[2]
    assert "is an input" in run("export --config load.yaml --output mine.csv").output


def test_a_loads_own_words_give_it_again(folder):
    classes = [{"name": "a b", "request_rate": 2, "adapters": ["x", "y"]}, {"name": "c", "seed": 1}]
    traffic = Traffic(input_len="5:50", output_len=4, num_requests=9, classes=classes)
    assert run(shlex.join(["export", *traffic.arguments(), "--output", "a.csv"])).exit_code == 0
    export_trace(traffic, "b.csv")
    assert (folder / "a.csv").read_text() == (folder / "b.csv").read_text()


@pytest.mark.parametrize("flags", ["--metrics a b", "--config load.yaml", "--config mix.yaml"])
def test_two_scrapes_as_flags_or_keys(folder, flags):
    counters = "sglang:num_requests_total {0}\nsglang:prompt_tokens_total {0}00\n"
    for name, count in (("a", 1), ("b", 9)):
        (folder / name).write_text((counters + "sglang:generation_tokens_total {0}0").format(count))
    (folder / "load.yaml").write_text("metrics: [a, b]")
    (folder / "mix.yaml").write_text("classes: [{name: live 🔧, metrics: [a, b]}]", "utf-8")
    output = " ".join(run(f"summary {flags} --scrape-interval-s 4").output.split())
    assert "Requests 8 Duration 3.500 s Mean rate 2 requests/s" in output


def test_summary_report():
    output = " ".join(run("summary --trace mine.csv").output.split())
    assert "Requests 4 Failed 1 " in output
    assert "Duration 6.000 s Mean rate 0.5 requests/s" in output
    shared = run("summary --input-len 64 --output-len 1 --prefix-len 64 --num-requests 4").output
    assert "192 tokens, 37.5% of input" in shared


@pytest.mark.parametrize(
    ("flags", "name", "start"),
    [
        ("--trace agent", "a.png", b"\x89PNG"),
        ("--trace mine.csv --num-requests 1", "a.PDF", b"%PDF"),
        ("--trace mine.csv --num-requests 3", "a.svg", b"<?xml"),
    ],
)
def test_plot(folder, flags, name, start):
    assert run(f"summary {flags} --plot {name}").exit_code == 0
    assert (folder / name).read_bytes().startswith(start)


def test_a_file_name_stays_text_in_a_plot(folder):
    (folder / r"$\oops$ <b>.csv").write_text(ROWS)
    summarize_trace(Traffic(trace=r"$\oops$ <b>.csv")).plot("a.svg")
    assert r"$\oops$ &lt;b&gt;.csv" in (folder / "a.svg").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("summary --trace mine.csv --plot a.jpg", ".png, .svg or .pdf"),
        ("summary --trace mine.csv --plot no/a.png", "no folder"),
        ("export --trace mine.csv --output mine.csv --num-requests 1", "is an input"),
        ("export --trace mine.csv --output a.json", ".csv, .csv.gz or .parquet"),
        ("export --trace mine.csv --output a.csv --start-s 99", "No request arrives"),
    ],
)
def test_bad_input_writes_nothing(folder, line, message):
    result = run(line)
    assert (result.exit_code, message in result.output) == (2, True)
    assert [path.read_text() for path in folder.iterdir()] == [ROWS]


def test_bundled_traces_are_what_their_commands_make(folder):
    readme = (TRACES / "README.md").read_text().replace("\\\n", "")
    for line in re.findall(r"^servesim trace (export .*)", readme, re.MULTILINE):
        assert run(line).exit_code == 0
    for path in TRACES.glob("*.csv"):
        made, shipped = (build_workload(Traffic(trace=file)) for file in (folder / path.name, path))
        np.testing.assert_allclose(made.arrival_s, shipped.arrival_s)
        np.testing.assert_array_equal(made.input_tokens, shipped.input_tokens)
        np.testing.assert_array_equal(made.output_tokens, shipped.output_tokens)
        assert path.stat().st_size < 100_000
