"""What every command needs to talk to a terminal."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from math import isnan

from rich.console import Console
from rich.table import Column, Table


def console() -> Console:
    """Standard output. Markup is off, so that names from users' files stay text."""
    output = Console(markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = 120
    return output


def table(label: str, *numbers: str) -> Table:
    """A column of labels, and then columns of numbers."""
    columns = (Column(name, justify="right") for name in numbers)
    return Table(label, *columns, box=None, pad_edge=False)


def facts(pairs: Iterable[tuple[str, str]]) -> Table:
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(), padding=(0, 2))
    for pair in pairs:
        grid.add_row(*pair)
    return grid


def figure(value: float | None) -> str:
    """About three digits, never in powers of ten, and a dash for what is absent."""
    if value is None or isnan(value):
        return "-"
    return f"{value:,.{sum(abs(value) < edge for edge in (1, 10, 100))}f}"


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
