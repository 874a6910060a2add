"""The command that starts a pool under vLLM."""

from dataclasses import dataclass
from typing import Any

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.launch import (
    ADDRESS,
    DISK_FOLDER,
    DRAFT_MODEL,
    HEAD,
    NODE_RANK,
    PORT,
    SHARED_FOLDER,
    TRANSFER_PORT,
    Command,
    Setup,
    storage_notes,
)
from servesim.frameworks.releases import Releases
from servesim.frameworks.shell import above_one
from servesim.ops import Quant
from servesim.units import GIB

_KV_DTYPES = {Quant.BF16: "bfloat16", Quant.FP8: "fp8"}


@dataclass(frozen=True)
class Spelling:
    nixl_roles: tuple[str, str] = ("kv_both", "kv_both")
    """Of the prefill and the decode server."""
    splits_graph_caps: bool = False
    load_time_formats: tuple[tuple[Quant, str], ...] = ((Quant.FP8, "fp8"),)


SPELLINGS = Releases(
    Spelling(),
    {
        (0, 24, 0): {"nixl_roles": ("kv_producer", "kv_consumer")},
        (0, 36, 0): {
            "splits_graph_caps": True,
            "load_time_formats": ((Quant.FP8, "fp8"), (Quant.FP8_BLOCK, "fp8_per_block")),
        },
    },
)


def command(pool: PoolSpec, setup: Setup) -> Command:
    layout, spelling = pool.layout, SPELLINGS[pool.version]
    flags: dict[str, Any] = {
        "--host": ADDRESS,
        "--port": PORT,
        "--tensor-parallel-size": layout.tp // pool.context.prefill,
        "--prefill-context-parallel-size": above_one(pool.context.prefill),
        "--decode-context-parallel-size": above_one(pool.context.decode),
        "--pipeline-parallel-size": above_one(layout.pp),
        "--data-parallel-size": above_one(layout.attention_dp),
        "--enable-expert-parallel": layout.ep > 1,
        **pool.experts.flags(),
        "--quantization": pool.quantization_method,
        "--kv-cache-dtype": pool.kv_dtype_needs_flag and _KV_DTYPES[pool.kv_dtype],
        **_settings(pool),
        **_graphs(pool, spelling),
        **_connectors(pool, spelling),
    }
    if (drafts := pool.draft_tokens) and pool.model.mtp:
        flags["--speculative-config"] = {"method": "mtp", "num_speculative_tokens": drafts}
    elif drafts:
        keys = {"method": "eagle3", "model": DRAFT_MODEL, "num_speculative_tokens": drafts}
        flags |= {f"--speculative-config.{key}": value for key, value in keys.items()}
    if setup.nodes > 1:
        flags |= {"--nnodes": setup.nodes, "--node-rank": NODE_RANK, "--master-addr": HEAD}
    variables = pool.variables
    if pool.role is not Role.SERVER:
        variables["VLLM_NIXL_SIDE_CHANNEL_HOST"] = ADDRESS
        variables["VLLM_NIXL_SIDE_CHANNEL_PORT"] = TRANSFER_PORT
    program = f"vllm serve {setup.checkpoint}"
    notes = storage_notes(pool.given)
    if pool.lora:
        notes.append("Name the adapters with --lora-modules.")
    return Command(program, flags, variables, other_nodes={"--headless": True}, notes=notes)


def _settings(pool: PoolSpec) -> dict[str, Any]:
    """The block size is left to the attention kernel, unless the pool is counted in blocks."""
    pinned: dict[str, Any] = {
        "max_model_len": pool.max_model_len,
        "max_num_batched_tokens": pool.max_num_batched_tokens,
        "max_num_seqs": pool.max_num_seqs,
        "enable_prefix_caching": pool.prefix_caching and pool.role is not Role.DECODE,
    }
    if pool.given.num_gpu_blocks_override:
        pinned["block_size"] = pool.block_size
    elif pool.memory_fraction < 1:  # Given outright, 1 would hold even if it cannot measure memory.
        pinned["gpu_memory_utilization"] = pool.memory_fraction
    flags = pool.given_flags() | {pool.flags[name]: value for name, value in pinned.items()}
    return {
        f"--no-{name[2:]}" if value is False else name: value or True
        for name, value in flags.items()
    }


def _graphs(pool: PoolSpec, spelling: Spelling) -> dict[str, Any]:
    """Its own sizes are the simulated ones, and any cap would drop SM100's large prefill graphs."""
    requests, graphs = pool.given.graph_max_batch, pool.graphs
    if not requests:
        return {"--enforce-eager": requests == 0}
    if not spelling.splits_graph_caps:
        return {"--max-cudagraph-capture-size": requests * (1 + pool.draft_tokens)}
    caps = {
        "max_decode_cudagraph_capture_requests": requests,
        "max_prefill_cudagraph_capture_tokens": graphs.piecewise[-1],
    }
    return {"--compilation-config": caps}


def _connectors(pool: PoolSpec, spelling: Spelling) -> dict[str, Any]:
    """Its offload size is for all GPUs of an attention-DP rank."""
    offload_gib = (pool.given.kv_offload_gib or 0) * pool.layout.tp * pool.layout.pp
    sizes = {DISK_FOLDER: pool.given.kv_disk_gib, SHARED_FOLDER: pool.given.kv_shared_gib}
    storage = [{"type": "fs", "root_dir": folder} for folder, gib in sizes.items() if gib]
    tiers: dict[str, Any] = {"cpu_bytes_to_use": int(offload_gib * GIB)}
    if storage:
        tiers |= {"spec_name": "TieringOffloadingSpec", "secondary_tiers": storage}
    offload = {
        "kv_connector": "OffloadingConnector",
        "kv_role": "kv_both",
        "kv_connector_extra_config": tiers,
    }
    if pool.role is Role.SERVER:
        return (
            {"--kv-transfer-config": offload} if storage else {"--kv-offloading-size": offload_gib}
        )
    role = spelling.nixl_roles[pool.role is Role.DECODE]
    nixl = {"kv_connector": "NixlConnector", "kv_role": role}
    if not offload_gib or pool.role is Role.DECODE:
        return {"--kv-transfer-config": nixl}
    # --kv-offloading-size would replace NIXL with the offloading connector.
    both = {
        "kv_connector": "MultiConnector",
        "kv_role": role,
        "kv_connector_extra_config": {"connectors": [nixl, offload]},
    }
    return {"--kv-transfer-config": both}
