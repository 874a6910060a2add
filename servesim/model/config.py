"""Turns a Hugging Face `config.json` into the contents of a model spec."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from servesim.errors import InputError
from servesim.model.block import MAX_LAYERS
from servesim.model.checkpoint import Checkpoint
from servesim.model.families import QK_NORM_FAMILIES, family_of
from servesim.ops import Quant

Fields = dict[str, Any]

_PATTERN = {"M": "mamba", "*": "attention", "-": "mlp", "E": "moe"}
_EXPERT_COUNT = ("n_routed_experts", "num_local_experts", "num_experts")
_COUNT_KEYS = ("_size", "_dim", "_heads", "_layers", "_experts", "_rank", "_embeddings", "_tok")
_FEED_FORWARDS = ("mlp", "block_sparse_moe", "feed_forward", "mixer")
_OUTPUT = ["self_attn.o_proj", "mixer.o_proj"]
_RECURRENT = {
    "qkv": ["linear_attn.in_proj_qkv", "linear_attn.in_proj_qkvz", "mixer.in_proj"],
    "output": ["linear_attn.out_proj", "mixer.out_proj"],
}
# For each part of each block, what checkpoints call one of its matrices.
_MODULES = {
    "gqa": {"qkv": ["self_attn.q_proj", "mixer.q_proj"], "output": _OUTPUT},
    "mla": {"qkv": ["self_attn.kv_b_proj"], "output": _OUTPUT},
    "indexer": {"qkv": ["self_attn.indexer.wq_b"]},
    "gated_delta": _RECURRENT,
    "mamba2": _RECURRENT,
    "mlp": {"mlp": [f"{parent}.down_proj" for parent in _FEED_FORWARDS]},
    "moe": {"experts": [f"{parent}.experts.0.down_proj" for parent in _FEED_FORWARDS]},
    "shared_expert": {
        "mlp": [f"{p}.shared_expert{s}.down_proj" for p in _FEED_FORWARDS for s in ("", "s")]
    },
}


def spec_from_config(name: str, whole: Mapping[str, Any], quantization: Fields) -> Fields:
    """`quantization` comes from a file beside the config, whose own section it completes."""
    merged = {**whole, **(whole.get("text_config") or {})}
    config = _Config({key: value for key, value in merged.items() if value is not None})
    checkpoint = Checkpoint(config.get("quantization_config", {}) | quantization)
    layers = len(config.get("layers_block_type", ())) or config["num_hidden_layers"]
    if not 0 < layers <= MAX_LAYERS:
        raise InputError(f"num_hidden_layers is {layers}; it must be from 1 to {MAX_LAYERS}.")
    counts = Counter(
        json.dumps(block | _formats(block, layer, checkpoint))
        for layer in range(layers)
        for block in config.blocks(layer)
    )
    return {
        "name": name,
        "layers": layers,
        "hidden": config["hidden_size"],
        "vocabulary": config["vocab_size"],
        "context": config["max_position_embeddings"],
        "tied": config.get("tie_word_embeddings", config.family == "gemma"),
        "quant": checkpoint.quant,
        "kv": checkpoint.kv,
        "dynamic_scales": checkpoint.dynamic_scales,
        "bf16_draft": [Quant.NVFP4],
        "blocks": [json.loads(block) | {"count": count} for block, count in counts.items()],
    }


def _formats(block: Fields, layer: int, checkpoint: Checkpoint) -> Fields:
    modules = _MODULES[block["type"]]
    formats = {part: checkpoint.format_of(layer, *names) for part, names in modules.items()}
    others = {part: quant for part, quant in formats.items() if quant != checkpoint.quant}
    return {"formats": {checkpoint.quant: others}} if others else {}


class _Config(dict[str, Any]):
    """The text model's keys, which families spell in different ways."""

    def __init__(self, keys: Fields) -> None:
        super().__init__(keys)
        self.family = family_of(self)
        for key, value in keys.items():
            if key.endswith(_COUNT_KEYS) and isinstance(value, str | float):
                raise InputError(f"{key} is {value!r}. Write a whole number, without quotes.")

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{key} is missing. Is this a language model's config.json?")

    def first(self, *keys: str) -> Any:
        return next((self[key] for key in keys if key in self), None)

    def blocks(self, layer: int) -> Iterator[Fields]:
        for kind in self._kinds(layer):
            match kind:
                case "attention" | "full_attention" if "kv_lora_rank" in self:
                    yield from self._latent_attention()
                case "attention" | "full_attention":
                    yield self._grouped_attention()
                case "sliding_attention":
                    yield self._grouped_attention() | {"window": self["sliding_window"]}
                case "chunked_attention":
                    yield self._grouped_attention() | {"chunk": self["attention_chunk_size"]}
                case "linear_attention":
                    yield self._gated_delta()
                case "mamba":
                    yield self._mamba()
                case "mlp":
                    width = self.get("intermediate_size_mlp") or self["intermediate_size"]
                    yield self._feed_forward("mlp", width)
                case "moe":
                    yield from self._experts()
                case _:
                    raise InputError(f"servesim does not model layers of type '{kind}'.")

    def _kinds(self, layer: int) -> list[str]:
        if pattern := self.first("hybrid_override_pattern", "layers_block_type"):
            return [_PATTERN.get(pattern[layer], pattern[layer])]
        return [self._attention_kind(layer), "moe" if self._has_experts(layer) else "mlp"]

    def _attention_kind(self, layer: int) -> str:
        if "layer_types" in self:
            return str(self["layer_types"][layer])
        if (layer + 1) % self.get("full_attention_interval", 1):
            return "linear_attention"
        if "attention_chunk_size" in self and (layer + 1) % 4:
            return "chunked_attention"
        sliding = self.get("sliding_window") and self.get("use_sliding_window", True)
        if sliding and layer >= self.get("max_window_layers", 0):
            return "sliding_attention"
        return "full_attention"

    def _has_experts(self, layer: int) -> bool:
        if not self.first(*_EXPERT_COUNT) or layer in self.get("mlp_only_layers", ()):
            return False
        if "moe_layers" in self:
            return layer in self["moe_layers"]
        frequency = self.get("moe_layer_freq", 1)
        listed = frequency[layer] if isinstance(frequency, list) else layer % frequency == 0
        step = self.first("decoder_sparse_step", "interleave_moe_layer_step") or 1
        after_dense = layer >= self.get("first_k_dense_replace", 0)
        return bool(listed and after_dense and (layer + 1) % step == 0)

    def _grouped_attention(self) -> Fields:
        heads = self["num_attention_heads"]
        return {
            "type": "gqa",
            "heads": heads,
            "kv_heads": self.get("num_key_value_heads", heads),
            "head_dim": self.first("head_dim", "attention_head_dim")
            or self["hidden_size"] // heads,
            "qk_norm": self._qk_norm(),
            "output_gate": self.get("attn_output_gate", self.family == "qwen3_next"),
        }

    def _qk_norm(self) -> str:
        if not (self.family in QK_NORM_FAMILIES or self.get("use_qk_norm")):
            return "none"
        return "across_heads" if self.get("qk_norm_type") == "per_layer" else "per_head"

    def _latent_attention(self) -> Iterator[Fields]:
        yield {
            "type": "mla",
            "heads": self["num_attention_heads"],
            "q_rank": self.get("q_lora_rank", 0),
            "kv_rank": self["kv_lora_rank"],
            "nope_dim": self["qk_nope_head_dim"],
            "rope_dim": self["qk_rope_head_dim"],
            "value_dim": self["v_head_dim"],
            "top_k": self.get("index_topk", 0),
        }
        if "index_topk" in self:
            yield {
                "type": "indexer",
                "heads": self["index_n_heads"],
                "head_dim": self["index_head_dim"],
                "q_rank": self["q_lora_rank"],
            }

    def _gated_delta(self) -> Fields:
        return {
            "type": "gated_delta",
            "heads": self["linear_num_value_heads"],
            "key_heads": self["linear_num_key_heads"],
            "key_dim": self["linear_key_head_dim"],
            "value_dim": self["linear_value_head_dim"],
            "conv": self["linear_conv_kernel_dim"],
        }

    def _mamba(self) -> Fields:
        return {
            "type": "mamba2",
            "heads": self["mamba_num_heads"],
            "key_heads": self["n_groups"],
            "key_dim": self["ssm_state_size"],
            "value_dim": self["mamba_head_dim"],
            "conv": self["conv_kernel"],
        }

    def _experts(self) -> Iterator[Fields]:
        width = self.get("moe_intermediate_size") or self["intermediate_size"]
        routed = {"experts": self.first(*_EXPERT_COUNT), "top_k": self["num_experts_per_tok"]}
        yield self._feed_forward("moe", width) | routed
        stated = self.first(
            "moe_shared_expert_intermediate_size",
            "shared_expert_intermediate_size",
            "shared_intermediate_size",
        )
        if shared := stated or width * self.get("n_shared_experts", self.family == "llama4"):
            yield self._feed_forward("shared_expert", shared)

    def _feed_forward(self, kind: str, width: int) -> Fields:
        return {"type": kind, "width": width, "gated": self.get("mlp_hidden_act") != "relu2"}
