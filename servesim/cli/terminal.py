"""What every command needs to talk to a terminal."""

import errno
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import TextIOWrapper
from math import isnan

from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook
from rich.segment import Segment
from rich.table import Column, Table

GIB = 2**30

_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO, errno.EBADF, errno.EPIPE)


@contextmanager
def exit_on_failed_output() -> Iterator[None]:
    """End with a message if standard output cannot be written, and quietly if its reader left."""
    try:
        try:
            yield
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


def console() -> Console:
    """Standard output. Markup is off, so that names from users' files stay text."""
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale can print "×".
    output = Console(markup=False, highlight=False, emoji=False)
    if not (output.is_terminal or "COLUMNS" in os.environ):
        output.width = 120
    output.push_render_hook(_TrimLines())
    return output


class _TrimLines(RenderHook):
    def process_renderables(self, renderables: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
        return [_Trimmed(renderable) for renderable in renderables]


@dataclass(frozen=True)
class _Trimmed:
    """Without the spaces with which rich pads the ends of lines."""

    renderable: ConsoleRenderable

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Segment]:
        held = ""
        for text, style, control in console.render(self.renderable, options):
            text = re.sub(" +\n", "\n", held + text)
            shown = text.rstrip(" ")
            held = text[len(shown) :]
            yield Segment(shown, style, control)


def table(label: str, *numbers: str) -> Table:
    """A column of labels, and then columns of numbers."""
    columns = (Column(name, justify="right") for name in numbers)
    return Table(Column(label, no_wrap=True), *columns, box=None, pad_edge=False)


def facts(pairs: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for pair in pairs:
        grid.add_row(*pair)
    return grid


def figure(value: float | None) -> str:
    """About three digits, never in powers of ten, and a dash for what is absent."""
    if value is None or isnan(value):
        return "-"
    return f"{value:,.{sum(0 < abs(value) < edge for edge in (1, 10, 100))}f}"


def shares(parts: Mapping[str, float]) -> str:
    """Largest first, leaving out those that are zero."""
    ranked = sorted(parts.items(), key=lambda pair: -pair[1])
    return ", ".join(f"{name} {percent(share)}" for name, share in ranked if share)


def percent(share: float) -> str:
    return "<1%" if 0 < share <= 0.005 else f"{share:.0%}"


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total). The bar shows on a terminal only, and then vanishes."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield lambda _done, _total: None
        return
    from rich.progress import Progress

    with Progress(console=errors, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
