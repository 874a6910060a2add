"""The engines' own parsers and validation accept launch scripts, and resolve what was simulated."""

import json
import os
import subprocess
from itertools import islice
from pathlib import Path

import pytest

from servesim.hardware.gpu import load_gpu
from tests.oracles.launch_cases import (
    FLEET_OPTIONS,
    GPUS,
    RECORDED,
    UNEVEN_GRAPHS,
    deployment_of,
    differences,
    engine_commands,
    random_options,
)

DRIVER = Path(__file__).with_name("drivers") / "launch_args.py"
ENGINES = ("vllm", "sglang")
OUTDATED = {"vllm": ["--max-cudagraph-capture-size", "64"], "sglang": ["--enable-dp-attention"]}


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize("engine", ENGINES)
def test_the_engine_starts_what_was_simulated(engines_python, tmp_path, engine, gpu):
    recorded = [
        case
        for case in json.loads(RECORDED.read_text())
        if (case["options"]["engine"], case["options"]["gpu"]) == (engine, gpu)
    ]
    options = [case["options"] for case in recorded] + random_options(engine, gpu, 10, tmp_path)
    subject = {"engine": engine, "gpu": gpu, "tp": 2}
    options.append(subject | {"model": "dense"} | FLEET_OPTIONS[engine])
    options += [subject | {"model": "latent", "tp": 4} | each for each in UNEVEN_GRAPHS[engine]]
    deployments = [deployment_of(each, tmp_path) for each in options]
    commands = [engine_commands(each, tmp_path) for each in deployments]
    plain = deployment_of({"engine": engine, "gpu": gpu, "model": "experts"}, tmp_path)
    ((words, variables),) = engine_commands(plain, tmp_path)
    asked = [[words + OUTDATED[engine], variables], *(c for each in commands for c in each)]

    spec, files = load_gpu(gpu), [tmp_path / "commands.json", tmp_path / "verdicts.json"]
    files[0].write_text(json.dumps(asked))
    driver = [engines_python, DRIVER, engine, str(spec.sm), str(spec.memory_gib), *files]
    subprocess.run(driver, cwd=tmp_path, env=os.environ | {"PYTHONPATH": ""}, check=True)
    answers = iter(json.loads(files[1].read_text()))

    assert next(answers)["complaints"], "an outdated flag went unnoticed"
    verdicts = [list(islice(answers, len(each))) for each in commands]
    found = zip(options, map(differences, deployments, verdicts), strict=True)
    assert [(each, wrong) for each, wrong in found if wrong] == []
    assert verdicts[: len(recorded)] == [case["verdicts"] for case in recorded]


@pytest.mark.parametrize("case", json.loads(RECORDED.read_text()))
def test_commands_are_those_that_an_engine_was_recorded_to_accept(case, tmp_path):
    deployment = deployment_of(case["options"], tmp_path)
    commands = [
        " ".join([*map("=".join, sorted(variables.items())), *words]).replace(str(tmp_path), ".")
        for words, variables in engine_commands(deployment, tmp_path)
    ]
    assert commands == case["commands"]
    assert differences(deployment, case["verdicts"]) == []
