import json

import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError

from servesim import InputError
from servesim.model.load import load_model
from servesim.model.shard import Shard

LLAMA = {
    "model_type": "llama",
    "num_hidden_layers": 32,
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
    "max_position_embeddings": 131072,
}
SAMPLES = {
    "MiniMaxAI--MiniMax-M2.5": ("minimax-m2.5", "fp8_block", "bf16"),
    "Qwen--Qwen3-0.6B": ("qwen3-0.6b", "bf16", "bf16"),
    "Qwen--Qwen3-235B-A22B-FP8": ("qwen3-235b-a22b", "fp8_block", "bf16"),
    "Qwen--Qwen3-30B-A3B": ("qwen3-30b-a3b", "bf16", "bf16"),
    "Qwen--Qwen3-32B-FP8-Static-PerTensor": ("qwen3-32b", "fp8", "fp8"),
    "deepseek-ai--DeepSeek-R1": ("deepseek-r1", "fp8_block", "bf16"),
    "meta-llama--Llama-4-Maverick-17B-128E-Instruct": ("llama-4-maverick", "bf16", "bf16"),
    "meta-llama--Meta-Llama-3.1-405B": ("llama-3.1-405b", "bf16", "bf16"),
    "meta-llama--Meta-Llama-3.1-70B": ("llama-3.1-70b", "bf16", "bf16"),
    "meta-llama--Meta-Llama-3.1-8B": ("llama-3.1-8b", "bf16", "bf16"),
    "mistralai--Mixtral-8x7B-v0.1": ("mixtral-8x7b", "bf16", "bf16"),
    "nvidia--DeepSeek-V3.2-NVFP4": ("deepseek-v3.2", "nvfp4", "fp8"),
    "nvidia--Nemotron-H-56B-Base-8K": ("nemotron-h-56b", "bf16", "bf16"),
    "nvidia--Qwen3.5-397B-A17B-NVFP4": ("qwen3.5-397b-a17b", "nvfp4", "fp8"),
    "openai--gpt-oss-120b": ("gpt-oss-120b", "mxfp4", "bf16"),
}


@pytest.fixture
def load(tmp_path):
    def load(**changes):
        (tmp_path / "config.json").write_text(json.dumps(LLAMA | changes))
        return load_model(str(tmp_path))

    return load


def formats(model):
    """How many layers have each part in each format."""
    shard, counts = Shard(model.hidden, model.quant), {}
    for block in model.blocks:
        for part in block.parts:
            key = f"{part} {block.format_of(part, shard)}"
            counts[key] = counts.get(key, 0) + block.count
    return counts


def compressed(weights, inputs=None):
    group = {"weights": weights, "input_activations": inputs}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


def test_a_config_and_its_folder_give_the_bundled_model(load, tmp_path):
    assert load().blocks == load_model("llama-3.1-8b").blocks
    assert load_model(str(tmp_path / "config.json")) == load()


@pytest.mark.parametrize("sample", SAMPLES)
def test_real_configs_give_the_bundled_models(shared, sample):
    name, quant, kv = SAMPLES[sample]
    read, bundled = load_model(f"{shared}/samples/configs/{sample}.json"), load_model(name)
    shard = Shard(read.hidden, read.quant)
    assert (read.quant, read.kv) == (quant, kv)
    assert list(read.weights(shard)) == list(bundled.weights(shard))
    assert [list(b.ops(8, shard)) for b in read.blocks] == [
        list(b.ops(8, shard)) for b in bundled.blocks
    ]


@pytest.mark.parametrize(
    ("quantization", "quant", "dynamic"),
    [
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "fp8", True),
        ({"quant_method": "fp8", "weight_block_size": [128, 128]}, "fp8_block", False),
        ({"quant_algo": "FP8"}, "fp8", False),
        ({"quant_method": "awq", "bits": 4}, "int4", False),
        (compressed({"type": "int", "num_bits": 4}), "int4", False),
        (
            compressed({"type": "float", "num_bits": 8}, {"num_bits": 8, "dynamic": True}),
            "fp8",
            True,
        ),
        (
            compressed({"type": "float", "num_bits": 4, "group_size": 16}, {"num_bits": 4}),
            "nvfp4",
            False,
        ),
    ],
)
def test_the_checkpoint_gives_the_format(load, quantization, quant, dynamic):
    model = load(quantization_config=quantization)
    assert (model.quant, model.dynamic_scales) == (quant, dynamic)


@pytest.mark.parametrize(
    ("ignored", "in_bf16"),
    [
        (["lm_head", "gate", "mlp.gate"], {}),
        (["self_attn"], {"qkv bf16": 32, "output bf16": 32}),
        (["model.layers.1.*"], {"qkv bf16": 1, "output bf16": 1, "mlp bf16": 1}),
        (["model.layers.3.self_attn.o_proj"], {"output bf16": 1}),
        (["re:.*layers\\.[0-3]\\.mlp.*"], {"mlp bf16": 4}),
    ],
)
def test_excluded_modules_stay_in_bf16(load, ignored, in_bf16):
    counts = formats(load(quantization_config={"quant_algo": "FP8", "ignore": ignored}))
    assert {key: count for key, count in counts.items() if "bf16" in key} == in_bf16


def test_mixed_precision_gives_each_module_its_format(load):
    modules = {f"model.layers.{n}.mlp": {"quant_algo": "NVFP4"} for n in range(32)}
    modules["model.layers.0.self_attn.o_proj"] = {"quant_algo": "FP8"}
    model = load(quantization_config={"quant_algo": "MIXED_PRECISION", "quantized_layers": modules})
    assert formats(model) == {"qkv bf16": 32, "output fp8": 1, "output bf16": 31, "mlp nvfp4": 32}


def test_modelopt_file_beside_the_config_is_read(load, tmp_path):
    quantization = {"quant_algo": "NVFP4", "kv_cache_quant_algo": "FP8"}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps({"quantization": quantization}))
    assert (load().quant, load().kv) == ("nvfp4", "fp8")


@pytest.mark.parametrize(
    ("changes", "window"),
    [
        ({"sliding_window": 4096}, 4096),
        ({"sliding_window": None}, 0),
        ({"sliding_window": 4096, "use_sliding_window": False}, 0),
    ],
)
def test_a_window_counts_only_when_it_is_on(load, changes, window):
    assert load(**changes).blocks[0].window == window


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "rwkv7"}, "architecture 'rwkv7'"),
        ({"num_kv_shared_layers": 4}, "KV cache shared between layers"),
        ({"layer_types": ["hyena"] * 32}, "layers of type 'hyena'"),
        ({"layer_types": ["full_attention"]}, "wrong form"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "quantisation bitsandbytes"),
        ({"quantization_config": {"quant_method": "gptq", "bits": 8}}, "gptq at 8 bits"),
        ({"quantization_config": compressed({"type": "int", "num_bits": 8})}, "8-bit int"),
        ({"hidden_size": "4096"}, "hidden_size is '4096'"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(**changes)


def test_a_hub_id_is_downloaded(load, tmp_path, monkeypatch):
    def download(repository, name):
        if repository != "org/model":
            raise OSError
        if name != "config.json":
            raise EntryNotFoundError(name)
        return tmp_path / name

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert load().blocks == load_model("org/model").blocks
    with pytest.raises(InputError, match="hub did not give"):
        load_model("org/other")
