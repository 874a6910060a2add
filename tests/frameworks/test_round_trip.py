"""A script from `--launch`, given to `--command`, returns the settings that it was written from."""

import random
from contextlib import suppress

import pytest

from servesim import Deployment, InputError, Server
from servesim.deployment.launch import launch_script

CHOICES = {
    "replicas": [2, 3],
    "pp": [2],
    "router": ["least-loaded"],
    "draft_tokens": [1, 3],
    "kv_cache_dtype": ["fp8"],
    "max_num_seqs": [64, 256],
    "max_num_batched_tokens": [4096, 16384],
    "max_model_len": [4096],
    "graph_max_batch": [0, 48],
    "gpu_memory_utilization": [0.8],
    "num_gpu_blocks_override": [3000],
    "enable_prefix_caching": [False],
    "enable_chunked_prefill": [False],
    "async_scheduling": [False],
    "stream_interval": [4],
    "enable_eplb": [True],
    "quant": ["fp8"],
}


def launched(seed):
    draw = random.Random(seed)
    while True:
        model = draw.choice(["llama-3.3-70b", "qwen3-30b-a3b", "deepseek-r1", "deepseek-r1"])
        options = {"model": model, "gpu": draw.choice(["h200", "b200"])}
        options["engine"] = ("vllm", "sglang", "vllm", "sglang", "trtllm")[seed % 5]
        options["tp"] = tp = draw.choice([1, 2, 4, 8])
        if model != "llama-3.3-70b":
            options["attention_dp"] = ranks = draw.choice([1, 4, 16 // tp])
            options["ep"] = draw.choice([1, 2, tp * ranks, tp * ranks])
        options |= {name: draw.choice(v) for name, v in CHOICES.items() if draw.random() < 0.2}
        if options["engine"] == "sglang" and "enable_chunked_prefill" in options:
            options.pop("max_num_batched_tokens", None)  # One flag gives both.
        with suppress(InputError):
            # An override is not checked against memory, but a real server's pool is.
            Deployment(Server(**options | {"num_gpu_blocks_override": None}))
            deployment = Deployment(Server(**options))
            return deployment, launch_script(deployment.spec)


@pytest.mark.parametrize("seed", range(50))
def test_a_launch_script_gives_back_its_settings(seed):
    deployment, script = launched(seed)
    settings = deployment.settings()
    returned = Deployment(Server(command=script, gpu=settings["gpu"])).settings()
    if settings["num_gpu_blocks_override"]:  # The fraction then has no effect.
        del settings["gpu_memory_utilization"], returned["gpu_memory_utilization"]
    assert returned == settings
