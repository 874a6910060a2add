"""How the newer blocks get their times: from modules' tables, and along a long prompt."""

import pytest

from servesim import Server, Traffic, ops, simulate
from servesim.cost.curves import SkimmingCurve
from servesim.hardware.gpu import load_gpu
from servesim.kernels.importers.files import import_timings
from servesim.kernels.library import Library
from servesim.kernels.table import read_table
from servesim.model.block import AttentionWindow
from servesim.ops import Quant

HEADER = (
    "framework,version,device,op_name,kernel_source,model,architecture,mla_dtype,kv_cache_dtype,"
    "gemm_type,num_heads,batch_size,isl,tp_size,step,latency"
)


def test_an_imported_module_loses_its_projections(tmp_path):
    row = "vLLM,0.24.0,NVIDIA H200,msa_generation_module,a,{},b,bfloat16,fp8,bfloat16,64,8,1,1,{},1"
    rows = [("MiniMaxAI/MiniMax-M3", 4095), ("MiniMaxAI/MiniMax-M3", 3000), ("other/model", 4095)]
    (path := tmp_path / "msa.csv").write_text("\n".join([HEADER, *(row.format(*r) for r in rows)]))
    (imported,) = import_timings([path], tmp_path / "tables")
    assert (imported.rows, imported.kept) == (3, 1)
    (kept,) = read_table(next(tmp_path.glob("tables/h200/*.parquet"))).rows.itertuples()
    assert (kept.batch, kept.length, kept.heads, kept.kv_heads) == (8, 4096, 64, 4)
    # Reading 111 million bf16 weights takes an H200 at least 46 µs.
    assert 46e-6 < 1e-3 - kept.seconds < 80e-6


@pytest.mark.parametrize("chunk", [512, 4096, 65536])
def test_the_chunks_of_a_skimmed_prompt_add_up_to_the_whole(chunk):
    def calls(batch, length):
        return [batch * (5000 * length + length * length)]

    curve = SkimmingCurve(AttentionWindow(), calls, sum)
    chunked = sum(curve.ps([(chunk, past)]) for past in range(0, 65536, chunk))
    assert chunked == pytest.approx(*calls(1, 65536), rel=0.01)


def test_a_measured_fp8_expert_layer_is_not_replaced_by_an_estimate():
    nemotron_super = ops.Moe(32, 1024, 672, 512, 22, 1, Quant.FP8, ops.Routing.POWER_LAW, 2)
    assert Library(load_gpu("b200"), "vllm")(nemotron_super).source == "measured"


@pytest.mark.parametrize("gpu", ["h200", "b200"])
@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("deepseek-v4-pro", {"tp": 8}),
        ("deepseek-v4.1-flash", {"tp": 8}),
        ("kimi-k3", {"tp": 8, "pp": 2}),
        ("glm-5.3", {"tp": 8, "quant": "fp8_block"}),
        ("glm-5.3-flash", {"tp": 8}),
        ("minimax-m3", {"tp": 8}),
        ("gemma-4-31b", {}),
        ("nemotron-3-ultra-550b-a55b", {"tp": 8, "quant": "fp8"}),
        ("granite-4.0-h-small", {}),
    ],
)
def test_under_a_quarter_of_a_flagships_kernel_time_is_estimated(model, options, gpu):
    traffic = Traffic(input_len="1024", output_len="256", concurrency=32, num_requests=32)
    run = simulate(Server(model=model, gpu=gpu, **options), traffic)
    assert run.breakdown.by_source["estimated"] < 0.25
