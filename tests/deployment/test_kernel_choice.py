"""Steps are costed with the kernels that the engine would run."""

from dataclasses import replace

import pytest

from servesim import Deployment, Server
from servesim.engine import Batch
from servesim.hardware.gpu import load_gpu
from servesim.kernels.library import Library
from servesim.kernels.roofline import ideal_s
from servesim.ops import CompressedDecode, CompressedPrefill, Gemm, Quant


def step_s(decodes, context=1000, chunks=(), **options):
    pool = Deployment(Server(**options)).pools[-1]
    spans = [decodes * min(context, span.tokens) for span in pool.cost.spans]
    batch = Batch(decodes, decodes * context, spans, [0] * len(spans), [*chunks])
    return pool.cost.seconds([batch])


@pytest.mark.parametrize("decodes", [1, 16, 128])
def test_experts_with_one_scale_are_no_slower_than_with_block_scales(decodes):
    server = {"model": "llama-4-maverick", "gpu": "h100", "tp": 8, "ep": 8}
    fp8, block = (step_s(decodes, quant=quant, **server) for quant in ("fp8", "fp8_block"))
    assert fp8 < 1.05 * block


def test_sglang_serves_mxfp4_experts_about_as_fast_as_vllm():
    server = {"model": "gpt-oss-120b", "gpu": "h200", "tp": 2}
    assert step_s(64, engine="sglang", **server) < 1.3 * step_s(64, engine="vllm", **server)


@pytest.mark.parametrize(("gpu", "slows"), [("a100", True), ("h100", False)])
def test_a_prefill_slows_the_decodes_beside_it_only_on_flash_attention_2(gpu, slows):
    server = {"model": "qwen3-30b-a3b", "gpu": gpu, "tp": 2}
    alone, mixed = (step_s(64, 16_000, chunks, **server) for chunks in ((), [(16, 0)]))
    assert (mixed > 1.5 * alone) == slows


def test_the_api_server_limits_a_small_models_steps_unless_it_streams_less_often():
    server = {"model": "qwen3-0.6b", "gpu": "b200"}
    each, seldom = (step_s(1000, 50, stream_interval=n, **server) for n in (1, 20))
    assert seldom < each
    assert 1000 / each < 30_000


def test_eight_l40s_do_not_inherit_one_hosts_collapse_of_all_reduce():
    server = {"model": "llama-3.3-70b", "tp": 8, "chunks": [(4096, 0)]}
    assert step_s(0, gpu="l40s", **server) < 2.5 * step_s(0, gpu="rtx-pro-6000", **server)


def test_one_request_decodes_faster_on_h200_than_on_rtx_pro_6000():
    h200, rtx = (step_s(1, model="gpt-oss-120b", gpu=gpu) for gpu in ("h200", "rtx-pro-6000"))
    assert h200 < rtx


def test_both_racks_reduce_across_trays_alike():
    server = {"model": "deepseek-r1", "engine": "trtllm", "tp": 8}
    assert step_s(1, gpu="gb200", **server) < 1.1 * step_s(1, gpu="gb300", **server)


def test_latent_attention_on_a100_splits_a_long_context():
    server = {"model": "deepseek-r1", "quant": "int4", "gpu": "a100", "tp": 8}
    assert step_s(1, 16_000, **server) < 1.5 * step_s(1, 100, **server)


def test_a_borrowed_kernels_fixed_time_does_not_follow_bandwidth():
    small, large = Gemm(1, 256, 256, Quant.BF16), Gemm(1, 16384, 16384, Quant.BF16)
    own, borrowed = (Library(load_gpu(name)) for name in ("h100", "h100-pcie"))
    assert borrowed(small).seconds < 1.05 * own(small).seconds
    assert borrowed(large).seconds > 1.5 * own(large).seconds


def test_overlap_hides_a_prefills_launches_behind_the_decodes_last_step():
    server = {"model": "llama-3.3-70b", "gpu": "b200", "tp": 8, "engine_version": "0.19.0"}
    alone, beside_a_decode = (step_s(n, chunks=[(600, 0)], **server) for n in (0, 1))
    assert beside_a_decode < 0.9 * alone


def test_an_eager_decode_makes_none_of_a_recurrent_prefills_further_calls():
    server = Server(model="granite-4.0-h-small", gpu="h200", graph_max_batch=0)
    few, many = (replace(Deployment(server).constants, recurrent_launches=n) for n in (0, 60))
    for batch, differs in ((Batch(1, 100), False), (Batch(chunks=[(16, 0)]), True)):
        few_s, many_s = (Deployment(server, c).pools[-1].cost.seconds([batch]) for c in (few, many))
        assert (many_s > few_s) == differs


@pytest.mark.parametrize("name", ["rtx-pro-6000", "a100", "l40s", "rtx-5090", "mi300x"])
def test_no_gpu_takes_a_slow_fallback_for_compressed_attention(name):
    gpu = load_gpu(name)
    prefill = CompressedPrefill(1, 4096, Quant.FP8, 8, 512, 512, 4, 128, 8192)
    for op in (prefill, CompressedDecode(64, 640, Quant.FP8, 8, 512, 512)):
        assert Library(gpu, "sglang")(op).seconds < 30 * ideal_s(op, gpu)
