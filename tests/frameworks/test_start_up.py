"""Each release's defaults, and what a server does or refuses as it starts."""

import csv
import json
import shlex

import pytest
from typer.testing import CliRunner

from servesim import InputError, Server
from servesim.cli.main import app
from servesim.deployment.deployment import Deployment
from servesim.engine import Batch
from servesim.units import GIB

TIGHT = {"model": "llama-3.3-70b", "tp": 2}


def pool(**options):
    return Deployment(Server(**{"model": "llama-3.1-8b", "gpu": "h100"} | options)).pools[-1]


@pytest.mark.parametrize(
    ("version", "budget", "block", "fraction", "largest_graph"),
    [
        ("0.19.0", 8192, 16, 0.9, 512),
        ("0.24.1", 8192, 16, 0.92, 512),
        ("0.28.0", 16384, 16, 0.92, 1024),
        (None, 16384, 64, 1.0, 8192),
    ],
)
def test_vllm_defaults_follow_the_release(version, budget, block, fraction, largest_graph):
    spec = pool(gpu="b200", engine_version=version).spec
    assert (spec.token_budget, spec.block_size, spec.memory_fraction) == (budget, block, fraction)
    assert spec.graphs.piecewise[-1] == largest_graph
    assert spec.notes == ()


@pytest.mark.parametrize(
    ("options", "largest_decode", "largest_prefill"),
    [
        ({"draft_tokens": 2}, 504, 512),
        ({"max_num_seqs": 200, "max_num_batched_tokens": 300}, 200, 300),
        ({"graph_max_batch": 170}, 170, 170),
    ],
)
def test_caps_between_vllm_s_graph_sizes(options, largest_decode, largest_prefill):
    graphs = pool(model="deepseek-r1", gpu="h200", tp=8, **options).spec.graphs
    assert (graphs.whole[-1], graphs.piecewise[-1]) == (largest_decode, largest_prefill)


def test_sm100_has_as_many_graphs_as_vllm_documents():
    graphs = pool(gpu="b200").spec.graphs
    assert (len(graphs.piecewise), len(graphs.whole)) == (54, 64)


def test_a_release_newer_than_any_known_says_so():
    spec = pool(engine_version="0.99.0").spec
    assert spec.release_name == "vllm 0.36.0"
    assert "0.99.0 is newer" in spec.notes[0]


def test_without_chunking_an_unset_budget_rises_to_the_context():
    assert pool(enable_chunked_prefill=False, max_model_len=40_000).spec.token_budget == 40_000


def test_async_scheduling_hides_the_host_in_a_pipeline():
    step = [Batch(decodes=8, context=8000)]
    fast, slow = (pool(pp=2, async_scheduling=on).cost.seconds(step) for on in (True, False))
    assert fast < slow


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_a_context_that_was_not_given_is_shortened_to_the_pool(engine):
    started = pool(**TIGHT, engine=engine)
    context = started.spec.max_model_len
    assert 0.7 * started.kv_capacity_tokens < context <= started.kv_capacity_tokens < 131_072
    assert f"shortened to {context:,} tokens" in started.spec.notes[0]
    assert pool(**TIGHT, engine=engine, max_model_len=context).spec.notes == ()


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        (TIGHT | {"max_model_len": 131_072}, "Lower --max-model-len"),
        ({"num_gpu_blocks_override": 16, "max_model_len": 1024}, "Lower --max-model-len"),
        ({"max_num_seqs": 512, "max_num_batched_tokens": 256}, "--max-num-batched-tokens"),
        (
            {"enable_chunked_prefill": False, "max_num_batched_tokens": 999, "max_model_len": 4096},
            "raise the budget",
        ),
        ({"model": "gpt-oss-120b", "engine_version": "0.11.0"}, "Raise --tp"),
        ({"model": "nemotron-h-56b", "tp": 2, "max_num_seqs": 4096}, "blocks for states"),
        (
            {"model": "qwen3-235b-a22b", "quant": "fp8_block", "tp": 8, "engine_version": "0.19.0"},
            "Use --ep 8",
        ),
    ],
)
def test_what_vllm_refuses_is_refused_with_a_remedy(options, remedy):
    with pytest.raises(InputError, match=remedy):
        pool(**options)


