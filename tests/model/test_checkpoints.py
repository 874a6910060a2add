import json
from collections import Counter

import pytest

from servesim import InputError
from servesim.model.shard import Shard

INT4 = {"type": "int", "num_bits": 4, "group_size": 32}
INT8, FP8 = {"type": "int", "num_bits": 8}, {"type": "float", "num_bits": 8}
FP4 = {"type": "float", "num_bits": 4}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
LINEAR_WEIGHTS = 32 * 4096 * (6144 + 4096 + 3 * 14336)


def formats(model):
    """How many layers have each part in each format."""
    shard, counts = Shard(model.hidden, model.quant), Counter()
    for block in model.blocks:
        for part in block.parts:
            counts[f"{part} {block.format_of(part, shard)}"] += block.count
    return counts


def other_formats(model):
    return {key: count for key, count in formats(model).items() if not key.endswith(model.quant)}


def group(weights, inputs=None, targets=("Linear",)):
    return {"weights": weights, "input_activations": inputs, "targets": targets}


def compressed(*groups, **others):
    named = {f"group_{index}": each for index, each in enumerate(groups)}
    return {"quant_method": "compressed-tensors", "config_groups": named, **others}


@pytest.mark.parametrize(
    ("quantization", "quant", "bytes_per_weight"),
    [
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8_block", 1.000244),
        ({"quant_algo": "FP8"}, "fp8", 1),
        ({"quant_algo": "W8A16_FP8"}, "fp8_a16", 1),
        ({"quant_algo": "MXFP8"}, "mxfp8", 1.03125),
        ({"quant_algo": "W4A16_NVFP4"}, "nvfp4_a16", 0.5625),
        ({"quant_method": "awq", "bits": 4, "group_size": 128}, "int4", 0.5195),
        (GPTQ | {"group_size": -1}, "int4", 0.5),
        (GPTQ | {"bits": 8}, "int8_a16", 1 + 3 / 128),
        (compressed(group(INT4)), "int4", 0.5625),
        (compressed(group(INT4 | {"group_size": 128}, FP8)), "int4_fp8", 0.5 + 2 / 128),
        (compressed(group(INT8, INT8)), "int8", 1),
        (compressed(group(FP8)), "fp8_a16", 1),
        (compressed(group(FP4 | {"group_size": 16}, FP4)), "nvfp4", 0.5625),
        (compressed(group(FP4 | {"group_size": 16})), "nvfp4_a16", 0.5625),
        (compressed(group(FP4 | {"group_size": 32})), "mxfp4", 0.53125),
    ],
)
def test_the_checkpoint_gives_the_format_and_its_size(load, quantization, quant, bytes_per_weight):
    model = load(quantization_config=quantization)
    held = sum(b.count * b.weight_bytes(Shard(4096, model.quant)) for b in model.blocks)
    assert (model.quant, model.head_quant) == (quant, "bf16")
    assert held / LINEAR_WEIGHTS == pytest.approx(bytes_per_weight, abs=2e-4)


