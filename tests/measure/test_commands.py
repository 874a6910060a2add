"""`calibrate measure` and `simulate --measure`, with real kernels on the CPU."""

import json
import subprocess
import sys
import time
from importlib.util import find_spec

import pandas as pd
import pytest
from typer.testing import CliRunner

from servesim.cli.main import app
from servesim.kernels.store import read_folder

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")

MEASURE = (
    "import sys; from servesim.cli.main import app; app(['calibrate', 'measure', *sys.argv[1:]])"
)
LOAD = "--input-len 5:12 --output-len 4 --num-requests 6 --concurrency 2"
CASES = """\
# Attention, a product, and a routine that is no op.
--routine BatchDecodeWithPagedKVCacheWrapper --batch_size 2 --s_kv 50 --num_qo_heads 4 \
--num_kv_heads 2 --head_dim_qk 64
--routine mm_fp4 --m 1000000000 --n 64 --k 64 --use_nvfp4
--routine top_k_renorm_probs
"""


def run_measure(words):
    return CliRunner().invoke(app, ["calibrate", "measure", *words.split()])


def simulate(words, tmp_path):
    path = tmp_path / "out.json"
    done = CliRunner().invoke(app, f"simulate --gpu cpu {words} {LOAD} --json {path}".split())
    assert done.exit_code == 0, done.output
    return json.loads(path.read_text())


def stored(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*.parquet")}


@needs_torch
@pytest.mark.parametrize("kind", ["dense", "moe"])
def test_simulate_measures_what_it_needs_once(kind, small_model, tmp_path):
    flags = f"--model {small_model(kind)} --measure"
    first, cached = simulate(flags, tmp_path), stored(tmp_path / "cache")
    assert first["timing_sources"]["estimated"] < 0.1
    assert (first["time_by_op"]["moe"] > 0) == (kind == "moe")
    assert cached
    assert simulate(flags, tmp_path) == first
    assert stored(tmp_path / "cache") == cached


NEW_BLOCKS = """\
name: new-blocks
layers: 5
hidden: 64
vocabulary: 64
context: 16
blocks:
  - {type: compressed, count: 1, heads: 2, head_dim: 64, rope_dim: 16, q_rank: 64, window: 4,
     output_groups: 1, output_rank: 64, ratio: 4, top_k: 2, index_heads: 2}
  - {type: block_sparse, count: 1, heads: 2, kv_heads: 1, head_dim: 32, index_heads: 1,
     index_dim: 32, top_k: 128}
  - {type: mla, count: 1, heads: 2, q_rank: 64, kv_rank: 64, nope_dim: 32, rope_dim: 0,
     value_dim: 32, top_k: 4}
  - {type: indexer, count: 1, heads: 2, head_dim: 32, q_rank: 64}
  - {type: kimi_delta, count: 1, heads: 2, key_heads: 2, key_dim: 32, value_dim: 32}
  - {type: mamba2, count: 1, heads: 2, key_heads: 2, key_dim: 32, value_dim: 32}
  - {type: hyper_connection, count: 5, streams: 4}
"""


@needs_torch
def test_every_kind_of_block_is_measured_on_the_cpu(tmp_path, caplog):
    (tmp_path / "model.yaml").write_text(NEW_BLOCKS)
    run = simulate(f"--model {tmp_path}/model.yaml --block-size 4 --measure", tmp_path)
    assert run["time_by_op"]["attention"] > 0
    assert "Not timed" not in caplog.text
    tables = {path.stem for path in stored(tmp_path / "cache")}
    kinds = ("compressed", "block_sparse", "sparse", "recurrent", "conv")
    assert tables >= {f"{kind}_{phase}" for kind in kinds for phase in ("prefill", "decode")}
    assert tables >= {"index_scores", "pooled_scores", "hyper_connection"}


@needs_torch
def test_the_cpu_refuses_an_op_that_it_cannot_time(small_model, monkeypatch):
    monkeypatch.setattr("servesim.measure.profiler.Profiler._kernels", lambda *_: [])
    words = f"simulate --model {small_model('dense')} --gpu cpu {LOAD} --measure"
    done = CliRunner().invoke(app, words.split())
    assert done.exit_code == 2
    assert "on the CPU (unsupported" in done.output


@needs_torch
def test_a_killed_run_resumes_into_tables_that_simulate_and_report_use(small_model, tmp_path):
    tables = tmp_path / "tables"
    server = f"--model {small_model('dense')} --max-num-seqs 4 --max-num-batched-tokens 32"
    words = f"{server} --device cpu --output {tables}"
    with subprocess.Popen([sys.executable, "-c", MEASURE, *words.split()]) as process:
        while not [*tables.glob("cpu/[a-z]*.parquet")] and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    before = read_folder(tables, "cpu")
    assert process.returncode < 0
    assert before

    resumed = run_measure(words)
    assert resumed.exit_code == 0, resumed.output
    after = read_folder(tables, "cpu")
    added = sum(len(t.rows) for t in after.values()) - sum(len(t.rows) for t in before.values())
    assert f"Measured {added} new ops" in resumed.output
    assert added > 0
    for op, table in before.items():
        assert len(pd.merge(table.rows, after[op].rows)) == len(table.rows)
    assert simulate(f"{server} --tables {tables}", tmp_path)["timing_sources"]["estimated"] < 0.1
    report = CliRunner().invoke(app, ["calibrate", "report", str(tables)])
    assert report.exit_code == 0
    assert "decode_attention" in report.output


@needs_torch
def test_a_test_list_is_measured_case_by_case(tmp_path, caplog):
    (tmp_path / "cases.txt").write_text(CASES)
    done = run_measure(f"--testlist {tmp_path}/cases.txt --gpu cpu --output {tmp_path}/tables")
    assert done.exit_code == 0, done.output
    assert "line 4" in caplog.text
    attention, gemm = (table.rows for table in read_folder(tmp_path / "tables", "cpu").values())
    assert attention[["batch", "length", "kernel"]].to_numpy().tolist() == [[2, 50, "torch sdpa"]]
    assert attention["seconds"][0] > 0
    assert gemm["seconds"].isna().all()
    assert gemm["failure"][0] in done.output


def test_a_dry_run_lists_shapes_without_torch(tmp_path):
    script = f"import sys; sys.modules['torch'] = None; {MEASURE}"
    words = f"--model llama-3.1-8b --tp 2 --dry-run --output {tmp_path}/tables".split()
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True)
    assert "gemm m=1..16384 n=3072 k=4096 quant=bf16\n" in done.stdout, done.stderr
    assert "all_reduce" in done.stdout
    assert not (tmp_path / "tables").exists()


