"""The one error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message is short, and names the cause and a remedy."""


def unknown(what: str, name: object, known: Iterable[str]) -> InputError:
    """An error for a name that is not among `known`, suggesting the nearest or listing all."""
    names = sorted(known)
    close = get_close_matches(str(name).lower(), names, n=3, cutoff=0.7)
    remedy = f"Did you mean {' or '.join(close)}?" if close else f"Choose from {', '.join(names)}."
    return InputError(f"Unknown {what} '{name}'. {remedy}")
