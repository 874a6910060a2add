"""What a run says of its load, and giving that load back to it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from servesim import InputError, Server, simulate
from servesim.workload.requests import Workload

CHATS = "--input-len 50:400 --output-len 5:40 --num-requests 60 --turns 2:5 --think-time-s 0.2"


@pytest.mark.parametrize(
    "load",
    [
        "--trace agent --num-requests 60",
        "--trace chat --num-requests 60",
        f"{CHATS} --prefix-len 512 --num-prefixes 3 --request-rate 30",
        f"{CHATS} --concurrency 3",
        "--input-len 50:400 --output-len 5:40 --num-requests 60 --concurrency 4 --request-rate 40",
    ],
)
def test_the_requests_file_gives_the_same_load_to_any_server(run, folder, load):
    first = run(load)
    (folder / "out.csv").rename("again.csv")
    pd.testing.assert_frame_equal(run("--trace again.csv").requests, first.requests)
    other = "--replicas 2 --max-num-seqs 2 --max-model-len 1500"
    pd.testing.assert_frame_equal(
        run(f"--trace again.csv {other}").requests, run(f"{load} {other}").requests
    )


def test_the_report_states_the_format_span_and_rate(run, folder):
    (folder / "t.csv").write_text("arrival_ms,isl,osl\n500,9,9\n1000,9,9\n4500,9,9\n")
    outputs = run("--trace t.csv")
    said = "table (arrival_ms in ms): 3 requests spanning 4.000 s, at 0.5 requests/s"
    assert said in " ".join(outputs.report.split())
    assert outputs.json["trace"] == {
        "format": "table",
        "times": "arrival_ms in ms",
        "requests": 3,
        "sessions": None,
        "images": 0,
        "span_s": 4,
        "request_rate": 0.5,
    }


@pytest.mark.parametrize("flags", ["--request-rate inf", "--config a.yaml", "--config b.yaml"])
def test_an_infinite_rate_sends_a_trace_all_at_once(run, folder, flags):
    (folder / "a.yaml").write_text("request-rate: inf")
    (folder / "b.yaml").write_text("request-rate: .inf")
    outputs = run(f"--trace chat --num-requests 5 {flags}")
    assert not outputs.requests["arrival_s"].any()
    assert outputs.json["trace"]["request_rate"] is None


def test_a_late_first_arrival_changes_no_figure():
    server = Server(model="llama-3.1-8b", gpu="h100")
    early = Workload(np.array([0, 0.25, 0.5]), np.full(3, 100), np.full(3, 20))
    late = replace(early, arrival_s=early.arrival_s + 100)
    assert (late.span_s, late.request_rate) == (0.5, 4)
    assert simulate(server, late).to_dict() == simulate(server, early).to_dict()
    with pytest.raises(InputError, match="never fall"):
        simulate(server, replace(early, arrival_s=early.arrival_s[::-1]))
