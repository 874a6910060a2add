"""The commands that start a pool, and a router, under SGLang."""

from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.launch import (
    ADDRESS,
    DISK_FOLDER,
    DRAFT_MODEL,
    HEAD,
    NODE_RANK,
    PORT,
    ROUTER_WAIT_S,
    SHARED_FOLDER,
    TRANSFER_PORT,
    Command,
    Endpoints,
    Setup,
    storage_notes,
)
from servesim.frameworks.releases import Releases
from servesim.frameworks.sglang.experts import DEEPEP_MOST_DECODE_TOKENS
from servesim.frameworks.shell import Shell, above_one
from servesim.ops import Quant
from servesim.units import GIB

DISK_SIZE_VARIABLE = "SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE"
_RENDEZVOUS_PORT = 25000
_DEEPEP_MODES = {Role.SERVER: "auto", Role.PREFILL: "normal", Role.DECODE: "low_latency"}
_POLICIES = {
    "round-robin": "round_robin",
    "least-loaded": "power_of_two",
    "random": "random",
    "prefix-aware": "cache_aware",
    "prefix-estimated": "cache_aware",
    "session": "manual",
}
_KV_DTYPES = {Quant.BF16: "bf16", Quant.FP8: "fp8_e4m3"}


@dataclass(frozen=True)
class Spelling:
    attention_dp: str = "--dp-size"
    attention_dp_switch: tuple[str, ...] = ("--enable-dp-attention",)
    graph_cap: str = "--cuda-graph-max-bs"
    no_graphs: tuple[str, ...] = ("--disable-cuda-graph",)
    draft_overlap_variable: bool = True
    state_strategy: str = "--mamba-scheduler-strategy"
    renamed: tuple[tuple[str, str], ...] = ()
    """(old, new) of the pool's `flags`"""


SPELLINGS = Releases(
    Spelling(),
    {
        (0, 5, 13): {"draft_overlap_variable": False},
        (0, 5, 18): {
            "graph_cap": "--cuda-graph-max-bs-decode",
            "no_graphs": ("--disable-decode-cuda-graph", "--disable-prefill-cuda-graph"),
        },
        (0, 5, 23): {"attention_dp": "--attn-dp-size", "attention_dp_switch": ()},
        (1, 0, 0): {"state_strategy": "--mamba-radix-cache-strategy"},
        (1, 0, 1): {
            "renamed": (
                ("--max-loras-per-batch", "--max-device-loras"),
                ("--max-loaded-loras", "--max-host-loras"),
            )
        },
    },
)


class _Backend(NamedTuple):
    flags: dict[str, Any]
    variables: dict[str, Any]
    notes: tuple[str, ...] = ()


def command(pool: PoolSpec, setup: Setup) -> Command:
    layout, drafts, spelling = pool.layout, pool.draft_tokens, SPELLINGS[pool.version]
    backend = _all_to_all(pool)
    flags: dict[str, Any] = {
        "--host": ADDRESS,
        "--port": PORT,
        "--tp-size": layout.stage_gpus,
        "--pp-size": above_one(layout.pp),
        "--ep-size": above_one(layout.ep),
        spelling.attention_dp: above_one(layout.attention_dp),
        **dict.fromkeys(spelling.attention_dp_switch, layout.attention_dp > 1),
        **pool.experts.flags(),
        **_context_parallel(pool),
        **backend.flags,
        "--quantization": pool.quantization_method,
        "--kv-cache-dtype": pool.kv_dtype_needs_flag and _KV_DTYPES[pool.kv_dtype],
        **_settings(pool, spelling),
        **_prefix_cache(pool, spelling),
    }
    variables = pool.variables | backend.variables | _storage_variables(pool)
    if drafts:
        flags |= {
            "--speculative-algorithm": "EAGLE" if pool.model.mtp else "EAGLE3",
            "--speculative-draft-model-path": not pool.model.mtp and DRAFT_MODEL,
            "--speculative-num-steps": drafts,
            "--speculative-eagle-topk": 1,
            "--speculative-num-draft-tokens": drafts + 1,
        }
        if pool.overlap and spelling.draft_overlap_variable:
            variables["SGLANG_ENABLE_SPEC_V2"] = 1
    if pool.role is not Role.SERVER:
        flags["--disaggregation-mode"] = pool.role.value
        flags["--disaggregation-bootstrap-port"] = pool.role is Role.PREFILL and TRANSFER_PORT
    if setup.nodes > 1:
        flags |= {"--nnodes": setup.nodes, "--node-rank": NODE_RANK}
        flags["--dist-init-addr"] = Shell(f"{HEAD}:{_RENDEZVOUS_PORT}")
    program = f"python3 -m sglang.launch_server --model-path {setup.checkpoint}"
    notes = [*backend.notes, *storage_notes(pool.given)]
    if pool.lora:
        notes.append("Name the adapters with --lora-paths.")
    return Command(program, flags, variables, other_nodes={}, notes=notes)


