"""Which architectures the `config.json` reader understands, and which mechanisms it refuses."""

from collections.abc import Mapping
from typing import Any

from servesim.errors import InputError

QK_NORM_FAMILIES = {"qwen3", "qwen3_moe", "qwen3_next", "qwen3_5", "qwen3_5_moe"}
QK_NORM_FAMILIES |= {"qwen3_vl", "qwen3_vl_moe"}
FAMILIES = QK_NORM_FAMILIES | {
    *("llama", "llama4", "mistral", "ministral", "mixtral", "phi3", "granite", "mimo", "gemma"),
    *("qwen2", "qwen2_moe", "qwen2_5_vl", "gpt_oss", "minimax_m2", "nemotron_h", "glm4_moe"),
    *("deepseek_v2", "deepseek_v3", "deepseek_v32", "kimi_k2", "glm_moe_dsa", "glm4_moe_lite"),
}

UNMODELLED = {
    "block_configs": "layers that each have their own shape",
    "compress_ratios": "compressed attention",
    "cross_attention_layers": "cross-attention",
    "global_head_dim": "head sizes that differ by layer",
    "hc_mult": "hyper-connections",
    "index_topk_freq": "indexers shared between layers",
    "is_encoder_decoder": "an encoder",
    "linear_attn_config": "Kimi delta attention",
    "moe_latent_size": "latent experts",
    "num_kv_shared_layers": "a KV cache shared between layers",
    "sparse_attention_config": "block-sparse attention",
    "swa_num_key_value_heads": "head counts that differ by layer",
}


def family_of(config: Mapping[str, Any]) -> str:
    """The model type. An unknown one is refused: its code may do what its keys do not say."""
    for key, mechanism in UNMODELLED.items():
        if config.get(key):
            raise InputError(f"servesim does not model {mechanism} ({key}).")
    if 0 in config.get("attn_type_list", ()):
        raise InputError("servesim does not model lightning attention (attn_type_list).")
    family = str(config["model_type"]).removesuffix("_text")
    if family not in FAMILIES:
        raise InputError(
            f"servesim does not know the architecture '{family}'. "
            "If it is built from known blocks, describe it in a spec: see docs/models.md."
        )
    return family
