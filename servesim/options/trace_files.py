"""Finding the files that a load names."""

import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from servesim.errors import InputError
from servesim.files.bundled import TRACES, bundled

_FILE_OPTIONS = ("trace", "lengths", "metrics")


def find_trace(name: str | Path) -> Path:
    """The user's file beats a bundled trace of its name, which beats a folder."""
    path, traces = Path(name).expanduser(), bundled(TRACES)
    if name and path.exists() and not (path.is_dir() and str(name).lower() in traces):
        return path
    if str(name).lower() not in traces:
        raise InputError(
            f"There is no trace file {name}. Give a path, or a bundled trace: {', '.join(traces)}."
        )
    return traces[str(name).lower()]


def traces_in(folder: Path) -> list[Path]:
    """Its JSON and JSON Lines files, by name."""
    is_trace = re.compile(r"(?i)[^.].*\.(jsonl?|ndjson)(\.gz)?").fullmatch
    return sorted(path for path in folder.glob("*") if is_trace(path.name))


def files_of(load: Mapping[str, Any]) -> Iterator[Path]:
    """Those that these options of `Traffic` name. A folder is followed by its traces."""
    for name in filter(load.__contains__, _FILE_OPTIONS):
        if isinstance(load[name], tuple):
            yield from (Path(str(scrape)).expanduser() for scrape in load[name])
        else:
            yield (path := find_trace(str(load[name])))
            yield from traces_in(path) if path.is_dir() else ()


def with_files_moved(load: dict[str, Any], locate: Callable[[Any], Any]) -> dict[str, Any]:
    return load | {
        name: tuple(map(locate, value)) if isinstance(value, tuple) else locate(value)
        for name, value in load.items()
        if name in _FILE_OPTIONS
    }
