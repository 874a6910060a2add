"""Turns a Hugging Face `config.json` into the contents of a model spec."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import Any

from servesim.model.block import FOLLOWS
from servesim.model.huggingface.blocks import layer_blocks
from servesim.model.huggingface.checkpoint import HEAD, Scheme, read_checkpoint
from servesim.model.huggingface.entries import Fields
from servesim.model.huggingface.family import read_family
from servesim.model.huggingface.layers import read_layers
from servesim.model.huggingface.modules import part_schemes
from servesim.model.huggingface.rotary import read_rotary
from servesim.model.huggingface.towers import audio_parameters, read_vision
from servesim.ops import Quant


def spec_from_config(name: str, whole: Mapping[str, Any], quantization: Fields) -> Fields:
    """`quantization` comes from a file beside the config, and completes its own section."""
    keys, modules, tower = read_family(whole)
    layers, hidden = read_layers(keys), keys["hidden_size"]
    checkpoint = read_checkpoint(_quantization(whole, quantization))
    blocks = [
        (block, part_schemes(block, layer["index"], modules, checkpoint))
        for layer in layers
        for block in layer_blocks(layer)
    ]
    used = dict.fromkeys(scheme.quant for _, parts in blocks for scheme in parts.values())
    # The narrowest format names the checkpoint.
    quant = min(used, key=lambda quant: quant.weight_bytes, default=Quant.BF16)
    counts = Counter(json.dumps(block | _formats(parts, quant)) for block, parts in blocks)
    vision, audio = whole.get("vision_config"), whole.get("audio_config")
    return {
        "name": name,
        "layers": len(layers),
        "hidden": hidden,
        "vocabulary": keys["vocab_size"],
        **read_rotary(keys, layers),
        "tied": keys.get("tie_word_embeddings", False),
        "quant": quant,
        "kv": checkpoint.kv,
        "head_quant": checkpoint.scheme_of(HEAD).quant,
        "dynamic_scales": Quant.FP8 in used and checkpoint.dynamic_scales,
        "mtp": bool(keys.get("num_nextn_predict_layers")),
        "bf16_draft": [Quant.NVFP4, Quant.NVFP4_A16],
        "blocks": [json.loads(block) | {"count": count} for block, count in counts.items()],
        "vision": read_vision(tower, whole, hidden) if tower and vision else None,
        "audio_parameters": audio_parameters(audio, hidden) if audio else 0,
    }


def _quantization(whole: Mapping[str, Any], beside: Fields) -> Fields:
    merged = {**whole, **{k: v for k, v in (whole.get("text_config") or {}).items() if v}}
    stated = {
        key: v for key, v in (merged.get("quantization_config") or {}).items() if v is not None
    }
    if stated and "expert_dtype" in merged:
        stated.setdefault("expert_dtype", merged["expert_dtype"])
    return beside | stated


def _formats(parts: dict[str, Scheme], quant: Quant) -> Fields:
    """The fields of a block for the parts that differ from what the checkpoint's name implies."""
    others = {
        part: scheme.quant
        for part, scheme in parts.items()
        if scheme.quant != (parts[FOLLOWS[part]].quant if part in FOLLOWS else quant)
    }
    fields: Fields = {"formats": {quant: others}} if others else {}
    for scheme in parts.values():
        if scheme.scale_bytes not in (None, scheme.quant.weight_bytes - scheme.quant.bits / 8):
            fields.setdefault("scale_bytes", scheme.scale_bytes)
    return fields
