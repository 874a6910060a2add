"""The command that starts a pool under vLLM."""

from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.shell import above_one, words


def command(pool: PoolSpec, checkpoint: str) -> str:
    layout, graphs = pool.layout, pool.given.graph_max_batch
    flags: dict[str, Any] = {
        "--tensor-parallel-size": layout.tp,
        "--pipeline-parallel-size": above_one(layout.pp),
        "--data-parallel-size": above_one(layout.attention_dp),
        "--enable-expert-parallel": layout.ep > 1,
        "--kv-cache-dtype": {"bf16": "bfloat16", "fp8": "fp8"}.get(str(pool.given.kv_cache_dtype)),
        "--enforce-eager": graphs == 0,
        "--max-cudagraph-capture-size": graphs and graphs * (1 + pool.draft_tokens),
    }
    for name, value in pool.given_flags().items():
        flags |= {f"--no-{name[2:]}": True} if value is False else {name: value}
    if pool.draft_tokens:
        drafts = {"method": "mtp", "num_speculative_tokens": pool.draft_tokens}
        flags["--speculative-config"] = drafts
    if pool.role is not Role.SERVER:
        flags["--kv-transfer-config"] = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
    return f"vllm serve {checkpoint} {words(flags)}"
