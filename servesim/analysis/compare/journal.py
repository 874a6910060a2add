"""Keeps each finished task on disk, so that an interrupted search goes on where it stopped."""

import hashlib
import os
import pickle
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import servesim
from servesim.errors import InputError
from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES, MODEL_SPECS
from servesim.files.output import replacing
from servesim.options.base import Options


def fingerprint(options: Iterable[Options], files: Iterable[Path]) -> str:
    """Changes with the options, with the user's files, and with servesim's own code and data."""
    folders = Path(servesim.__file__).parent, MODEL_SPECS, GPU_SPECS, KERNEL_TABLES
    own = (file for folder in folders for file in sorted(folder.rglob("*.*")))
    digest = hashlib.sha256(repr([group.given() for group in options]).encode())
    for file in (*files, *(file for file in own if file.suffix in (".py", ".yaml", ".parquet"))):
        with suppress(FileNotFoundError):
            status = file.stat()
            digest.update(repr((file.absolute(), status.st_size, status.st_mtime_ns)).encode())
    return digest.hexdigest()[:32]


class Journal:
    """It only saves time, so a cache that cannot be read or written is no error."""

    def __init__(self, name: str) -> None:
        cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        self._folder = Path(cache, "servesim", "searches", name)

    def read(self, key: str) -> Any:
        """None if the task has not finished."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return pickle.loads((self._folder / key).read_bytes())

    def write(self, key: str, result: Any) -> None:
        with (
            suppress(InputError, OSError),
            replacing(self._folder / key, make_folder=True) as draft,
        ):
            draft.write_bytes(pickle.dumps(result))

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
