"""Reads which number format a checkpoint gives to each of its modules, as vLLM does."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from servesim.errors import InputError
from servesim.model.huggingface.patterns import (
    Patterns,
    expression,
    full_name,
    root_in,
    without_root,
)
from servesim.ops import Quant

Config = Mapping[str, Any]

HEAD = ("lm_head",)

_MODELOPT = {
    "FP8": Quant.FP8,
    "FP8_PER_CHANNEL_PER_TOKEN": Quant.FP8,
    "FP8_PB_WO": Quant.FP8_BLOCK,
    "W8A16_FP8": Quant.FP8_A16,
    "INT8_PB_WO": Quant.INT8_A16,
    "MXFP8": Quant.MXFP8,
    "NVFP4": Quant.NVFP4,
    "W4A16_NVFP4": Quant.NVFP4_A16,
    "W4A16_AWQ": Quant.INT4,
    "W4A8_AWQ": Quant.INT4_FP8,
}
_INTEGERS = {4: Quant.INT4, 8: Quant.INT8_A16}
_EXCLUSIONS = ("modules_to_not_convert", "ignore", "exclude_modules", "ignored_layers")


class Scheme(NamedTuple):
    quant: Quant
    scale_bytes: float | None = None
    """For each weight, where the checkpoint chooses how many share a scale."""


UNQUANTIZED = Scheme(Quant.BF16)


class Checkpoint:
    """One format for every module that is not excluded. Other methods are subclasses."""

    def __init__(self, config: Config) -> None:
        self._config = config
        scopes = (config.get(key) for key in (*_EXCLUSIONS, "config_groups", "dynamic"))
        self._root = root_in(" ".join(map(str, scopes)))
        entries = (entry for key in _EXCLUSIONS for entry in config.get(key) or ())
        self._excluded = Patterns(entries, self._root)

    def scheme_of(self, names: Sequence[str], routed: bool = False) -> Scheme:
        """Of one module, which may go by several `names`. `routed` says that it is an expert's."""
        if not self._config or self._excluded.match(names):
            return UNQUANTIZED
        return self._scheme(names, routed)

    @property
    def kv(self) -> str:
        scheme = self._config.get("kv_cache_quant_algo") or self._config.get("kv_cache_scheme")
        if not scheme:
            return "bf16"
        if scheme == "FP8" or (isinstance(scheme, dict) and scheme.get("num_bits") == 8):
            return "fp8"
        raise InputError(f"servesim does not model the KV cache format {scheme}.")

    @property
    def dynamic_scales(self) -> bool:
        """Whether its layers in `fp8`, if it has any, find their input scales as they run."""
        config = self._config
        inputs = (group.get("input_activations") or {} for group in _groups(config))
        return (
            "TOKEN" in str(config.get("quant_algo"))
            or config.get("activation_scheme") == "dynamic"
            or any(each.get("dynamic") is True for each in inputs)
        )

    def _scheme(self, names: Sequence[str], routed: bool) -> Scheme:
        if names == HEAD:
            return UNQUANTIZED
        if routed and self._config.get("expert_dtype") == "fp4":
            return Scheme(Quant.MXFP4)
        return _stated(self._config)


class _Listed(Checkpoint):
    """ModelOpt's mixed precision. What it leaves out keeps the format that it started from."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._listed = {without_root(name): own for name, own in config["quantized_layers"].items()}

    def scheme_of(self, names: Sequence[str], routed: bool = False) -> Scheme:
        paths = (name.rsplit(".", up)[0] for name in names for up in range(3))
        if path := next((path for path in paths if path in self._listed), None):
            return _stated(self._listed[path])
        if self._config.get("quant_method") == "fp8" and names != HEAD:
            return _stated({**self._config, "quant_algo": None})
        return UNQUANTIZED


class _Gptq(Checkpoint):
    """The first expression in `dynamic` that matches a module overrides its settings."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._overrides = [
            (expression(key.removeprefix("-:").removeprefix("+:")), not key.startswith("-:"), own)
            for key, own in (config.get("dynamic") or {}).items()
        ]
        groups = config.get("modules_in_block_to_quantize") or ()
        only = [name for group in groups for name in ([group] if isinstance(group, str) else group)]
        self._only = Patterns(only, self._root) if only else None

    def _scheme(self, names: Sequence[str], routed: bool) -> Scheme:
        if names == HEAD and not self._config.get("lm_head"):
            return UNQUANTIZED
        if self._only and not (routed or names == HEAD or self._only.match(names)):
            return UNQUANTIZED
        for pattern, is_quantized, own in self._overrides:
            if any(pattern.match(full_name(name, self._root)) for name in names):
                return _stated({**self._config, **own}) if is_quantized else UNQUANTIZED
        return _stated(self._config)


