"""Turns functions that take groups of options into typer commands."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import MISSING, Field, fields
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import typer

from servesim.errors import InputError, unknown
from servesim.options.base import Options, flag

_CONFIG = Annotated[
    Path | None, typer.Option(help="A YAML file of these flags. A flag given here beats the file.")
]


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Spread each `Options` parameter into flags, add `--config`, and make bad input exit 2.

    Other parameters are left to typer. One named `config` receives the path of that file.
    """
    parameters = inspect.signature(function).parameters
    groups = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if inspect.isclass(parameter.annotation) and issubclass(parameter.annotation, Options)
    }
    plain = [p for name, p in parameters.items() if name not in groups and name != "config"]

    def run(**flags: Any) -> None:
        try:
            arguments = {parameter.name: flags.pop(parameter.name) for parameter in plain}
            config = flags.pop("config", None)
            if "config" in parameters:
                arguments["config"] = config
            function(**arguments, **_gather(groups, flags, config))
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            raise typer.Exit(2) from None

    spread = [parameter for group in groups.values() for parameter in _flags_of(group)]
    if groups:
        spread.append(_keyword("config", _CONFIG))
    run.__signature__ = inspect.Signature([*plain, *spread])  # type: ignore[attr-defined]
    run.__name__, run.__doc__ = function.__name__, function.__doc__
    return run


def _gather(
    groups: Mapping[str, type[Options]], flags: Mapping[str, Any], config: Path | None
) -> dict[str, Options]:
    specs = {spec.name: spec for group in groups.values() for spec in fields(group)}
    values = _read_config(config, specs) if config else {}
    values |= {name: value for name, value in flags.items() if value not in (None, [])}
    return {
        name: group.from_mapping(
            {f.name: values[f.name] for f in fields(group) if f.name in values}
        )
        for name, group in groups.items()
    }


def _read_config(path: Path, specs: Mapping[str, Field[Any]]) -> dict[str, Any]:
    from servesim.files.documents import read_document

    values: dict[str, Any] = {}
    for key, value in read_document(path).items():
        name = str(key).strip().lower().lstrip("-").replace("-", "_")
        if name.removeprefix("no_") in specs and name not in specs and isinstance(value, bool):
            name, value = name.removeprefix("no_"), not value
        if name not in specs:
            raise unknown(f"key in {path}:", key, (flag(known)[2:] for known in specs))
        if name in values:
            raise InputError(f"{path} sets {flag(name)[2:]} twice. Keep one.")
        repeatable = get_origin(specs[name].type) is tuple
        values[name] = [value] if repeatable and not isinstance(value, list | None) else value
    return {name: value for name, value in values.items() if value is not None}


def _flags_of(group: type[Options]) -> Iterator[inspect.Parameter]:
    """Every flag defaults to None, so that one left out does not beat the config file."""
    hints = get_type_hints(group)
    for spec in fields(group):
        kind = hints[spec.name]
        if get_origin(kind) in (Union, UnionType):
            kind = get_args(kind)[0]
        if get_origin(kind) is tuple:
            item = get_args(kind)[0]
            kind = GenericAlias(list, item if inspect.isclass(item) else str)
        name = flag(spec.name)
        if kind is bool and spec.default is not False:
            name += "/" + flag(f"no_{spec.name}")
        silent = spec.default in (MISSING, None, ()) or spec.default is False
        declaration = typer.Option(
            name,
            help=spec.metadata["help"] + ("" if silent else f" Default: {spec.default}."),
            rich_help_panel=spec.metadata["panel"],
            show_default=False,
        )
        yield _keyword(spec.name, Annotated[kind | None, declaration])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
