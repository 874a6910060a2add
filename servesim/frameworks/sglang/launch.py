"""The command that starts a pool under SGLang."""

from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.shell import above_one, words


def command(pool: PoolSpec, checkpoint: str) -> str:
    given, layout, drafts = pool.given, pool.layout, pool.draft_tokens
    tracks_states = pool.model.has_state and pool.prefix_caching and pool.states_at_forks
    flags: dict[str, Any] = {
        "--tp-size": layout.stage_gpus,
        "--pp-size": above_one(layout.pp),
        "--ep-size": above_one(layout.ep),
        "--dp-size": above_one(layout.attention_dp),
        "--enable-dp-attention": layout.attention_dp > 1,
        **pool.given_flags(),
        "--max-total-tokens": (given.num_gpu_blocks_override or 0) * pool.block_size,
        "--kv-cache-dtype": {"bf16": "bf16", "fp8": "fp8_e4m3"}.get(str(given.kv_cache_dtype)),
        "--disable-radix-cache": given.enable_prefix_caching is False,
        "--disable-overlap-schedule": given.async_scheduling is False,
        "--disable-cuda-graph": given.graph_max_batch == 0,
        "--mamba-scheduler-strategy": tracks_states and "extra_buffer",
        "--disaggregation-mode": pool.role is not Role.SERVER and pool.role.value,
    }
    if not pool.chunked_prefill:
        flags["--chunked-prefill-size"] = -1
    elif pool.role is Role.PREFILL:
        flags["--chunked-prefill-size"] = pool.max_num_batched_tokens
    if drafts:
        flags |= {"--speculative-algorithm": "EAGLE", "--speculative-num-steps": drafts}
        flags |= {"--speculative-eagle-topk": 1, "--speculative-num-draft-tokens": drafts + 1}
    prefix = "SGLANG_ENABLE_SPEC_V2=1 " if drafts and pool.overlap else ""
    return f"{prefix}python -m sglang.launch_server --model-path {checkpoint} {words(flags)}"
