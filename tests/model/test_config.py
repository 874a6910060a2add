import huggingface_hub
import pytest
from huggingface_hub.errors import EntryNotFoundError

from servesim import InputError
from servesim.model.load import load_model
from servesim.model.shard import Shard

FULL, SLIDING, LINEAR = "full_attention", "sliding_attention", "linear_attention"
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


def test_a_config_and_its_folder_give_the_bundled_model(load, tmp_path):
    assert load().blocks == load_model("llama-3.1-8b").blocks
    assert load_model(str(tmp_path / "config.json")) == load()


@pytest.mark.parametrize("sample", SAMPLES)
def test_real_configs_give_the_bundled_models(shared, sample):
    name, quant, kv = SAMPLES[sample]
    read, bundled = load_model(f"{shared}/samples/configs/{sample}.json"), load_model(name)
    shard = Shard(read.hidden, read.quant)
    assert (read.quant, read.kv) == (quant, kv)
    assert [b.weight_bytes(shard) for b in read.blocks] == [
        b.weight_bytes(shard) for b in bundled.blocks
    ]
    assert [list(b.ops(8, shard)) for b in read.blocks] == [
        list(b.ops(8, shard)) for b in bundled.blocks
    ]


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
        ({"layer_types": ["full_attention"]}, "lists 1 of 32 layers"),
        ({"model_type": "llava", "text_config": {"model_type": "llama"}}, "architecture 'llava'"),
        ({"vision_config": {"hidden_size": 64}}, "no vision tower of llama"),
        ({"model_type": "mixtral", "num_local_experts": None}, "num_experts is missing"),
        ({"per_layer_config": {"3": {"skip": ["mlp"]}}}, "skipping"),
        ({"per_layer_config": {"first": {}}}, "wrong form"),
        ({"hidden_size": "4096"}, "hidden_size is '4096'"),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"num_hidden_layers": 10**9}, "from 1 to 1024"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(load, changes, message):
    with pytest.raises(InputError, match=message):
        load(**changes)


def test_an_unknown_architecture_is_told_how_to_write_a_spec(load):
    with pytest.raises(InputError, match='write a spec: see "Add a model"'):
        load(model_type="rwkv7")


def test_a_key_that_the_familys_code_ignores_changes_nothing(load):
    assert load(num_experts=8, num_experts_per_tok=2, attn_output_gate=True) == load()


@pytest.mark.parametrize(
    ("model_type", "publisher", "transformers"),
    [
        (
            "glm4_moe",
            {"first_k_dense_replace": 2},
            {"mlp_layer_types": ["dense"] * 2 + ["sparse"] * 2},
        ),
        ("gemma3_text", {"sliding_window_pattern": 2}, {"layer_types": [SLIDING, FULL] * 2}),
        ("exaone4", {"sliding_window_pattern": "LLLG"}, {"layer_types": [SLIDING] * 3 + [FULL]}),
        (
            "nemotron_h",
            {"hybrid_override_pattern": "ME*-"},
            {"layers_block_type": [LINEAR, "moe", FULL, "mlp"]},
        ),
        (
            "granitemoehybrid",
            {"layer_types": ["mamba", "attention"] * 2},
            {"layer_types": [LINEAR, FULL] * 2},
        ),
        ("lfm2", {"full_attn_idxs": [3]}, {"layer_types": ["conv"] * 3 + [FULL]}),
        (
            "glm_moe_dsa",
            {"index_topk_freq": 2},
            {"indexer_types": ["full", "full", "shared", "full"]},
        ),
        (
            "kimi_linear",
            {
                "linear_attn_config": {
                    "kda_layers": [1, 2, 4],
                    "full_attn_layers": [3],
                    "num_heads": 8,
                }
            },
            {"layer_types": [LINEAR, LINEAR, FULL, LINEAR], "linear_num_heads": 8},
        ),
        (
            "deepseek_v4",
            {"compress_ratios": [0, 4, 4, 128, 0]},
            {
                "layer_types": [
                    SLIDING,
                    *["compressed_sparse_attention"] * 2,
                    "heavily_compressed_attention",
                ]
            },
        ),
        (
            "gemma4_text",
            {"global_head_dim": 384, "num_global_key_value_heads": 2, "attention_k_eq_v": True},
            {
                "per_layer_config": {"03": {"head_dim": 384, "num_key_value_heads": 2}},
                "attention_k_eq_v": True,
            },
        ),
        (
            "mimo_v2_flash",
            {"hybrid_layer_pattern": [0, 1, 1, 0], "swa_num_key_value_heads": 16},
            {"layer_types": [FULL, SLIDING, SLIDING, FULL]},
        ),
        (
            "step3p7",
            {
                "moe_layers_enum": "1,2",
                "moe_num_experts": 16,
                "moe_top_k": 2,
                "attention_other_setting": {"num_attention_heads": 48},
                "layer_types": [FULL, SLIDING, FULL, FULL],
                "sliding_window": 512,
            },
            {
                "mlp_layer_types": ["dense", "sparse", "sparse", "dense"],
                "n_routed_experts": 16,
                "num_experts_per_tok": 2,
                "per_layer_config": {"1": {"num_attention_heads": 48}},
                "layer_types": [FULL, SLIDING, FULL, FULL],
                "sliding_window": 512,
            },
        ),
        (
            "minimax_m3",
            {
                "sparse_attention_config": {
                    "sparse_attention_freq": [0, 1, 1, 1],
                    "sparse_index_dim": 64,
                }
            },
            {"layer_types": [FULL] + ["indexed_attention"] * 3, "index_head_dim": 64},
        ),
    ],
)
def test_both_spellings_give_one_model(load, model_type, publisher, transformers):
    small = {"model_type": model_type, "num_hidden_layers": 4}
    assert load(**small, **publisher).blocks == load(**small, **transformers).blocks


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
