"""The lock of a folder of tables, which lets several processes add to it and read it at once."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from servesim.errors import InputError
from servesim.files.output import refusing_os_errors

LOCK_FILE = ".servesim.lock"
"""It stays in the folder. The system releases the lock on it when its holder ends."""

T = TypeVar("T")


@contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Wait until no one else reads or writes `folder`, and keep them out during the block."""
    import portalocker

    with refusing_os_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK_FILE).open("a")
    with file:
        try:
            portalocker.lock(file, portalocker.LOCK_EX)
        except portalocker.LockException as error:
            raise InputError(f"Cannot lock {folder}: {error}. Use another file system.") from None
        yield


def read_between_writes(folder: Path, read: Callable[[], T]) -> T:
    """What `read` gives while no one writes `folder`, which may be one GPU's subfolder.

    A reader creates no lock file, as the folder may not be its own.
    """
    if not _lock_files(folder):
        result = read()
        if not _lock_files(folder):  # Otherwise its first writer came meanwhile.
            return result
    import portalocker

    with ExitStack() as held:
        for path in _lock_files(folder):
            # A copy on a file system without locks can have no writer.
            with suppress(OSError, portalocker.LockException):
                portalocker.lock(held.enter_context(path.open()), portalocker.LOCK_SH)
        return read()


def _lock_files(folder: Path) -> list[Path]:
    places = (folder / ".." / LOCK_FILE, folder / LOCK_FILE)
    return [path for path in places if path.exists()]
