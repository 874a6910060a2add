"""Reads the context limit, the rotary scaling, and the rotary tables as vLLM builds them."""

from collections.abc import Mapping, Sequence
from typing import Any

from servesim.model.huggingface.blocks import head_dim
from servesim.model.huggingface.entries import Fields, Keys
from servesim.model.huggingface.layers import LINEAR, SLIDING

_MULTIMODAL_POSITIONS = 4
"""A table for M-RoPE is this many times the context, since video frames skip positions."""


def read_rotary(keys: Keys, layers: Sequence[Keys]) -> Fields:
    """The fields `context`, `rope_scaling` and `rotary` of a spec."""
    context = keys.get("model_max_length") or keys["max_position_embeddings"]
    attending = [layer for layer in layers if layer["attention"] not in (None, LINEAR, "conv")]
    ropes = [(_rope_of(layer), layer) for layer in attending if keys["rotary"]]
    scalings = [_scaling(rope, keys) for rope, _ in ropes if _type(rope) != "default"]
    # Layers share a table if all of its parameters are equal.
    tables = {str((rope, table)): table for rope, layer in ropes if (table := _table(rope, layer))}
    return {
        "context": context,
        "rope_scaling": max(scalings, key=lambda scaling: scaling["factor"], default=None),
        "rotary": list(tables.values()),
    }


def _rope_of(layer: Keys) -> Mapping[str, Any]:
    stated, kind = layer.get("rope_parameters") or {}, layer["attention"]
    for name in (kind, "main" if kind == SLIDING else "compress"):
        if isinstance(stated.get(name), dict):
            return dict(stated[name])
    # Where windowed layers have a base of their own, the scaling is not for them.
    if kind == SLIDING and ("swa_rope_theta" in layer or "compress_rope_theta" in layer):
        return {"windowed": True}
    return {**stated, **layer.get("rope_scaling", {})}


def _type(rope: Mapping[str, Any]) -> str:
    name = str(rope.get("rope_type") or rope.get("type") or "default")
    return {"su": "longrope", "deepseek_yarn": "yarn", "mrope": "default"}.get(name, name)


def _scaling(rope: Mapping[str, Any], keys: Keys) -> Fields:
    original = "original_max_position_embeddings"
    return {
        "type": _type(rope),
        "factor": rope.get("factor") or 1,
        "original_context": rope.get(original) or keys.get(original),
        "in_context": keys.get("scaling_in_context", False),
    }


def _table(rope: Mapping[str, Any], layer: Keys) -> Fields | None:
    positions = layer.get("max_position_embeddings") or layer["model_max_length"]
    scaling = _scaling(rope, layer)
    match scaling["type"]:
        case "linear" | "dynamic":
            positions *= scaling["factor"]
        case "yarn":
            positions = (scaling["original_context"] or positions) * scaling["factor"]
        case "longrope":
            positions += scaling["original_context"] or 0
    if "mrope_section" in rope:
        positions *= _MULTIMODAL_POSITIONS
    share = rope.get("partial_rotary_factor") or layer.get("partial_rotary_factor", 1)
    if scaling["type"] == "proportional":  # Values that do not rotate are stored too.
        share = 1
    width = layer.get("qk_rope_head_dim", layer.get("rotary_dim") or int(head_dim(layer) * share))
    table = {"positions": int(positions), "width": width}
    return table | {"value_bytes": layer.get("rotary_bytes", 2)} if width else None
