"""A framework's defaults as they changed from release to release."""

from dataclasses import replace
from typing import Any, Generic, TypeVar

Version = tuple[int, ...]
Behaviour = TypeVar("Behaviour", bound=Any)


class Releases(Generic[Behaviour]):
    """The oldest behaviour, a frozen dataclass, and the fields that each later release changed."""

    def __init__(self, oldest: Behaviour, changes: dict[Version, dict[str, Any]]) -> None:
        self._since: dict[Version, Behaviour] = {(): oldest}
        for version, changed in sorted(changes.items()):
            self._since[version] = oldest = replace(oldest, **changed)
        self.newest = max(changes)

    def __getitem__(self, version: Version) -> Behaviour:
        return self._since[max(first for first in self._since if first <= version)]
