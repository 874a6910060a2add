"""Files stored with a release open whole in every later one."""

from pathlib import Path

import pytest
import yaml

from servesim import Check, Server, Traffic, simulate, summarize_trace, validate
from servesim.cost.constants import Profile
from servesim.files.documents import read_spec
from servesim.kernels.store import read_stored

FIRST = Path(__file__).with_name("823d3c5")


def test_tables_keep_every_row():
    tables = [read_stored(path) for path in FIRST.glob("tables/*/*.parquet")]
    assert (len(tables), sum(len(table.rows) for table in tables)) == (7, 55)
    assert sum(table.rows["seconds"].isna().sum() for table in tables) == 1


def test_the_trace_keeps_its_chats_and_prefixes():
    summary = summarize_trace(Traffic(trace=FIRST / "trace.csv"))
    assert (len(summary.workload), len(summary.workload.openers)) == (60, 11)
    assert (summary.workload.input_tokens.sum(), summary.reusable_tokens.sum()) == (353221, 289280)


@pytest.mark.parametrize("model", ["model.yaml", "hybrid-model.yaml"])
def test_specs_keep_every_value_and_run(model):
    server = Server(model=str(FIRST / model), gpu=str(FIRST / "gpu.yaml"), tp=8, pp=2)
    run = simulate(server, Traffic(input_len="100", output_len="10", num_requests=5))
    assert run.metrics["completed"] == 5
    pool = run.deployment.spec.pools[0]
    for spec, name in ((pool.model, model), (pool.gpu, "gpu.yaml")):
        assert_holds(spec.model_dump(mode="json"), yaml.safe_load((FIRST / name).read_text()))


def assert_holds(read, stored):
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(read[key], value)
    elif isinstance(stored, list):
        for pair in zip(read, stored, strict=True):
            assert_holds(*pair)
    else:
        assert read == stored


def test_the_profile_keeps_every_constant_that_no_table_has_replaced():
    stored = yaml.safe_load((FIRST / "profile.yaml").read_text())["constants"]
    read = read_spec(Profile, FIRST / "profile.yaml").constants
    assert read.items() <= stored.items()
    assert stored.keys() - read.keys() == {"top_k_us", "sparse_prefill_scale"}


def test_the_profile_still_fits_its_runs():
    check = Check(profile=FIRST / "profile.yaml", workers=1)
    results = validate(FIRST / "profile-runs.csv", check).results
    assert (results["predicted_tpot_ms"] / results["tpot_ms"] - 1).abs().max() < 0.1
