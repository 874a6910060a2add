"""Tables and numbers as the terminal shows them."""

import os
import re
import sys
from collections.abc import Iterable, Mapping
from io import TextIOWrapper
from math import floor, isnan
from typing import Any

from rich.console import Console
from rich.table import Column, Table

from servesim.options.targets import Slo

LABEL_WIDTH = 11


def show(*objects: object, whole: bool = False, **options: Any) -> None:
    """Print as rich does. Markup is off, so that names from users' files stay text.

    A table that must be `whole` runs past a narrow terminal's edge, where rich would cut its cells.
    """
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # Not every locale can print "×".
    console = Console(markup=False, highlight=False, emoji=False)
    if whole:
        console.width = 1000
    elif not (console.is_terminal or "COLUMNS" in os.environ):
        console.width = 120
    with console.capture() as rendered:
        console.print(*objects, **options)
    print(re.sub("(?<! ) +\n", "\n", rendered.get()), end="")  # rich pads lines with spaces.


def table(label: str, *numbers: str) -> Table:
    """A column of labels, and then columns of numbers."""
    columns = (Column(name, justify="right") for name in numbers)
    return Table(Column(label, no_wrap=True), *columns, box=None, pad_edge=False)


def facts(pairs: Iterable[tuple[str, str]], label_width: int = 0) -> Table:
    grid = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for label, text in pairs:
        grid.add_row(label.ljust(label_width), text)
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


def attainment(share: float | None) -> str:
    """Rounded down, so that 100% means every request."""
    return "-" if share is None or isnan(share) else f"{floor(share * 1000 + 1e-9) / 10:g}%"


def money(amount: float) -> str:
    """Prices have no currency of their own, and dollars are what GPUs are mostly quoted in."""
    return f"${amount:,.{0 if amount >= 1000 else 2 if amount >= 0.1 else 4}f}"


def limits(slo: Slo) -> str:
    """As in `TTFT ≤ 500 ms and TPOT ≤ 30 ms`."""
    given = {"TTFT": slo.ttft_ms, "TPOT": slo.tpot_ms}
    return " and ".join(f"{name} ≤ {ms:,g} ms" for name, ms in given.items() if ms)
