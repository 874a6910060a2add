"""The command that starts a pool under TensorRT-LLM."""

import json
import shlex
from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.shell import above_one, words


def command(pool: PoolSpec, checkpoint: str) -> str:
    layout, file, options = pool.layout, f"{pool.role}.yaml", _file_options(pool)
    flags = {
        "--tp_size": layout.stage_gpus,
        "--pp_size": above_one(layout.pp),
        "--ep_size": pool.model.has_experts and layout.ep,
        **{name: value for name, value in pool.given_flags().items() if name.startswith("-")},
        "--extra_llm_api_options": options and file,
    }
    # JSON is YAML, and fits on one line.
    write = f"echo {shlex.quote(json.dumps(options))} > {file}\n" if options else ""
    return f"{write}trtllm-serve {checkpoint} {words(flags)}"


def _file_options(pool: PoolSpec) -> dict[str, Any]:
    given = pool.given
    keys = {name: value for name, value in pool.given_flags().items() if name[0] != "-"}
    switches = {
        "enable_attention_dp": pool.layout.attention_dp > 1,
        "attention_dp_config.enable_balance": given.dp_balance_timeout is not None,
        "disable_overlap_scheduler": given.async_scheduling is False,
        "kv_cache_config.max_tokens": (given.num_gpu_blocks_override or 0) * pool.block_size,
        "kv_cache_config.dtype": given.kv_cache_dtype == "fp8" and "fp8",
        "speculative_config.decoding_type": pool.draft_tokens and "MTP",
        "speculative_config.num_nextn_predict_layers": pool.draft_tokens,
        "cache_transceiver_config.backend": pool.role is not Role.SERVER and "DEFAULT",
    }
    keys |= {key: value for key, value in switches.items() if value}
    if not pool.prefix_caching:
        keys["kv_cache_config.enable_block_reuse"] = False
    if (cap := given.graph_max_batch) is not None:
        keys["cuda_graph_config"] = {"max_batch_size": cap, "enable_padding": True} if cap else None
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested
