"""The words of a server's command line, parsed as its engine would parse them.

Each framework lists its engine's flags in a `flags.yaml`. Those under `silent` have no effect on
performance. Those under `significant` may have, so a report names each that nothing has read.

    name|other    a switch that is off by default, and another name for it
    name!         a switch whose default may be on
    name=         takes a value; `name=...` takes several
    name=a,b      with one of these values it changes nothing that is simulated
    name.key=     a key of a JSON value, or of a section of the YAML file
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from servesim.errors import InputError
from servesim.files.documents import parse_settings, read_document

_ENTRY = re.compile(r"(?P<names>[^=!]+)(?P<kind>[=!]?)(?P<neutral>.*?)(?P<several>\.\.\.)?")


class Flag(NamedTuple):
    name: str
    is_switch: bool = False
    takes_several: bool = False
    is_silent: bool = False
    neutral: tuple[str, ...] = ()


@cache
def known_flags(path: Path) -> dict[str, Flag]:
    """By each of their names."""
    flags: dict[str, Flag] = {}
    for group, entries in read_document(path).items():
        for entry in filter(None, map(_ENTRY.fullmatch, entries.split())):
            names, kind = entry["names"].split("|"), entry["kind"]
            neutral = entry["neutral"].split(",") if kind else ["false"]
            flag = Flag(
                names[0], kind != "=", bool(entry["several"]), group == "silent", (*neutral,)
            )
            flags |= dict.fromkeys(names, flag)
    return flags


def is_unknown(value: object) -> bool:
    """Whether it holds a variable or a substitution that the script does not settle."""
    return "$" in str(value)


def plain_name(typed: str) -> str:
    return typed.lstrip("-").replace("_", "-")


def _opposite(name: str) -> str:
    verb, dash, rest = name.partition("-")
    return {"enable": "disable", "disable": "enable"}.get(verb, verb) + dash + rest


class Arguments:
    """Values by the first name of their flag. Of a repeated flag, the last value holds."""

    def __init__(self, flags: Mapping[str, Flag], suffixes: Mapping[str, int]) -> None:
        self.flags, self.suffixes = flags, suffixes
        self.positional: list[str] = []
        self.values: dict[str, Any] = {}
        self.typed: dict[str, str] = {}
        self.read: set[str] = set()

    def add_words(self, words: Sequence[str]) -> None:
        groups: list[list[str]] = [[]]
        for word in words:
            if re.match(r"--?[A-Za-z]", word):
                groups.append([])
            groups[-1].append(word)
        self.positional += groups[0]
        # vLLM gathers dotted flags into one JSON value, which replaces any that was given whole.
        dotted: list[tuple[str, Any]] = []
        for word, *values in groups[1:]:
            typed, equals, attached = word.partition("=")
            values = [attached, *values] if equals else values
            flag, is_negated = self.find(typed)
            value: Any
            # Older releases of vLLM let True or False follow a switch.
            if flag.is_switch and not (equals or "".join(values).lower() in ("true", "false")):
                value, rest = not is_negated, values
            elif flag.takes_several:
                value, rest = values or True, []
            elif values or flag.is_silent:
                value, rest = "".join(values[:1]), values[1:]
            else:
                raise InputError(f"{typed} has no value.")
            self.positional += rest
            if "." in typed:
                dotted.append((typed, value))
            else:
                self.clear(flag.name)
                self.store(flag.name, typed, value)
        for typed, _ in dotted:
            self.clear(self.find(typed.partition(".")[0])[0].name)
        for typed, value in dotted:
            self.store(self.find(typed)[0].name, typed, value)

    def add_document(self, document: Mapping[str, Any]) -> None:
        for key, value in document.items():
            flag, is_negated = self.find(str(key), by_prefix=False)
            if not is_negated:
                self.store(flag.name, str(key), value)
            elif value:
                self.store(flag.name, str(key), False)

    def find(self, typed: str, by_prefix: bool = True) -> tuple[Flag, bool]:
        """The flag that is meant, and whether this is its negation."""
        head, dot, key = plain_name(typed).partition(".")
        if dot:
            name = f"{self.find(head, by_prefix)[0].name}.{key}"
            return self.flags.get(name, Flag(name)), False
        if head in self.flags:
            return self.flags[head], False
        negated = {
            negation: flag
            for name, flag in self.flags.items()
            if flag.is_switch
            for negation in (f"no-{name}", _opposite(name))
            if negation != name
        }
        if head in negated:
            return negated[head], True
        found = [
            (flag, names is negated)
            for names in (self.flags, negated)
            for name, flag in names.items()
            if by_prefix and "." not in name and name.startswith(head)
        ]
        # Not every engine has these negations, so they never make a prefix ambiguous.
        found = [each for each in found if not each[1]] or found
        if not found:
            return Flag(head, takes_several=True), False
        # In the release of a command with such a prefix, the longer flags may not have existed.
        first, *others = sorted(found)
        if rivals := [flag.name for flag, _ in others if not flag.name.startswith(first[0].name)]:
            raise InputError(f"{typed} could be --{first[0].name} or --{rivals[0]}. Write it out.")
        return first

    def store(self, name: str, typed: str, value: Any) -> None:
        flag = self.flags.get(name, Flag(name))
        if isinstance(value, str) and value.lstrip().startswith("{") and not flag.is_silent:
            value = parse_settings(value.replace("\t", " "), typed)
        if isinstance(value, dict) and value and not flag.is_silent:
            self.values.pop(name, None)
            for key, inner in value.items():
                self.store(f"{name}.{plain_name(str(key))}", f"{typed}.{key}", inner)
        else:
            self.values[flag.name], self.typed[flag.name] = value, typed

    def clear(self, name: str) -> None:
        """Forget a flag's value, with all its keys."""
        for key in [key for key in self.values if f"{key}.".startswith(f"{name}.")]:
            del self.values[key]

    def get(self, typed: str) -> Any:
        """A flag's value, or None. It then counts as modelled."""
        name = self._name(typed)
        self.read.add(name)
        section = plain_name(typed).rpartition(".")[0]
        if isinstance(whole := self.values.get(section), str):
            raise self.bad(section, "a JSON object", whole)
        return self.values.get(name)

    def peek(self, typed: str) -> str:
        """A flag's value in lower case, without counting it as modelled."""
        value = self.values.get(self._name(typed))
        return "" if value is None else str(value).lower()

    def has(self, section: str) -> bool:
        return any(
            f"{name}.".startswith(f"{section}.") and value is not None
            for name, value in self.values.items()
        )

    def choice(self, typed: str, meanings: Mapping[str, Any]) -> Any:
        """What the flag's value means. One that is not among `meanings` is not modelled."""
        if is_unknown(value := self.peek(typed)):
            raise self.bad(typed, "a name", self.get(typed))
        if value in meanings:
            self.get(typed)
        return meanings.get(value)

    def switch(self, typed: str) -> bool | None:
        value = self.get(typed)
        if value is not None and str(value).lower() not in ("true", "false"):
            raise self.bad(typed, "true or false", value)
        return None if value is None else str(value).lower() == "true"

    def number(self, typed: str) -> float | None:
        value = self.get(typed)
        return None if value is None else self.as_number(typed, value)

    def integer(self, typed: str) -> int | None:
        return max(self.integers(typed), default=None)

    def size(self, typed: str) -> int:
        """A count of ranks."""
        if (size := self.integer(typed)) is not None and size < 1:
            raise self.bad(typed, "1 or more", size)
        return size or 1

    def integers(self, typed: str) -> list[int]:
        value = self.get(typed)
        if isinstance(value, str) and value.startswith("["):
            value = value.strip("[]").split(",")
        items = value if isinstance(value, list) else [] if value is None else [value]
        numbers = [self.as_number(typed, str(item).strip("[], ")) for item in items]
        if any(number % 1 for number in numbers):
            raise self.bad(typed, "a whole number", value)
        return [*map(int, numbers)]

    def as_number(self, typed: str, value: object) -> float:
        found = re.fullmatch(r"(-?(?:\d{1,18}\.?\d*|\.\d+)(?:e-?\d)?)(\w*)", str(value).strip())
        if not found or (found[2] and found[2] not in self.suffixes):
            raise self.bad(typed, "a number", value)
        return float(found[1]) * self.suffixes[found[2]] // 1 if found[2] else float(found[1])

    def bad(self, typed: str, expected: str, value: object) -> InputError:
        typed = self.typed.get(self._name(typed), typed)
        if is_unknown(value):
            return InputError(f"{typed} is {value!s:.60}, which it does not set. Set that in it.")
        return InputError(f"{typed} is {value!r:.60}, but should be {expected}.")

    def _name(self, typed: str) -> str:
        name = plain_name(typed)
        return self.flags[name].name if name in self.flags else name

    def unmodelled(self) -> Iterable[str]:
        """As they were typed, and without their values, which may be secrets."""
        for name, value in self.values.items():
            flag = self.flags.get(name, Flag(name))
            section = self.flags.get(name.partition(".")[0], flag)
            is_neutral = value is None or str(value).lower() in flag.neutral
            if not (name in self.read or flag.is_silent or section.is_silent or is_neutral):
                yield self.typed[name]
