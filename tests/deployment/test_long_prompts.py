from itertools import pairwise

import pytest

from servesim.deployment.deployment import Deployment
from servesim.deployment.launch import launch_script
from servesim.deployment.spec import resolve
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.library import Library
from servesim.ops import PrefillAttention, Quant
from servesim.options.server import Server
from servesim.options.step import Step
from servesim.results.explanation import explain

R1 = {"model": "deepseek-r1", "gpu": "b200", "tp": 8}


def ms_of(result, kind):
    return result.ops.query("kind == @kind")["ms"].sum()


def test_h20_attention_runs_near_its_peak():
    op, gpu = PrefillAttention(1, 32768, Quant.BF16, 16, 1, 128, 128), load_gpu("h20")
    assert 0.85 < op.flops / Library(gpu)(op).seconds / gpu.peak_flops("bf16") < 141 / 148


def test_dynamic_chunks_shrink_to_no_less_than_a_quarter():
    server = Server(**R1, engine="sglang", pp=4, dynamic_chunking=True)
    pool = Deployment(server).pools[0]
    scheduler = pool.spec.make_scheduler(pool.settings())
    chunks = [scheduler._chunk_after(done) for done in (0, 16384, 65536, 2**24)]
    assert all(later < earlier for earlier, later in pairwise(chunks))
    assert (chunks[0], chunks[-1]) == pytest.approx((16384, 4096), abs=64)


def test_decode_context_parallelism_shares_out_the_cache_and_its_reading():
    step = Step(decodes=8, context_len=65536)
    plain, split = (explain(Server(**R1, dcp=dcp), step) for dcp in (None, 8))
    assert split.kv_capacity_tokens == pytest.approx(8 * plain.kv_capacity_tokens, rel=1e-3)
    assert ms_of(split, "attention") < ms_of(plain, "attention") / 2
    assert ms_of(split, "collective") > ms_of(plain, "collective")


def test_prefill_context_parallelism_does_the_same_attention_with_fewer_all_reduces():
    step = Step(prompt_len=16384)
    plain, split = (explain(Server(**R1, ep=8, pcp=pcp), step) for pcp in (None, 8))
    assert ms_of(split, "attention") == pytest.approx(ms_of(plain, "attention"), rel=0.25)
    assert ms_of(split, "collective") < ms_of(plain, "collective")
    assert split.memory.weights > plain.memory.weights


def test_prefill_context_parallelism_shares_out_the_indexer_that_tp_repeats():
    server = R1 | {"model": "deepseek-v3.2", "engine": "sglang"}
    step = Step(prompt_len=131072, cached_len=122880)
    plain, split = (explain(Server(**server, pcp=pcp), step).step_ms for pcp in (None, 8))
    assert split < plain / 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dcp": 3}, "unless it divides --tp"),
        ({"dcp": 4, "model": "qwen3-235b-a22b"}, "4 KV heads"),
        ({"dcp": 2, "model": "gpt-oss-120b"}, "windowed or sparse"),
        ({"dcp": 2, "engine": "trtllm"}, "does not apply to trtllm"),
        ({"pcp": 2, "model": "qwen3-235b-a22b"}, "without latent attention"),
        ({"pcp": 4, "ep": 8, "engine": "sglang"}, "unless it equals --tp"),
        ({"pcp": 16, "tp": 16, "model": "glm-5", "engine": "sglang"}, "over 8 GPUs"),
        ({"pcp": 2, "dcp": 2}, "not modelled in one pool"),
        ({"dynamic_chunking": True, "engine": "sglang"}, "in a pipeline"),
        ({"dynamic_chunking": True, "pp": 2}, "--engine sglang"),
    ],
)
def test_what_cannot_apply_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        Deployment(Server(**R1 | options))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"pcp": 4}, "--tensor-parallel-size 2 --prefill-context-parallel-size 4"),
        ({"dcp": 8}, "--tensor-parallel-size 8 --decode-context-parallel-size 8"),
        ({"engine": "sglang", "pcp": 8, "ep": 8}, "--attn-cp-size 8 --enable-prefill-cp"),
        ({"engine": "sglang", "pp": 2, "dynamic_chunking": True}, "--enable-dynamic-chunking"),
    ],
)
def test_the_launch_script_has_the_engines_flags(options, words):
    script = launch_script(resolve(Server(**R1 | options)))
    assert words in " ".join(script.replace("\\\n", "").split())


def test_the_bundle_has_the_published_attention_timings():
    timing = Library(load_gpu("gb300"))(PrefillAttention(1, 131072, Quant.FP8, 128, 128, 192, 128))
    assert (timing.kernel, timing.seconds) == ("published", pytest.approx(0.205, rel=0.01))
