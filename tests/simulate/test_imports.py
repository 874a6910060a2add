"""Imports are half of a short run's time, so a run loads only what it uses."""

import json
import subprocess
import sys

import pytest

LIST_MODULES = """
import atexit, sys
from pathlib import Path
from servesim.cli.main import app
atexit.register(lambda: Path("modules.txt").write_text(" ".join(sys.modules)))
app()
"""
SIMULATE = "simulate --model llama-3.1-8b --gpu h100 --json out.json --requests out.csv"
UNUSED_BY_A_RUN = {
    *("pandas", "scipy", "matplotlib", "plotly", "torch", "prometheus_client"),
    *(f"servesim.{name}" for name in ("search", "calibration", "server", "measure", "api")),
    *("servesim.kernels.overlay", "servesim.deployment.command"),
}


def modules_of(arguments, folder):
    line = [sys.executable, "-c", LIST_MODULES, *arguments.split()]
    subprocess.run(line, cwd=folder, check=True, capture_output=True)
    return set((folder / "modules.txt").read_text().split())


@pytest.mark.parametrize(
    "load",
    [
        "--trace plain.csv --ttft-ms 100 --price 2",
        "--trace prefixes.jsonl --replicas 2 --prefill-replicas 1 --timeline timeline.json",
        "--trace agent --num-requests 40 --replicas 20",
    ],
)
def test_a_run_loads_nothing_that_it_does_not_use(load, tmp_path):
    (tmp_path / "plain.csv").write_text("arrival_s,input_tokens,output_tokens\n0,9,9\n,,\n1.5,9,9")
    request = {"timestamp": 0, "input_length": 1024, "output_length": 9, "hash_ids": [1, 2]}
    (tmp_path / "prefixes.jsonl").write_text(2 * (json.dumps(request) + "\n"))
    modules = modules_of(f"{SIMULATE} {load}", tmp_path)
    assert "servesim.results.simulation" in modules
    assert not modules & UNUSED_BY_A_RUN
