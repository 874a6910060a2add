"""The style that all plots share, and saving them."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from servesim.files.output import check_figure_path, replacing

# Okabe and Ito's palette, which stays distinct under the common kinds of colour blindness.
COLORS = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")
BLUE, ORANGE, GREEN, RED, PINK, SKY, BLACK, YELLOW = COLORS
GREY = "#767676"
# Vary one of these along with colour, so that a plot also reads in greyscale.
MARKERS = ("o", "s", "^", "D", "v", "P", "X", "*")
DASHES = ("-", "--", "-.", ":")

_STYLE: dict[Any, Any] = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "axes.titleweight": "bold",
    "figure.titlesize": 13,
    "font.size": 9.5,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "lines.linewidth": 1.6,
    "savefig.dpi": 150,
    "svg.hashsalt": "servesim",
    # A name from a user's file stays text, even with dollar signs in it.
    "text.parse_math": False,
}


@contextmanager
def saved_figure(path: Path, width_in: float, height_in: float) -> Iterator[Figure]:
    """Yield an empty figure in the shared style, and then write it as PNG, SVG or PDF."""
    check_figure_path(path)
    image = BytesIO()  # Matplotlib's PDF writer would hide a full disk behind an error of its own.
    with rc_context(_STYLE):
        figure = Figure(figsize=(width_in, height_in), layout="constrained")
        yield figure
        figure.savefig(image, format=path.suffix[1:].lower())
    with replacing(path) as draft:
        draft.write_bytes(image.getvalue())


def log_axis(axis: Any) -> None:
    """Make `axes.xaxis` or `axes.yaxis` logarithmic, labelled with plain numbers."""
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = sorted(axis.get_view_interval())
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 4 * low else range(1, 10)
    axis.set_major_locator(LogLocator(subs=tuple(steps)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def show_no_data(axes: Axes, reason: str) -> None:
    axes.text(0.5, 0.5, reason, color=GREY, ha="center", va="center", transform=axes.transAxes)
    axes.set_axis_off()
