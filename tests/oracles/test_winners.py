"""The engines accept the launch script of every row that a search finds, under its settings."""

import json
import os
import subprocess
from itertools import islice

import pytest

from servesim import Demand, Deployment, Search, compare
from tests.oracles.launch_cases import deployment_of, differences, engine_commands
from tests.oracles.test_launch import DRIVER, ENGINES

LAYOUTS = {"experts": "tp=1,prefill-tp=1", "latent": "attention-dp=2,ep=2"}


@pytest.mark.parametrize("engine", ENGINES)
def test_the_engine_starts_each_row(engines_python, tmp_path, engine):
    deployments = []
    for name, layout in LAYOUTS.items():
        subject = {"model": name, "gpu": "h200", "engine": engine, "tp": 2}
        spec = deployment_of(subject, tmp_path).spec
        values = subject | {"model": spec.model_source, "tp": (), "layout": ("tp=2", layout)}
        search = Search(**values, gpus=2, ttft_ms=400, tpot_ms=12)
        load = Demand(input_len="500:4000", output_len="20:60", num_requests=200)
        runs = compare(search, load, workers=1, sweep=False).runs
        deployments += [Deployment(run.candidate.spec) for run in runs]
    commands = [engine_commands(each, tmp_path) for each in deployments]

    files = [tmp_path / "commands.json", tmp_path / "verdicts.json"]
    files[0].write_text(json.dumps([command for each in commands for command in each]))
    gpu = spec.pools[0].gpu
    driver = [engines_python, DRIVER, engine, str(gpu.sm), str(gpu.memory_gib), *files]
    subprocess.run(driver, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, check=True)
    answers = iter(json.loads(files[1].read_text()))
    verdicts = [list(islice(answers, len(each))) for each in commands]
    assert len(deployments) >= 2 * len(LAYOUTS)
    assert [wrong for wrong in map(differences, deployments, verdicts) if wrong] == []
