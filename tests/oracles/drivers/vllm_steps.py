# ruff: noqa: E402
"""Runs vLLM's own scheduler and KV cache manager on a CPU, and records every step.

The loop around them is ours. With async scheduling it keeps two steps in flight, as vLLM's does.
"""

import logging
from collections import deque

from harness import MOST_TURNS, STEP_MS, Trace, main, mock_packages, prompt_ids, tiny_model

mock_packages("vllm._C_stable_libtorch", "vllm.vllm_flash_attn")

import torch
from vllm import platforms
from vllm.platforms.interface import UnspecifiedPlatform

# A real platform would rewrite the settings, and inspecting a model's class needs GPU kernels.
platforms._current_platform = type("Plain", (UnspecifiedPlatform,), {"device_type": "cpu"})()

from vllm import SamplingParams, config
from vllm.lora.request import LoRARequest
from vllm.model_executor.models import registry
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup, ManagerConfig
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager


class PlainDecoder:
    architecture, attn_type, is_text_generation_model = "LlamaForCausalLM", "decoder", True

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)


def scheduler_for(case):
    settings = case["settings"]
    size, context = settings["block_size"], settings["max_model_len"]
    blocks = settings["num_blocks"] + 1  # It never hands out its first block.
    whole = config.VllmConfig(
        model_config=config.ModelConfig(
            tiny_model(context), skip_tokenizer_init=True, dtype="half"
        ),
        device_config=config.DeviceConfig("cpu"),
        cache_config=config.CacheConfig(
            block_size=size, enable_prefix_caching=settings["prefix_caching"]
        ),
        scheduler_config=config.SchedulerConfig(
            max_model_len=context,
            is_encoder_decoder=False,
            max_num_batched_tokens=settings["token_budget"],
            max_num_seqs=settings["max_seqs"],
            async_scheduling=settings["overlap"],
            policy="priority" if "priorities" in case else "fcfs",
        ),
    )
    if "max_loras" in case:
        whole.lora_config = config.LoRAConfig(max_loras=case["max_loras"])
    whole.cache_config.num_gpu_blocks = blocks
    layers = {"only": AttentionSpec(block_size=size, num_kv_heads=1, head_size=1, dtype=torch.half)}
    manager = ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    pool = KVCacheConfig(blocks, [], [KVCacheGroup(layers, manager, size)])
    kind = AsyncScheduler if settings["overlap"] else Scheduler
    return kind(whole, pool, StructuredOutputManager(whole), block_size=size)


def serve(case):
    settings, trace = case["settings"], Trace(case)
    scheduler, unsent, in_flight = scheduler_for(case), deque(enumerate(case["requests"])), []
    hasher = kv_cache_utils.get_request_block_hasher(settings["block_size"], sha256)
    for _ in range(MOST_TURNS):
        if not (in_flight or scheduler.has_unfinished_requests()):
            if not unsent:
                return trace
            trace.now_ms = max(trace.now_ms, unsent[0][1][0])
        while unsent and unsent[0][1][0] <= trace.now_ms:
            number, request = unsent.popleft()
            sampling = SamplingParams(max_tokens=request[2], ignore_eos=True)
            ids = prompt_ids(number, request)
            own = {"block_hasher": hasher, "arrival_time": number}
            if "priorities" in case:
                own["priority"] = case["priorities"][number]
            if "adapters" in case and (adapter := case["adapters"][number] + 1):
                own["lora_request"] = LoRARequest(str(adapter), adapter, "unused")
            scheduler.add_request(Request(str(number), ids, sampling, None, **own))
        plan = scheduler.schedule()
        if sizes := plan.num_scheduled_tokens:
            in_flight.append((plan, launch(scheduler, sizes, trace)))
        if in_flight and (len(in_flight) > settings["overlap"] or not sizes):
            trace.now_ms += STEP_MS
            for outputs in scheduler.update_from_output(*in_flight.pop(0)).values():
                for output in outputs.outputs:
                    trace.finish_ms[int(output.request_id)] = trace.now_ms
    raise RuntimeError("The run does not end.")


def launch(scheduler, sizes, trace):
    """Record a step, and return what the model would give for it."""
    step, sampled = [], []
    for name, size in sizes.items():
        request = scheduler.requests[name]
        step.append((int(name), request.num_computed_tokens - size, size))
        sampled.append([] if request.is_prefill_chunk else [7])
    trace.steps.append(step)
    return ModelRunnerOutput(req_ids=list(sizes), sampled_token_ids=sampled)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    registry._try_inspect_model_cls = lambda *_, **__: PlainDecoder()
    config.ModelConfig._verify_quantization = lambda _: None
    kv_cache_utils.init_none_hash(sha256)
    main(serve)
