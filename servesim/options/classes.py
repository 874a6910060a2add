"""One entry of `classes`: a class of traffic, with its own load, priority and limits."""

import json
from collections.abc import Collection, Mapping
from os import PathLike, fspath
from typing import Any, Self

from servesim.errors import InputError, unknown
from servesim.options.base import MAX_REQUESTS, option, options
from servesim.options.targets import Slo

MAX_CLASSES = 1_000
MIN_PRIORITY, MAX_PRIORITY = -(2**31), 2**31 - 1
MIN_TIMEOUT_S = 1e-9


@options
class TrafficClass(Slo):
    name: str = option(panel="", help="what reports call the class.", min_length=1)
    priority: int | None = option(
        None, panel="", help="Lower is more urgent.", ge=MIN_PRIORITY, le=MAX_PRIORITY
    )
    request_rate: float | None = option(
        None, panel="", help="Its own rate.", gt=0, allow_inf_nan=True
    )
    concurrency: int | None = option(None, panel="", help="Its own clients.", ge=1, le=MAX_REQUESTS)
    timeout_s: float | None = option(None, panel="", help="Its own time-out.", ge=MIN_TIMEOUT_S)
    load: tuple[tuple[str, Any], ...] = option((), panel="", help="Its other options of `Traffic`.")

    @property
    def own_load(self) -> dict[str, Any]:
        """All the options of `Traffic` that it sets."""
        typed = ("request_rate", "concurrency", "timeout_s")
        return dict(self.load) | {name: vars(self)[name] for name in typed if vars(self)[name]}

    @classmethod
    def of(cls, entry: Any, load_keys: Collection[str]) -> Self:
        """From keys and values, in a mapping or as YAML text."""
        if isinstance(entry, cls):
            return entry
        if isinstance(entry, str):
            from servesim.files.documents import parse_settings

            entry = parse_settings(entry, f"The class {entry!r:.60}")
        if not isinstance(entry, Mapping):
            raise InputError(f"The class {entry!r:.60} should hold keys, such as 'name: chat'.")
        own_keys = cls.__dataclass_fields__.keys() - {"load"}
        values: dict[str, Any] = {}
        for key, value in entry.items():
            name = "_".join(str(key).lower().replace("-", " ").split())
            if name not in own_keys and name not in load_keys:
                raise unknown("key in a class:", key, {*own_keys, *load_keys})
            if name in values:
                raise InputError(f"A class sets {key} twice. Keep one.")
            if value is not None:
                values[name] = _frozen(value, key)
        if "name" not in values:
            raise InputError("Each class needs a name, such as 'name: chat'.")
        own = {name: values.pop(name) for name in own_keys & values.keys()}
        try:
            return cls(**own, load=tuple(values.items()))
        except InputError as error:
            raise InputError(f"Class {own['name']}: {error}") from None

    def __str__(self) -> str:
        """As `--classes` takes it."""
        values = {name: value for name, value in self.given().items() if name != "load"}
        values = {"name": self.name} | values | dict(self.load)
        return json.dumps(values, default=str, ensure_ascii=False)


def _frozen(value: Any, key: str) -> Any:
    if isinstance(value, Mapping):
        raise InputError(f"{key} of a class holds keys of its own. Give a value.")
    if isinstance(value, list | tuple):
        return tuple(_frozen(item, key) for item in value)
    return fspath(value) if isinstance(value, PathLike) else value
