"""Our schedulers against the engines' own, step by step."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.oracles.cases import CASES, our_summary, summary

HERE = Path(__file__).parent
# (runs, the share that must be identical). With a full pool, SGLang's radix cache and ours do not
# always evict the same tokens.
CHECKS = {
    ("vllm", "plain"): (512, 0.99),
    ("vllm", "priority"): (256, 0.99),
    ("vllm", "adapter"): (128, 0.99),
    ("sglang", "plain"): (512, 0.95),
    ("sglang", "priority"): (96, 0.93),
}
LINES = (HERE / "steps.jsonl").read_text().splitlines()
RECORDED = [{"kind": "plain"} | json.loads(line) for line in LINES]


@pytest.mark.parametrize("run", RECORDED, ids="{0[engine]}-{0[kind]}-{0[seed]}".format)
def test_steps_equal_those_recorded_from_the_engine(run):
    case = CASES[run["kind"]](run["engine"], run["seed"])
    assert our_summary(run["engine"], case) == run["summary"]


@pytest.mark.parametrize(("engine", "kind"), CHECKS)
def test_steps_equal_the_engine_s_own(engines_python, tmp_path, engine, kind):
    runs, least_share = CHECKS[engine, kind]
    cases = [CASES[kind](engine, seed) for seed in range(runs)]
    sent, received = tmp_path / "cases.jsonl", tmp_path / "traces.jsonl"
    sent.write_text("\n".join(map(json.dumps, cases)))
    driver = HERE / "drivers" / f"{engine}_steps.py"
    subprocess.run([engines_python, driver, sent, received], check=True)
    theirs = [summary(json.loads(line)) for line in received.read_text().splitlines()]
    differing = [seed for seed in range(runs) if our_summary(engine, cases[seed]) != theirs[seed]]
    print(f"{engine}, {kind}: {runs - len(differing)} of {runs} runs agree, all but {differing}.")
    assert 1 - len(differing) / runs >= least_share
    for run in RECORDED:
        assert (run["engine"], run["kind"]) != (engine, kind) or run["summary"] == theirs[
            run["seed"]
        ]
