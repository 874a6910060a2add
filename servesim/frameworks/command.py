"""What one server's command line says, in servesim's options."""

import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import fields
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from posixpath import basename, normpath
from typing import Any, ClassVar, Self, get_args

from servesim.engine import Role
from servesim.errors import InputError
from servesim.files.documents import MAX_YAML_BYTES, parse_settings
from servesim.files.shell.statements import Call
from servesim.files.streams import read_text
from servesim.frameworks import frameworks
from servesim.frameworks.arguments import Arguments, Flag, is_unknown, known_flags, plain_name
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.settings import LORA_SIZES
from servesim.model.names import QUANT_NAMES
from servesim.ops import Quant
from servesim.options.server import KV_DTYPE_SYNONYMS, Server

_KINDS = {spec.name: get_args(spec.type) for spec in fields(Server)}
_KV_DTYPES = {"auto": None, "bf16": "bf16", "float16": "bf16", "fp8": "fp8", **KV_DTYPE_SYNONYMS}
_FORMAT_FROM_CHECKPOINT = dict.fromkeys(("compressed-tensors", "modelopt", "quark"))
_SILENT_VARIABLES = re.compile(
    "LOG|HOST|PORT|_IP$|_KEY|TIMEOUT|USAGE|TRACK|_DIR$|_ROOT$|_PATH$|_URL$|VERSION|IMAGE|MODELSCOPE"
    "|MULTIPROC_METHOD|ALLOW_|_ARGS$|_MODEL$|_PID$|NUM_MAX_DISPATCH"
)
_SCALING_KEY = re.compile(r"rope-(scaling|parameters)|max-position-embeddings")
_VERSION = re.compile(r"(?:^v?|[-_]v?)(\d\.\d+\.\d+)")

_COMMANDS: list[type["Command"]] = []


def command_kinds() -> list[type["Command"]]:
    """Those of the frameworks that have a `command.py`, which is loaded only now."""
    for pool in frameworks().values():
        if find_spec(module := f"{pool.__module__.rpartition('.')[0]}.command"):
            import_module(module)
    return _COMMANDS


