import json
import shlex
from dataclasses import dataclass

import pandas as pd
import pytest
from typer.testing import CliRunner

from servesim.cli.main import app
from servesim.kernels.table import Table, write_table
from servesim.ops import Gemm
from tests.lines import overriding


@dataclass
class Outputs:
    report: str
    json: dict
    requests: pd.DataFrame


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return tmp_path


@pytest.fixture
def cli():
    return lambda line: CliRunner().invoke(app, shlex.split(line), catch_exceptions=False)


@pytest.fixture
def run(cli, folder):
    """Simulate Llama-3.1-8B on an H100, unless the flags say otherwise."""

    def run(flags):
        outputs = "--json out.json --requests out.csv"
        result = cli(overriding(f"simulate --model llama-3.1-8b --gpu h100 {outputs} {flags}"))
        assert result.exit_code == 0, result.output
        document = json.loads((folder / "out.json").read_text(), parse_constant=pytest.fail)
        return Outputs(result.stdout, document, pd.read_csv(folder / "out.csv"))

    return run


@pytest.fixture
def refused(cli):
    """The message of a command that must fail as bad input."""

    def refused(line):
        result = cli(line)
        assert (result.exit_code, result.stdout) == (2, "")
        message = " ".join(result.stderr.replace("│", " ").replace("─", "").split())
        assert len(message) < 450
        return message

    return refused


@pytest.fixture
def trace(folder):
    """Save (input, output) lengths that all arrive at once, and give the flag."""

    def trace(*lengths):
        rows = "".join(f"0,{inputs},{outputs}\n" for inputs, outputs in lengths)
        (folder / "trace.csv").write_text("arrival_s,input_tokens,output_tokens\n" + rows)
        return "--trace trace.csv"

    return trace


@pytest.fixture
def slow_tables(folder):
    """A folder of tables in which one of Llama-3.1-8B's products takes a millisecond."""
    sizes = [2**power for power in range(15)]
    rows = pd.DataFrame({"m": sizes, "n": 4096, "k": 4096, "quant": "bf16", "seconds": 1e-3})
    write_table(Table.of("h100", Gemm, rows), folder / "slow")
    return folder / "slow"
