"""SGLang's server info becomes the server that was benchmarked. The keys are those of 1.0.1."""

import json

import pytest

from servesim import Benchmarked, InputError
from servesim.calibration.runs import read_runs
from servesim.frameworks.sglang.bench import Worker

RESULT = {
    "backend": "sglang-oai",
    "dataset_name": "random",
    "request_rate": float("inf"),
    "max_concurrency": 16,
    "completed": 64,
    "total_input_tokens": 64_000,
    "total_output_tokens": 6_400,
    "total_output_tokens_retokenized": 6_400,
    "mean_ttft_ms": 300.0,
    "mean_tpot_ms": 20.0,
}
INFO = {
    "version": "1.0.1",
    "model_path": "deepseek-ai/DeepSeek-R1",
    "quantization": None,
    "disaggregation_mode": "null",
    **{"tp_size": 8, "dp_size": 1, "attn_dp_size": 8, "enable_dp_attention": True},
    **{"ep_size": 8, "pp_size": 1, "attn_cp_size": 1, "load_balance_method": "round_robin"},
    **{"chunked_prefill_size": 1024, "max_running_requests": 256, "context_length": 9000},
    **{"mem_fraction_static": 0.85, "page_size": 64, "kv_cache_dtype": "fp8_e4m3"},
    **{"max_total_tokens": None, "max_total_num_tokens": 64_000},
    **{"disable_radix_cache": True, "enable_hierarchical_cache": False},
    **{"disable_overlap_schedule": False, "stream_interval": 10, "scheduler_recv_interval": 1},
    **{"speculative_algorithm": None, "speculative_num_steps": None},
    "cuda_graph_config": {"decode": {"backend": "full", "max_bs": 32}},
}
DENSE = {"model_path": "Qwen/Qwen3-8B", "tp_size": 2, "attn_dp_size": 1, "ep_size": 1}
DENSE |= {"enable_dp_attention": False, "kv_cache_dtype": "auto"}


@pytest.fixture
def read(tmp_path):
    def read(info, **flags):
        path = tmp_path / "sglang.jsonl"
        path.write_text(json.dumps(RESULT | {"server_info": info}))
        (run,) = read_runs([path], Benchmarked(gpu="h200", **flags))
        return run

    return read


def test_the_whole_server_is_read(read):
    assert read(INFO).server.given() == {
        **{"model": "deepseek-r1", "gpu": "h200", "engine": "sglang", "engine_version": "1.0.1"},
        **{"attention_dp": 8, "ep": 8, "max_num_batched_tokens": 8192, "max_num_seqs": 256},
        **{"max_model_len": 9000, "gpu_memory_utilization": 0.85, "block_size": 64},
        **{"kv_cache_dtype": "fp8", "enable_prefix_caching": False, "async_scheduling": True},
        **{"enable_chunked_prefill": True, "graph_max_batch": 32, "stream_interval": 10},
        **{"draft_tokens": 0, "recv_interval": 1},
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"attn_dp_size": 4}, {"tp": 2, "attention_dp": 4, "replicas": 1}),
        ({"attn_dp_size": 1, "dp_size": 4}, {"tp": 2, "attention_dp": 4, "replicas": 1}),
        (DENSE | {"dp_size": 4}, {"tp": 2, "replicas": 4, "router": "round-robin"}),
        (DENSE | {"pp_size": 2}, {"pp": 2, "async_scheduling": None}),
        (DENSE | {"scheduler_recv_interval": 10}, {"recv_interval": 10}),
        (DENSE | {"quantization": "fp8"}, {"quant": "fp8"}),
        ({"quantization": "fp8"}, {"quant": None}),
        (
            {"model_path": "nvidia/DeepSeek-R1-FP4", "quantization": "modelopt_fp4"},
            {"quant": "nvfp4"},
        ),
        ({"chunked_prefill_size": -1}, {"enable_chunked_prefill": False}),
        ({"cuda_graph_config": {"decode": {"backend": "disabled"}}}, {"graph_max_batch": 0}),
        ({"cuda_graph_config": None, "cuda_graph_max_bs": 48}, {"graph_max_batch": 48}),
        ({"speculative_algorithm": "EAGLE", "speculative_num_steps": 3}, {"draft_tokens": 3}),
        ({"max_total_tokens": 64_000}, {"num_gpu_blocks_override": 1000}),
        ({"attention_backend": "aiter"}, {"num_gpu_blocks_override": 1000}),
        (DENSE | {"quantization": "w8a8_int8"}, {"quant": "int8"}),
        ({"version": "0.0.0.dev1+g123"}, {"engine_version": None}),
    ],
)
def test_each_argument_has_its_option(read, changes, expected):
    server = read(INFO | changes).server
    assert {name: getattr(server, name) for name in expected} == expected


