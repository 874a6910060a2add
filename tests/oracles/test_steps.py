"""Our schedulers against the engines' own, step by step."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.oracles.cases import case, our_summary, summary

HERE = Path(__file__).parent
RUNS = 512
# With a full pool, SGLang's radix cache and ours do not always evict the same tokens.
LEAST_SHARE = {"vllm": 0.99, "sglang": 0.95}
RECORDED = [json.loads(line) for line in (HERE / "steps.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("run", RECORDED, ids=lambda run: f"{run['engine']}-{run['seed']}")
def test_steps_equal_those_recorded_from_the_engine(run):
    assert our_summary(run["engine"], case(run["engine"], run["seed"])) == run["summary"]


@pytest.mark.parametrize("engine", LEAST_SHARE)
def test_steps_equal_the_engine_s_own(engines_python, tmp_path, engine):
    cases = [case(engine, seed) for seed in range(RUNS)]
    sent, received = tmp_path / "cases.jsonl", tmp_path / "traces.jsonl"
    sent.write_text("\n".join(map(json.dumps, cases)))
    driver = HERE / "drivers" / f"{engine}_steps.py"
    subprocess.run([engines_python, driver, sent, received], check=True, timeout=3600)
    theirs = [summary(json.loads(line)) for line in received.read_text().splitlines()]
    differing = [seed for seed in range(RUNS) if our_summary(engine, cases[seed]) != theirs[seed]]
    print(f"{engine}: {RUNS - len(differing)} of {RUNS} runs are identical, all but {differing}.")
    assert 1 - len(differing) / RUNS >= LEAST_SHARE[engine]
    for run in RECORDED:
        assert run["engine"] != engine or run["summary"] == theirs[run["seed"]]
