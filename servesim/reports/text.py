"""Tables and numbers as the terminal shows them."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from io import TextIOWrapper
from math import isnan

from rich.console import Console, ConsoleOptions, ConsoleRenderable, RenderHook
from rich.segment import Segment
from rich.table import Column, Table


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
