"""What `sweep` varies."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields
from math import prod
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from servesim.errors import InputError, unknown
from servesim.options.base import flag, other_names
from servesim.options.server import Server
from servesim.options.targets import Targets
from servesim.options.traffic import Traffic

MAX_RUNS = 10_000
DEFAULT = "default"
"""The value that leaves a flag unset."""

Vary = Mapping[str, Any] | Sequence[str] | str
"""Values by flag, or the words of `--vary`."""

_GROUPS = (Server, Traffic, Targets)
_TYPES: dict[str, Any] = {spec.name: spec.type for group in _GROUPS for spec in fields(group)}
_NAMES = {name: name for name in _TYPES} | {
    other: name for group in _GROUPS for other, name in other_names(group).items()
}


class Varied(NamedTuple):
    column: str
    """The flag as the user spelt it, with underscores."""
    name: str
    """The option that it sets."""
    values: list[Any]
    """None leaves the flag unset."""


def read_vary(vary: Vary) -> list[Varied]:
    if isinstance(vary, Mapping):
        given: Iterable[tuple[str, Any]] = vary.items()
    else:
        given = map(_split, [vary] if isinstance(vary, str) else vary)
    varied: dict[str, Varied] = {}
    for key, values in given:
        column = key.strip().lower().lstrip("-").replace("-", "_")
        if (name := option_name(column, "flag in --vary:")) in varied:
            raise InputError(f"--vary names {flag(name)} twice. Give all its values at once.")
        if isinstance(values, str) or not isinstance(values, Iterable):
            values = [values]
        adapter: TypeAdapter[Any] = TypeAdapter(_TYPES[name])
        typed = (_typed(adapter, value) for value in values)
        varied[name] = Varied(column, name, [*{word_for(v): v for v in typed}.values()])
    runs = prod(len(each.values) for each in varied.values())
    if not (varied and runs):
        raise InputError("Give a flag and its values to --vary, as in --vary request-rate=2,4,8.")
    if runs > MAX_RUNS:
        raise InputError(f"That is {runs:,} runs, over the limit of {MAX_RUNS:,}. Vary less.")
    return list(varied.values())


def option_name(name: str, what: str) -> str:
    """Our own name for one of `simulate`'s options."""
    if name not in _NAMES:
        raise unknown(what, flag(name)[2:], (flag(known)[2:] for known in _NAMES))
    return _NAMES[name]


def word_for(value: Any) -> str:
    """A varied value, as it would be typed."""
    if isinstance(value, bool):
        return str(value).lower()
    return DEFAULT if value is None else f"{value:.10g}" if isinstance(value, float) else str(value)


def _split(text: str) -> tuple[str, list[str]]:
    """Values are a line of CSV, so one that holds a comma goes in double quotes."""
    key, _, listed = " ".join(text.splitlines()).partition("=")
    values = [value.strip() for value in next(csv.reader([listed], skipinitialspace=True))]
    if not (values and all(values)):
        raise InputError(f"--vary is '{text}'. Give NAME=V1,V2, as in request-rate=2,4,8.")
    return key, values


def _typed(adapter: TypeAdapter[Any], value: Any) -> Any:
    """A value as its flag takes it. One that is not valid is left for the options to refuse."""
    if str(value).lower() == DEFAULT:
        return None
    for word in (value, value.lower() if isinstance(value, str) else value):
        with suppress(ValidationError):
            return adapter.validate_python(word)
    return value
