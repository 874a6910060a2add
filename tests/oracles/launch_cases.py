"""Deployments to launch, and what an engine should make of their commands."""

import json
import random
from contextlib import suppress
from pathlib import Path

from servesim import Deployment, InputError, Server
from servesim.deployment.launch import launch_script
from servesim.engine import Role
from servesim.ops import Quant
from tests.launching import started

RECORDED = Path(__file__).with_name("launch_verdicts.json")
GPUS = ("h200", "b200")

_SHARED = {"torch_dtype": "bfloat16", "max_position_embeddings": 131072, "vocab_size": 128000}
CONFIGS = {
    "dense": {
        **{"model_type": "llama", "architectures": ["LlamaForCausalLM"], "hidden_size": 8192},
        **{"num_hidden_layers": 64, "intermediate_size": 28672},
        **{"num_attention_heads": 64, "num_key_value_heads": 8},
        "max_position_embeddings": 2**20,  # More than most pools hold.
    },
    "experts": {
        **{"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"], "head_dim": 128},
        **{"hidden_size": 2048, "num_hidden_layers": 48, "intermediate_size": 6144},
        **{"num_attention_heads": 32, "num_key_value_heads": 4},
        **{"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    },
    "latent": {
        **{"model_type": "deepseek_v3", "architectures": ["DeepseekV3ForCausalLM"]},
        **{"hidden_size": 7168, "num_hidden_layers": 16, "intermediate_size": 18432},
        **{"num_attention_heads": 128, "num_key_value_heads": 128, "v_head_dim": 128},
        **{"q_lora_rank": 1536, "kv_lora_rank": 512},
        **{"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "first_k_dense_replace": 3},
        **{"n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048},
        **{"n_shared_experts": 1, "num_nextn_predict_layers": 1},
        "quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]},
    },
}
CONFIGS["sparse"] = CONFIGS["latent"] | {
    **{"model_type": "deepseek_v32", "architectures": ["DeepseekV32ForCausalLM"]},
    **{"index_topk": 2048, "index_n_heads": 64, "index_head_dim": 128},
}
CONFIGS["hybrid"] = {
    **{"model_type": "qwen3_5_moe", "architectures": ["Qwen3_5MoeForConditionalGeneration"]},
    "text_config": {
        **_SHARED,
        **{"model_type": "qwen3_5_moe_text", "hidden_size": 2048, "num_hidden_layers": 40},
        **{"num_attention_heads": 16, "num_key_value_heads": 2, "mtp_num_hidden_layers": 1},
    },
}
_DRAFT = CONFIGS["dense"] | {"architectures": ["LlamaForCausalLMEagle3"], "num_hidden_layers": 1}
_SETTINGS = {
    "kv_cache_dtype": ["fp8"],
    "max_num_seqs": [64, 256],
    "max_num_batched_tokens": [4096, 16384],
    "graph_max_batch": [0, 48],
    "gpu_memory_utilization": [0.8],
    "num_gpu_blocks_override": [3000],
    "enable_prefix_caching": [False],
    "enable_chunked_prefill": [False],
    "async_scheduling": [False],
    "kv_offload_gib": [32],
    "enable_eplb": [True],
    "batch_overlap": [True],
}


_FLEET = {"scheduling_policy": "priority", "max_num_queued_reqs": 500, "max_loras": 4}
_FLEET |= {"max_cpu_loras": 16, "kv_offload_gib": 32, "kv_disk_gib": 500}
FLEET_OPTIONS = {
    "vllm": _FLEET | {"max_num_queued_tokens": 50_000, "kv_shared_gib": 5000},
    "sglang": _FLEET,
}
_UNEVEN = [
    {"draft_tokens": 2},
    {"draft_tokens": 4, "max_num_seqs": 37},
    {"draft_tokens": 2, "graph_max_batch": 300},
    {"max_num_seqs": 101},
    {"graph_max_batch": 170},
]
UNEVEN_GRAPHS = {
    "vllm": [
        *_UNEVEN,
        {"max_num_seqs": 200, "max_num_batched_tokens": 300},
        {"draft_tokens": 2, "max_num_seqs": 100, "max_num_batched_tokens": 500},
    ],
    "sglang": _UNEVEN,
}
"""Caps that fall between the sizes which the engines capture."""


def deployment_of(options, folder):
    """Its model is one of `CONFIGS`, which is saved in `folder`."""
    for name, config in ((options["model"], CONFIGS[options["model"]]), ("draft", _DRAFT)):
        (folder / name).mkdir(exist_ok=True)
        (folder / name / "config.json").write_text(json.dumps(_SHARED | config))
    return Deployment(Server(**options | {"model": str(folder / options["model"])}))


def random_options(engine, gpu, count, folder):
    """Of deployments that servesim accepts."""
    draw, found = random.Random(f"{engine} {gpu}"), []
    while len(found) < count:
        model = [*CONFIGS][len(found) % len(CONFIGS)]
        options = {"engine": engine, "gpu": gpu, "model": model}
        options |= {name: draw.choice([1, 1, 2]) for name in ("pp", "replicas")}
        options["tp"] = tp = draw.choice([1, 1, 2, 4, 16])
        if model != "dense":
            options["attention_dp"] = ranks = draw.choice([1, 16 // tp, 16 // tp, 4])
            options["ep"] = draw.choice([1, 2, tp * ranks, tp * ranks])
        options["draft_tokens"] = draw.choice([0, 0, 1, 3])
        options["prefill_replicas"] = draw.choice([None, None, 1])
        options |= {name: draw.choice(v) for name, v in _SETTINGS.items() if draw.random() < 0.15}
        with suppress(InputError):
            if deployment_of(options, folder).spec.gpus <= 48:
                found.append(options)
    return found


def engine_commands(deployment, folder):
    """The words and the engine's own variables, for each server process."""
    processes = started(launch_script(deployment.spec), folder)
    prefix = deployment.spec.framework.upper() + "_"
    return [
        [each.words, {name: v for name, v in each.variables.items() if name.startswith(prefix)}]
        for each in processes
        if not each.is_router
    ]


def differences(deployment, verdicts):
    """Where the engine complains, or would start something else than was simulated."""
    found = [text for verdict in verdicts for text in verdict["complaints"]]
    for pool in deployment.spec.pools:
        own = [v["settings"] for v in verdicts if v["settings"].get("role") == pool.role]
        if not own or len(own) != pool.replicas * own[0]["nodes"]:
            found.append(f"{len(own)} processes for {pool.title}")
        elif pool.layout.gpus > own[0]["nodes"] * pool.gpu.gpus_per_node:
            found.append(f"too few nodes for {pool.title}")
        for name, ours in _simulated(pool).items():
            theirs = {settings.get(name, ours) for settings in own} - {ours}
            found += [f"{pool.role} has {name} {value}, not {ours}" for value in theirs]
    return found


def _simulated(pool):
    blocks, graphs = pool.given.num_gpu_blocks_override, pool.graphs
    values = vars(pool.layout) | pool.resolved()
    values["enable_prefix_caching"] &= pool.role is not Role.DECODE
    values["fp8_kv"] = pool.kv_dtype is Quant.FP8
    values["kv_tokens"] = (blocks or 0) * pool.block_size
    values["decode_graphs"] = " ".join(map(str, graphs.whole))
    values["prefill_graphs"] = " ".join(map(str, graphs.piecewise))
    if blocks:
        del values["gpu_memory_utilization"]
    if pool.role is Role.PREFILL:  # It never decodes.
        del values["graph_max_batch"], values["decode_graphs"]
    return values