def test_every_setting_may_be_repeated_as_a_flag_and_not_contradicted(read):
    server = read(INFO).server
    stated = server.given() | {"tp": 1, "pp": 1}
    del stated["gpu"]
    assert read(INFO, **stated | {"engine_version": "1.0"}).server == server
    others = {"model": "qwen3-8b", "engine": "vllm", "engine_version": "0.5.9", "quant": "bf16"}
    others |= {"kv_cache_dtype": "bf16", "gpu_memory_utilization": 0.9, "prefill_replicas": 1}
    others |= {"kv_offload_gib": 8, "num_gpu_blocks_override": 5, "concurrency": 4}
    for name in stated.keys() - others.keys():
        others[name] = not stated[name] if isinstance(stated[name], bool) else stated[name] + 1
    for name, value in others.items():
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} is .* but the file says"):
            read(INFO, **{name: value})


def test_an_automatic_cache_of_an_unquantised_model_is_not_fp8(read):
    assert read(INFO | DENSE, kv_cache_dtype="bf16").server.kv_cache_dtype == "bf16"
    with pytest.raises(InputError, match="says auto, which is bf16"):
        read(INFO | DENSE, kv_cache_dtype="fp8")


def test_a_router_lists_both_pools(read):
    prefill = INFO | {"disaggregation_mode": "prefill", "attn_dp_size": 1}
    decode = INFO | {"disaggregation_mode": "decode"}
    server = read({"prefill": [prefill] * 2, "decode": [decode]}).server
    assert (server.prefill_replicas, server.prefill_tp, server.prefill_attention_dp) == (2, 8, 1)
    assert (server.replicas, server.tp, server.attention_dp) == (1, 1, 8)
    assert server.prefill_max_num_batched_tokens == 1024
    assert read(prefill, tp=4).server.prefill_tp == 8
    with pytest.raises(InputError, match="several layouts"):
        read({"prefill": [prefill, INFO], "decode": [decode]})


def test_what_is_not_carried_over_is_named(read):
    run = read(INFO | {"enable_mixed_chunk": True, "moe_a2a_backend": "megamoe"})
    assert "enable_mixed_chunk, moe_a2a_backend megamoe" in run.notes[0]


def test_the_settings_of_wide_ep_are_carried_over():
    info = {"tp_size": 16, "attn_dp_size": 16, "ep_size": 16, "moe_a2a_backend": "none"}
    info |= {"enable_eplb": True, "enable_dp_lm_head": False}
    expected = {"all2all_backend": "none", "enable_eplb": True, "dp_lm_head": False}
    assert expected.items() <= Worker.model_validate(INFO | info).settings().items()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"attn_cp_size": 2}, "attn_cp_size is 2, which servesim does not model"),
        ({"kv_cache_dtype": "nvfp4"}, "kv_cache_dtype is nvfp4"),
        ({"speculative_algorithm": "NGRAM"}, "speculative_algorithm is NGRAM"),
        ({"attn_dp_size": 3}, "3 attention-DP ranks do not divide"),
        ({"disaggregation_mode": "prefill"}, "only a prefill server. Give --tp"),
        ({"disaggregation_mode": "decode"}, "only a decode server. Give --prefill-tp"),
    ],
)
def test_a_server_that_would_be_misread_is_refused(read, changes, message):
    with pytest.raises(InputError, match=message):
        read(INFO | changes)
