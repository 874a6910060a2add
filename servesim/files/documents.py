"""YAML and JSON documents, and their validation into pydantic models."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError

from servesim.errors import InputError

MAX_DOCUMENT_BYTES = 64 * 2**20

Model = TypeVar("Model", bound=BaseModel)


class Spec(BaseModel):
    """A frozen record from a file. Unknown keys are errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen: set[str] = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is repeated", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


class _TextLoader(_Loader):
    """Keeps numbers as they were typed. YAML reads 10:50 as 650, 010 as 8 and 0.10 as 0.1."""


for _tag in ("int", "float"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read_document(path: Path, numbers_as_text: bool = False) -> dict[str, Any]:
    """The mapping in a JSON file, or in a YAML file under any other suffix."""
    loader = _TextLoader if numbers_as_text else _Loader
    try:
        if path.stat().st_size > MAX_DOCUMENT_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_DOCUMENT_BYTES >> 20} MiB.")
        data = path.read_bytes()
        if path.suffix.lower() != ".json":
            document = yaml.load(data, loader)
        elif numbers_as_text:
            unique = partial(_unique_keys, path)
            document = json.loads(data, parse_int=str, parse_float=str, object_pairs_hook=unique)
        else:
            document = json.loads(data)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}.") from None
    except (yaml.YAMLError, json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InputError(f"Cannot parse {path}: {str(error).splitlines()[0]}.") from None
    if not isinstance(document, dict):
        raise InputError(f"{path} should hold keys and values, such as 'name: value'.")
    return document


def _unique_keys(path: Path, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise InputError(f"{path}: '{key}' is repeated.")
    return dict(pairs)


def validated(
    model: type[Model], values: Mapping[str, Any], label: Callable[[str], str] = str
) -> Model:
    """Build `model`, or name the first bad value. `label` says where a key came from."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing; the spelling is the cause.
        fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    where = label(".".join(map(str, fault["loc"])))
    if fault["type"] == "extra_forbidden":
        schema = model.model_json_schema()
        parts = [schema, *schema.get("$defs", {}).values()]
        keys = {key for part in parts for key in part.get("properties", ())}
        close = get_close_matches(str(fault["loc"][-1]).lower(), keys, n=1)
        remedy = f"Did you mean {close[0]}?" if close else "Remove it."
        raise InputError(f"{where} is not a known key. {remedy}")
    if fault["type"] == "missing":
        raise InputError(f"{where} is required.")
    if fault["type"] == "value_error":
        raise InputError(f"{where}: {fault['ctx']['error']}")
    if fault["type"] == "union_tag_invalid":
        context = fault["ctx"]
        raise InputError(f"{where} has type '{context['tag']}'. Use {context['expected_tags']}.")
    problem = fault["msg"].removeprefix("Input ")
    raise InputError(f"{where} is {fault['input']!r:.60}: {problem}.")


def read_spec(model: type[Model], path: Path) -> Model:
    return validated(model, read_document(path), lambda key: f"{path}: {key}".rstrip(": "))
