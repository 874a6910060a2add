"""Writing files so that a failure loses nothing and leaves nothing half written."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from servesim.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | str | None] = ()) -> None:
    """Refuse, before any long work, a path that cannot be written or that is already in use."""
    sources = [Path(path) for path in inputs if path and Path(path).exists()]
    seen: set[Path] = set()
    for path in filter(None, outputs):
        target = path.resolve()
        if path.exists() and any(path.samefile(source) for source in sources):
            raise InputError(f"{path} is an input of this command. Choose another output path.")
        if target in seen:
            raise InputError(f"{path} is given for two outputs. Give each its own path.")
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot write {path}: it is not a regular file. Give a file name.")
        if not target.parent.is_dir():
            raise InputError(f"Cannot write {path}: there is no folder {path.parent}. Create it.")
        probe = _draft_of(target)
        try:
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}.") from None
        seen.add(target)


@contextmanager
def replacing(path: Path, make_folder: bool = False) -> Iterator[Path]:
    """Yield a draft with the same suffix, which takes the place of `path` if all goes well."""
    target = path.resolve()
    draft = _draft_of(target)
    try:
        if make_folder:
            target.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if draft.exists():
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_csv(path: Path, frame: "pd.DataFrame") -> None:
    """Write `frame`, marking as text any cell that a spreadsheet would run as a formula."""
    texts = frame.select_dtypes(include=["object", "string"])
    inert = {name: texts[name].replace(r"^([=+\-@\t\r])", r"'\1", regex=True) for name in texts}
    with replacing(path) as draft:
        frame.assign(**{str(name): cells for name, cells in inert.items()}).to_csv(
            draft, index=False
        )


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.stem}.{os.getpid()}.draft{path.suffix}")