def test_a_dry_run_lists_the_sample_test_list(shared):
    done = run_measure(f"--testlist {shared}/samples/flashinfer_testlist.txt --dry-run")
    assert done.output.splitlines()[12:] == ["12 cases."]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--dry-run", "either --model or --testlist"),
        ("--model qwen3-8b --testlist x --dry-run", "either --model or --testlist"),
        ("--model qwen3-8b", "Give --output"),
        ("--testlist x --tp 2 --dry-run", "--tp does not apply to a test list"),
        ("--model qwen3-8b --tables x --dry-run", "--tables does not apply"),
        ("--model qwen3-8b --gpu h100 --device cpu --dry-run", "cannot measure --gpu h100"),
        ("--model qwen3-8b --time-budget-s 0 --dry-run", "--time-budget-s is 0"),
    ],
)
def test_bad_flags_are_refused(words, message):
    done = run_measure(words)
    assert done.exit_code == 2
    assert message in done.output


def test_without_a_gpu_the_message_says_how_to_go_on(tmp_path):
    done = CliRunner().invoke(app, f"simulate --model qwen3-8b --gpu h100 {LOAD} --measure".split())
    assert done.exit_code == 2
    assert 'pip install ".[measure]"' in done.output
    assert "bundled tables" in done.output
    assert not (tmp_path / "cache").exists()


def test_without_torch_the_message_names_it(tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    monkeypatch.syspath_prepend(tmp_path)
    done = run_measure(f"--model qwen3-0.6b --device cpu --output {tmp_path}/tables")
    assert done.exit_code == 2
    assert "No module named 'torch'. Install the extra" in done.output
    assert not (tmp_path / "tables").exists()
