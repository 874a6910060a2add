"""The data files beside this one, and the keys of a config as one of their entries reads them."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from servesim.errors import InputError

Fields = dict[str, Any]

_COUNTS = ("_size", "_dim", "_heads", "_layers", "_experts", "_rank", "_embeddings", "_tok")
_NOT_COUNTS = ("moe_layers",)


class Keys(dict[str, Any]):
    """Keys that have a value, under one spelling. Asking for another is an error of the user's."""

    def __missing__(self, key: str) -> Any:
        raise InputError(f"{key} is missing. Is this a language model's config.json?")


class Entries:
    def __init__(self, file: str, default_parent: str | None = None) -> None:
        self._path, self._default_parent = Path(__file__).with_name(file), default_parent

    def names(self) -> list[str]:
        return [name for name in _read(self._path) if not name.startswith("_")]

    def entry(self, name: str) -> Fields:
        """With what it inherits. Sections that are mappings merge, and others replace."""
        own = _read(self._path)[name]
        like = own.get("like", self._default_parent or [])
        merged: Fields = {}
        for part in (*map(self.entry, [like] if isinstance(like, str) else like), own):
            for section, value in part.items():
                merged[section] = merged.get(section, {}) | value if type(value) is dict else value
        return merged

    def keys(self, given: Mapping[str, Any], defaults: Fields, spelt: Fields | None = None) -> Keys:
        """The value of each key in `defaults`. A stated null does not get the default."""
        spellings, keys = _read(self._path)["_spellings"] | (spelt or {}), Keys()
        for key, default in defaults.items():
            stated = [
                value for name in (key, *spellings.get(key, ())) for value in _at(given, name)
            ]
            value = next((v for v in stated if v is not None), None) if stated else default
            is_count = key.endswith(_COUNTS) and key not in _NOT_COUNTS
            if is_count and isinstance(value, str | float):
                raise InputError(f"{key} is {value!r}. Write a whole number, without quotes.")
            if value is not None:
                keys[key] = value
        return keys


def _at(given: Mapping[str, Any], path: str) -> list[Any]:
    """The value at a dotted path, in a list that is empty if there is none."""
    section, _, name = path.rpartition(".")
    within = (given.get(section) or {}) if section else given
    return [within[name]] if name in within else []


@cache
def _read(path: Path) -> Fields:
    entries: Fields = yaml.load(
        path.read_text("utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    )
    return entries