@pytest.mark.parametrize(
    ("quantization", "dynamic"),
    [
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, True),
        ({"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}, True),
        (compressed(group(FP8, FP8 | {"dynamic": True})), True),
        ({"quant_algo": "FP8"}, False),
    ],
)
def test_fp8_may_find_its_scales_as_it_runs(load, quantization, dynamic):
    assert load(quantization_config=quantization).dynamic_scales == dynamic


@pytest.mark.parametrize(
    ("quantization", "others"),
    [
        ({"quant_algo": "FP8", "ignore": ["lm_head", "gate", "mlp.gate"]}, {}),
        ({"quant_algo": "FP8", "ignore": ["self_attn"]}, {"qkv bf16": 32, "output bf16": 32}),
        (
            {"quant_algo": "FP8", "ignore": ["model.layers.1.*"]},
            {"qkv bf16": 1, "output bf16": 1, "mlp bf16": 1, "down bf16": 1},
        ),
        ({"quant_algo": "FP8", "ignore": ["model.layers.3.self_attn.o_proj"]}, {"output bf16": 1}),
        (compressed(group(INT4), ignore=[r"re:.*layers\.[0-3]\.mlp.down.*"]), {"down bf16": 4}),
        # An expression matches from the start of a name.
        (compressed(group(INT4), ignore=["re:self_attn"]), {}),
        (compressed(group(INT4, targets=["re:.*mlp.*"])), {"qkv bf16": 32, "output bf16": 32}),
        (
            compressed(group(INT4, targets=["re:(?!.*self_attn).*proj"])),
            {"qkv bf16": 32, "output bf16": 32},
        ),
        # Names beat classes, whatever the order of the groups, and `ignore` beats both.
        (
            compressed(
                group(INT4),
                group(FP8, FP8, ["re:.*o_proj"]),
                ignore=["model.layers.0.self_attn.o_proj"],
            ),
            {"output fp8": 31, "output bf16": 1},
        ),
        (GPTQ | {"dynamic": {"-:.*self_attn.*": {}}}, {"qkv bf16": 32, "output bf16": 32}),
        # The first match decides.
        (
            GPTQ | {"dynamic": {r"+:.*\.1\..*o_proj": {"bits": 8}, "-:.*o_proj": {}}},
            {"output int8_a16": 1, "output bf16": 31},
        ),
        (GPTQ | {"dynamic": {".*down_proj": {"bits": 8}}}, {"down int8_a16": 32}),
        (
            GPTQ
            | {
                "modules_in_block_to_quantize": [
                    ["mlp.gate_proj", "mlp.up_proj"],
                    ["mlp.down_proj"],
                ]
            },
            {"qkv bf16": 32, "output bf16": 32},
        ),
    ],
)
def test_each_module_gets_its_own_format(load, quantization, others):
    assert other_formats(load(quantization_config=quantization)) == others


@pytest.mark.parametrize("root", ["model.language_model", "language_model.model"])
def test_an_expression_may_name_the_wrapper_of_the_layers(load, root):
    quantization = compressed(group(INT4), ignore=[rf"re:{root}\.layers\.\d+\.mlp"])
    assert other_formats(load(quantization_config=quantization)) == {
        "mlp bf16": 32,
        "down bf16": 32,
    }


def test_mixed_precision_leaves_what_it_does_not_list(load):
    modules = {f"model.layers.{n}.mlp": {"quant_algo": "NVFP4"} for n in range(32)}
    modules["model.layers.0.self_attn.o_proj"] = {"quant_algo": "FP8"}
    modules["lm_head"] = {"quant_algo": "W4A16_NVFP4"}
    mixed = {"quant_algo": "MIXED_PRECISION", "quantized_layers": modules}
    model = load(quantization_config=mixed)
    assert other_formats(model) == {"qkv bf16": 32, "output fp8": 1, "output bf16": 31}
    assert model.head.weights(Shard(4096, model.quant))[0].quant == "nvfp4_a16"
    from_fp8 = load(quantization_config=mixed | {"quant_method": "fp8"})
    assert other_formats(from_fp8) == {"qkv fp8": 32, "output fp8": 32}


def test_fp8_may_have_fp4_experts(load):
    fp8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    beside = load(model_type="mixtral", quantization_config=fp8, expert_dtype="fp4")
    assert beside == load(model_type="mixtral", quantization_config=fp8 | {"expert_dtype": "fp4"})
    assert (beside.quant, other_formats(beside)) == (
        "mxfp4",
        {"qkv fp8_block": 32, "output fp8_block": 32},
    )


def test_mxfp4_leaves_the_matrices_around_latent_experts_in_bf16(load):
    mxfp4 = compressed(group({"type": "float", "num_bits": 4, "group_size": 32}))
    sizes = {"num_experts": 8, "num_experts_per_tok": 2, "routed_expert_hidden_size": 1024}
    model = load(model_type="kimi_linear", quantization_config=mxfp4, **sizes)
    assert other_formats(model) == {"latent bf16": 31}


def test_modelopts_file_completes_the_config(load, tmp_path):
    quantization = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": quantization}))
    assert (load().quant, load().kv) == ("nvfp4", "fp8")
    assert load(quantization_config={"quant_algo": "FP8"}).quant == "fp8"


@pytest.mark.parametrize(
    ("quantization", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "quantisation bitsandbytes"),
        (GPTQ | {"bits": 3}, "gptq at 3 bits"),
        (compressed(group(INT4, INT8)), "4-bit int weights with 8-bit inputs"),
        (compressed(group(INT4), ignore=["re:.*k_proj"]), "k_proj is bf16.*must agree"),
        (GPTQ | {"dynamic": {"-:(": {}}}, "not a valid pattern"),
    ],
)
def test_what_no_engine_would_load_as_we_read_it_is_refused(load, quantization, message):
    with pytest.raises(InputError, match=message):
        load(quantization_config=quantization)
