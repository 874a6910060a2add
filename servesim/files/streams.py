"""Opening an input file, gzipped or not and in any usual encoding, within limits on its size."""

import codecs
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import IO, Any

from isal import igzip, isal_zlib  # Several times as fast as gzip, so a limit is met in time.

from servesim.errors import InputError

MAX_BYTES = 2 * 2**30
MAX_LINE_BYTES = 2**29
MAX_ROWS = 50_000_000

_START_BYTES = 2**16


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Yield the file's content. A failure to read it, or to hold it, becomes an InputError."""
    try:
        with path.open("rb") as file:
            yield (igzip.open(file) if file.peek(2)[:2] == b"\x1f\x8b" else file)
    except (OSError, EOFError, isal_zlib.error) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {reason}.") from None
    except MemoryError:
        raise InputError(f"{path} is too large for this machine's memory. Split it.") from None


@contextmanager
def open_text(path: Path, skip_lines: int = 0) -> Iterator[IO[str]]:
    """The text of a file that may be large. It is measured first, which is far quicker."""
    start = _start(path)
    check_file(path, MAX_BYTES, skip_lines)
    with open_bytes(path) as stream, _decoded(stream, start) as text:
        list(islice(text, skip_lines))
        yield text


def read_start(path: Path) -> str:
    """Enough of a file's text to tell its kind."""
    start = _start(path)
    return _decoded(io.BytesIO(start), start).read()


def read_text(path: Path, max_bytes: int) -> str:
    """The whole text of a small file or a pipe, without the no-break spaces of a web page."""
    with open_bytes(path) as stream:
        data = stream.read(max_bytes + 1)
        check_size(path, data.count(b"\n"), len(data), max_bytes)
        return _decoded(io.BytesIO(data), data[:_START_BYTES]).read().replace("\xa0", " ")


def check_file(path: Path, max_bytes: int, skip_lines: int = 0) -> None:
    """Refuse a file that is too large once unzipped, without holding any of it."""
    import numpy as np

    lines = size_bytes = line_bytes = 0
    with open_bytes(path) as stream:
        check_size(path, 0, path.stat().st_size, max_bytes)
        max_line = max_line_bytes(path)
        while block := stream.read(2**18):
            ends = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
            lines, size_bytes = lines + ends, size_bytes + len(block)
            line_bytes = 0 if ends else line_bytes + len(block)
            unended = not block.endswith(b"\n")
            check_size(path, lines + unended - skip_lines, size_bytes, max_bytes)
            check_size(f"A line of {path}", 0, line_bytes, max_line)


def max_line_bytes(path: Path) -> int:
    """A line or a JSON value is held whole. No real one shrinks a hundredfold when zipped."""
    return min(MAX_LINE_BYTES, max(2**25, 100 * path.stat().st_size))


def check_size(what: Path | str, rows: int, size_bytes: int, max_bytes: int) -> None:
    if rows > MAX_ROWS or size_bytes > max_bytes:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{max_bytes >> 20:,} MiB"
        raise InputError(f"{what} is over the limit of {limit}. Split it.")


def _start(path: Path) -> bytes:
    if path.exists() and not path.is_file():  # It is going to be read more than once.
        raise InputError(f"Cannot read {path}: it is not a regular file.")
    with open_bytes(path) as stream:
        return stream.read(_START_BYTES)


def _decoded(stream: IO[bytes], start: bytes) -> IO[str]:
    return io.TextIOWrapper(stream, json.detect_encoding(start), errors="windows-1252")


def _as_windows_1252(error: Any) -> tuple[str, int]:
    """Excel saves text in it, and nothing marks such a file but a byte that is not UTF-8."""
    return error.object[error.start : error.end].decode("cp1252", "backslashreplace"), error.end


codecs.register_error("windows-1252", _as_windows_1252)
