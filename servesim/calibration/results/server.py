"""The server behind a result: what its file says, completed by flags that do not contradict it."""

from dataclasses import fields, replace
from math import isclose
from typing import Any

from servesim.calibration.results.result import BenchRun
from servesim.deployment.expansion import expand, unmodelled_note
from servesim.deployment.spec import resolve
from servesim.errors import InputError
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.layout import Layout
from servesim.model.load import load_model
from servesim.model.names import named_in
from servesim.ops import Quant
from servesim.options.base import flag
from servesim.options.server import RELEASE, CommandOptions, Server

_ACCEPTANCE_TOLERANCE = 0.1
"""The acceptance length is measured, so it varies a little between the runs of one server."""


def plain_flags(result: BenchRun, given: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """`given` with a command, and vLLM's spellings, written out, and the notes on that."""
    if not given.keys() & {spec.name for spec in fields(CommandOptions)}:
        return given, []
    # The server's own report of these is surer than what a command that omits them implies.
    reported = ("model", "gpu", "gpu_memory_utilization", "max_model_len")
    known = {name: value for name, value in result.settings.items() if name in reported}
    if model := _parse_name(result.served_model or "")[0]:
        known.setdefault("model", model)
    server, unmodelled, _ = expand(Server.taken_from(known | given))
    flags = {name: value for name, value in given.items() if name not in vars(server)}
    if "command" in given:  # It settles these, even by leaving them out.
        flags |= {name: vars(server)[name] for name in ("engine", *vars(Layout()))}
    return flags | server.given(), unmodelled_note(unmodelled)


def server_of(result: BenchRun, given: dict[str, Any]) -> Server:
    for name, value in result.settings.items():
        if name in given and not _agrees(name, given[name], value):
            raise _contradiction(name, given[name], _in_words(value))
    for name, (value, evidence) in result.observed.items():
        if given.get(name, value) != value:
            raise _contradiction(name, given[name], evidence)
    for name, reason in result.required.items():
        if name not in given:
            raise InputError(f"{reason}. Give {flag(name)}.")
    options = {**result.likely, **result.settings, **given}
    if "engine_version" in result.settings:  # A flag may give only its first numbers.
        options["engine_version"] = result.settings["engine_version"]
    if options.get("num_gpu_blocks_override") and "gpu_memory_utilization" not in given:
        options.pop("gpu_memory_utilization", None)
    if result.served_model:
        options = _named_model(result.served_model, given) | options
        options |= _format(result, options)
    spec = resolve(Server.taken_from(options), lenient=True)
    _check_resolved(result, given, spec.pools[-1])
    if result.settings.get("max_model_len", 0) > spec.pools[-1].context_limit:
        return replace(spec.server(), allow_long_context=True)  # It did start.
    return spec.server()


def _agrees(name: str, given: Any, stated: Any) -> bool:
    if name == "engine_version":
        ours, theirs = (_release(version) for version in (given, stated))
        return all(a == b for a, b in zip(ours, theirs, strict=False))
    if name == "kv_cache_dtype" and (stated == "auto" or (given, stated) == ("auto", "bf16")):
        return True  # What auto means is known only once the model is.
    return str(given).lower() == str(stated).lower()


def _release(version: str) -> list[int]:
    release = RELEASE.match(version)
    return [int(number) for number in release.groups() if number] if release else []


def _check_resolved(result: BenchRun, given: dict[str, Any], pool: PoolSpec) -> None:
    # A quantised checkpoint may declare an FP8 cache, although the model's spec does not.
    is_auto = result.settings.get("kv_cache_dtype") == "auto" and pool.quant is Quant.BF16
    if is_auto and pool.kv_dtype is not pool.default_kv_dtype:
        stated = f"auto, which is {pool.default_kv_dtype}"
        raise _contradiction("kv_cache_dtype", given["kv_cache_dtype"], stated)
    if (length := result.acceptance_length) and (rate := given.get("acceptance_rate")) is not None:
        implied = pool.tokens_per_decode(rate)
        if not isclose(implied, length, rel_tol=_ACCEPTANCE_TOLERANCE):
            flagged = f"{rate}, or {implied:.2f} tokens a step"
            raise _contradiction("acceptance_rate", flagged, f"{length:.2f}")


def _named_model(served: str, given: dict[str, Any]) -> dict[str, str]:
    """A server may call its model anything, so only a bundled model's name counts."""
    model, flagged = _parse_name(served)[0], _parse_name(given.get("model", ""))[0]
    if model and flagged and model != flagged:
        raise _contradiction("model", given["model"], served)
    if not (model or "model" in given):
        raise InputError(f"its model, {served}, is not a bundled one. Give --model.")
    return {"model": model} if model else {}


def _format(result: BenchRun, options: dict[str, Any]) -> dict[str, str]:
    """The weights' format, from the model's name and from what the server was told to load."""
    served, formats, given = str(result.served_model), result.formats, options.get("quant")
    model, precision = _parse_name(served)
    if formats == () and model and not precision:
        formats = (load_model(model).quant.value,)
    if given:
        if precision and precision not in given:
            raise _contradiction("quant", given, served)
        if formats and given not in formats:
            raise _contradiction("quant", given, " or ".join(formats))
        return {}
    # A server calls FP8 by one name, whether it is scaled by tensor or by block.
    is_settled = formats and "fp8_block" not in formats
    if precision and not is_settled and _parse_name(options["model"])[0]:
        raise InputError(f"its model, {served}, is quantised. Name the format with --quant.")
    if result.formats and load_model(options["model"]).quant.value not in result.formats:
        return {"quant": result.formats[0]}
    return {}


def _parse_name(name: str) -> tuple[str | None, str | None]:
    """The bundled model, and the precision, in a name such as `meta-llama/Llama-3.1-405B-FP8`."""
    model, quant = named_in(name)
    return model, quant and next((p for p in ("fp4", "fp8", "int4", "int8") if p in quant), None)


def _in_words(value: object) -> object:
    if isinstance(value, bool):
        return "on" if value else "off"
    return "none" if value is None else value


def _contradiction(name: str, given: object, stated: object) -> InputError:
    return InputError(
        f"{flag(name)} is {_in_words(given)}, but the file says {stated}. "
        "Correct the flag or leave it out."
    )
