"""The commands that start a deployment's replicas under its engine."""

import json
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from servesim.deployment.deployment import Deployment
from servesim.deployment.pool import PoolModel
from servesim.files.bundled import MODEL_SPECS
from servesim.options.base import flag
from servesim.options.server import Server

Flags = dict[str, Any]
"""None and False leave a flag out, and True gives it without a value."""


def launch_script(server: Server) -> str:
    """One command for each pool, with comments on what is left to the user."""
    deployment, checkpoint = Deployment(server), _checkpoint(server.model)
    lines = []
    if checkpoint is None:
        quant = deployment.pool.rank.quant
        lines.append(_comment(f"Set MODEL to a {quant} checkpoint of {deployment.model.name}."))
    elif server.quant:
        lines.append(_comment(f"The checkpoint must be in {server.quant}."))
    model = '"$MODEL"' if checkpoint is None else shlex.quote(checkpoint)
    roles = ("decode", "prefill") if deployment.prefill else ("",)
    for role, pool in reversed(list(zip(roles, deployment.pools, strict=True))):
        count, gpus = pool.server.replicas, f"{pool.gpus_per_replica} × {pool.gpu.name}"
        lines.append(
            _comment(f"Start {count} of this{f' for {role}' * bool(role)}, each on {gpus}.")
        )
        lines += map(_comment, _caveats(pool))
        lines.append(_COMMANDS[server.engine](pool, role, model))
    if deployment.prefill or server.replicas > 1:
        kind = "disaggregating " * bool(deployment.prefill)
        policy = server.router or "round-robin"
        lines.append(_comment(f"Give each its own port, behind a {kind}{policy} router."))
    return "\n".join(lines)


def _vllm(pool: PoolModel, role: str, model: str) -> str:
    server, graphs = pool.server, pool.server.graph_max_batch
    flags: Flags = {
        "--tensor-parallel-size": server.tp,
        "--pipeline-parallel-size": _above_one(server.pp),
        "--data-parallel-size": _above_one(server.attention_dp),
        "--enable-expert-parallel": server.ep > 1,
        "--kv-cache-dtype": _kv_type(server, "bfloat16", "fp8"),
        "--enforce-eager": graphs == 0,
        "--max-cudagraph-capture-size": graphs and graphs * (1 + pool.drafts),
    }
    shared = ("max_num_batched_tokens", "max_num_seqs", "max_model_len", "gpu_memory_utilization")
    for name in (*shared, "block_size", "num_gpu_blocks_override", "stream_interval"):
        flags[flag(name)] = getattr(server, name)
    for name in ("enable_prefix_caching", "enable_chunked_prefill", "async_scheduling"):
        if (on := getattr(server, name)) is not None:
            flags[flag(name if on else f"no_{name}")] = True
    if pool.drafts:
        flags["--speculative-config"] = {"method": "mtp", "num_speculative_tokens": pool.drafts}
    if role:
        flags["--kv-transfer-config"] = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
    return f"vllm serve {model} {_words(flags)}"


def _sglang(pool: PoolModel, role: str, model: str) -> str:
    server, drafts, blocks = pool.server, pool.drafts, pool.server.num_gpu_blocks_override
    unchunked, fraction = server.enable_chunked_prefill is False, server.gpu_memory_utilization
    rules = pool.rules
    tracks_states = rules.is_hybrid and rules.prefix_caching and rules.states_at_forks
    flags: Flags = {
        "--tp-size": server.tp * server.attention_dp,
        "--pp-size": _above_one(server.pp),
        "--ep-size": _above_one(server.ep),
        "--dp-size": _above_one(server.attention_dp),
        "--enable-dp-attention": server.attention_dp > 1,
        "--chunked-prefill-size": -1 if unchunked else server.max_num_batched_tokens,
        "--max-running-requests": server.max_num_seqs,
        "--context-length": server.max_model_len,
        "--mem-fraction-static": fraction and round(fraction, 4),
        "--max-total-tokens": blocks and blocks * pool.rules.block_size,
        "--kv-cache-dtype": _kv_type(server, "bf16", "fp8_e4m3"),
        "--page-size": server.block_size,
        "--disable-radix-cache": server.enable_prefix_caching is False,
        "--disable-overlap-schedule": server.async_scheduling is False,
        "--disable-cuda-graph": server.graph_max_batch == 0,
        "--cuda-graph-max-bs": server.graph_max_batch or None,
        "--stream-interval": server.stream_interval,
        "--scheduler-recv-interval": server.recv_interval,
        "--mamba-scheduler-strategy": "extra_buffer" if tracks_states else None,
        "--disaggregation-mode": role or None,
    }
    if drafts:
        flags |= {"--speculative-algorithm": "EAGLE", "--speculative-num-steps": drafts}
        flags |= {"--speculative-eagle-topk": 1, "--speculative-num-draft-tokens": drafts + 1}
    prefix = "SGLANG_ENABLE_SPEC_V2=1 " * bool(drafts and pool.rules.overlap)
    return f"{prefix}python -m sglang.launch_server --model-path {model} {_words(flags)}"


