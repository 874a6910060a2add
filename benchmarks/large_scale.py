"""Errors on published runs with wide expert parallelism, pipelines and long prompts.

Run it as `python benchmarks/large_scale.py`. The measurements come from LMSYS's blog (L, by date),
vLLM's blog (V), TensorRT-LLM's tech blog (T) and DeepSeek's `open-infra-index` and `profile-data`.
Settings that a source leaves out are ours. A rate is tokens/s for each GPU of the pool under test,
and comes from the cost of one full step. A TTFT comes from simulating one request.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.options.traffic import Traffic
from servesim.results.explanation import explain
from servesim.results.simulation import simulate

Options = dict[str, Any]
K = 1024


class Point(NamedTuple):
    source: str
    name: str
    measured: float
    predicted: float


def wide(gpu: str, engine: str, ep: int, **options: Any) -> Options:
    layout = {"gpu": gpu, "engine": engine, "attention_dp": ep, "ep": ep, "enable_eplb": True}
    return {"model": "deepseek-r1", **layout, **options}


def step_ms(server: Options, step: Step, tokens: int, requests: int) -> float:
    """With limits that admit `tokens` and `requests` on each rank, and room for their KV."""
    shares = server.get("attention_dp", 1) if server["engine"] == "sglang" else 1
    limits = {
        "max_num_batched_tokens": tokens * shares,
        "max_num_seqs": requests * shares,
        "graph_max_batch": requests,
        "num_gpu_blocks_override": 2**24,
    }
    return explain(Server(**limits | server), step).step_ms


def prefill_rate(server: Options, prompt: int, tokens: int = 16 * K) -> float:
    prompts = tokens // prompt
    step = Step(prompt_len=prompt, prompts=prompts * server.get("attention_dp", 1))
    return prompts * prompt / server.get("tp", 1) / step_ms(server, step, tokens, prompts) * 1e3


def decode_rate(server: Options, batch: int, context: int, emitted: float = 1) -> float:
    step = Step(decodes=batch * server["attention_dp"], context_len=context)
    return batch * emitted / step_ms(server, step, max(256, 2 * batch), batch) * 1e3


def ttft_s(server: Options, prompt: int) -> float:
    traffic = Traffic(input_len=str(prompt), output_len="1", concurrency=1, num_requests=1)
    run = simulate(Server(**server, max_model_len=prompt + 256), traffic)
    return float(run.requests["ttft_ms"].iloc[0]) / 1e3


def edited(folder: Path, model: str, pattern: str, replacement: str) -> str:
    text = re.sub(pattern, replacement, bundled(MODEL_SPECS)[model].read_text())
    (path := folder / f"{model}.yaml").write_text(text)
    return str(path)


def wide_ep_points(folder: Path) -> Iterator[Point]:
    source, balanced = "L 2025-05-05", {"redundant_experts": 32, "batch_overlap": True}
    prefills, decodes = (wide("h100", "sglang", ep, **balanced) for ep in (32, 72))
    yield Point(source, "H100 prefill, EP32, 4K prompts", 6288, prefill_rate(prefills, 4 * K))
    yield Point(source, "H100 prefill, EP32, 2K prompts", 6818, prefill_rate(prefills, 2 * K))
    yield Point(source, "H100 decode, EP72", 2785, decode_rate(decodes, 256, 2000))
    plain = decode_rate(decodes | {"batch_overlap": None}, 256, 2000)
    yield Point(source, "  without overlap", 2785 / 1.255, plain)
    unbalanced = {"enable_eplb": None}
    yield Point(source, "  without EPLB", 2785 / 2.54, decode_rate(decodes | unbalanced, 256, 2000))
    rate = prefill_rate(prefills | unbalanced, 4 * K)
    yield Point(source, "H100 prefill, EP32, without EPLB", 6288 / 1.49, rate)

    # DeepSeek's own engine is timed as SGLang. At 21 tokens/s a user, a rank has 88 requests.
    rate = decode_rate(wide("h800", "sglang", 144, **balanced), 88, 4989)
    yield Point("DeepSeek", "H800 decode, EP144, in production", 1850, rate)
    even = edited(folder, "deepseek-r1", "type: moe", "type: moe\n    routing: balanced")
    evenly: Options = {"model": even, "batch_overlap": True, "enable_eplb": None}
    rate = prefill_rate(wide("h100", "sglang", 32, **evenly), 4 * K)
    yield Point(source, "H100 prefill, EP32, even routing", 7417, rate)
    rate = decode_rate(wide("h800", "sglang", 128, **evenly), 128, 4 * K)
    yield Point("DeepSeek", "H800 decode, EP128, even routing", 2325, rate)
    rate = prefill_rate(wide("h800", "sglang", 32, **evenly), 4 * K)
    yield Point("DeepSeek", "H800 prefill, EP32, even routing", 7839, rate)

    # The batch is not given. About 768 requests fill the memory with a bf16 cache.
    rate = decode_rate(wide("gb200", "sglang", 48), 768, 2000)
    yield Point("L 2025-06-16", "GB200 decode, EP48, FP8", 7583, rate)
    fp4: Options = {"quant": "nvfp4", "kv_cache_dtype": "fp8"}
    source, decodes = "L 2025-09-25", wide("gb200", "sglang", 48, **fp4, all2all_backend="deepep")
    yield Point(source, "GB200 decode, EP48, NVFP4", 13386, decode_rate(decodes, 1408, 2000))
    yield Point(source, "  at 768 requests", 13386 * 0.9, decode_rate(decodes, 768, 2000))
    rate = prefill_rate(wide("gb200", "sglang", 2, **fp4, enable_eplb=None), 2000, 32 * K)
    yield Point(source, "GB200 prefill, EP2, NVFP4", 26156, rate)

    # It names no balancer, but EP72 cannot run without one.
    source, normal = "V 2025-12-17", {"all2all_backend": "deepep_high_throughput"}
    for ep, measured in ((8, 6500), (16, 7000), (32, 5100)):
        rate = prefill_rate(wide("h200", "vllm", ep) | normal | unbalanced, 2000, 8 * K)
        yield Point(source, f"H200 prefill, EP{ep}", measured, rate)
    for ep, measured in ((32, 2200), (72, 2070)):
        decodes = wide("h200", "vllm", ep, batch_overlap=True, enable_eplb=ep == 72)
        yield Point(source, f"H200 decode, EP{ep}", measured, decode_rate(decodes, 256, 3000))
    # About 1,024 requests fill the memory.
    rate = decode_rate(wide("gb200", "vllm", 8, **fp4, enable_eplb=None), 1024, 3000)
    yield Point("V 2026-02-03", "GB200 decode, EP8, NVFP4", 10108, rate)
    rate = prefill_rate(wide("gb300", "vllm", 2, **fp4, enable_eplb=None), 2 * K, 32 * K)
    yield Point("V 2026-02-13", "GB300 prefill, EP2, NVFP4", 22476, rate)
    server = {"model": "deepseek-r1", "gpu": "gb300", "engine": "vllm", "tp": 2, **fp4}
    yield Point("V 2026-02-13", "GB300 prefill, TP2", 19969, prefill_rate(server, 2 * K, 32 * K))

    source, server = "L 2025-09-26", {"model": "deepseek-r1", "gpu": "h20", "engine": "sglang"}
    yield Point(source, "H20 prefill, TP8", 2060, prefill_rate(server | {"tp": 8}, 4 * K))
    for ep, measured in ((16, 675), (32, 585)):
        decodes = wide("h20", "sglang", ep, draft_tokens=1, kv_cache_dtype="fp8")
        yield Point(source, f"H20 decode, EP{ep}", measured, decode_rate(decodes, 32, 4864, 1.85))


def long_prompt_points(folder: Path) -> Iterator[Point]:
    def stretched(name: str) -> str:
        """With its context extended, as YaRN does."""
        return edited(folder, name, r"context: \d+", f"context: {2 * K * K}")

    source, h20 = "L 2026-01-15", {"gpu": "h20", "engine": "sglang"}
    qwen = h20 | {"model": stretched("qwen3-235b-a22b"), "quant": "fp8_block", "tp": 4}
    qwen |= {"gpu_memory_utilization": 0.8, "max_num_batched_tokens": 6 * K}
    yield Point(source, "H20 Qwen3-235B TP4, 128K, TTFT", 55.5, ttft_s(qwen, 128 * K))
    piped = {"pp": 8, "max_num_batched_tokens": 18 * K, "dynamic_chunking": True}
    for length, measured in ((128, 10.54), (256, 32.68), (1024, 420.91)):
        yield Point(source, f"  PP8, {length}K", measured, ttft_s(qwen | piped, length * K))
    server = h20 | {"model": "deepseek-r1", "gpu": "h20-141gb", "tp": 8}
    seconds = ttft_s(server | {"max_num_batched_tokens": 12 * K}, 128 * K)
    yield Point(source, "H20 DeepSeek TP8, 128K, TTFT", 48.5, seconds)

    source, server = "L 2026-02-19", {"model": "deepseek-r1", "gpu": "gb300", "engine": "sglang"}
    server |= {"quant": "nvfp4", "kv_cache_dtype": "fp8", "pp": 4, "gpu_memory_utilization": 0.75}
    seconds = ttft_s(server | {"max_num_batched_tokens": 128 * K}, 128 * K)
    yield Point(source, "GB300 PP4, 128K unchunked, TTFT", 15.2, seconds)
    seconds = ttft_s(server | {"max_num_batched_tokens": 32 * K, "dynamic_chunking": True}, 128 * K)
    yield Point(source, "  chunks from 32K", 8.6, seconds)

    server = {"model": stretched("qwen3-30b-a3b"), "gpu": "h200", "engine": "trtllm"}
    seconds = ttft_s(server | {"max_num_batched_tokens": 130_000}, 130_000)
    yield Point("T 16", "H200 Qwen3-30B, 130K, TTFT", 16.49, seconds)


def main() -> None:
    errors = []
    with TemporaryDirectory() as folder:
        for source, name, measured, predicted in (
            *wide_ep_points(Path(folder)),
            *long_prompt_points(Path(folder)),
        ):
            errors.append(error := predicted / measured - 1)
            print(f"{source:13} {name:36} {measured:9,.1f} {predicted:9,.1f} {error:+6.0%}")
    sizes = [abs(error) for error in errors]
    print(f"Median error {median(sizes):.0%} (target 15%), largest {max(sizes):.0%} (target 30%).")


if __name__ == "__main__":
    main()
