"""Writing a command line."""

import json
import shlex
from collections.abc import Mapping
from typing import Any


def words(flags: Mapping[str, Any]) -> str:
    """None and False leave a flag out, True gives it without a value, and a mapping is JSON."""
    parts = []
    for name, value in flags.items():
        if value is True:
            parts.append(name)
        elif value:
            parts += [name, json.dumps(value) if isinstance(value, dict) else str(value)]
    return shlex.join(parts)


def above_one(size: int) -> int | None:
    return size if size > 1 else None
