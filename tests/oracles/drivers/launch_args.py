"""Gives launch commands to an engine's own parser and config validation, as if on a GPU.

Called as `launch_args.py ENGINE SM GIB COMMANDS VERDICTS`. A command is its arguments and its
variables. A verdict is the engine's complaints, and what it resolved, in servesim's names.
"""

import json
import logging
import multiprocessing
import os
import sys
from pathlib import Path
from unittest.mock import MagicMock

import torch
import torch._inductor.compile_fx  # These three must find Triton missing, before it is mocked.
import torch.utils.flop_counter
import transformers  # noqa: F401
from harness import mock_packages


def vllm_reader(sm, gib):
    mock_packages("vllm._C_stable_libtorch", "vllm.vllm_flash_attn")
    from vllm import platforms
    from vllm.platforms.interface import DeviceCapability, UnspecifiedPlatform

    platform = type("Undecided", (UnspecifiedPlatform,), {"device_type": "cpu"})()
    platforms._current_platform = platform
    from vllm.model_executor.models import registry
    from vllm.platforms.cuda import CudaPlatformBase

    answers = {
        "get_device_capability": DeviceCapability(sm // 10, sm % 10),
        "get_device_name": "NVIDIA",
        "get_device_total_memory": int(gib * 2**30),
        "device_count": 8,
        "is_fully_connected": True,
        "import_kernels": None,
    }
    methods = {name: classmethod(lambda *_, v=v, **__: v) for name, v in answers.items()}
    for kernel in (
        "scaled_mm_supports_fp8",
        "scaled_mm_supports_block_fp8",
        "group_gemm_supported",
    ):
        setattr(torch.ops._C, f"cutlass_{kernel}", lambda *_: False)
    registry._try_inspect_model_cls = lambda name, *_, **__: _TextModel(name)
    from vllm.config import ModelConfig, VllmConfig

    platform.__class__ = type("Pretended", (CudaPlatformBase,), methods)
    # These load GPU kernels.
    ModelConfig._verify_quantization = lambda _: None
    VllmConfig._get_quantization_config = staticmethod(lambda *_: None)
    from vllm.engine.arg_utils import AsyncEngineArgs
    from vllm.entrypoints.common import cli_args
    from vllm.usage.usage_lib import UsageContext
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    cli_args.make_arg_parser(parser.add_subparsers(dest="subparser").add_parser("serve"))

    def read(words):
        args = parser.parse_args(words[1:])
        cli_args.validate_parsed_serve_args(args)
        args.model = args.model_tag
        config = AsyncEngineArgs.from_cli_args(args).create_engine_config(
            UsageContext.OPENAI_API_SERVER, headless=args.headless
        )
        layout, scheduler, cache = (
            config.parallel_config,
            config.scheduler_config,
            config.cache_config,
        )
        tp, ranks = layout.tensor_parallel_size, layout.data_parallel_size
        graphs, queries = config.compilation_config, 1 + config.num_speculative_tokens
        decodes, prefills = [], []
        if graphs.cudagraph_mode.name != "NONE":
            most = scheduler.max_num_batched_tokens // queries
            decodes = {min(size, most) for size in graphs.decode_cudagraph_capture_request_sizes}
            prefills = graphs.prefill_cudagraph_capture_token_sizes
        roles = {"kv_producer": "prefill", "kv_consumer": "decode"}
        return {
            "role": roles.get(getattr(config.kv_transfer_config, "kv_role", None), "server"),
            "nodes": layout.nnodes,
            "tp": tp,
            "pp": layout.pipeline_parallel_size,
            "attention_dp": ranks,
            "ep": tp * ranks if layout.enable_expert_parallel else 1,
            "draft_tokens": config.num_speculative_tokens,
            "max_model_len": config.model_config.max_model_len,
            "max_num_batched_tokens": scheduler.max_num_batched_tokens,
            "max_num_seqs": scheduler.max_num_seqs,
            "enable_chunked_prefill": scheduler.enable_chunked_prefill,
            "enable_prefix_caching": cache.enable_prefix_caching,
            "async_scheduling": scheduler.async_scheduling,
            "fp8_kv": cache.cache_dtype.startswith("fp8"),
            "gpu_memory_utilization": cache.resolved_gpu_memory_utilization,
            "kv_tokens": (cache.num_gpu_blocks_override or 0) * cache.block_size,
            "graph_max_batch": max(decodes, default=0),
            "decode_graphs": " ".join(str(size * queries) for size in sorted(decodes)),
            "prefill_graphs": " ".join(map(str, prefills)),
        }

    return read


class _TextModel:
    """In place of what vLLM learns by importing a model's class."""

    def __init__(self, architecture):
        self.architecture, self.attn_type = architecture, "decoder"
        self.is_text_generation_model = self.supports_pp = self.supports_lora = True
        self.default_seq_pooling_type, self.default_tok_pooling_type = "LAST", "ALL"

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        return False if name.split("_")[0] in ("is", "has", "supports", "requires") else None


def sglang_reader(sm, gib):
    mock_packages("triton", "torchvision", "sgl_kernel", "compressed_tensors", "gguf", "soundfile")
    mock_packages("IPython", "datasets", "dill")
    from sglang.srt.runtime_context import override_platform

    hopper = dict.fromkeys(("is_sm90", "is_hopper_with_cuda_12_3"), sm == 90)
    blackwell = dict.fromkeys(("is_sm100", "is_sm100_or_sm110", "is_blackwell"), sm == 100)
    device = {"device_sm": sm, "device_capability": (sm // 10, sm % 10), "has_amx": False}
    override_platform(is_cuda=True, has_flashinfer=True, **device, **hopper, **blackwell).install()
    # For hybrid and sparse models, it asks Triton and PyTorch what the GPU is.
    sys.modules["sglang.kernels.ops.attention.fla.chunk_delta_h"] = MagicMock(CHUNK_SIZE=64)
    torch.cuda.get_device_capability = lambda *_: device["device_capability"]
    from sglang.srt.arg_groups import memory_hook
    from sglang.srt.arg_groups.model_override_base import model_config_of
    from sglang.srt.model_executor import cuda_graph_config
    from sglang.srt.server_args import prepare_server_args

    memory_hook.get_device_memory_capacity = MagicMock(return_value=gib * 1024)
    # Dataclass fields already hold this function, which asks PyTorch for CUDA.
    cuda_graph_config.default_prefill_backend.__code__ = (lambda: "breakable").__code__

    def read(words):
        args = prepare_server_args([*words[3:], "--device", "cuda"])
        args.resolve_once()
        args.check_server_args()
        values = args.resolved_dict()
        ranks, chunk = values["attn_dp_size"], values["chunked_prefill_size"]
        graphs = values["cuda_graph_config"]["decode"]
        return {
            "role": values["disaggregation_mode"].replace("null", "server"),
            "nodes": values["nnodes"],
            "tp": values["tp_size"] // ranks,
            "pp": values["pp_size"],
            "attention_dp": ranks,
            "ep": values["ep_size"],
            "draft_tokens": values["speculative_num_steps"] or 0,
            "max_model_len": model_config_of(args).context_len,
            **({"max_num_batched_tokens": chunk * ranks} if chunk > 0 else {}),
            "max_num_seqs": values["max_running_requests"],
            "enable_chunked_prefill": chunk > 0,
            "enable_prefix_caching": not values["disable_radix_cache"],
            "async_scheduling": not values["disable_overlap_schedule"],
            "fp8_kv": values["kv_cache_dtype"].startswith("fp8"),
            "gpu_memory_utilization": values["mem_fraction_static"],
            "block_size": values["page_size"],
            "kv_tokens": values["max_total_tokens"] or 0,
            "graph_max_batch": 0 if graphs["backend"] == "disabled" else graphs["max_bs"],
        }

    return read


def judge(command):
    words, variables = command
    os.environ.update(variables)
    warnings = []

    def keep(*args, **kwargs):
        record = logging.LogRecord(*args, **kwargs)
        if record.levelno >= logging.WARNING and record.name.startswith(ENGINE):
            warnings.append(record.getMessage())
        return record

    # A handler would not last, as vLLM sets up its logging again while it builds the config.
    logging.setLogRecordFactory(keep)
    try:
        settings = READ(words)
    except (Exception, SystemExit) as error:
        return {"complaints": [repr(error)], "settings": {}}
    stale = [text for text in warnings if "deprecated" in text.lower() or "removed" in text.lower()]
    return {"complaints": stale, "settings": settings}


ENGINE, SM, GIB, COMMANDS, VERDICTS = sys.argv[1:]
READ = {"vllm": vllm_reader, "sglang": sglang_reader}[ENGINE](int(SM), float(GIB))
# Importing takes long, and both engines keep global state, so each command gets a fork.
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    verdicts = pool.map(judge, json.loads(Path(COMMANDS).read_text()), chunksize=1)
Path(VERDICTS).write_text(json.dumps(verdicts))
