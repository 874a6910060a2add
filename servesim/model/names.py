"""Recognises bundled models and formats in the names that checkpoints and engines use."""

import re
from pathlib import PurePosixPath

from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.model.load import load_model

_NAMES_BY_FORMATS = {
    ("bf16",): "bf16",
    ("fp8", "fp8_block"): "fp8",
    ("fp8",): "modelopt_fp8 w8a8_fp8 fbgemm_fp8",
    ("fp8_block",): "fp8_per_block",
    ("mxfp8",): "mxfp8",
    ("int8",): "int8 w8a8 w8a8_int8",
    ("nvfp4", "nvfp4_a16"): "fp4 nvfp4 modelopt_fp4 nvfp4_online petit_nvfp4",
    ("mxfp4",): "mxfp4 gpt_oss_mxfp4 quark_mxfp4",
    ("int4",): "int4 w4a16 awq awq_marlin",
    ("int4", "int8_a16"): "gptq gptq_marlin moe_wna16",
}
QUANT_NAMES: dict[str, tuple[str, ...]] = {
    name: formats for formats, names in _NAMES_BY_FORMATS.items() for name in names.split()
}
"""The formats that an engine's method or a checkpoint's tag may mean, with the likeliest first."""
_SAME_SHAPES = r"instruct|chat|hf|base|it|v0\.1|v2|\d{4}|dynamic|block|quantized|kv|\d+b-\d+e|8k"
_NAME = re.compile(rf"(?:meta-)?(.*?)((?:[-.](?:{_SAME_SHAPES}|{'|'.join(QUANT_NAMES)}))*)")


def spec_of_hub_id(hub_id: str) -> str | None:
    """The bundled model that lists it. Only a spec whose text has the id is parsed."""
    wanted = hub_id.lower()
    for name, path in bundled(MODEL_SPECS).items():
        is_mentioned = wanted in path.read_text(encoding="utf-8").lower()
        if is_mentioned and wanted in map(str.lower, load_model(name).hub_ids):
            return name
    return None


def named_in(checkpoint: str) -> tuple[str | None, str | None]:
    """The bundled model and the format in a name such as `nvidia/Llama-3.1-8B-Instruct-FP8`."""
    path = PurePosixPath(checkpoint[-200:].lower())
    parts = _NAME.fullmatch(" ".join(path.name.split()))
    assert parts
    tags = re.split("[-.]", parts[2])
    quant = next((QUANT_NAMES[tag][0] for tag in reversed(tags) if tag in QUANT_NAMES), None)
    # Qwen releases its FP8 checkpoints with a scale for each block.
    if quant == "fp8" and ("block" in tags or path.parent.name == "qwen"):
        quant = "fp8_block"
    return parts[1] if parts[1] in bundled(MODEL_SPECS) else None, quant
