"""Charts as plain values. A plot and an HTML page draw the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from servesim.files.figures import BLUE, COLORS
from servesim.reports.text import figure


@dataclass(frozen=True, eq=False)
class Series:
    label: str
    """Empty for one that the legend leaves out."""
    points: pd.DataFrame
    """`x` and `y`, where a bar's `x` is its name.

    Points with marks also have `hover`, and `row`: the place of the table's row that they belong
    to. They may have `low` and `high`, an interval of `y`; `hollow`; and a `caption`.
    """
    color: str = BLUE
    marker: int | None = 0
    dashes: int | None = 0
    """Places in the lists of styles. None draws no markers, or no line."""


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    kind: Literal["points", "bars"]
    """Bars lie on their side. Those of several series that share a name are stacked."""
    series: Sequence[Series]
    y_label: str
    x_label: str = ""
    limit: float | None = None
    """A value of `y` to mark."""
    most: float | None = None
    """Where the axis of `y` ends, if some values are too large to show."""
    log_x: bool = False
    log_y: bool = False
    if_empty: str = "No run has this figure"

    @property
    def points(self) -> pd.DataFrame:
        """Of all series. Those without a `y` are left out."""
        frames = [each.points for each in self.series] or [pd.DataFrame(columns=["x", "y"])]
        return pd.concat(frames).dropna(subset="y")

    @property
    def totals(self) -> dict[str, str]:
        """The name and the length of each bar, from the top down."""
        points = pd.concat(each.points for each in self.series).sort_values("row", kind="stable")
        sums = points.groupby("x", sort=False)["y"].sum(min_count=1)
        text = "{:,.0f}".format if (sums.dropna() % 1 == 0).all() else figure
        totals = {str(x): text(y) if pd.notna(y) else "no result" for x, y in sums.items()}
        if "low" in points:  # Such a bar has no line, and must not look the surest.
            for name in points.query("low.notna() and high.isna()")["x"]:
                totals[name] += ", with no upper bound"
        return totals

    @property
    def labels(self) -> tuple[str, ...]:
        """What the legend lists. One series alone needs none."""
        labels = tuple(each.label for each in self.series if each.label)
        return labels if len(labels) > 1 else ()

    @property
    def limit_label(self) -> str:
        return f"limit, {self.limit:,g}"

    @property
    def bar_label(self) -> str:
        return f"{self.y_label} (dashed: {self.limit_label})" if self.limit else self.y_label


def color(place: int) -> str:
    return COLORS[place % len(COLORS)]


def spans_decades(values: "pd.Series[float]") -> bool:
    """Whether a linear axis would crowd the small values together."""
    present = values.dropna()
    return bool(len(present) and 0 < 20 * np.min(present) < np.max(present))
