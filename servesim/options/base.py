"""Groups of options. One field is a Python argument, a flag and a `--config` key."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, Self, get_type_hints

from servesim.errors import InputError, unknown

if TYPE_CHECKING:
    from pydantic import BaseModel


def option(default: Any = MISSING, *, help: str, panel: str, **bounds: float) -> Any:
    """A field with its help text and `--help` panel. `bounds` go to pydantic's `Field`."""
    return field(default=default, metadata={"help": help, "panel": panel, "bounds": bounds})


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Checks each field's type and bounds on construction. Subclasses add joint rules."""

    def __post_init__(self) -> None:
        from servesim.files.documents import validated

        group: type = type(self)
        vars(self).update(vars(validated(_schema(group), vars(self), _flag_at)))

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Self:
        names = {spec.name: spec for spec in fields(cls)}
        for name in values.keys() - names.keys():
            raise unknown("setting", name, names)
        for name, spec in names.items():
            if spec.default is MISSING and name not in values:
                raise InputError(f"{flag(name)} is required: {spec.metadata['help']}")
        return cls(**values)

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values = vars(self)
        return {f.name: values[f.name] for f in fields(self) if values[f.name] != f.default}

    def refuse(self, *names: str, because: str) -> None:
        """Fail if any of these fields is set, since it would have no effect."""
        for name in self.given():
            if name in names:
                raise InputError(f"{flag(name)} does not apply {because}.")

    def arguments(self) -> Iterator[str]:
        """The command-line words that give these options."""
        for name, value in self.given().items():
            if isinstance(value, bool):
                yield flag(name if value else f"no_{name}")
            else:
                for item in value if isinstance(value, tuple) else (value,):
                    yield from (flag(name), str(item))


def _flag_at(location: str) -> str:
    return flag(location.partition(".")[0])


@cache
def _schema(group: type) -> "type[BaseModel]":
    from pydantic import ConfigDict, Field, create_model

    hints = get_type_hints(group)
    columns: dict[str, Any] = {
        spec.name: (hints[spec.name], Field(**spec.metadata["bounds"])) for spec in fields(group)
    }
    config = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True, protected_namespaces=())
    return create_model(group.__name__, __config__=config, **columns)
