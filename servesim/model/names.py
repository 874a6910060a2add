"""Recognises a bundled model in the name of a checkpoint."""

import re
from pathlib import PurePosixPath

from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.model.load import load_model

_QUANTS = {
    **dict.fromkeys(("fp4", "nvfp4"), "nvfp4"),
    **dict.fromkeys(("awq", "gptq", "int4", "w4a16"), "int4"),
    **dict.fromkeys(("int8", "w8a8"), "int8"),
    **{name: name for name in ("fp8", "mxfp8", "mxfp4", "bf16")},
}
_SAME_SHAPES = r"instruct|chat|hf|base|it|v0\.1|v2|\d{4}|dynamic|block|quantized|kv|\d+b-\d+e|8k"
_NAME = re.compile(rf"(?:meta-)?(.*?)((?:[-.](?:{_SAME_SHAPES}|{'|'.join(_QUANTS)}))*)")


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
    quant = next((_QUANTS[tag] for tag in reversed(tags) if tag in _QUANTS), None)
    # Qwen releases its FP8 checkpoints with a scale for each block.
    if quant == "fp8" and ("block" in tags or path.parent.name == "qwen"):
        quant = "fp8_block"
    return parts[1] if parts[1] in bundled(MODEL_SPECS) else None, quant
