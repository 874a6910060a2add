"""Weight-only kernels gain on bf16 at small batches, and lose at large ones."""

from dataclasses import replace
from functools import cache

import pytest

from servesim import Server, Step, Traffic, explain, simulate
from servesim.frameworks import FRAMEWORKS
from servesim.hardware.gpu import Tflops, bundled_gpus, load_gpu
from servesim.kernels.library import Library
from servesim.kernels.timing import Source
from servesim.ops import Gemm, Moe, Quant, Routing

A10 = load_gpu("a10g").model_copy(
    update={"name": "a10", "tflops": Tflops(bf16=125), "best_gemm_tflops": None}
)
GPUS = {name: gpu for name, gpu in bundled_gpus().items() if not gpu.is_cpu} | {"a10": A10}
WEIGHT_ONLY = [q for q in Quant if not q.quantizes_input and q not in (Quant.BF16, Quant.MXFP4)]
KIMI_EXPERTS = Moe(1, 7168, 256, 384, 8, 1, Quant.INT4, Routing.POWER_LAW)


@cache
def library(gpu, engine="vllm"):
    return Library(GPUS[gpu], engine, only_marlin=FRAMEWORKS[engine].widens_with_marlin)


def speed_up(op, gpu, engine="vllm"):
    time = library(gpu, engine)
    return time(replace(op, quant=Quant.BF16)).seconds / time(op).seconds


@pytest.mark.parametrize(("tokens", "published"), [(16, 3.87), (32, 3.8), (64, 3.1), (128, 1.55)])
def test_int4_follows_marlins_own_figures_on_a10(tokens, published):
    """Its groups of 128 are 8% fewer bytes than ours of 32."""
    op = Gemm(tokens, 73728, 18432, Quant.INT4)
    assert speed_up(op, "a10") == pytest.approx(published, rel=0.15)


@pytest.mark.parametrize(("quant", "published"), [(Quant.INT4, 2.15), (Quant.INT8_A16, 1.5)])
@pytest.mark.parametrize("tokens", [1, 4])
def test_a_few_tokens_gain_what_marlin_does_on_h100(tokens, quant, published):
    op = Gemm(tokens, 8192, 8192, quant)
    assert speed_up(op, "h100", "sglang") == pytest.approx(published, rel=0.1)


@pytest.mark.parametrize(("tokens", "published"), [(1, 2.32), (16, 2.18), (64, 1.16), (256, 0.94)])
def test_tensorrt_llm_has_its_own_rows_on_a100(tokens, published):
    op = Gemm(tokens, 8192, 8192, Quant.INT4)
    assert speed_up(op, "a100", "trtllm") == pytest.approx(published, rel=0.02)
    assert library("a100", "trtllm")(op).source == Source.MEASURED
    assert library("a100")(op).source == Source.ESTIMATED


@pytest.mark.parametrize("gpu", ["a100", "l40s", "h100", "h20", "b200", "rtx-5090", "mi300x"])
@pytest.mark.parametrize("quant", WEIGHT_ONLY)
def test_a_dense_layer_gains_in_decode_and_loses_in_prefill(gpu, quant):
    for n, k in ((28672, 8192), (8192, 28672), (51200, 5120)):
        gains = [speed_up(Gemm(m, n, k, quant), gpu) for m in (1, 1024, 3000, 8192)]
        assert 1.15 < gains[0] < 1.15 * 2 / quant.weight_bytes
        assert max(gains[1:]) < 0.95


@pytest.mark.parametrize("gpu", ["h100", "h200", "b200", "mi300x"])
@pytest.mark.parametrize("quant", WEIGHT_ONLY)
def test_experts_gain_in_decode_and_lose_in_prefill(gpu, quant):
    experts = replace(KIMI_EXPERTS, quant=quant)
    assert speed_up(experts.at(64), gpu) > 1 > speed_up(experts.at(16384), gpu)
    assert speed_up(experts.at(64), gpu) <= speed_up(KIMI_EXPERTS.at(64), gpu)


def test_vllm_keeps_its_own_expert_kernel_where_sglang_has_a_faster_one():
    vllm, sglang = (library("b200", engine)(KIMI_EXPERTS.at(8192)) for engine in ("vllm", "sglang"))
    assert "marlin" in vllm.kernel
    assert vllm.source == Source.MEASURED
    assert vllm.seconds > 2 * sglang.seconds


def test_mxfp4_is_weight_only_where_the_gpu_lacks_fp4():
    dense, experts = Gemm(8192, 8192, 8192, Quant.MXFP4), replace(KIMI_EXPERTS, quant=Quant.MXFP4)
    assert max(speed_up(dense, gpu) for gpu in ("a100", "h100", "mi300x")) < 1
    assert min(speed_up(dense, gpu) for gpu in ("b200", "mi355x")) > 1.5
    assert "marlin" in library("rtx-4090")(experts.at(8192)).kernel


@pytest.mark.parametrize("engine", ["vllm", "sglang", "trtllm"])
@pytest.mark.parametrize("model", ["llama-3.3-70b", "qwen3-30b-a3b"])
def test_int4_does_not_outrank_nvfp4_on_b200(model, engine):
    """One client's steps may wait for the host in either format, so there the kernels count."""

    def kernels_us(quant, step):
        ops = explain(Server(model=model, gpu="b200", engine=engine, quant=quant), step).ops
        return (ops["calls"] * ops["call_us"]).sum()

    def throughput(quant, clients):
        traffic = Traffic(input_len="1024", output_len="128", concurrency=clients, num_requests=64)
        server = Server(model=model, gpu="b200", engine=engine, quant=quant)
        return simulate(server, traffic).metrics["output_throughput"]

    assert kernels_us("int4", Step(decodes=1)) > kernels_us("nvfp4", Step(decodes=1))
    assert kernels_us("int4", Step(prompt_len=2048)) > kernels_us("bf16", Step(prompt_len=2048))
    for clients in (4, 64):
        assert throughput("int4", clients) < throughput("nvfp4", clients)