def _trtllm(pool: PoolModel, role: str, model: str) -> str:
    server, graphs, blocks = (
        pool.server,
        pool.server.graph_max_batch,
        pool.server.num_gpu_blocks_override,
    )
    cache = {
        "free_gpu_memory_fraction": server.gpu_memory_utilization,
        "max_tokens": blocks and blocks * pool.rules.block_size,
        "dtype": _kv_type(server, "auto", "fp8"),
        "tokens_per_block": server.block_size,
        "enable_block_reuse": None if pool.rules.prefix_caching else False,
    }
    balance = {"timeout_iters": server.dp_balance_timeout}
    balance |= {"batching_wait_iters": server.dp_balance_wait}
    extra: dict[str, Any] = _present(
        {
            "enable_attention_dp": server.attention_dp > 1 or None,
            "attention_dp_config": _present(balance)
            and _present(balance) | {"enable_balance": True},
            "enable_chunked_prefill": server.enable_chunked_prefill,
            "disable_overlap_scheduler": server.async_scheduling is False or None,
            "stream_interval": server.stream_interval,
            "batch_wait_timeout_iters": server.batch_wait_steps,
            "batch_wait_max_tokens_ratio": server.batch_wait_ratio,
            "kv_cache_config": _present(cache),
        }
    )
    if graphs is not None:
        extra["cuda_graph_config"] = (
            {"max_batch_size": graphs, "enable_padding": True} if graphs else None
        )
    if pool.drafts:
        extra["speculative_config"] = {
            "decoding_type": "MTP",
            "num_nextn_predict_layers": pool.drafts,
        }
    if role:
        extra["cache_transceiver_config"] = {"backend": "DEFAULT"}
    file = f"{role or 'server'}.yaml"
    flags: Flags = {
        "--tp_size": server.tp * server.attention_dp,
        "--pp_size": _above_one(server.pp),
        "--ep_size": server.ep if pool.model.has_experts else None,
        "--max_num_tokens": server.max_num_batched_tokens,
        "--max_batch_size": server.max_num_seqs,
        "--max_seq_len": server.max_model_len,
        "--extra_llm_api_options": file if extra else None,
    }
    # JSON is YAML, and fits on one line.
    write = f"echo {shlex.quote(json.dumps(extra))} > {file}\n" * bool(extra)
    return f"{write}trtllm-serve {model} {_words(flags)}"


_COMMANDS: dict[str, Callable[[PoolModel, str, str], str]] = {
    "vllm": _vllm,
    "sglang": _sglang,
    "trtllm": _trtllm,
}


def _caveats(pool: PoolModel) -> Iterator[str]:
    server = pool.server
    if pool.gpus_per_replica > pool.gpu.link_domain:
        yield "A replica spans several nodes: add the engine's multi-node flags."
    if server.engine == "vllm" and server.ep not in (1, pool.rank.stage_gpus):
        yield f"vLLM has no flag for EP{server.ep}: this runs as EP{pool.rank.stage_gpus}."
    if server.engine == "trtllm" and server.tp > 1 and server.attention_dp > 1:
        yield f"TensorRT-LLM has no TP within attention DP: this runs as DP{pool.rank.stage_gpus}."
    if pool.drafts:
        yield "Drafting uses the checkpoint's own MTP layer; name a draft model if it has none."
    if server.kv_offload_gib:
        yield f"Also turn on {server.kv_offload_gib:g} GiB of CPU prefix cache for each GPU."


def _checkpoint(model: str) -> str | None:
    """A folder or hub id. A bundled name or a lone spec says nothing of where weights are."""
    path = Path(model)
    bundled = {spec.stem for spec in MODEL_SPECS.glob("*.yaml")}
    if model.lower() in bundled or (path.is_file() and path.name != "config.json"):
        return None
    return str((path.parent if path.is_file() else path).absolute()) if path.exists() else model


def _kv_type(server: Server, bf16: str, fp8: str) -> str | None:
    return {"bf16": bf16, "fp8": fp8}.get(server.kv_cache_dtype or "auto")


def _above_one(size: int) -> int | None:
    return size if size > 1 else None


def _present(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value not in (None, {})}


def _words(flags: Flags) -> str:
    words = []
    for name, value in flags.items():
        if value is True:
            words.append(name)
        elif value:
            words += [name, json.dumps(value) if isinstance(value, dict) else str(value)]
    return shlex.join(words)


def _comment(text: str) -> str:
    """A name from a user's file may hold a line break, which would end the comment."""
    return "# " + " ".join(text.split())