class _CompressedTensors(Checkpoint):
    """Each group has its own format and targets. Names beat classes."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._groups = [
            (Patterns(targets, self._root), targets, _group_scheme(group))
            for group in _groups(config)
            for targets in [group.get("targets") or ["Linear"]]
            if group.get("weights")
        ]

    def _scheme(self, names: Sequence[str], routed: bool) -> Scheme:
        classes = {"Linear", "FusedMoE", "RoutedExperts"} if routed else {"Linear"}
        by_name = [scheme for patterns, _, scheme in self._groups if patterns.match(names)]
        by_class = [scheme for _, targets, scheme in self._groups if classes.intersection(targets)]
        return (*by_name, *(() if names == HEAD else by_class), UNQUANTIZED)[0]


def read_checkpoint(config: Config) -> Checkpoint:
    """From a `quantization_config`, or the `quantization` of ModelOpt's `hf_quant_config.json`."""
    if config.get("quantized_layers"):
        return _Listed(config)
    by_method = {"gptq": _Gptq, "compressed-tensors": _CompressedTensors}
    return by_method.get(_method(config), Checkpoint)(config)


def _method(config: Config) -> str:
    method = config.get("quant_algo") or str(config.get("quant_method")).lower()
    return str(method).removesuffix("_marlin")


def _groups(config: Config) -> list[Config]:
    return list((config.get("config_groups") or {}).values())


def _stated(config: Config) -> Scheme:
    method, bits = _method(config), config.get("bits")
    if method in _MODELOPT:
        return Scheme(_MODELOPT[method])
    if method in ("fp8", "fbgemm_fp8"):
        if config.get("weight_block_size") == [1, 32]:
            return Scheme(Quant.MXFP8)
        return Scheme(Quant.FP8_BLOCK if config.get("weight_block_size") else Quant.FP8)
    if method in ("mxfp4", "mxfp8"):
        return Scheme(Quant(method))
    if method in ("awq", "gptq") and bits in _INTEGERS:
        return _in_groups(_INTEGERS[bits], config.get("group_size", 128), zero_points=True)
    at_bits = f" at {bits} bits" if bits else ""
    raise InputError(f"servesim does not model the quantisation {method}{at_bits}.")


def _in_groups(quant: Quant, size: int | None, zero_points: bool) -> Scheme:
    """A group has a 16-bit scale, and perhaps a zero point as wide as a weight."""
    group_bytes = 2 + (quant.bits / 8 if zero_points else 0)
    return Scheme(quant, group_bytes / size if size and size > 0 else 0)


def _group_scheme(group: Config) -> Scheme:
    weights, inputs = group["weights"], group.get("input_activations")
    kind, bits, input_bits = weights["type"], weights["num_bits"], inputs and inputs["num_bits"]
    size, zero_points = weights.get("group_size"), weights.get("symmetric") is False
    match kind, bits, input_bits:
        case "int", 4 | 8, None:
            return _in_groups(_INTEGERS[bits], size, zero_points)
        case "int", 4, 8 if inputs and inputs.get("type") == "float":
            return _in_groups(Quant.INT4_FP8, size, zero_points)
        case "int", 8, 8:
            return Scheme(Quant.INT8)
        case "float", 8, 8 | None if size == 32:
            return Scheme(Quant.MXFP8 if input_bits else Quant.MXFP8_A16)
        case "float", 8, None:
            return Scheme(Quant.FP8_A16)
        case "float", 8, 8:
            return Scheme(Quant.FP8_BLOCK if weights.get("strategy") == "block" else Quant.FP8)
        case "float", 4, 4 | None if size == 16:
            return Scheme(Quant.NVFP4 if input_bits else Quant.NVFP4_A16)
        case "float", 4, _ if size == 32:
            return Scheme(Quant.MXFP4)
    scheme = f"{bits}-bit {kind} weights with {input_bits or 16}-bit inputs"
    raise InputError(f"servesim does not model {scheme}.")
