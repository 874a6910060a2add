"""Opening an input file, gzipped or not."""

import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

import pyarrow as pa

from servesim.errors import InputError

MAX_BYTES = 2 * 2**30
MAX_ROWS = 50_000_000


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's content. A failure to read or decode it becomes an InputError."""
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"Cannot read {path}: it is not a regular file.")
        check_size(path, size_bytes=path.stat().st_size)
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if zipped else file
    except (OSError, EOFError, zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 CSV or JSON.") from None


@contextmanager
def open_for_arrow(path: Path) -> Iterator[pa.NativeFile]:
    """Arrow reads ahead in a thread, which aborts the process if it holds a Python file at exit."""
    with open_bytes(path) as stream:
        compression = "gzip" if isinstance(stream, gzip.GzipFile) else None
        with pa.input_stream(path, compression=compression) as native:
            yield native


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with open_bytes(path) as stream, io.TextIOWrapper(stream, encoding="utf-8-sig") as text:
        yield text


def check_size(path: Path, rows: int = 0, size_bytes: int = 0) -> None:
    if rows > MAX_ROWS or size_bytes > MAX_BYTES:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_BYTES >> 30} GiB"
        raise InputError(f"{path} is over the limit of {limit}. Split it.")
