"""Reads which number format a checkpoint gives to each of its modules."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import translate
from functools import cached_property
from typing import Any

from servesim.errors import InputError
from servesim.ops import Quant

_MODELOPT = {
    "FP8": Quant.FP8,
    "FP8_PER_CHANNEL_PER_TOKEN": Quant.FP8,
    "FP8_PB_WO": Quant.FP8_BLOCK,
    "NVFP4": Quant.NVFP4,
    "W4A16_AWQ": Quant.INT4,
    "W4A8_AWQ": Quant.INT4_FP8,
}
# Whatever wraps the decoder layers, such as "model.language_model." or "backbone.".
_ROOT = re.compile(r"^((language_model|model|backbone)\.)+")


@dataclass(frozen=True)
class Checkpoint:
    """A `quantization_config`, or the `quantization` of ModelOpt's `hf_quant_config.json`."""

    config: Mapping[str, Any]

    @cached_property
    def quant(self) -> Quant:
        """The format that names the checkpoint: its narrowest."""
        if self._modules:
            return min(self._modules.values(), key=lambda quant: quant.weight_bytes)
        return _format(self.config) if self.config else Quant.BF16

    @property
    def kv(self) -> str:
        scheme = self.config.get("kv_cache_quant_algo") or self.config.get("kv_cache_scheme")
        if not scheme:
            return "bf16"
        if scheme == "FP8" or (isinstance(scheme, dict) and scheme.get("num_bits") == 8):
            return "fp8"
        raise InputError(f"servesim does not model the KV cache format {scheme}.")

    @property
    def dynamic_scales(self) -> bool:
        inputs = (group.get("input_activations") or {} for group in _groups(self.config))
        per_token = "TOKEN" in str(self.config.get("quant_algo"))
        dynamic = per_token or self.config.get("activation_scheme") == "dynamic"
        return self.quant == Quant.FP8 and (dynamic or any(i.get("dynamic") for i in inputs))

    def format_of(self, layer: int, *aliases: str) -> Quant:
        """The format of one module, which families of models call by different names."""
        names = [f"layers.{layer}.{alias}" for alias in aliases]
        if self._modules:
            paths = (name.rsplit(".", up)[0] for name in names for up in range(3))
            return next((self._modules[p] for p in paths if p in self._modules), Quant.BF16)
        excluded = any(self._excluded.search(f"model.{name}") for name in names)
        return Quant.BF16 if excluded else self.quant

    @cached_property
    def _modules(self) -> dict[str, Quant]:
        listed = self.config.get("quantized_layers") or {}
        return {_ROOT.sub("", name): _format(entry) for name, entry in listed.items()}

    @cached_property
    def _excluded(self) -> re.Pattern[str]:
        keys = ("modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers")
        patterns = [_pattern(entry) for key in keys for entry in self.config.get(key) or ()]
        try:
            return re.compile("|".join(patterns) or "(?!)")
        except re.error as error:
            raise InputError(f"An excluded module is not a valid pattern: {error}.") from None


def _pattern(entry: str) -> str:
    """An expression, or a glob or name of whole dotted parts: `gate` is no `gate_proj`."""
    if entry.startswith("re:"):
        return f"^(?:{entry[3:]})"
    glob = re.sub(r"\\[Zz]$", "", translate(_ROOT.sub("", entry)))
    return rf"(?:^|\.){glob}(?:\.|$)"


def _groups(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return list((config.get("config_groups") or {}).values())


def _format(config: Mapping[str, Any]) -> Quant:
    method = str(config.get("quant_algo") or config.get("quant_method"))
    if method in _MODELOPT:
        return _MODELOPT[method]
    if method in ("fp8", "fbgemm_fp8"):
        return Quant.FP8_BLOCK if config.get("weight_block_size") else Quant.FP8
    if method == "mxfp4":
        return Quant.MXFP4
    if method in ("awq", "gptq") and config.get("bits") == 4:
        return Quant.INT4
    if method == "compressed-tensors":
        formats = {_group_format(group) for group in _groups(config)}
        if len(formats) == 1:
            return formats.pop()
        method += " with several formats"
    bits = f" at {config['bits']} bits" if "bits" in config else ""
    raise InputError(f"servesim does not model the quantisation {method}{bits}.")


def _group_format(group: Mapping[str, Any]) -> Quant:
    weights, inputs = group["weights"], group.get("input_activations")
    kind, bits, input_bits = weights["type"], weights["num_bits"], inputs and inputs["num_bits"]
    match kind, bits, input_bits:
        case "int", 4, None:
            return Quant.INT4
        case "float", 8, 8:
            return Quant.FP8_BLOCK if weights.get("strategy") == "block" else Quant.FP8
        case "float", 4, 4 if weights.get("group_size") == 16:
            return Quant.NVFP4
        case "float", 4, _ if weights.get("group_size") == 32:
            return Quant.MXFP4
    scheme = f"{bits}-bit {kind} weights with {input_bits or 16}-bit inputs"
    raise InputError(f"servesim does not model {scheme}.")
