from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servesim import InputError, ops
from servesim.cost.stage import Stage
from servesim.model.expert_parallel import DEEPEP, ExpertParallel
from servesim.model.load import bundled_models, load_model
from servesim.model.shard import Shard
from servesim.ops import Kind, Quant

# Text parameters as Transformers counts them, active billions, and bf16 KV bytes per token.
PUBLISHED = {
    "llama-3.1-8b": (8_030_261_248, 8.030, 131_072),
    "llama-3.1-70b": (70_553_706_496, 70.554, 327_680),
    "llama-3.3-70b": (70_553_706_496, 70.554, 327_680),
    "llama-3.1-405b": (405_853_388_800, 405.853, 516_096),
    "qwen3-0.6b": (596_049_920, 0.596, 114_688),
    "qwen3-32b": (32_762_123_264, 32.762, 262_144),
    "qwen3-30b-a3b": (30_532_122_624, 3.353, 98_304),
    "qwen3-235b-a22b": (235_093_634_560, 22.191, 192_512),
    "mixtral-8x7b": (46_702_792_704, 12.880, 131_072),
    "llama-4-maverick": (400_711_848_960, 17.185, 196_608),
    "gpt-oss-120b": (116_829_156_672, 5.712, 73_728),
    "minimax-m2.5": (228_689_764_864, 11.031, 253_952),
    "deepseek-r1": (671_026_419_200, 37.552, 70_272),
    "deepseek-v3.2": (671_877_944_064, 38.404, 70_272 + 8_052),
    "glm-5": (743_911_218_432, 41.785, 89_856 + 10_296),
    "kimi-k2.5": (1_026_408_232_448, 32.862, 70_272),
    "qwen3.5-397b-a17b": (396_346_350_336, 17.349, 30_720),
    "nemotron-h-56b": (56_324_350_464, 56.324, 40_960),
}


def step_ops(name, quant=Quant.BF16, tokens=64, **layout):
    model = load_model(name)
    stage = Stage(model, Shard(model.hidden, quant, **layout))
    return [*stage.token_calls(tokens), *stage.expert_calls(tokens)]


@pytest.mark.parametrize("name", PUBLISHED)
def test_sizes_match_the_published_models(name):
    parameters, active_billions, kv_bytes = PUBLISHED[name]
    model = load_model(name)
    assert model.text_parameters == pytest.approx(parameters, rel=1e-3)
    assert model.active_parameters == pytest.approx(active_billions * 1e9, rel=1e-3)
    assert model.kv_bytes_per_token == kv_bytes


@pytest.mark.parametrize(
    ("name", "kv", "kv_bytes"),
    [
        ("deepseek-v4-flash", Quant.FP8, 3_850),
        ("deepseek-v4-pro", Quant.FP8, 5_511),
        ("deepseek-v4.1-flash", Quant.FP8, (3 / 2 + 1) * (584 + 132)),
        ("glm-5.2", Quant.BF16, 89_856 + 2_772),
        ("glm-5.3-flash", Quant.BF16, 11 * (2 * 512 + 132 / 4)),
        ("kimi-k3", Quant.BF16, 24 * 2 * 576),
        ("minimax-m3", Quant.BF16, 122_880 + 57 * 256),
        ("gemma-4-26b-a4b", Quant.BF16, 20_480),
        ("mimo-v2-flash", Quant.BF16, 9 * 4 * 320 * 2),
    ],
)
def test_what_each_further_token_of_a_long_context_takes(name, kv, kv_bytes):
    model = load_model(name)
    shard, kept = Shard(model.hidden, Quant.BF16, kv), (b for b in model.blocks if not b.kv_window)
    assert sum(b.count * b.kv_bytes(shard) for b in kept) == pytest.approx(kv_bytes, abs=0.5)


def test_windows_take_a_fixed_size_for_each_request():
    gemma, shard = load_model("gemma-4-26b-a4b"), Shard(2816, Quant.BF16)
    assert sum(b.count * b.kv_window * b.kv_bytes(shard) for b in gemma.blocks) == 200 * 2**20
    window_only = load_model("deepseek-v4-flash").blocks[0]
    assert window_only.state_bytes(Shard(4096, Quant.BF16, Quant.FP8, tp=8)) == 128 * 584


@pytest.mark.parametrize(
    ("name", "billions"), [("gemma-3-27b", 0.42), ("llama-4-maverick", 0.87), ("qwen3-8b", 0)]
)
def test_a_vision_tower_counts_among_the_weights(name, billions):
    model = load_model(name)
    stage = Stage(model, Shard(model.hidden, Quant.BF16))
    assert stage.weight_bytes == 2 * model.parameters
    assert (model.parameters - model.text_parameters) / 1e9 == pytest.approx(billions, abs=0.005)


