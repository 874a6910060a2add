"""Writes docs/flags.md from the commands themselves."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer.main

from servesim.cli.main import app

INTRODUCTION = """# Flags

Written by `python scripts/flag_reference.py`. A flag is also a key of the `--config` file and,
with underscores, an argument in Python. A flag that cannot apply is refused. Exit status is 0 for
a finished run and 2 for bad input.
"""


def reference() -> str:
    """Each command, with the flags that no command before it has described in the same words."""
    parts, described = [INTRODUCTION], set()
    for name, command in _commands("servesim", typer.main.get_command(app)):
        flags = [(_names(p), (p.help or "").replace("|", "\\|")) for p in command.params]
        parts.append(f"## `{name}`\n\n{command.help.splitlines()[0]}\n")
        if new := [flag for flag in flags if flag not in described]:
            rows = "".join(f"| {names} | {text} |\n" for names, text in new)
            parts.append(f"| Flag | Meaning |\n|---|---|\n{rows}")
        if same := [flag[0] for flag in flags if flag in described]:
            parts.append(f"As above: {', '.join(same)}.\n")
        described.update(flags)
    return "\n".join(parts)


def _commands(name: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "entries"):
        yield name, command
    for word in getattr(command, "entries", ()):
        yield from _commands(f"{name} {word}", command.load(word))


def _names(parameter: Any) -> str:
    names = " / ".join(f"`{name}`" for name in (*parameter.opts, *parameter.secondary_opts))
    kind = parameter.type_descriptor.annotation
    choices = get_args(kind) if get_origin(kind) is Literal else ()
    return f"{names} ({', '.join(choices)})" if choices else names


if __name__ == "__main__":
    (Path(__file__).parents[1] / "docs" / "flags.md").write_text(reference(), encoding="utf-8")
