"""Turns functions that take groups of options into typer commands."""

import inspect
import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields
from functools import partial
from os.path import expanduser
from pathlib import Path
from types import GenericAlias, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import typer

from servesim.errors import InputError, unknown
from servesim.files.output import check_figure_path
from servesim.options.base import Options, flag


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Turn each `Options` parameter into one flag for each field, and add `--config`.

    Other parameters are left to typer. The suffix of `plot` is checked before any long work.
    """
    parameters = inspect.signature(function).parameters
    groups = {name: group for name, p in parameters.items() if (group := _group_of(p.annotation))}
    plain = [p for name, p in parameters.items() if name not in groups]

    def run(**flags: Any) -> None:
        arguments = {parameter.name: flags[parameter.name] for parameter in plain}
        _refuse_overwriting(flags.get("config"), arguments)
        if arguments.get("plot"):
            check_figure_path(arguments["plot"])
        for name, group in groups.items():
            given = _given(group, flags)
            arguments[name] = group(**given) if parameters[name].annotation is group else given
        function(**arguments)

    spread = [parameter for group in groups.values() for parameter in _flags_of(group)]
    if parameters:
        spread.append(_keyword("config", _CONFIG))
    run.__signature__ = inspect.Signature([*plain, *spread])  # type: ignore[attr-defined]
    return run


def output(name: str, help: str) -> Any:
    """The annotation of a flag that names a file to write."""
    return typer.Option(name, help=help, rich_help_panel="Output", show_default=False)


def refuse_repeats(subcommand: Any, words: list[str]) -> None:
    """Refuse a flag that takes one value and is given twice, of which typer would keep the last."""
    context = typer.Context(subcommand, resilient_parsing=True)
    *_, given = subcommand.make_parser(context).parse_args(list(words))
    for option, count in Counter(given).items():
        if count > 1 and not option.multiple:
            names = " or ".join((*option.opts, *option.secondary_opts))
            raise InputError(f"{names} is given twice, and takes one value. Keep one.")


def _group_of(annotation: Any) -> type[Options] | None:
    """`Annotated[dict, Group]` takes the group's flags as they were given, unchecked."""
    group = getattr(annotation, "__metadata__", [annotation])[0]
    return group if inspect.isclass(group) and issubclass(group, Options) else None


def _given(group: type[Options], flags: Mapping[str, Any]) -> dict[str, Any]:
    values = {spec.name: flags[spec.name] for spec in fields(group)}
    return {name: value for name, value in values.items() if value not in (None, [])}


def _refuse_overwriting(config: Path | None, arguments: Mapping[str, Any]) -> None:
    for path in arguments.values():
        with suppress(OSError):  # The command itself reports a path that cannot be used.
            if config and isinstance(path, Path) and path.samefile(config):
                raise InputError(f"{path} is an input of this command. Choose another output path.")


def _use_config(context: typer.Context, path: Path | None) -> Path | None:
    """The file's values become the flags' defaults, so a flag that is given overrides them."""
    if path is not None:
        context.default_map = _read_config(context, path)
    return path


_CONFIG = Annotated[
    Path | None,
    typer.Option(
        help="A YAML file of these flags. A flag given here beats the file.",
        callback=_use_config,
        is_eager=True,
    ),
]


def _read_config(context: typer.Context, path: Path) -> dict[str, Any]:
    from servesim.files.documents import read_document

    options = {
        name[2:]: option
        for option in context.command.params
        for name in (*option.opts, *option.secondary_opts)
        if name.startswith("--") and name != "--config"
    }
    values: dict[str, Any] = {}
    seen = set()
    for key, value in read_document(path, numbers_as_text=True).items():
        name = "-".join(str(key).lower().replace("_", " ").split()).lstrip("-")
        if name not in options:
            raise unknown(f"key in {path}:", key, options)
        option = options[name]
        if option.name in seen:
            raise InputError(f"{path} sets {option.opts[0][2:]} twice. Keep one.")
        seen.add(option.name)
        if f"--{name}" in option.secondary_opts and value is not None:
            if not isinstance(value, bool):
                raise InputError(f"{path}: {key} is {value}. Give true or false.")
            value = not value
        if value is not None:
            values[str(option.name)] = _words(value, option, f"{path}: {key}")
    return values


def _words(value: object, option: Any, where: str) -> str | list[str]:
    """A value as it would be typed, so that it means what it means on the command line."""
    several = option.multiple or option.nargs > 1
    items = value if several and isinstance(value, list) else [value]
    if option.name == "classes":
        as_text = partial(json.dumps, default=str, ensure_ascii=False)
        return [item if isinstance(item, str) else as_text(item) for item in items]
    if option.multiple and isinstance(value, dict):  # As in `price: {h100: 2, h200: 3.5}`.
        lists = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
        items = [f"{key}={','.join(map(str, each))}" for key, each in lists.items()]
    if any(isinstance(item, list | dict) for item in items):
        raise InputError(f"{where} holds several values. Give one.")
    if option.nargs not in (1, len(items)):
        raise InputError(f"{where} takes a list of {option.nargs} values.")
    words = [expanduser(str(item).strip()) for item in items]  # noqa: PTH111 - it may be no path
    return words if several else words[0]


def _flags_of(group: type[Options]) -> Iterator[inspect.Parameter]:
    """Every flag defaults to None, which leaves the field its own default."""
    hints = get_type_hints(group)
    for spec in fields(group):
        kind = hints[spec.name]
        if get_origin(kind) in (Union, UnionType):
            kind = get_args(kind)[0]
        notes = [spec.metadata["help"]]
        if get_origin(kind) is tuple and ... in get_args(kind):
            notes.append("Repeatable.")
            item = get_args(kind)[0]
            kind = GenericAlias(list, item if item in (int, float, Path) else str)
        name = flag(spec.name)
        if kind is bool and spec.default is not False:
            name += "/" + flag(f"no_{spec.name}")
        if spec.default not in (MISSING, None, (), "") and spec.default is not False:
            notes.append(f"Default: {spec.default}.")
        declaration = typer.Option(
            name,
            *spec.metadata["also"],
            help=" ".join(notes),
            rich_help_panel=spec.metadata["panel"],
            show_default=False,
            case_sensitive=False,
        )
        yield _keyword(spec.name, Annotated[kind | None, declaration])


def _keyword(name: str, annotation: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )
