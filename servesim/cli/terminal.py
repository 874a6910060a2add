"""What every command needs to talk to a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress


def console() -> Console:
    """Standard output. Markup is off, so that names from users' files stay text."""
    output = Console(markup=False, highlight=False, emoji=False)
    if not output.is_terminal:
        output.width = 120
    return output


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of (done, total). The bar shows on a terminal only, and then vanishes."""
    errors = Console(stderr=True)
    if not errors.is_terminal:
        yield lambda _done, _total: None
        return
    with Progress(console=errors, transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
