"""Deployments and loads that each stress one mechanism, as `Server` and `Traffic` arguments."""

import json
import shlex
from pathlib import Path
from typing import Any

Arguments = dict[str, Any]

# Means of 1,330 and 200 tokens, with long tails, as in Azure's conversation trace.
AZURE_LIKE = {"input_len": "100:8000", "output_len": "20:1000", "length_distribution": "lognormal"}

LLAMA = {"model": "llama-3.1-8b", "gpu": "h100"}
LLAMA_70B = {"model": "llama-3.3-70b", "gpu": "h200", "quant": "fp8"}
DEEPSEEK = {"model": "deepseek-r1", "gpu": "b200"}
DEEPSEEK_TP8 = DEEPSEEK | {"tp": 8, "ep": 8}
_WIDE = DEEPSEEK | {"gpu": "gb200", "attention_dp": 32, "ep": 32}
_SHORT_CONVOLUTIONS = Path(__file__).with_name("short-convolutions.yaml").resolve()
_SHARED_PREFIXES = {"prefix_len": 2048, "num_prefixes": 500}
THREE_CLASSES = [
    {"name": "chat", "request_rate": 1, "priority": 0, "ttft_ms": 500, "tpot_ms": 50},
    {"name": "api", "request_rate": 3, "priority": 1, "ttft_ms": 2000},
    {"name": "batch", "request_rate": 2, "priority": 2},
]
BY_PRIORITY = {"scheduling_policy": "priority"}


def at(request_rate: float, **traffic: Any) -> Arguments:
    return AZURE_LIKE | {"request_rate": request_rate} | traffic


def _on_b200(model: str, gpus: int = 1) -> Arguments:
    return {"model": model, "gpu": "b200"} | ({"tp": gpus, "ep": gpus} if gpus > 1 else {})


# Each of these must run at half the rate of the first feature's dense model, or more.
BLOCKS: dict[str, tuple[Arguments, Arguments]] = {
    "compressed attention, hyper-connections": (_on_b200("deepseek-v4-pro", 8), at(6)),
    "shared compressed KV, layer inputs": (_on_b200("deepseek-v4.1-flash", 8), at(6)),
    "block-sparse attention": (_on_b200("minimax-m3", 8), at(6)),
    "shared indexers": (_on_b200("glm-5.3", 8) | {"quant": "fp8_block"}, at(6)),
    "pooled indexer": (_on_b200("glm-5.3-flash", 8), at(6)),
    "delta attention, residual mixing": (_on_b200("kimi-k3", 8) | {"gpu": "b300"}, at(6)),
    "Mamba-2, latent experts": (_on_b200("nemotron-3-ultra-550b-a55b", 8), at(6)),
    "keys as values": (_on_b200("gemma-4-31b"), at(6)),
    "short convolutions": (LLAMA | {"model": str(_SHORT_CONVOLUTIONS)}, at(6)),
    "images": (_on_b200("qwen3-vl-8b"), at(6, images_per_request=1, image_size="1024x768")),
}

FEATURES: dict[str, tuple[Arguments, Arguments]] = {
    "vLLM": (LLAMA, at(6)),
    "SGLang": (LLAMA | {"engine": "sglang"}, at(6)),
    "TensorRT-LLM": (LLAMA | {"engine": "trtllm"}, at(6)),
    "closed loop": (LLAMA, AZURE_LIKE | {"concurrency": 64}),
    "overload": (LLAMA, at(600)),
    "constant preemption": (LLAMA | {"num_gpu_blocks_override": 1000}, at(20)),
    "128k contexts": (LLAMA_70B | {"tp": 8}, at(0.1, input_len="100000:128000")),
    "MoE": ({"model": "qwen3-235b-a22b", "gpu": "h200", "tp": 8, "ep": 8}, at(6)),
    "MLA": (DEEPSEEK_TP8, at(6)),
    "sparse MLA": (DEEPSEEK_TP8 | {"model": "deepseek-v3.2"}, at(6)),
    "sliding windows": ({"model": "gpt-oss-120b", "gpu": "b200"}, at(6)),
    "hybrid": ({"model": "qwen3.5-397b-a17b", "gpu": "b200", "tp": 8}, at(6)),
    **BLOCKS,
    "MTP": (DEEPSEEK_TP8 | {"draft_tokens": 3}, at(6)),
    "attention DP 8": (DEEPSEEK | {"attention_dp": 8, "ep": 8}, at(4)),
    "attention DP 32": (_WIDE, at(40)),
    "attention DP 32, light load": (_WIDE, at(3)),
    "PP 2": (LLAMA_70B | {"pp": 2}, at(3)),
    "PP 4": (LLAMA_70B | {"pp": 4}, at(5)),
    "PP 8": (LLAMA_70B | {"pp": 8}, at(5)),
    "PP 8, light load": (LLAMA_70B | {"pp": 8}, at(1)),
    "disaggregation": (LLAMA | {"replicas": 4, "prefill_replicas": 2}, at(25)),
    "prefix caching": (
        LLAMA | {"replicas": 8, "router": "prefix-aware"},
        at(40, **_SHARED_PREFIXES),
    ),
    "prefix offload": (LLAMA | {"kv_offload_gib": 100}, at(4, **_SHARED_PREFIXES)),
    "chats": (LLAMA, at(3, turns="1:5", think_time_s=10)),
    "agent sessions": (LLAMA | {"replicas": 4}, {"trace": "agent", "repeat": 1000}),
    "priorities": (LLAMA | BY_PRIORITY, at(12, classes=THREE_CLASSES)),
    "priorities, overload": (LLAMA | BY_PRIORITY, at(60, classes=THREE_CLASSES, timeout_s=60)),
    "LoRA": (LLAMA | {"max_loras": 8}, at(6, adapters=32, adapter_skew=1)),
    **{
        f"autoscaling, {name}": (
            LLAMA | {"autoscaler": name, "router": "least-loaded", "max_replicas": 16},
            at(40),
        )
        for name in ("hpa", "dynamo", "llm-d")
    },
    "64 replicas, least loaded": (LLAMA | {"replicas": 64, "router": "least-loaded"}, at(384)),
}

LEAST_RATE = 5_000
"""Requests per CPU second, with lengths like Azure's, unless the feature is in `LEAST_RATES`."""
LEAST_RATES = {"PP 8, light load": 9_600}


def flags(arguments: Arguments) -> str:
    """A list, such as of classes, repeats its flag."""
    words = []
    for name, value in arguments.items():
        for text in map(json.dumps, value) if isinstance(value, list) else [str(value)]:
            words += [f"--{name.replace('_', '-')}", text]
    return shlex.join(words)
