"""Groups of options. One field is a Python argument, a flag and a `--config` key."""

from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from functools import cache
from inspect import Parameter, Signature
from typing import Annotated, Any, ClassVar, Self, TypeVar, dataclass_transform, get_origin

import pydantic

from servesim.errors import InputError, describe_fault, unknown

MAX_TOKENS = 2**24
MAX_REQUESTS = 50_000_000

Group = TypeVar("Group", bound="Options")

_CONFIG = pydantic.ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=True)


def option(
    default: Any = MISSING,
    *,
    help: str,
    panel: str,
    also: tuple[str, ...] = (),
    synonyms: Mapping[str, str] | None = None,
    **bounds: float,
) -> Any:
    """A field with its help text and `--help` panel.

    `also` are other flags for it, and `synonyms` map other words for a value to ours. `bounds` are
    those of pydantic's `Field`.
    """
    spellings = {"also": also, "synonyms": synonyms or {}}
    return field(
        default=default, metadata={"help": help, "panel": panel, "bounds": bounds, **spellings}
    )


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class DoesNotApply(InputError):
    """A flag that would have no effect. Its `args` are the option's name and the reason."""

    def __str__(self) -> str:
        return f"{flag(self.args[0])} does not apply {self.args[1]}."


@dataclass_transform(frozen_default=True, kw_only_default=True)
def options(group: type[Group]) -> type[Group]:
    """`Options` has the usual methods. Generating them for each group would slow every start."""
    return dataclass(frozen=True, kw_only=True, init=False, repr=False, eq=False)(group)


class _ChecksArguments(type):
    """Each field has its own validator, as building those of all fields would slow every start."""

    @property
    def __signature__(cls: Any) -> Signature:
        keyword, required = Parameter.KEYWORD_ONLY, Parameter.empty
        defaults = {name: required if v is MISSING else v for name, v in _defaults(cls).items()}
        return Signature([Parameter(name, keyword, default=v) for name, v in defaults.items()])

    def __call__(cls: Any, **values: Any) -> Any:
        specs = cls.__dataclass_fields__
        for other, name in other_names(cls).items():
            if other in values:
                if name in values:
                    raise InputError(f"{flag(other)} is {flag(name)}. Give one of them.")
                values[name] = values.pop(other)
        values = cls._prepared(values)
        for name, value in values.items():
            if name not in specs:
                raise unknown("setting", name, specs)
            if isinstance(value, str):
                values[name] = specs[name].metadata["synonyms"].get(value, value)
            if _repeats(specs[name]):  # A single value will do for several.
                items = value if isinstance(value, tuple | list | range) else [value]
                values[name] = tuple(dict.fromkeys(items))
        for name, spec in specs.items():
            if values.get(name, spec.default) is not spec.default:
                values[name] = _checked(spec, values[name])
            elif spec.default is MISSING:
                raise InputError(f"{flag(name)} is required: {spec.metadata['help']}")
        return super().__call__(**values)


class Options(metaclass=_ChecksArguments):
    """Subclasses are decorated with `options`, and put joint rules in `__post_init__`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    def __init__(self, **values: Any) -> None:
        vars(self).update(_defaults(type(self)) | values)
        self.__post_init__()

    def __post_init__(self) -> None:
        pass

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __hash__(self) -> int:
        return hash(tuple(vars(self).values()))

    def __repr__(self) -> str:
        given = ", ".join(f"{name}={value!r}" for name, value in self.given().items())
        return f"{type(self).__name__}({given})"

    @classmethod
    def _prepared(cls, values: dict[str, Any]) -> dict[str, Any]:
        """The arguments, before they are checked."""
        return values

    @classmethod
    def taken_from(cls, values: Mapping[str, Any]) -> Self:
        """From those of `values` that are this group's."""
        return cls(**{name: values[name] for name in _defaults(cls) if name in values})

    def given(self) -> dict[str, Any]:
        """The fields that differ from their defaults."""
        values, defaults = vars(self), _defaults(type(self))
        return {name: values[name] for name in defaults if values[name] != defaults[name]}

    def refuse(self, *names: str, because: str) -> None:
        """Fail if any of these fields is set, since it would have no effect."""
        for name in self.given():
            if name in names:
                raise DoesNotApply(name, because)

    def arguments(self) -> Iterator[str]:
        """The command-line words that give these options."""
        for name, value in self.given().items():
            if isinstance(value, bool):
                yield flag(name if value else f"no_{name}")
            elif isinstance(value, tuple) and not _repeats(self.__dataclass_fields__[name]):
                yield from (flag(name), *map(str, value))
            elif value not in (None, ""):
                for item in value if isinstance(value, tuple) else (value,):
                    yield from (flag(name), str(item))


def _checked(spec: Field[Any], value: Any) -> Any:
    try:
        return _validator(spec).validate_python(value)
    except pydantic.ValidationError as error:
        raise InputError(describe_fault(flag(spec.name), error.errors()[0])) from None


@cache
def _validator(spec: Field[Any]) -> "pydantic.TypeAdapter[Any]":
    bounded: Any = Annotated[spec.type, pydantic.Field(**spec.metadata["bounds"])]
    return pydantic.TypeAdapter(bounded, config=_CONFIG)


def _repeats(spec: Field[Any]) -> bool:
    """Whether its flag is given once for each value. A pair that may be None is given once."""
    return get_origin(spec.type) is tuple


@cache
def other_names(group: Any) -> dict[str, str]:
    return {
        other[2:].replace("-", "_"): spec.name
        for spec in fields(group)
        for other in spec.metadata["also"]
        if other.startswith("--")
    }


@cache
def _defaults(group: Any) -> dict[str, Any]:
    return {spec.name: spec.default for spec in fields(group)}
