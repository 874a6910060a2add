"""A command's progress bar, and its exit on bad input or a failed write."""

import errno
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from servesim.errors import InputError
from servesim.units import Progress

LOG_EVERY_S = 5

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF, errno.EPIPE)


@contextmanager
def exit_on_errors() -> Iterator[None]:
    """End with a message on bad input or a failed write, and quietly if the reader has left."""
    try:
        try:
            yield
        except InputError as error:
            print(f"error: {error}", file=sys.stderr)
            sys.exit(2)
        finally:
            if sys.stdout:
                sys.stdout.flush()
    except OSError as error:
        if error.errno not in _WRITE_ERRORS:
            raise
        if error.errno != errno.EPIPE:
            with suppress(OSError):
                where = error.filename or "to standard output"
                print(f"error: Cannot write {where}: {error.strerror}.", file=sys.stderr)
        # As it exits, Python would try again to flush what is left, and report that failure too.
        for descriptor in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
        sys.exit(1 if error.errno == errno.EPIPE else 2)


@contextmanager
def progress_bar(description: str, logged: bool = False) -> Iterator[Progress]:
    """Yield a function of (done, total). The bar shows on a terminal only, and then vanishes.

    Elsewhere, work that is `logged` prints a line on standard error now and then.
    """
    from rich.console import Console

    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield _progress_log(description) if logged else lambda _done, _total: None
        return
    from rich import progress

    with progress.Progress(console=errors, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _progress_log(description: str) -> Progress:
    started_s = logged_s = time.monotonic()
    logged_percent = None

    def log(done: int, total: int) -> None:
        nonlocal logged_s, logged_percent
        now_s, percent = time.monotonic(), 100 * done // total
        if now_s - logged_s >= LOG_EVERY_S and percent != logged_percent:
            logged_s, logged_percent = now_s, percent
            print(f"{description}: {percent}% after {now_s - started_s:,.0f} s", file=sys.stderr)

    return log
