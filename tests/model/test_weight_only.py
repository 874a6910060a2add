import pytest

from servesim import InputError, Server, ops
from servesim.cost.memory import plan_memory
from servesim.cost.stage import stages_of
from servesim.deployment.spec import resolve


def pool(**options):
    (spec,) = resolve(Server(model="qwen3-30b-a3b", **options)).pools
    spec.check()
    return spec


@pytest.mark.parametrize(
    ("gpu", "quant", "served"),
    [
        ("a100", "fp8", "fp8_a16"),
        ("a100", "fp8_block", "fp8_a16"),
        ("a100", "int8", "int8"),
        ("h100", "fp8", "fp8"),
        ("h100", "nvfp4", "nvfp4_a16"),
        ("h100", "mxfp8", "mxfp8_a16"),
        ("mi355x", "nvfp4", "nvfp4_a16"),
        ("b200", "mxfp8", "mxfp8"),
        ("b200", "nvfp4_a16", "nvfp4_a16"),
    ],
)
def test_a_gpu_without_the_arithmetic_serves_the_weights_alone(gpu, quant, served):
    def weights(spec):
        return plan_memory(stages_of(spec), spec).weights

    spec = pool(gpu=gpu, quant=quant)
    (stage,) = stages_of(spec)
    listed = [call.op for call in (*stage.token_calls(8), *stage.expert_calls(8))]
    assert {op.quant for op in listed if isinstance(op, ops.Gemm | ops.Moe)} == {"bf16", served}
    assert any(isinstance(op, ops.Quantize) for op in listed) == (not served.endswith("a16"))
    assert weights(spec) == pytest.approx(weights(pool(gpu="b200", quant=quant)), rel=1e-3)
    assert any("multiplied in bf16" in note for note in spec.notes) == (served != quant)


def test_int4_that_was_not_released_has_the_groups_of_awq():
    (spec,) = resolve(Server(model="llama-3.3-70b", gpu="rtx-4090", tp=2, quant="int4")).pools
    in_layers, in_ends = 68_451_041_280, 2 * 128_256 * 8192
    expected = in_layers * (4 + 20 / 128) / 8 + 2 * in_ends
    assert 2 * stages_of(spec)[0].weight_bytes == pytest.approx(expected, rel=1e-3)


def test_a_framework_without_that_fallback_refuses():
    with pytest.raises(InputError, match="a100 has no fp8 arithmetic"):
        pool(gpu="a100", quant="fp8", engine="trtllm")