@pytest.mark.parametrize("name", bundled_models())
def test_stages_together_hold_the_whole_model(name):
    model = load_model(name)
    shard = Shard(model.hidden, model.quant)
    copy = model.head.weight_bytes(shard) if model.tied else 0
    held = sum(Stage(model, shard, index=index, stages=3).weight_bytes for index in range(3))
    assert held - copy == pytest.approx(Stage(model, shard).weight_bytes)


def test_a_pipeline_sends_every_stream_of_the_residual():
    model = load_model("deepseek-v4-flash")
    *_, send = Stage(model, Shard(model.hidden, model.quant), stages=2).token_calls(10)
    assert send.op == ops.Send(10 * 4 * 4096 * 2, 2)


@pytest.mark.parametrize(
    ("name", "state_bytes"),
    [("qwen3.5-397b-a17b", 192_061_440), ("nemotron-h-56b", 912_605_184), ("kimi-k3", 449_372_160)],
)
def test_hybrids_hold_a_fixed_state(name, state_bytes):
    model = load_model(name)
    shard = Shard(model.hidden, Quant.BF16)
    assert sum(block.count * block.state_bytes(shard) for block in model.blocks) == state_bytes


def test_no_two_specs_claim_one_hub_id():
    ids = [hub_id.lower() for model in bundled_models().values() for hub_id in model.hub_ids]
    assert len(set(ids)) == len(ids) >= len(bundled_models())
    assert load_model("qwen3-8b").hub_ids == ("Qwen/Qwen3-8B",)


def test_a_spec_is_named_after_its_file():
    assert all(name == model.name for name, model in bundled_models().items())


@given(st.sampled_from(["llama-3.1-70b", "mixtral-8x7b"]), st.sampled_from([2, 4, 8]), st.data())
def test_ranks_together_do_the_arithmetic_of_one(name, tp, data):
    def flops(**layout):
        return sum(call.op.flops * call.times for call in step_ops(name, **layout))

    ep = data.draw(st.sampled_from([1, tp])) if name == "mixtral-8x7b" else 1
    assert flops(tp=tp, ep=ep) * tp == pytest.approx(flops(), rel=1e-3)


@pytest.mark.parametrize(("tp", "bytes_per_layer"), [(1, 2048), (4, 512), (8, 512)])
def test_kv_heads_split_down_to_one_and_are_then_copied(tp, bytes_per_layer):
    attention = load_model("qwen3-235b-a22b").blocks[0]
    assert attention.kv_bytes(Shard(4096, Quant.BF16, tp=tp)) == bytes_per_layer


def test_every_rank_holds_the_whole_latent_cache():
    attention = load_model("deepseek-r1").blocks[0]
    assert attention.kv_bytes(Shard(7168, Quant.BF16, kv=Quant.FP8, tp=8)) == 576


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        ({}, {}),
        ({"tp": 8, "ep": 8}, {"all_reduce": 2 * 61 + 1}),
        ({"attention_dp": 8, "ep": 8}, {"all_gather": 58, "reduce_scatter": 58}),
        ({"attention_dp": 32, "ep": 32, "experts": ExpertParallel(DEEPEP)}, {"deepep_normal": 116}),
    ],
)
def test_collectives_follow_the_layout(layout, expected):
    counts = Counter()
    for call in step_ops("deepseek-r1", **layout):
        if call.op.kind is Kind.COLLECTIVE:
            counts[call.op.table] += call.times
    assert counts == expected


@pytest.mark.parametrize("name", sorted(PUBLISHED))
@pytest.mark.parametrize("quant", [Quant.BF16, Quant.FP8, Quant.FP8_BLOCK, Quant.NVFP4, Quant.INT4])
def test_each_quantised_gemm_has_one_quantise_op(name, quant):
    listed = [call.op for call in step_ops(name, quant)]
    inputs = [
        (op.k, op.quant) for op in listed if type(op) is ops.Gemm and op.quant.quantizes_input
    ]
    assert [(op.width, op.quant) for op in listed if isinstance(op, ops.Quantize)] == inputs
    assert quant.quantizes_input or not inputs


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{type: mlp, count: 2, widht: 8}", "Did you mean width"),
        ("{type: mlp, count: 2, width: 8, formats: {fp8: {qkv: bf16}}}", "the parts are mlp"),
        ("{type: moe, count: 2, width: 8, experts: 2, top_k: 3}", "top_k cannot exceed"),
        ("{type: mlp, count: 99999, width: 8}", "less than or equal to 2048"),
        ("{type: conv, count: 2}", "conv"),
    ],
)
def test_a_bad_spec_names_its_fault(tmp_path, text, message):
    spec = tmp_path / "model.yaml"
    spec.write_text(
        f"{{name: m, layers: 2, hidden: 8, vocabulary: 9, context: 9, blocks: [{text}]}}"
    )
    with pytest.raises(InputError, match=message):
        load_model(str(spec))
