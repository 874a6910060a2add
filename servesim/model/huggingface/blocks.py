"""The blocks of one layer, from the keys as that layer sees them."""

from collections.abc import Iterator
from math import ceil

from servesim.errors import InputError
from servesim.model.huggingface.entries import Fields, Keys
from servesim.model.huggingface.layers import CHUNKED, FULL, INDEXED, LINEAR, SLIDING

_PICKED, _POOLED = "compressed_sparse_attention", "heavily_compressed_attention"


def layer_blocks(layer: Keys) -> Iterator[Fields]:
    """Without their counts and formats."""
    feed_forward = layer.get("feed_forward")
    for _ in range(layer.get("sublayers", 1)):
        yield from _attention(layer)
        if feed_forward == "mlp" or (feed_forward and layer.get("mlp_beside_experts")):
            yield {"type": "mlp", "width": _dense_width(layer), "gated": layer["gated_mlp"]}
    if feed_forward == "moe":
        yield from _experts(layer)
    yield from _residual(layer)


def _attention(layer: Keys) -> Iterator[Fields]:
    kind = layer["attention"]
    if kind is None:
        return
    if "o_groups" in layer and kind in (SLIDING, _PICKED, _POOLED):
        yield _compressed(layer)
    elif "kv_lora_rank" in layer and kind in (FULL, INDEXED):
        yield from _latent(layer)
    elif "index_block_size" in layer and kind == INDEXED:
        yield _block_sparse(layer)
    elif "recurrent" in layer and kind in (LINEAR, "hybrid"):
        yield _recurrent(layer)
        if kind == "hybrid":
            yield _grouped(layer)
    elif "conv_L_cache" in layer and kind == "conv":
        yield {"type": "short_conv", "conv": layer["conv_L_cache"]}
    elif kind in (FULL, SLIDING, CHUNKED) and "o_groups" not in layer:
        yield _grouped(layer)
    else:
        raise InputError(f"servesim does not model layers of type '{kind}' in this family.")