@pytest.mark.parametrize("model", ["qwen3.5-397b-a17b", "gemma-4-31b"])
def test_sglang_s_slots_are_named_when_they_fill_the_pool(model):
    options = {"model": model, "gpu": "b200", "engine": "sglang", "enable_prefix_caching": False}
    with pytest.raises(InputError, match=r"windows alone need .* Lower --max-num-seqs"):
        pool(**options, tp=8, max_num_seqs=8192)
    assert pool(**options, tp=8, max_num_seqs=64).spec.max_seqs == 64


def test_a_hybrid_models_default_slots_are_lowered_to_its_state_blocks():
    spec = pool(model="nemotron-h-56b", tp=2, max_model_len=4096).spec
    assert spec.max_seqs < 1024
    assert f"lowered to {spec.max_seqs:,}" in spec.notes[0]


@pytest.mark.parametrize(
    ("options", "on_h200", "on_b200"),
    [
        ({"model": "qwen3-32b"}, 1, 64),
        ({"model": "deepseek-r1"}, 1, 64),
        ({"model": "mimo-v2-flash", "tp": 4}, 1, 128),
        ({"model": "deepseek-v3.2"}, 64, 64),
        ({"model": "deepseek-v4-flash"}, 256, 256),
        ({"model": "qwen3.5-397b-a17b"}, 1, 64),
        ({"model": "qwen3.5-397b-a17b", "async_scheduling": False}, 1, 1),
    ],
)
def test_sglang_takes_the_pages_of_its_attention_kernel(options, on_h200, on_b200):
    """As SGLang 1.0.1 resolves them."""
    for gpu, page in (("h200", on_h200), ("b200", on_b200)):
        assert pool(**{"tp": 8} | options, gpu=gpu, engine="sglang").spec.block_size == page


def test_sglang_leaves_room_to_encode_images():
    fraction = pool(model="qwen3-vl-8b", gpu="h200", tp=8, engine="sglang").spec.memory_fraction
    assert fraction == pytest.approx(0.812, abs=0.002)  # As SGLang 1.0.1 resolves it.


@pytest.mark.parametrize("engine", ["vllm", "sglang"])
def test_collectives_take_their_large_buffers_only_on_nvswitch(engine):
    def added_gib(gpu):
        one, two = (pool(gpu=gpu, engine=engine, tp=tp).memory.runtime for tp in (1, 2))
        return (two - one) / GIB

    assert (added_gib("h100"), added_gib("l40s")) == pytest.approx((1.85, 0.4))


def test_vllms_indexer_takes_a_workspace_that_grows_with_the_context():
    options = {"model": "glm-5.3", "quant": "fp8_block", "gpu": "b300", "tp": 8}
    short, long = (pool(**options, engine_version="0.19.0", max_model_len=n) for n in (4096, 2**20))
    assert long.spec.workspace_bytes == 40 * 2**20 * 132  # As get_max_prefill_buffer_size has it.
    assert long.memory.kv_pool < short.memory.kv_pool - 2 * GIB


def test_kv_pools_match_real_start_ups(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(shared / "validation" / "startup")
    with open("cases.csv") as file:  # noqa: PTH123
        rows = list(csv.DictReader(file))
    close, out = [], tmp_path / "out.json"
    for row in rows:
        names = ("model", "gpu", "engine", "engine_version")
        flags = " ".join(f"--{name.replace('_', '-')} {row[name]}" for name in names if row[name])
        load = f"--input-len 8 --output-len 2 --num-requests 1 --json {shlex.quote(str(out))}"
        done = CliRunner().invoke(app, f"simulate {flags} {row['flags']} {load}")
        assert done.exit_code == (0 if row["starts"] == "yes" else 2), row
        if row["starts"] == "no":
            continue
        result = json.loads(out.read_text())
        if row["kv_gib"]:
            logged = pytest.approx(float(row["kv_gib"]), rel=0.03, abs=0.5)
            close.append(result["memory_bytes"]["kv_pool"] / GIB == logged)
        else:
            logged = pytest.approx(int(row["kv_tokens"]), rel=0.03)
            close.append(result["kv_capacity_tokens"] == logged)
    assert sum(close) >= 0.9 * len(close)
