"""With the real step cost, skipping uneventful steps changes no request's times."""

import random

import numpy as np
import pytest

from servesim import Deployment, Server, Traffic, simulate
from servesim.engine import run, token_gaps
from servesim.engine.blocks import BlockRule

# Each model's prompts end near the edge of its window, chunk or top-k, so that replies cross it.
MODELS = {
    "llama-3.1-8b": "10:100",
    "gpt-oss-120b": "40:200",
    "llama-4-maverick": "8080:8200",
    "deepseek-v3.2": "1950:2100",
    "nemotron-h-56b": "10:100",
    "qwen3.5-397b-a17b": "10:100",
}
DENSE = ("llama-3.1-8b", "nemotron-h-56b")
ENGINES = ("vllm", "sglang", "trtllm")


def blocks_for_two(server):
    """A pool in which two prompts fit, but often not their replies."""
    shortest, longest = map(int, MODELS[server.model].split(":"))
    rule = BlockRule(Deployment(server).pools[-1].settings())
    blocks = max(rule.blocks(shortest) + rule.blocks(longest + 30), rule.blocks(longest + 240))
    # To start, vLLM wants a spare block, and room for a whole chunk in windowed layers.
    return max(-(-blocks // rule.groups), (longest + 240) // rule.size + 2)


def draw(seed):
    rng = random.Random(seed)
    model, engine = list(MODELS)[seed % 6], ENGINES[seed // 6 % 3]
    ranks = 1 if model in DENSE else rng.choice([1, 2])
    flags = {"model": model, "gpu": "b300", "engine": engine, "enable_chunked_prefill": True}
    flags |= {"tp": 1 if model in DENSE else 8 // ranks, "attention_dp": ranks}
    choices = {
        "pp": rng.choice([2, 3]),
        "draft_tokens": rng.choice([1, 3]),
        "prefill_replicas": rng.choice([1, 2]),
        "max_num_seqs": rng.choice([4, 8]),
        "max_num_batched_tokens": rng.choice([256, 2048]),
        "replicas": 2,
    }
    flags |= {name: value for name, value in choices.items() if rng.random() < 0.35}
    if engine == "sglang" and "pp" in flags:  # The engines do not start with these mixes.
        flags.pop("draft_tokens", None)
    if engine == "trtllm" and ranks > 1:
        flags |= {"tp": 1, "attention_dp": 8, "ep": 8}
    if "replicas" in flags:
        flags["router"] = rng.choice(["round-robin", "least-loaded", "prefix-aware"])
    if "pp" not in flags and rng.random() < 0.3:
        flags["async_scheduling"] = False
    if rng.random() < 0.6:
        flags["num_gpu_blocks_override"] = blocks_for_two(Server(**flags))
    load = rng.choice([{}, {"concurrency": 5}, {"request_rate": 4}, {"request_rate": 40}])
    load |= rng.choice([{}, {}, {"prefix_len": 16 if "gpt" in model else 32, "num_prefixes": 2}])
    traffic = Traffic(
        input_len=MODELS[model], output_len="1:150", num_requests=20, seed=seed, **load
    )
    return Server(**flags), traffic


@pytest.mark.parametrize("seed", range(54))
def test_skipping_equals_stepping(seed):
    skipped = simulate(*draw(seed))
    stepped = run(skipped.cluster, skipped.workload, skip_steps=False)
    assert skipped.metrics["completed"] == 20
    np.testing.assert_array_equal(skipped.records.requests, stepped.requests)
    assert len(stepped.pools[-1].batches) > len(skipped.records.pools[-1].batches)
    gaps_s, counts = token_gaps(skipped.cluster, skipped.workload, stepped)
    assert skipped.metrics["mean_itl_ms"] == pytest.approx(1e3 * np.average(gaps_s, weights=counts))


@pytest.mark.parametrize(
    "options",
    [
        {"engine": "sglang", "attention_dp": 8, "ep": 8, "batch_overlap": True},
        {"engine": "vllm", "attention_dp": 16, "ep": 16, "batch_overlap": True, "draft_tokens": 1},
        {"engine": "sglang", "tp": 4, "pp": 2, "pcp": 4, "ep": 4, "dynamic_chunking": True},
        {"engine": "vllm", "tp": 8, "dcp": 4},
    ],
)
def test_skipping_equals_stepping_at_large_scale(options):
    server = Server(model="deepseek-r1", gpu="h200", max_num_batched_tokens=2048, **options)
    skipped = simulate(server, Traffic(input_len="10:5000", output_len="1:150", num_requests=300))
    stepped = run(skipped.cluster, skipped.workload, skip_steps=False)
    np.testing.assert_array_equal(skipped.records.requests, stepped.requests)
