"""Finds a model by what the user typed."""

import re
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from servesim.errors import InputError, unknown
from servesim.files.bundled import MODEL_SPECS, bundled
from servesim.files.documents import read_document, read_spec, validated
from servesim.model.spec import ModelSpec

QUANT_CONFIG = "hf_quant_config.json"

_bundled = cache(partial(read_spec, ModelSpec))


def bundled_models() -> dict[str, ModelSpec]:
    return {name: _bundled(path) for name, path in bundled(MODEL_SPECS).items()}


def load_model(name: str) -> ModelSpec:
    """A bundled name, a spec file, a `config.json`, its folder, or a Hugging Face hub id."""
    specs = bundled(MODEL_SPECS)
    path = Path(name)
    if name.lower() in specs:
        return _bundled(specs[name.lower()])
    if path.is_dir():
        return _read(path / "config.json", path.resolve().name)
    if path.is_file():
        return _read(path, path.resolve().parent.name if path.stem == "config" else path.stem)
    if re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and path.suffix not in (".json", ".yaml", ".yml"):
        return _read(_download(name), name)
    raise unknown("model, spec or config file", name, specs)


def model_files(name: str) -> list[Path]:
    """The user's own files that `load_model(name)` reads."""
    path = Path(name) / "config.json" if Path(name).is_dir() else Path(name)
    return [file for file in (path, _quant_config(path)) if file.is_file()]


def _read(path: Path, name: str) -> ModelSpec:
    document = read_document(path)
    if path.suffix.lower() == ".json" and "blocks" not in document:
        from servesim.model.huggingface.config import spec_from_config

        extra = _quant_config(path)
        quantization = read_document(extra).get("quantization", {}) if extra.is_file() else {}
        try:
            document = spec_from_config(name, document, quantization)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise InputError(f"{path} has a value of the wrong form ({error}).") from None
    return validated(ModelSpec, document, f"{path}: ")


def _quant_config(config: Path) -> Path:
    """ModelOpt's file lies beside `config.json`; a renamed pair shares the start of its names."""
    start = (
        config.stem.removesuffix("config") if config.stem.endswith("config") else config.stem + "."
    )
    return config.with_name(start + QUANT_CONFIG)


@cache
def _download(hub_id: str) -> Path:
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import EntryNotFoundError

    try:
        config = Path(hf_hub_download(hub_id, "config.json"))
        with suppress(EntryNotFoundError):
            hf_hub_download(hub_id, QUANT_CONFIG)
    except Exception as error:  # The hub's errors, its HTTP client's and the disk's share no base.
        raise InputError(
            f"'{hub_id}' is no local path, and the Hugging Face hub did not give its config.json "
            f"({type(error).__name__}). Check the id; for a gated model, run 'hf auth login'."
        ) from None
    return config
