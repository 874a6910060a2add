"""Configs of seeded, unreleased sizes, built by Transformers for each architecture."""

import random

import torch
import transformers

DENSE = """llama mistral ministral3 qwen2 qwen3 phi phi3 granite gemma gemma2 gemma3_text cohere2
olmo3 seed_oss smollm3 exaone4 glm4 apertus starcoder2"""
EXPERTS = """mixtral qwen2_moe qwen3_moe qwen3_next granitemoe exaone_moe glm4_moe glm4_moe_lite
deepseek_v2 deepseek_v3 deepseek_v32 gpt_oss minimax_m2 ernie4_5_moe hunyuan_v1_moe hy_v3 afmoe"""
TOWERS = """gemma3 llama4 mistral3 qwen2_5_vl qwen3_vl qwen3_vl_moe qwen3_5 qwen3_5_moe glm4v_moe
kimi_k25 muse_glimmer gemma4 step3p7 minimax_m3_vl glm5_next"""
OTHERS = """granitemoehybrid falcon_h1 lfm2 lfm2_moe nemotron_h longcat_flash mimo_v2_flash
glm_moe_dsa kimi_linear deepseek_v4"""
ARCHITECTURES = f"{DENSE} {EXPERTS} {TOWERS} {OTHERS}".split()

# Each key that a class has gets one of these values.
CHOICES = {
    "hidden_size": [768, 1536],
    "num_attention_heads": [8, 16],
    "num_key_value_heads": [2, 4],
    "head_dim": [64, 96],
    "vocab_size": [4000, 6000],
    "vocab_size_per_layer_input": [3000],
    **dict.fromkeys(["num_hidden_layers", "num_layers", "depth"], (6, 7, 9)),
    **dict.fromkeys(["intermediate_size", "ffn_hidden_size"], (1280, 2304)),
    **dict.fromkeys(["intermediate_size_mlp", "dense_intermediate_size"], (1792, 3328)),
    **dict.fromkeys(["moe_intermediate_size", "expert_ffn_hidden_size"], (384, 640)),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], (8, 16)),
    **dict.fromkeys(["num_experts_per_tok", "moe_k", "moe_topk", "top_k_experts"], (2, 3)),
    **dict.fromkeys(["n_shared_experts", "num_shared_experts", "moe_num_shared_experts"], (1, 2)),
    **dict.fromkeys(["shared_expert_intermediate_size", "shared_intermediate_size"], (512, 896)),
    **dict.fromkeys(["moe_shared_expert_intermediate_size", "share_expert_dim"], (512, 896)),
    **dict.fromkeys(["first_k_dense_replace", "num_dense_layers"], (0, 1, 2)),
    **dict.fromkeys(["decoder_sparse_step", "interleave_moe_layer_step"], (1, 2)),
    **dict.fromkeys(["moe_layer_interval", "moe_layer_start_index"], (1, 2)),
    "moe_num_experts": [8, 16],
    "moe_layer_end_index": [-1, 4],
    "moe_latent_size": [None, 256],
    "zero_expert_num": [4, 8],
    "q_lora_rank": [256, 384],
    "kv_lora_rank": [128, 256],
    "qk_nope_head_dim": [64, 96],
    "v_head_dim": [48, 64],
    "o_groups": [2, 4],
    "o_lora_rank": [128, 256],
    "hc_mult": [2, 4],
    "index_n_heads": [2, 4],
    "index_head_dim": [64, 128],
    "index_kpool": [4, 8],
    "linear_num_key_heads": [2, 4],
    **dict.fromkeys(["linear_num_value_heads", "linear_num_heads"], (8, 12)),
    **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim", "linear_head_dim"], (64, 96)),
    **dict.fromkeys(["mamba_n_heads", "mamba_num_heads"], (16, 32)),
    **dict.fromkeys(["mamba_d_state", "ssm_state_size"], (64, 128)),
    **dict.fromkeys(["mamba_n_groups", "n_groups"], (1, 4)),
    "mamba_d_ssm": [None, 1024],
    "conv_L_cache": [3, 4],
    "hidden_size_per_layer_input": [0, 128],
    "num_kv_shared_layers": [0, 2],
    "num_sliding_attention_heads": [16, 24],
    "num_heads": [8, 16],
    "patch_size": [14, 16],
    "spatial_merge_size": [2, 3],
    **dict.fromkeys(["out_hidden_size", "projector_hidden_size"], (1024, 1280)),
    **dict.fromkeys(["projector_input_dim", "projector_output_dim"], (1024, 1280)),
    **dict.fromkeys(["vision_output_dim", "projection_intermediate_size"], (1024, 2048)),
    **dict.fromkeys(
        [
            "tie_word_embeddings",
            "attention_bias",
            "block_auto_adjust_ff_dim",
            "attention_k_eq_v",
            "enable_moe_block",
            "use_double_wide_mlp",
            "vision_use_head",
            "use_qk_norm",
        ],
        (True, False),
    ),
}
# The kinds of layer, for classes whose default has only one of them.
KINDS = {
    "granitemoehybrid": ["linear_attention", "full_attention"],
    "lfm2": ["conv", "full_attention"],
    "lfm2_moe": ["conv", "full_attention"],
    "minimax_m3_vl_text": ["indexed_attention", "full_attention"],
    "step3p5": ["sliding_attention", "full_attention"],
    "gemma4_text": ["sliding_attention", "full_attention"],
    "nemotron_h": ["linear_attention", "moe", "full_attention", "mlp"],
}


def seeded_config(model_type, seed):
    draw = random.Random(f"{model_type} {seed}")
    default = transformers.AutoConfig.for_model(model_type)
    parts = {name: getattr(default, name) for name in default.sub_configs}
    if model_type == "gemma4":
        parts["vision_config"] = transformers.Gemma4VisionConfig()
        parts["audio_config"] = transformers.Gemma4AudioConfig() if seed % 2 else None
    nested = {name: _sizes(part, draw) for name, part in parts.items() if part}
    sizes = _sizes(default, draw) | nested
    return type(default).from_dict(sizes)


def _sizes(default, draw):
    fields = type(default).__dataclass_fields__
    sizes = {key: draw.choice(values) for key, values in CHOICES.items() if key in fields}
    sizes |= {key: 1 for key in fields if key.endswith("_token_id") and "vocab_size" in sizes}
    if "kv_lora_rank" in sizes:
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
        sizes.pop("head_dim", None)
    if kinds := KINDS.get(default.model_type):
        layers = sizes.get("num_hidden_layers", 8)
        listed = kinds + draw.choices(kinds, k=layers - len(kinds) - 1) + ["full_attention"]
        sizes["layers_block_type" if "layers_block_type" in fields else "layer_types"] = listed
    if default.model_type == "step3p5":
        sizes["sliding_window"] = 512
    if default.model_type == "glm_moe_dsa":
        sizes["index_topk_freq"] = draw.choice([1, 3])
    return sizes | {"model_type": default.model_type}


def count_parameters(config):
    """As Transformers builds them. Tied weights count once."""
    auto = transformers.AutoModelForCausalLM
    if "vision_config" in config.sub_configs:
        auto = transformers.AutoModelForImageTextToText
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in auto.from_config(config).parameters())
