# ruff: noqa: E402
"""Runs SGLang's own `Scheduler` and event loops on a CPU, and records every step.

What stands in is the model worker, the process groups and the sockets. Requests come from a list
and force their output lengths, as in SGLang's benchmark.
"""

import logging
from array import array
from collections import deque
from unittest.mock import MagicMock

import torch
import torch._inductor.compile_fx  # These three must find Triton missing, before it is mocked.
import torch.utils.flop_counter
import transformers  # noqa: F401
from harness import MOST_TURNS, STEP_MS, Trace, main, mock_packages, prompt_ids, tiny_model

mock_packages("triton", "torchvision", "sgl_kernel", "compressed_tensors", "gguf", "soundfile")
mock_packages(
    "IPython", "datasets", "dill", "sglang.kernels.ops.mamba", "sglang.kernels.ops.attention.fla"
)
mock_packages("sglang.srt.multimodal.exact_gpu_image_preprocess")

from sglang.srt import runtime_context
from sglang.srt.layers.logits_processor import LogitsProcessorOutput
from sglang.srt.managers import scheduler as engine
from sglang.srt.managers.io_struct import TokenizedGenerateReqInput
from sglang.srt.managers.utils import GenerationBatchResult, get_request_length_limits
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, ReqToTokenPool
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.sampling.sampling_params_pool import SamplingParamsPool
from sglang.srt.server_args import ServerArgs


class Scheduler(engine.Scheduler):
    def __init__(self, case, args):
        self.case, self.trace = case, Trace(case)
        self.turns = 0
        self.unsent = deque(enumerate(case["requests"]))
        super().__init__(args, MagicMock())
        self.request_receiver = MagicMock(recv_requests=self.receive, has_pending=lambda: False)

    def init_ipc_channels(self, port_args):
        self.ipc_channels = MagicMock()
        self.load_snapshot_writer = self.recv_from_tokenizer = None

    def init_watch_dog_memory_saver_input_blocker(self):
        self.watchdog, self.memory_saver_adapter = None, MagicMock()
        self.recv_skipper = self.input_blocker = None

    def init_tp_model_worker(self):
        self.tp_worker = worker(self.case["settings"], self.model_config)

    def receive(self, local_reqs):
        self.turns += 1
        if self.turns > MOST_TURNS:
            raise RuntimeError("The run does not end.")
        if self.is_fully_idle():
            if not self.unsent:
                self.gracefully_exit = True
                return []
            self.trace.now_ms = max(self.trace.now_ms, self.unsent[0][1][0])
        arrivals = []
        while self.unsent and self.unsent[0][1][0] <= self.trace.now_ms:
            number, request = self.unsent.popleft()
            arrivals.append(tokenized(number, request))
            if "priorities" in self.case:
                arrivals[-1].priority = self.case["priorities"][number]
        return arrivals

    def run_batch(self, batch):
        ends = batch.seq_lens_cpu.tolist()
        sizes = batch.extend_lens if batch.forward_mode.is_extend() else [1] * len(ends)
        members = zip(batch.reqs, ends, sizes, strict=True)
        self.trace.steps.append([(int(req.rid), end - size, size) for req, end, size in members])
        return super().run_batch(batch)

    def process_batch_result(self, batch, result):
        self.trace.now_ms += STEP_MS
        running = [req for req in batch.reqs if not req.finished()]
        super().process_batch_result(batch, result)
        for req in running:
            if req.finished():
                self.trace.finish_ms[int(req.rid)] = self.trace.now_ms


def worker(settings, model):
    """A model worker with real pools, whose model always gives the same token."""
    page, slots, context = (settings[key] for key in ("block_size", "max_seqs", "max_model_len"))
    tokens = settings["num_blocks"] * page
    kv = MHATokenToKVPool(
        tokens, page, torch.float16, 1, 1, 1, "cpu", False, enable_alt_stream=False
    )
    rows = ReqToTokenPool(slots, context + page + 4, "cpu", False)
    if page == 1:
        allocator = TokenToKVPoolAllocator(tokens, torch.float16, "cpu", kv, False)
    else:
        allocator = PagedTokenToKVPoolAllocator(tokens, page, torch.float16, "cpu", kv, False)
    sampling = SamplingParamsPool(len(rows.req_to_token), model.vocab_size, "cpu")
    limits = get_request_length_limits(context, tokens, dllm_block_size=0, num_reserved_tokens=0)
    runner = MagicMock(
        model_config=model,
        device="cpu",
        forward_stream=torch.cpu.Stream(),
        req_to_token_pool=rows,
        token_to_kv_pool=kv,
        token_to_kv_pool_allocator=allocator,
        attn_backend=object(),
        canary_manager=None,
        ngram_embedding_manager=MagicMock(prepare_for_forward=lambda batch, **_: batch),
        prefill_aware_swa=False,
        mtp_draft_device_pools=(),
        mtp_draft_mamba_pools=(),
    )
    most_prefill = runtime_context.get_schedule().max_prefill_tokens
    made = MagicMock(model_runner=runner, is_hybrid_swa=False, forward_batch_generation=forward)
    made.get_memory_pool.return_value = rows, allocator, sampling
    made.get_worker_info.return_value = (
        tokens,
        most_prefill,
        slots,
        None,
        *limits,
        0,
        "cpu",
        *[0] * 4,
    )
    return made


def forward(batch, **_):
    sampled = torch.full((len(batch.reqs),), 7)
    return GenerationBatchResult(LogitsProcessorOutput(None), next_token_ids=sampled)


def tokenized(number, request):
    sampling = SamplingParams(max_new_tokens=request[2], ignore_eos=True, temperature=0)
    sampling.normalize(None)
    return TokenizedGenerateReqInput(
        rid=str(number),
        input_ids=array("q", prompt_ids(number, request)),
        sampling_params=sampling,
        **dict.fromkeys(["input_text", "input_embeds", "mm_inputs", "token_type_ids"]),
        return_logprob=False,
        logprob_start_len=-1,
        top_logprobs_num=0,
        token_ids_logprob=None,
        stream=False,
    )


def serve(case):
    settings = case["settings"]
    args = ServerArgs(
        model_path=tiny_model(settings["max_model_len"]),
        device="cpu",
        attention_backend="torch_native",
        skip_tokenizer_init=True,
        mem_fraction_static=0.9,
        chunked_prefill_size=settings["token_budget"],
        max_running_requests=settings["max_seqs"],
        page_size=settings["block_size"],
        disable_radix_cache=not settings["prefix_caching"],
        disable_overlap_schedule=not settings["overlap"],
        enable_priority_scheduling="priorities" in case,
        schedule_low_priority_values_first="priorities" in case,
    )
    args.resolve_once()
    ranks = runtime_context.SpawnRanks(world_rank=0, dp_rank=None, gpu_id=0)
    runtime_context.publish(args, role="scheduler", ranks=ranks)
    alone = MagicMock(world_size=1, rank_in_group=0, is_first_rank=True, is_last_rank=True)
    names = ("world", "tp", "pp", "attn_tp", "attn_cp")
    with runtime_context.get_parallel().override(**{f"{name}_group": alone for name in names}):
        scheduler = Scheduler(case, args)
        scheduler.run_event_loop()
    return scheduler.trace


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    engine.bootstrap = MagicMock()
    torch.distributed.get_world_size = lambda *_, **__: 1
    torch.set_num_threads(1)
    main(serve)
