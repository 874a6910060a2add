"""YAML and JSON documents, and their validation into pydantic models."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from servesim.errors import InputError, describe_fault
from servesim.files.streams import read_text

MAX_JSON_BYTES = 64 * 2**20
MAX_YAML_BYTES = 2**20
MAX_YAML_VALUES = 100_000

Model = TypeVar("Model", bound=BaseModel)


class Spec(BaseModel):
    """A frozen record from a file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class Excerpt(Spec):
    """The keys that we use of another program's record. Its other keys are ignored."""

    model_config = ConfigDict(extra="ignore", protected_namespaces=())


def found_at(*paths: str, default: Any = None) -> Any:
    """A field of an `Excerpt`, from the first of these paths, such as `a.0.b`, that is there."""
    keys = ([int(key) if key.isdigit() else key for key in path.split(".")] for path in paths)
    aliases = (AliasPath(str(first), *rest) for first, *rest in keys)
    return Field(default, validation_alias=AliasChoices(*aliases))


class SpecFile(Spec):
    """The whole of a file that people edit. Letter case matters only in the names they choose."""

    format: Literal[1] = 1

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, values: Any) -> Any:
        values = _in_lower_case(values)
        if isinstance(values, dict) and values.get("format") in ("1", "1.0"):
            values["format"] = 1
        return values


class _Loader(yaml.SafeLoader):
    """Keeps numbers as they were typed. YAML reads 10:50 as 650, 010 as 8 and 0.10 as 0.1."""

    values = 0
    refuses_repeats = True

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Counts what each alias stands for, since a few nested ones make billions of values."""
        before, is_alias = self.values, self.check_event(yaml.AliasEvent)
        node: Any = super().compose_node(parent, index)
        if is_alias:  # A node that is not yet counted would contain itself.
            self.values += getattr(node, "size", MAX_YAML_VALUES)
        else:
            self.values += 1 + len(node.value) // 100
            node.size = self.values - before
        if self.values > MAX_YAML_VALUES:
            raise ValueError(f"it is over the limit of {MAX_YAML_VALUES:,} values, with aliases")
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        if self.refuses_repeats:
            _unique((str(key.value), key) for key, _ in node.value)
        return super().construct_mapping(node, deep)


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(
        f"tag:yaml.org,2002:{_tag}", lambda _, node: re.sub(r"(?i)\.(?=inf)", "", node.value)
    )


class _EngineLoader(_Loader):
    refuses_repeats = False


def read_document(path: Path, numbers_as_text: bool = False) -> dict[str, Any]:
    """The mapping in a JSON file, or in a YAML file under any other suffix.

    `numbers_as_text` reads JSON as YAML is read. Without it, JSON is read as transformers does.
    """
    as_typed = {"parse_int": str, "parse_float": str, "object_pairs_hook": _unique}
    rules: Any = as_typed if numbers_as_text else {}
    is_json = path.name.lower().endswith((".json", ".json.gz"))
    text = read_text(path, MAX_JSON_BYTES if is_json else MAX_YAML_BYTES)
    text = re.sub(r"(?m)^(```| *//).*", "", text)  # Markdown's fences, and comments in JSON.
    return _parsed(path, lambda: json.loads(text, **rules) if is_json else yaml.load(text, _Loader))


def parse_settings(text: str, name: str) -> dict[str, Any]:
    """An engine's YAML or JSON. It may be empty, and of a repeated key the last value holds."""
    return _parsed(name, lambda: yaml.load(text, _EngineLoader) or {})


def parse_documents(text: str, name: str) -> list[Any]:
    """All those of a YAML stream, read as an engine's settings are."""
    return list(_parsed(name, lambda: dict(enumerate(yaml.load_all(text, _EngineLoader)))).values())


def _parsed(path: Path | str, parse: Callable[[], Any]) -> dict[str, Any]:
    try:
        document = parse()
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, LookupError, RecursionError) as error:
        raise InputError(f"Cannot parse {path}: {str(error).splitlines()[0]}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold keys and values, such as 'name: value'.")
    return document


def validated(model: type[Model], values: Mapping[str, Any], prefix: str) -> Model:
    """Build `model`, or name the first bad value. `prefix` goes before its key in the message."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the spelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    where = (prefix + ".".join(map(str, fault["loc"]))).rstrip(": ")
    if fault["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        keys = {key for part in parts for key in part.get("properties", ())}
        close = get_close_matches(str(fault["loc"][-1]).lower(), keys, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "Remove it."
        raise InputError(f"{where} is not a known key. {remedy}")
    raise InputError(describe_fault(where, fault))


def read_spec(model: type[Model], path: Path) -> Model:
    return validated(model, read_document(path, numbers_as_text=True), f"{path}: ")


def _unique(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Refuses a repeated key, of which the parsers would silently keep the last."""
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            mark = getattr(value, "start_mark", None)
            raise yaml.MarkedYAMLError(problem=f"'{key:.60}' is repeated", problem_mark=mark)
        mapping[key] = value
    return mapping


def _in_lower_case(value: Any, key: str = "") -> Any:
    if isinstance(value, dict):
        lowered = {str(name).strip().lower(): item for name, item in value.items()}
        if len(lowered) < len(value):
            raise ValueError("a key is repeated in another letter case. Keep one.")
        return {name: _in_lower_case(item, name) for name, item in lowered.items()}
    if isinstance(value, list):
        return [_in_lower_case(item, key) for item in value]
    if isinstance(value, str):
        keeps_case = key in ("name", "devices", "gpu", "hub_ids")
        return value.strip() if keeps_case else value.strip().lower()
    return value
