"""The executor for a Dask cluster, and the shipping of the user's files to its workers."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import distributed

from servesim.errors import InputError
from servesim.executor import Executor
from servesim.executor.files import COPY_OF
from servesim.kernels.locking import read_between_writes
from servesim.ops import OP_TYPES

CONNECT_TIMEOUT_S = 10

dask: Any = distributed  # Most of its functions have no types.


class _Files(distributed.WorkerPlugin):
    """Mirrors files on every worker, those that join later included, until it is removed."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.name = f"servesim-{uuid4().hex}"
        self._home, self._folder = Path.home(), Path.cwd()
        self._contents = {self._place(file): data for file, data in _contents(files).items()}

    def setup(self, worker: Any) -> None:
        self._mirror = TemporaryDirectory(dir=worker.local_directory)
        for place, content in self._contents.items():
            copy = self._mirror.name / place
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)

    def teardown(self, worker: Any) -> None:
        self._mirror.cleanup()

    def copy_of(self, path: str | Path) -> Path | None:
        copy = self._mirror.name / self._place(Path(path))
        return copy if copy.exists() else None

    def _place(self, path: Path) -> Path:
        """Worked out from the name alone, so that the user's machine and the workers agree."""
        if path.parts[:1] == ("~",):
            path = self._home.joinpath(*path.parts[1:])
        return Path(*Path(os.path.normpath(self._folder / path)).parts[1:])


def _contents(files: Iterable[Path]) -> dict[Path, bytes]:
    """A GPU's kernel tables are read together, since an import may be adding to them."""
    contents: dict[Path, bytes] = {}
    for file in files:
        if file.suffix != ".parquet" or file.stem not in OP_TYPES:
            contents[file] = file.read_bytes()
        elif file not in contents:
            contents |= read_between_writes(file.parent, partial(_tables_in, file.parent))
    return contents


def _tables_in(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.glob("*.parquet") if path.stem in OP_TYPES}


@contextmanager
def on_cluster(address: str, files: Iterable[Path]) -> Iterator[Executor]:
    """Dask runs the tasks of a worker that dies again elsewhere."""
    shipment = _Files(files)
    try:
        client = dask.Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {address}: {error}. Check --scheduler."
        ) from None

    def execute(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        run = partial(_run, shipment.name, function)
        # Dask would search plain lists, tuples and dataclasses for tasks of its own.
        futures = client.map(run, [*map(_Opaque, tasks)], pure=False, key="servesim")
        indices = {future: index for index, future in enumerate(futures)}
        for future in dask.as_completed(futures, loop=client.loop):
            yield indices[future], future.result()

    with client:
        client.register_plugin(shipment)
        try:
            yield execute
        except dask.KilledWorker:
            raise InputError(
                "A task killed several workers in turn. Give the workers more memory."
            ) from None
        except dask.client.FutureCancelledError:
            raise InputError(f"The Dask scheduler at {address} went away. Run again.") from None
        finally:
            if client.status == "running":
                client.unregister_worker_plugin(shipment.name)


class _Opaque:
    def __init__(self, task: Any) -> None:
        self.task = task


def _run(shipment: str, function: Callable[[Any], Any], opaque: _Opaque) -> Any:
    token = COPY_OF.set(dask.get_worker().plugins[shipment].copy_of)
    try:
        return function(opaque.task)
    finally:
        COPY_OF.reset(token)
