"""The one error that users see."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

_MOST_LISTED = 80
"""More than the bundled models, and fewer than a command's flags."""


class InputError(ValueError):
    """Bad input. The message is short, and names the cause and a remedy."""


class DoesNotFit(InputError):
    """A GPU's memory is too small for a server to start."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not among `known`, suggesting the nearest or listing all."""
    names = sorted(known)
    close = get_close_matches(str(name).lower(), names, n=3, cutoff=0.7)
    if close:
        remedy = f"Did you mean {' or '.join(close)}?"
    elif len(names) > _MOST_LISTED:
        remedy = "--help lists those that there are."
    else:
        remedy = f"Choose from {', '.join(names)}."
    return InputError(f"Unknown {what} '{name}'. {remedy}")


def describe_fault(where: str, fault: Mapping[str, Any]) -> str:
    """One of the errors in pydantic's `ValidationError`, as a sentence."""
    if fault["type"] == "missing":
        return f"{where} is required."
    if fault["type"] == "value_error":
        return f"{where}: {fault['ctx']['error']}"
    if fault["type"] == "union_tag_invalid":
        return f"{where} has type '{fault['ctx']['tag']}'. Use {fault['ctx']['expected_tags']}."
    return f"{where} is {fault['input']!r:.60}: {fault['msg'].removeprefix('Input ')}."
