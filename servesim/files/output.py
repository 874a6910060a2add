"""Writing files so that a failure loses nothing and leaves nothing half written."""

import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from servesim.errors import InputError
from servesim.files.signals import exit_on_signals

if TYPE_CHECKING:
    import pandas as pd

_STANDARD_OUTPUT = 1
FORMULA_START = r"^([=+\-@\t\r])"


def check_figure_path(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"Cannot plot to {path}. End its name in .png, .svg or .pdf.")


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is already in use."""
    sources = [Path(path) for path in inputs if path and Path(path).exists()]
    seen: set[Path] = set()
    for path in filter(None, outputs):
        with refusing_os_errors(path):
            target = _target_of(path)
            if path.exists() and any(path.samefile(source) for source in sources):
                raise InputError(f"{path} is an input of this command. Choose another output path.")
            if target in seen:
                raise InputError(f"{path} is given for two outputs. Give each its own path.")
            if _is_standard_output(path):
                raise InputError(f"{path} is standard output, where the report goes. Give a file.")
            if not target.parent.is_dir():
                raise InputError(
                    f"Cannot write {path}: there is no folder {path.parent}. Create it."
                )
            with _draft_for(path):
                seen.add(target)


@contextmanager
def replacing(path: Path, make_folder: bool = False) -> Iterator[Path]:
    """Yield a draft with the same suffix, which takes the place of `path` if all goes well."""
    with refusing_os_errors(path), _draft_for(path, make_folder) as draft:
        yield draft
        _sync_if_replacing(draft, path)
        draft.replace(_target_of(path))


def replace_together(writers: Mapping[Path, Callable[[Path], None]]) -> None:
    """Have each function write a draft of its file. Either all the files are replaced, or none."""
    drafts: dict[Path, Path] = {}

    def rename_remaining() -> None:
        for path, draft in drafts.items():
            with refusing_os_errors(path), suppress(FileNotFoundError):
                draft.replace(_target_of(path))

    with ExitStack() as stack:
        for path, write in writers.items():
            with refusing_os_errors(path):
                drafts[path] = stack.enter_context(_draft_for(path, make_folder=True))
                write(drafts[path])
                _sync_if_replacing(drafts[path], path)
        try:
            rename_remaining()
        except (KeyboardInterrupt, SystemExit):
            rename_remaining()
            raise


def remove_drafts(folder: Path) -> None:
    """Delete what killed processes left in a folder that no one else is writing."""
    for draft in folder.glob(".*.draft.*"):
        with suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_csv(path: Path, frame: "pd.DataFrame") -> None:
    """Write `frame`, marking as text any cell that a spreadsheet would run as a formula."""
    texts = frame.select_dtypes(include=["object", "string"])
    escaped = {str(name): texts[name].replace(FORMULA_START, r"'\1", regex=True) for name in texts}
    with replacing(path) as draft:
        frame.assign(**escaped).to_csv(draft, index=False)


@contextmanager
def refusing_os_errors(path: Path) -> Iterator[None]:
    """Report a failure to write `path` as bad input."""
    try:
        yield
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise InputError(f"Cannot write {path}: {cause}.") from None


@contextmanager
def _draft_for(path: Path, make_folder: bool = False) -> Iterator[Path]:
    """An empty file in the folder of the one that `path` names, with its owner and permissions."""
    target = _target_of(path)
    if make_folder:
        target.parent.mkdir(parents=True, exist_ok=True)
    old = _replaceable_status(path)
    draft = target.with_name(f".{path.stem[:40]}.{os.urandom(4).hex()}.draft{path.suffix[:20]}")
    with exit_on_signals():
        try:
            draft.touch(0o600 if old else 0o666, exist_ok=False)
            if old:
                _inherit_access(draft, target, old)
            yield draft
        finally:
            with suppress(OSError):
                draft.unlink()


def _replaceable_status(path: Path) -> os.stat_result | None:
    """None if there is no file yet. A rename would replace even a device or a read-only file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
    if not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "")
    return status


def _inherit_access(draft: Path, target: Path, old: os.stat_result) -> None:
    """Only root may keep another user as the owner, and some file systems have no modes."""
    for owner in (-1, old.st_uid):
        with suppress(OSError):
            shutil.chown(draft, owner, old.st_gid)
    with suppress(OSError):
        shutil.copystat(target, draft)  # This copies access control lists too.


def _sync_if_replacing(draft: Path, path: Path) -> None:
    """Otherwise a power cut just after the rename could leave neither the old data nor the new."""
    if path.exists():
        with draft.open("rb+") as file:
            os.fsync(file.fileno())


def _target_of(path: Path) -> Path:
    """A symbolic link stays, and the file that it points to is written."""
    return Path(os.path.realpath(path))


def _is_standard_output(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(_STANDARD_OUTPUT))
    return False
