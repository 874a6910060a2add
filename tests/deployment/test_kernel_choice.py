"""Steps are costed with the kernels that the engine would run."""

import pytest

from servesim import Deployment, Server
from servesim.engine import Batch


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
