import pytest

from servesim import Deployment, InputError, Server


def memory(typical_tokens=0, **options):
    return Deployment(Server(**{"gpu": "h100"} | options)).pool.memory(typical_tokens)


@pytest.mark.parametrize(
    ("model", "tp", "blocks"),
    [("llama-2-7b", 1, 7_462), ("llama-2-70b", 4, 31_356), ("mixtral-8x7b", 2, 27_510)],
)
def test_kv_capacity_matches_what_vllm_reports(model, tp, blocks):
    planned = memory(model=model, tp=tp, max_model_len=4096, max_num_batched_tokens=2048)
    assert planned.blocks == pytest.approx(blocks, rel=0.05)


def test_each_engine_has_its_own_meaning_of_the_fraction():
    vllm, sglang, trtllm = (
        memory(model="llama-3.1-8b", engine=engine, gpu_memory_utilization=0.5)
        for engine in ("vllm", "sglang", "trtllm")
    )
    assert vllm.unused == pytest.approx(vllm.total / 2)
    assert sglang.weights + sglang.kv_pool == pytest.approx((sglang.total - sglang.runtime) / 2)
    assert trtllm.kv_pool == pytest.approx(trtllm.unused)


def test_fp8_halves_the_cache_of_a_token():
    assert memory(model="llama-3.1-8b", kv_cache_dtype="fp8").kv_per_token == 65_536


def test_a_filled_window_is_a_fixed_cost_except_in_trtllm():
    vllm, trtllm = (memory(2000, model="gpt-oss-120b", engine=e) for e in ("vllm", "trtllm"))
    assert (vllm.kv_per_token, vllm.state_per_request) == (36_864, 128 * 36_864)
    assert (trtllm.kv_per_token, trtllm.state_per_request) == (73_728, 0)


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
    planned = memory(16_384, **options)
    assert (planned.blocks - planned.state_blocks) * planned.block_size > 16_384
