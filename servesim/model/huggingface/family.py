"""Finds a config's family in `families.yaml`, and reads its keys as that family's code does."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from servesim.errors import InputError
from servesim.model.huggingface.entries import Entries, Keys

FAMILIES = Entries("families.yaml", default_parent="_decoder")

_MECHANISMS = {
    "block_configs": "layers that each have their own shape",
    "compress_ratios": "compressed attention",
    "cross_attention_layers": "cross-attention",
    "global_head_dim": "head sizes that differ by layer",
    "hc_mult": "hyper-connections",
    "hybrid_override_pattern": "Mamba layers",
    "index_topk_freq": "indexers shared between layers",
    "is_encoder_decoder": "an encoder",
    "kv_lora_rank": "latent attention",
    "linear_attn_config": "Kimi delta attention",
    "moe_latent_size": "latent experts",
    "num_kv_shared_layers": "a KV cache shared between layers",
    "sparse_attention_config": "block-sparse attention",
    "swa_num_key_value_heads": "head counts that differ by layer",
    "use_cla": "a KV cache shared between layers",
}
"""In a family that does not read it, such a key is a sign of a publisher's own code."""
_TIED = "tie_word_embeddings"
_REMEDY = 'If it is built from known blocks, write a spec: see "Add a model" in docs/models.md.'


class Family(NamedTuple):
    keys: Keys
    """Of the language model."""
    modules: Mapping[str, str]
    tower: str | None


def read_family(whole: Mapping[str, Any]) -> Family:
    """An unknown model type is refused: its code may do what its keys do not say."""
    text = whole.get("text_config") or {}
    outer_name = _known(whole.get("model_type") or Keys(text)["model_type"])
    name = _known(text["model_type"]) if text.get("model_type") else outer_name
    entry, outer = FAMILIES.entry(name), FAMILIES.entry(outer_name)
    given = {**whole, **text}
    if text and _TIED in given:
        given[_TIED] = _is_tied(whole.get(_TIED), text.get(_TIED), outer.get("tied_by"))
    for key, mechanism in _MECHANISMS.items():
        if given.get(key) and key not in entry["keys"]:
            raise InputError(f"servesim does not model {mechanism} ({key}) in {name}. {_REMEDY}")
    keys = FAMILIES.keys(given, entry["keys"], entry.get("spelt")) | entry["always"]
    tower = outer.get("tower")
    if whole.get("vision_config") and not tower:
        raise InputError(f"servesim knows no vision tower of {outer_name}. {_REMEDY}")
    return Family(Keys({k: v for k, v in keys.items() if v is not None}), entry["modules"], tower)


def _known(model_type: object) -> str:
    name = str(model_type).removesuffix("_text")
    if name not in FAMILIES.names():
        raise InputError(f"servesim does not know the architecture '{name}'. {_REMEDY}")
    return name


def _is_tied(outer: bool | None, text: bool | None, tied_by: str | None) -> bool:
    default = text if outer is None else outer
    return bool(
        {None: default, "outer": outer, "text_config": text, "either": outer or text}[tied_by]
    )