def router(endpoints: Endpoints, policy: str) -> Command:
    flags = {
        "--host": ADDRESS,
        "--port": PORT,
        "--prometheus-host": ADDRESS,
        "--policy": _POLICIES[policy],
        "--worker-startup-timeout-secs": ROUTER_WAIT_S,
        "--worker-urls": tuple(each.url for each in endpoints.get(Role.SERVER, ())),
        "--pd-disaggregation": Role.PREFILL in endpoints,
        "--prefill": [(each.url, each.transfer_port) for each in endpoints.get(Role.PREFILL, ())],
        "--decode": [each.url for each in endpoints.get(Role.DECODE, ())],
    }
    notes = ["The router is in the package sglang-router."]
    if policy == "session":
        notes.append("Clients name their session in the header X-SMG-Routing-Key.")
    return Command("python3 -m sglang_router.launch_router", flags, notes=notes)


def _context_parallel(pool: PoolSpec) -> dict[str, Any]:
    groups = above_one(pool.context.prefill)
    return {
        "--dcp-size": above_one(pool.context.decode),
        "--attn-cp-size": groups,
        "--enable-prefill-cp": bool(groups),
        "--cp-strategy": groups and ("interleave" if pool.model.has_indexer else "zigzag"),
    }


def _settings(pool: PoolSpec, spelling: Spelling) -> dict[str, Any]:
    """Its defaults for the chunk, slots, graphs and memory follow each other, so all are given."""
    flags = pool.given_flags() | {
        "--context-length": pool.max_model_len,
        "--chunked-prefill-size": pool.max_num_batched_tokens if pool.chunked_prefill else -1,
        "--max-running-requests": pool.max_num_seqs,
        "--mem-fraction-static": pool.memory_fraction,
        "--max-total-tokens": (pool.given.num_gpu_blocks_override or 0) * pool.block_size,
        "--disable-overlap-schedule": not pool.overlap and pool.layout.pp == 1,
        "--enable-priority-scheduling": pool.by_priority,
        "--schedule-low-priority-values-first": pool.by_priority,
        "--default-priority-value": pool.by_priority and "0",
        "--lora-target-modules": pool.lora and "all",
    }
    flags = {dict(spelling.renamed).get(name, name): value for name, value in flags.items()}
    flags.pop(pool.flags["graph_max_batch"], None)
    if cap := pool.resolved()["graph_max_batch"]:
        return flags | {spelling.graph_cap: cap}
    return flags | dict.fromkeys(spelling.no_graphs, True)


def _prefix_cache(pool: PoolSpec, spelling: Spelling) -> dict[str, Any]:
    if pool.role is Role.DECODE:  # It turns the cache off by itself.
        return {}
    if not pool.prefix_caching:
        return {"--disable-radix-cache": True}
    has_storage = bool(pool.given.kv_disk_gib or pool.given.kv_shared_gib)
    offload_gb = ceil((pool.given.kv_offload_gib or 0) * GIB / 1e9)
    return {
        spelling.state_strategy: pool.model.has_state and pool.states_at_forks and "extra_buffer",
        "--enable-hierarchical-cache": offload_gb > 0,
        "--hicache-size": offload_gb,
        "--hicache-storage-backend": has_storage and "file",
        "--hicache-storage-prefetch-policy": has_storage and "wait_complete",
    }


def _storage_variables(pool: PoolSpec) -> dict[str, Any]:
    disk_gib, shared_gib = pool.given.kv_disk_gib, pool.given.kv_shared_gib
    if pool.role is Role.DECODE or not (disk_gib or shared_gib):
        return {}
    return {
        "SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR": DISK_FOLDER if disk_gib else SHARED_FOLDER,
        DISK_SIZE_VARIABLE: int(disk_gib * GIB) if disk_gib else None,
    }


def _all_to_all(pool: PoolSpec) -> _Backend:
    """Each back end has buffers for a fixed number of tokens."""
    name, slots = pool.experts.backend, pool.max_seqs * (1 + pool.draft_tokens)
    decodes = ceil(slots / pool.layout.tp)
    chunk = pool.token_budget if pool.chunked_prefill else pool.max_model_len
    if name == "mori":
        return _Backend({}, {"SGLANG_MORI_NUM_MAX_DISPATCH_TOKENS_PER_RANK": max(chunk, decodes)})
    if name.startswith("flashinfer"):
        room = {"SGLANG_FLASHINFER_NUM_MAX_DISPATCH_TOKENS_PER_RANK": max(chunk, slots)}
        return _Backend({"--moe-runner-backend": "flashinfer_cutlass"}, room)
    if name != "deepep":
        return _Backend({}, {})
    flags = {"--deepep-mode": _DEEPEP_MODES[pool.role]}
    if pool.quant is Quant.NVFP4:  # Its prompts take the low-latency kernels too.
        flags = {"--deepep-mode": "low_latency", "--moe-runner-backend": "flashinfer_cutedsl"}
        decodes = decodes if pool.role is Role.DECODE else max(decodes, chunk // pool.layout.tp)
    elif pool.role is Role.PREFILL:
        return _Backend(flags, {})
    # Never under its own default, which is known to suit the kernels.
    room = {"SGLANG_DEEPEP_NUM_MAX_DISPATCH_TOKENS_PER_RANK": 128 * ceil(decodes / 128)}
    if decodes <= DEEPEP_MOST_DECODE_TOKENS:
        return _Backend(flags, room)
    note = (
        f"DeepEP's low-latency kernels take {DEEPEP_MOST_DECODE_TOKENS:,} tokens on a GPU as "
        f"released, and this needs {decodes:,}: lower the slots or the chunk, or patch them."
    )
    return _Backend(flags, room, (note,))