class Command:
    """A framework's subclass has a `flags.yaml` beside it, which `arguments.py` describes.

    A method that is named after an option reads that option, or gives None if the command does not
    say. An option without a method is read from its flag in the pool's `flags`.
    """

    pool: ClassVar[type[PoolSpec]]
    entry_points: ClassVar[tuple[str, ...]]
    """The words after which its arguments start."""
    image: ClassVar[str]
    """A pattern for the names of its container images, whose tags are its releases."""
    image_starts_server: ClassVar[bool] = False
    variables: ClassVar[tuple[str, ...]]
    """How the names of its environment variables start."""
    model_flag: ClassVar[str] = "model"
    suffixes: ClassVar[Mapping[str, int]] = {}
    """What follows a number, as in 32k, and what that multiplies it by."""

    def __init_subclass__(cls, pool: type[PoolSpec]) -> None:
        cls.pool = pool
        _COMMANDS.append(cls)

    @classmethod
    def started_by(cls, call: Call, folder: Path) -> Self | None:
        """`folder` holds the script."""
        words = call.words
        names = [basename(word) for word in words]
        for at, name in enumerate(names):
            for entry in map(str.split, cls.entry_points):
                if name == entry[0] and names[at : at + len(entry)] == entry:
                    start = at + len(entry)
                    is_router = "".join(words[start : start + 1]).startswith("disaggregated")
                    return None if is_router else cls(call, start, folder)
        is_replaced = re.search("--entrypoint[= ](?!(\\S*/)?vllm )", " ".join(words))
        if cls.image_starts_server and "run" in words and not is_replaced:
            for at, word in enumerate(words):
                if "/" in word and re.fullmatch(f"{cls.image}([:@].*)?", word):
                    return cls(call, at + 1, folder)
        return None

    def __init__(self, call: Call, start: int, folder: Path) -> None:
        self.call, self.folder = call, folder
        self.overrides: Mapping[str, Any] = {}
        self.environment = dict(call.environment)
        self.files: list[Path] = []
        """Those on disk that it reads."""
        words = call.words[start:]
        words = self.tidied(words[1:] if words[:1] == ["serve"] else words)
        self.args = self._parsed({}, words)
        if path := self.args.get("config"):
            self.args = self._parsed(parse_settings(self._text_of(path), path), words)

    def tidied(self, words: list[str]) -> list[str]:
        """With the engine's own shorthands written out."""
        return words

    def _parsed(self, document: Mapping[str, Any], words: list[str]) -> Arguments:
        own = {
            plain_name(flag): Flag(plain_name(flag), is_switch=bool in _KINDS[name])
            for name, flag in self.pool.flags.items()
        }
        listed = known_flags(Path(inspect.getfile(type(self))).with_name("flags.yaml"))
        args = Arguments(own | listed, self.suffixes)
        args.add_document(document)
        args.add_words(words)
        return args

    def _text_of(self, path: str) -> str:
        """A file that the script wrote, or one on disk, which a container may know by a mount."""
        paths = [path]
        for word in self.call.words:
            outside, _, inside = word.removeprefix("--volume=").partition(":")
            if (inside := inside.partition(":")[0]) and f"{path}/".startswith(f"{inside}/"):
                paths.append(outside + path.removeprefix(inside))
        # The folder of a variable that is not set is taken to be the script's.
        paths += [basename(each) for each in paths if is_unknown(each)]
        for each in map(normpath, paths):
            if each in self.call.files:
                return self.call.files[each]
            for file in (Path(each), self.folder / each):
                with suppress(OSError, RuntimeError):
                    if file.expanduser().is_file():
                        self.files.append(file.expanduser())
                        return read_text(self.files[-1], MAX_YAML_BYTES)
        raise InputError(f"it reads {path:.200}, which is not here. Copy it here.")

    def options(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        """What it states. A value that an override replaces need not be readable."""
        self.overrides, stated = overrides, {}
        for name in _KINDS:
            try:
                stated[name] = self.option(name)
            except InputError:
                if name not in self.overrides:
                    raise
        return {name: value for name, value in stated.items() if value is not None}

    def option(self, name: str) -> Any:
        if method := getattr(self, name, None):
            return method()
        value = self.as_typed(name) if name in self.pool.flags else None
        # Unlike our --max-loras, an engine's own turns nothing on.
        return None if name in LORA_SIZES and not self.final("enable_lora") else value

    def as_typed(self, name: str) -> Any:
        """The value of the option's flag in the pool's `flags`."""
        args, flag = self.args, self.pool.flags[name]
        readers = {bool: args.switch, int: args.integer, float: args.number}
        if read := readers.get(_KINDS[name][0]):
            return read(flag)
        choices = get_args(_KINDS[name][0])
        return args.choice(flag, {c: c for c in choices}) if choices else args.get(flag)

    def final(self, name: str) -> Any:
        """An option's value after the overrides."""
        return self.overrides[name] if name in self.overrides else self.option(name)

    def implied(self, pool: PoolSpec) -> dict[str, Any]:
        """Options that depend on the pool, and the engine's defaults where ours differ."""
        if pool.quant is not Quant.BF16:
            self.args.choice("quantization", _FORMAT_FROM_CHECKPOINT)
        return {}

    def backend_of(self, pool: PoolSpec, flag: str, default: str) -> dict[str, str]:
        """The all-to-all back end that `flag` names, or else the engine's own, not its recipes'."""
        experts = pool.experts
        names = (experts.no_all_to_all, *experts.all_to_alls)
        backend = self.args.choice(flag, {name: name for name in names}) or default
        matters = experts.is_wide or backend != experts.no_all_to_all
        return {"all2all_backend": backend} if matters else {}

    def leave_out(self, what: str) -> None:
        """Have the report name something that was read, and is not simulated."""
        self.args.store(what, what, True)

    def kv_cache_bytes(self) -> int | None:
        """The size of one GPU's KV pool, if it fixes that."""
        return None

    def max_kv_tokens(self) -> int | None:
        """A cap on one rank's KV pool, which memory may keep smaller."""
        return None

    def unmodelled(self) -> Iterator[str]:
        """After `options` and `implied`: what neither has read, and may affect performance."""
        yield from self.args.unmodelled()
        strays = self.args.positional[0 if self.args.get(self.model_flag) else 1 :]
        yield from (word for word in strays if is_unknown(word))
        for name in self.environment:
            if name.startswith(self.variables) and not _SILENT_VARIABLES.search(name):
                yield name

    def checkpoint(self) -> str | None:
        flagged, positional = self.args.get(self.model_flag), self.args.positional
        known = [str(name) for name in (*positional[:1], flagged) if name and not is_unknown(name)]
        return next(iter(known), flagged or next(iter(positional), None))

    @classmethod
    def release_in(cls, word: str) -> str | None:
        """The release in an image's tag, or in a requirement such as vllm==0.19.0."""
        found = re.fullmatch(rf"{cls.image}(?:\[\w+\])?(?::|==)(.*)", word)
        releases = _VERSION.findall(found[found.re.groups]) if found else []
        return releases[-1] if releases else None

    def role(self) -> Role:
        return Role.SERVER

    def joins_another(self) -> bool:
        """Whether it is a further node or rank of a replica that another command starts."""
        return self.args.peek("node-rank").strip("0").isdigit()

    def engine(self) -> str:
        return self.pool.framework

    def quant(self) -> str | None:
        formats = self.args.choice("quantization", QUANT_NAMES | {"none": None})
        return formats[0] if formats else None

    def allow_long_context(self) -> bool | None:
        """Rotary scaling changes no step's cost, so a context that is given says all of it."""
        scaling = [name for name in self.args.values if _SCALING_KEY.search(name)]
        if self.args.peek(self.pool.flags["max_model_len"]).isalnum():
            self.args.read.update(scaling)
        variable = self.environment.get(str(self.pool.long_context_variable), "")
        return bool(scaling) or variable.lower() in ("1", "true") or None

    def kv_cache_dtype(self) -> str | None:
        dtype: str | None = self.args.choice("kv-cache-dtype", _KV_DTYPES)
        return dtype


def turned_off(switch: bool | None) -> bool | None:
    """An option's value, given the switch that disables it."""
    return False if switch else None