def head_dim(layer: Keys) -> int:
    return int(layer.get("head_dim") or layer["hidden_size"] // layer["num_attention_heads"])


def _heads(layer: Keys) -> Fields:
    heads = layer["num_attention_heads"]
    kv_heads = layer.get("num_key_value_heads", heads)
    return {"heads": heads, "kv_heads": kv_heads, "head_dim": head_dim(layer)}


def _grouped(layer: Keys) -> Fields:
    kind, gating = layer["attention"], layer.get("gating")
    head_gate = gating in (True, "per-head")
    return {
        "type": "gqa",
        **_heads(layer),
        "value_dim": layer.get("v_head_dim"),
        "window": layer["sliding_window"] if kind == SLIDING else 0,
        "chunk": layer["attention_chunk_size"] if kind == CHUNKED else 0,
        "qk_norm": "per_head" if layer.get("use_qk_norm") else layer["qk_norm"],
        "output_gate": layer.get("attn_output_gate", gating is not None and not head_gate),
        "head_gate": head_gate,
        "keys_are_values": kind == FULL and layer.get("attention_k_eq_v", False),
        "shares_kv": _shares_kv(layer),
    }


def _shares_kv(layer: Keys) -> bool:
    sharing = layer.get("num_kv_shared_layers")
    return bool(sharing and layer["index"] >= layer["num_hidden_layers"] - sharing)


def _block_sparse(layer: Keys) -> Fields:
    return {
        "type": "block_sparse",
        **_heads(layer),
        "index_heads": layer["index_n_heads"],
        "index_dim": layer["index_head_dim"],
        "top_k": layer["index_topk_blocks"] * layer["index_block_size"],
    }


def _latent(layer: Keys) -> Iterator[Fields]:
    is_sparse = "index_topk" in layer
    yield {
        "type": "mla",
        "heads": layer["num_attention_heads"],
        "q_rank": layer.get("q_lora_rank", 0),
        "kv_rank": layer["kv_lora_rank"],
        "nope_dim": layer["qk_nope_head_dim"],
        "rope_dim": layer["qk_rope_head_dim"],
        "value_dim": layer["v_head_dim"],
        "top_k": layer["index_topk"] if is_sparse else 0,
        "output_gate": layer.get("mla_use_output_gate", False),
    }
    if is_sparse and _has_own_indexer(layer):
        yield {
            "type": "indexer",
            "heads": layer["index_n_heads"],
            "head_dim": layer["index_head_dim"],
            "q_rank": layer["q_lora_rank"],
            "pool": layer.get("index_kpool", 1),
        }


def _has_own_indexer(layer: Keys) -> bool:
    index = layer["index"]
    if listed := layer.get("indexer_types") or layer.get("index_topk_pattern"):
        return listed[index] in ("full", "F")
    past_offset = max(index - layer.get("index_skip_topk_offset", 0) + 1, 0)
    return bool(past_offset % max(layer.get("index_topk_freq", 1), 1) == 0)


def _compressed(layer: Keys) -> Fields:
    kind, index = layer["attention"], layer["index"]
    if "compress_ratios" in layer and "layer_types" not in layer:
        ratio = layer["compress_ratios"][index]
    else:
        ratio = 0 if kind == SLIDING else layer["compress_rates"][kind]
    picks = kind == _PICKED and index in layer.get("index_source_layer_ids", [index])
    return {
        "type": "compressed",
        "heads": layer["num_attention_heads"],
        "head_dim": layer["head_dim"],
        "rope_dim": layer["qk_rope_head_dim"],
        "q_rank": layer["q_lora_rank"],
        "output_groups": layer["o_groups"],
        "output_rank": layer["o_lora_rank"],
        "window": layer["sliding_window"],
        "ratio": ratio,
        "top_k": layer["index_topk"] if kind == _PICKED else 0,
        "index_heads": layer["index_n_heads"] if picks else 0,
        "index_dim": layer["index_head_dim"],
        "overlap": kind == _PICKED and layer["overlapping_groups"],
        "shares_kv": ratio > 0 and index not in layer.get("kv_source_layer_ids", [index]),
    }


def _recurrent(layer: Keys) -> Fields:
    match rule := layer["recurrent"]:
        case "gated_delta":
            heads = layer["linear_num_value_heads"], layer["linear_num_key_heads"]
            dims = layer["linear_key_head_dim"], layer["linear_value_head_dim"]
        case "kimi_delta":
            heads = layer["linear_num_heads"], layer["linear_num_heads"]
            dims = layer["linear_head_dim"], layer["linear_head_dim"]
        case _:
            heads = layer["mamba_n_heads"], layer["mamba_n_groups"]
            inner = layer.get("mamba_d_ssm") or int(layer["mamba_expand"] * layer["hidden_size"])
            size = layer.get("mamba_d_head", "auto")
            dims = layer["mamba_d_state"], inner // heads[0] if size == "auto" else size
    return {
        "type": rule,
        **dict(zip(("heads", "key_heads", "key_dim", "value_dim"), heads + dims, strict=True)),
        "conv": layer["mamba_d_conv" if rule == "mamba2" else "linear_conv_kernel_dim"],
        "low_rank_gate": rule == "kimi_delta" and not layer.get("use_full_rank_gate"),
    }


def _dense_width(layer: Keys) -> int:
    width: int = layer.get("dense_intermediate_size") or layer["intermediate_size"]
    if layer.get("block_auto_adjust_ff_dim"):
        width = int(2 * width / 3)
        if "block_ffn_dim_multiplier" in layer:
            multiple = layer["block_multiple_of"]
            width = ceil(int(layer["block_ffn_dim_multiplier"] * width) / multiple) * multiple
    return 2 * width if layer.get("use_double_wide_mlp") and _shares_kv(layer) else width


def _experts(layer: Keys) -> Iterator[Fields]:
    width = layer.get("moe_intermediate_size") or layer["intermediate_size"]
    yield {
        "type": "moe",
        "experts": layer["num_experts"],
        "top_k": layer["num_experts_per_tok"],
        "width": width,
        "gated": layer["gated_mlp"],
        "latent": layer.get("moe_latent_size", 0),
        "zero_experts": layer.get("zero_expert_num", 0),
    }
    if shared := layer.get("shared_intermediate_size") or width * layer.get(
        "num_shared_experts", 0
    ):
        yield {"type": "shared_expert", "width": shared, "gated": layer["gated_mlp"]}


def _residual(layer: Keys) -> Iterator[Fields]:
    hidden = layer["hidden_size"]
    if streams := layer.get("hc_mult"):
        yield from [{"type": "hyper_connection", "streams": streams}] * 2
    if every := layer.get("attn_res_block_size"):
        saved = ceil(layer["num_hidden_layers"] / every)
        yield from [{"type": "residual_mix", "streams": 1 + (saved + 1) // 2}] * 2
    if width := layer.get("hidden_size_per_layer_input"):
        # One product gives the gate, and this layer's part of the projected first embedding.
        shape = {"width": width, "outputs": hidden, "gate": 2 * width}
        yield {"type": "layer_input", "vocabulary": layer["vocab_size_per_layer_input"], **shape}
    if layer["index"] in layer.get("engram_layer_ids", ()):
        rows = (layer["engram_max_ngram_size"] - 1) * layer["engram_n_heads"]
        shape = {
            "width": rows * layer["engram_head_dim"],
            "outputs": (layer["hc_mult"] + 1) * hidden,
        }
        yield {"type": "layer_input", "vocabulary": 0, **shape}
