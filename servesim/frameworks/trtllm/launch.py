"""The commands that start a pool, and a router, under TensorRT-LLM."""

from typing import Any

from servesim.engine import Role
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.launch import (
    ADDRESS,
    MPI_HOSTS,
    PORT,
    ROUTER_WAIT_S,
    Command,
    Endpoints,
    Setup,
    vllm_router,
)
from servesim.frameworks.shell import above_one
from servesim.ops import Quant
from servesim.units import GIB

_POLICIES = {
    "round-robin": "round_robin",
    "least-loaded": "load_balancing",
    "prefix-aware": "kv_cache_aware",
}
_SECTIONS = {Role.PREFILL: "context_servers", Role.DECODE: "generation_servers"}
_KV_EVENTS = 1024
LORA_MODULES = (
    *("attn_q", "attn_k", "attn_v", "attn_dense"),
    *("mlp_h_to_4h", "mlp_gate", "mlp_4h_to_h"),
)


def command(pool: PoolSpec, setup: Setup) -> Command:
    layout, file = pool.layout, f"servesim-{pool.role}.yaml"
    flags = {
        "--host": ADDRESS,
        "--port": PORT,
        "--tp_size": layout.stage_gpus,
        "--pp_size": above_one(layout.pp),
        "--ep_size": pool.model.has_experts and layout.ep,
        "--max_seq_len": pool.max_model_len,
        "--max_num_tokens": pool.max_num_batched_tokens,
        "--max_batch_size": pool.max_num_seqs,
        "--extra_llm_api_options": file,
    }
    program = f"trtllm-serve {setup.checkpoint}"
    if setup.nodes > 1:
        mpirun = f"mpirun --allow-run-as-root -n {layout.gpus} --host {MPI_HOSTS}"
        program = f"{mpirun} trtllm-llmapi-launch {program}"
        flags["--gpus_per_node"] = layout.gpus // setup.nodes
    files = {file: _file_options(pool, setup)}
    notes = ["A request's priority is from 0 to 1, and higher is more urgent."]
    variables = pool.variables | pool.experts.environment()
    return Command(program, flags, variables, files, notes=notes if pool.by_priority else ())


def router(endpoints: Endpoints, policy: str) -> Command:
    """Its own router serves only a prefill pool with a decode pool."""
    if Role.SERVER in endpoints:
        return vllm_router(endpoints, policy)
    if policy not in _POLICIES:
        raise InputError(
            f"TensorRT-LLM's router for two pools has no {policy} policy. "
            f"For --router use {', '.join(_POLICIES)}."
        )
    file = "servesim-router.yaml"
    options: dict[str, Any] = {"hostname": "$ADDRESS", "port": "$PORT", "backend": "pytorch"}
    for role, replicas in endpoints.items():
        # A decode pool has no prefixes to route by.
        by_load = role is Role.DECODE and policy == "prefix-aware"
        options[_SECTIONS[role]] = {
            "num_instances": len(replicas),
            "router": {"type": _POLICIES["least-loaded" if by_load else policy]},
            "urls": [f"{each.host}:{each.port}" for each in replicas],
        }
    flags = {"-c": file, "--server_start_timeout": ROUTER_WAIT_S}
    return Command("trtllm-serve disaggregated", flags, files={file: options})


def _file_options(pool: PoolSpec, setup: Setup) -> dict[str, Any]:
    given, caches = pool.given, pool.prefix_caching and pool.role is not Role.DECODE
    keys = {name: value for name, value in pool.given_flags().items() if name[0] != "-"}
    if not pool.by_priority:  # Releases before 1.3 do not know the key.
        keys.pop(pool.flags["scheduling_policy"], None)
    keys["kv_cache_config.free_gpu_memory_fraction"] = pool.memory_fraction
    keys["kv_cache_config.enable_block_reuse"] = caches
    reports_blocks = pool.role is Role.PREFILL and setup.router == "prefix-aware"
    switches = {
        "enable_attention_dp": pool.layout.attention_dp > 1,
        "attention_dp_config.enable_balance": given.dp_balance_timeout is not None,
        "disable_overlap_scheduler": given.async_scheduling is False,
        "kv_cache_config.max_tokens": (given.num_gpu_blocks_override or 0) * pool.block_size,
        "kv_cache_config.dtype": pool.kv_dtype is Quant.FP8 and "fp8",
        "kv_cache_config.host_cache_size": caches and int((given.kv_offload_gib or 0) * GIB),
        "kv_cache_config.event_buffer_max_size": reports_blocks and _KV_EVENTS,
        "cache_transceiver_config.backend": pool.role is not Role.SERVER and "DEFAULT",
        "lora_config.lora_target_modules": pool.lora and list(LORA_MODULES),
    }
    keys |= {key: value for key, value in switches.items() if value} | pool.experts.file_keys()
    if drafts := pool.draft_tokens:
        mtp = {"decoding_type": "MTP", "num_nextn_predict_layers": drafts}
        eagle = {"decoding_type": "Eagle", "max_draft_len": drafts}
        eagle["speculative_model_dir"] = "$DRAFT_MODEL"
        keys["speculative_config"] = mtp if pool.model.mtp else eagle
    if (cap := given.graph_max_batch) is not None:
        keys["cuda_graph_config"] = {"max_batch_size": cap, "enable_padding": True} if cap else None
    nested: dict[str, Any] = {}
    for key, value in keys.items():
        section, _, name = key.rpartition(".")
        (nested.setdefault(section, {}) if section else nested)[name] = value
    return nested
