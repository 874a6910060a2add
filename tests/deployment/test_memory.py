import json

import pytest

from servesim import Deployment, InputError, Server, Traffic, simulate
from servesim.engine import Window
from servesim.engine.blocks import BlockRule


def memory(**options):
    return Deployment(Server(**{"gpu": "h100"} | options)).pools[-1].memory


@pytest.mark.parametrize(
    ("model", "tp", "blocks"),
    [("llama-2-7b", 1, 7_462), ("llama-2-70b", 4, 31_356), ("mixtral-8x7b", 2, 27_510)],
)
def test_kv_capacity_matches_what_vllm_reports(model, tp, blocks):
    limits = {"max_model_len": 4096, "max_num_batched_tokens": 2048, "max_num_seqs": 128}
    planned = memory(model=model, tp=tp, engine_version="0.15.1", **limits)
    assert planned.blocks == pytest.approx(blocks, rel=0.05)


def test_each_engine_has_its_own_meaning_of_the_fraction():
    vllm, sglang, trtllm = (
        memory(model="llama-3.1-8b", engine=engine, gpu_memory_utilization=0.5)
        for engine in ("vllm", "sglang", "trtllm")
    )
    assert vllm.weights + vllm.overhead + vllm.kv_pool == pytest.approx(vllm.total / 2)
    static = sglang.weights + sglang.tables + sglang.kv_pool
    assert static == pytest.approx((sglang.total - sglang.runtime) / 2)
    assert trtllm.kv_pool == pytest.approx(trtllm.unused + trtllm.graphs)


def test_fp8_halves_the_cache_of_a_token():
    assert memory(model="llama-3.1-8b", kv_cache_dtype="fp8").kv_per_token == 65_536


def test_windowed_layers_are_groups_of_their_own_except_in_trtllm():
    vllm, trtllm = (
        Deployment(Server(model="llama-4-maverick", gpu="h200", tp=8, engine=e))
        .pools[-1]
        .settings()
        for e in ("vllm", "trtllm")
    )
    assert (vllm.full_groups, vllm.windows) == (1, (Window(8192, groups=3),))
    assert (trtllm.full_groups, trtllm.windows) == (1, ())


def test_results_do_not_jump_where_the_load_crosses_a_window(tmp_path):
    config = {"model_type": "mistral", "hidden_size": 4096, "intermediate_size": 14336}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8, "num_hidden_layers": 32}
    config |= {"sliding_window": 1024, "max_position_embeddings": 32768, "vocab_size": 32000}
    (tmp_path / "config.json").write_text(json.dumps(config))
    server = Server(model=str(tmp_path), gpu="h100", block_size=16, num_gpu_blocks_override=1400)
    lengths = {"input_len": "30", "output_len": "30", "num_prefixes": 100, "concurrency": 4}
    below, above = (
        simulate(server, Traffic(prefix_len=tokens, **lengths)).metrics for tokens in (960, 992)
    )
    assert below["kv_capacity_tokens"] == above["kv_capacity_tokens"] == 22_400
    for metrics in (below, above):  # The pool holds about 21 of the 100 prefixes.
        assert 0.15 < metrics["prefix_hit_tokens"] / metrics["total_input_tokens"] < 0.23


@pytest.mark.parametrize(
    ("options", "caches"),
    [
        ({"engine_version": "0.19.0"}, False),
        ({"engine_version": "0.19.0", "enable_prefix_caching": True}, True),
        ({"engine_version": "0.28.0"}, True),
        ({"engine": "trtllm"}, False),
        ({"engine": "sglang", "engine_version": "0.5.9"}, False),  # No state lies at the fork.
        ({"engine": "sglang", "engine_version": "1.0.1"}, True),
    ],
)
def test_hybrid_models_reuse_prefixes_as_their_engine_does(options, caches):
    server = Server(model="nemotron-h-56b", gpu="h200", tp=2, **options)
    load = Traffic(prefix_len=4096, input_len="900", output_len="9", concurrency=1, num_requests=5)
    hits = simulate(server, load).requests["prefix_hit_tokens"].tolist()
    assert hits == [0, 0, *[4096 if caches else 0] * 3]


def test_stages_share_the_layers():
    whole, stage = memory(model="llama-3.1-8b"), memory(model="llama-3.1-8b", pp=4)
    assert stage.kv_per_token == whole.kv_per_token / 4
    assert whole.weights / 4 < stage.weights < whole.weights / 3


def test_weights_that_do_not_fit_are_refused_unless_the_pool_is_given():
    with pytest.raises(InputError, match=r"does not fit.*Raise --tp"):
        memory(model="llama-3.1-70b")
    assert memory(model="llama-3.1-70b", num_gpu_blocks_override=77).blocks == 77


@pytest.mark.parametrize(
    "options",
    [
        {"model": "deepseek-r1", "engine": "sglang", "attention_dp": 16, "ep": 16},
        {"model": "kimi-k2.5", "gpu": "h200", "tp": 8},
        {"model": "kimi-k2.5", "quant": "nvfp4", "gpu": "b200", "tp": 4},
        {"model": "kimi-k2.5", "quant": "nvfp4", "gpu": "gb200", "attention_dp": 4, "ep": 4},
        {"model": "glm-5", "quant": "fp8_block", "gpu": "h200", "engine": "sglang", "tp": 8},
        {"model": "gpt-oss-120b"},
    ],
)
def test_common_tight_layouts_hold_a_long_request(options):
    settings = Deployment(Server(**{"gpu": "h100"} | options)).pools[-1].settings()
    assert BlockRule(settings).blocks(16_384) < settings.num_blocks
