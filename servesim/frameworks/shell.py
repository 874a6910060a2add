"""Writing shell text in which values stay values."""

import json
import shlex
from collections.abc import Iterator, Mapping
from typing import Any


class Shell(str):
    """Text that the shell is meant to expand. Any other value is quoted."""


def variable(name: str) -> Shell:
    return Shell(f'"${name}"')


def word(value: Any) -> str:
    """A mapping is JSON, and a tuple is several words."""
    if isinstance(value, Shell):
        return value
    if isinstance(value, tuple):
        return " ".join(map(word, value))
    return shlex.quote(json.dumps(value) if isinstance(value, dict) else str(value))


def arguments(flags: Mapping[str, Any]) -> Iterator[str]:
    """None, False and 0 leave a flag out, True gives it without a value, and a list repeats it."""
    for name, value in flags.items():
        if value is True:
            yield name
        elif value:
            for each in value if isinstance(value, list) else [value]:
                yield f"{name} {word(each)}"


def assignments(variables: Mapping[str, Any]) -> list[str]:
    return [f"{name}={word(value)}" for name, value in variables.items() if value is not None]


def comment(text: str) -> str:
    """A name from a user's file may hold a line break, which would end the comment."""
    return "# " + " ".join(text.split())


def above_one(size: int) -> int | None:
    return size if size > 1 else None
