"""Seeded problems for `compare`, and whether one changed setting beats the row that it recommends.

The changes are a fixed grid, which knows nothing of how the search chooses what to try.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from random import Random
from typing import Any

from servesim import Demand, Deployment, InputError, Search, Server, Traffic
from servesim.engine import run
from servesim.search.verdict import Judge
from servesim.workload.load import build_workload

GAIN = 1.03

_SUBJECTS = (
    {"model": "llama-3.1-8b", "gpu": "h100", "gpus": 2},
    {"model": "qwen3-8b", "gpu": "l40s", "gpus": 2},
    {"model": "qwen3-32b", "gpu": "h200", "gpus": 4},
    {"model": "llama-3.3-70b", "gpu": "b200", "quant": "fp8", "gpus": 4},
    {"model": "qwen3-30b-a3b", "gpu": "h100", "gpus": 2},
    {"model": "gpt-oss-120b", "gpu": "b200", "gpus": 2},
    {"model": "deepseek-r1", "gpu": "b200", "quant": "nvfp4", "gpus": 8},
)
_LENGTHS = (("200", "400"), ("1000", "200"), ("4000", "300"), ("300:4000", "50:500"))
_CHANGES: dict[str, tuple[Any, ...]] = {
    "max_num_seqs": (8, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 1024, 2048),
    "max_num_batched_tokens": (256, 512, 1024, 2048, 4096, 8192, 16384, 32768),
    "prefill_max_num_batched_tokens": (1024, 2048, 4096, 8192, 16384, 32768),
    "graph_max_batch": (32, 64, 128, 256, 512, 1024),
    "router": ("round-robin", "least-loaded", "prefix-aware", "prefix-estimated"),
    "draft_tokens": (0, 1, 2, 3, 4),
    "recv_interval": (2, 10, 30),
    "stream_interval": (10,),
    "dp_balance_timeout": (50,),
    **dict.fromkeys(("enable_eplb", "batch_overlap", "async_scheduling"), (True, False)),
    **dict.fromkeys(("enable_chunked_prefill", "enable_prefix_caching"), (True, False)),
}


def problem(seed: int) -> tuple[Search, Demand]:
    """Engines and prefixes take turns, and the rest is drawn."""
    random = Random(seed)
    subject, (prompt, reply) = random.choice(_SUBJECTS), random.choice(_LENGTHS)
    limits = {"ttft_ms": random.choice((600, 1500, 4000)), "tpot_ms": random.choice((25, 40, 80))}
    load: dict[str, Any] = {"input_len": prompt, "output_len": reply, "seed": seed}
    if seed % 2:
        load |= {"prefix_len": 2048, "num_prefixes": random.choice((4, 64))}
    engine = ("vllm", "sglang", "trtllm")[seed % 3]
    return Search.taken_from(subject | limits | {"engine": engine}), Demand(**load)


def better_changes(search: Search, server: Server, traffic: Traffic) -> Iterator[str]:
    """Those under which `server` meets the limits at a load that is higher by `GAIN`."""
    assert traffic.request_rate
    workload = build_workload(replace(traffic, request_rate=GAIN * traffic.request_rate))
    pools = Deployment(server).spec.pools
    for name, values in _CHANGES.items():
        is_idle = name == "draft_tokens" and not pools[0].model.mtp
        for value in () if is_idle or (name.startswith("prefill") and not pools[1:]) else values:
            with suppress(InputError):
                cluster = Deployment(Server.taken_from(vars(server) | {name: value})).cluster()
                judge = Judge(workload, search, tolerance=1)
                if judge.verdict(run(cluster, workload, stop=judge.is_decided).requests).meets:
                    yield f"{name}={value}"
