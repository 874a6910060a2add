"""Reads a `vision_config` as its entry in `towers.yaml` says, and counts an `audio_config`."""

from collections.abc import Mapping
from math import isqrt, prod
from typing import Any

from servesim.model.huggingface.entries import Entries, Fields, Keys

_TOWERS = Entries("towers.yaml")
_AUDIO_DEFAULTS = {"hidden_size": 1024, "num_hidden_layers": 12, "output_proj_dims": 1536}
_CONFORMER_SQUARES = 24
"""A layer of Gemma 4's audio encoder, in square matrices: two MLPs, attention and a convolution."""


def read_vision(name: str, whole: Mapping[str, Any], text_hidden: int) -> Fields:
    entry = _TOWERS.entry(name)
    keys = _TOWERS.keys(whole["vision_config"], entry["keys"])
    keys |= _TOWERS.keys(whole, entry.get("outer", {}))
    side, heads = keys.get("image_size", 0) // keys["patch_size"], keys["num_attention_heads"]
    merge = _merge(keys, side)
    keys |= {"text": text_hidden, "group": merge**2, "grid": side**2}
    # Qwen3-VL also feeds the outputs of some inner layers to the model, each by its own projector.
    projector = entry["projector"] * (1 + len(keys.get("deepstack_visual_indexes", ())))
    return {
        "layers": keys["num_hidden_layers"],
        "hidden": keys["hidden_size"],
        "heads": heads,
        "head_dim": keys.get("head_dim")
        or keys.get("qkv_hidden_size", keys["hidden_size"]) // heads,
        "kv_heads": keys.get("num_key_value_heads"),
        "width": keys.get("intermediate_size"),
        "patch": keys["patch_size"],
        "frames": keys.get("temporal_patch_size", 1),
        "merge": merge,
        "windowed_layers": _windowed_layers(keys),
        "projector": [
            dict(zip(("inputs", "outputs", "rows"), _sized(matrix, keys), strict=False))
            for matrix in projector
        ],
        "other_parameters": sum(_sized(entry.get("other", []), keys)),
    } | dict(_sized(entry["spec"], keys))


def audio_parameters(audio: Mapping[str, Any], text_hidden: int) -> int:
    hidden, layers, outputs = (audio.get(key, value) for key, value in _AUDIO_DEFAULTS.items())
    return int((_CONFORMER_SQUARES * layers + 1) * hidden**2 + outputs * (hidden + text_hidden))


def _merge(keys: Keys, patches_across: int) -> int:
    if "mm_tokens_per_image" in keys:
        return max(1, patches_across // isqrt(keys["mm_tokens_per_image"]))
    if "pixel_shuffle_ratio" in keys:
        return round(1 / float(keys["pixel_shuffle_ratio"]))
    merge = keys["spatial_merge_size"]
    return int(merge[0] if isinstance(merge, list) else merge)


def _windowed_layers(keys: Keys) -> int:
    layers = range(keys["num_hidden_layers"])
    if "layer_types" in keys:
        return int(keys["layer_types"][: len(layers)].count("window_attention"))
    if "fullatt_block_indexes" in keys:
        return len(layers) - sum(index in layers for index in set(keys["fullatt_block_indexes"]))
    if interval := keys.get("full_attention_interval"):  # The last layer is always full.
        return int(len(layers) - 1 - (len(layers) - 1) // interval)
    return 0


def _sized(value: Any, keys: Keys) -> Any:
    """`value` with each product of names and numbers worked out."""
    if isinstance(value, dict):
        return {name: _sized(item, keys) for name, item in value.items()}
    if isinstance(value, list):
        return [_sized(item, keys) for item in value]
    if not isinstance(value, str):
        return value
    factors = value.split(" * ")
    return int(prod(int(name) if name.isdigit() else float(keys[name]) for name in factors))
