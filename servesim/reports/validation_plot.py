"""Predicted against measured latencies."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from servesim.files import figures

BAND = 1.2


def plot_validation(results: pd.DataFrame, path: Path) -> None:
    with figures.saved_figure(path, 11, 5.6) as figure:
        for axes, name in zip(figure.subplots(1, 2), ("tpot", "ttft"), strict=True):
            _panel(axes, results.dropna(subset=[f"{name}_ms", f"predicted_{name}_ms"]), name)


def _panel(axes: Axes, rows: pd.DataFrame, name: str) -> None:
    measured, predicted = f"{name}_ms", f"predicted_{name}_ms"
    axes.set(title=f"Mean {name.upper()}", xlabel="Measured (ms)", ylabel="Predicted (ms)")
    if rows.empty:
        return
    values = rows[[measured, predicted]].to_numpy()
    ends = np.array([values.min() / 1.3, values.max() * 1.3])
    band = f"within {BAND - 1:.0%}"
    axes.fill_between(
        ends, ends / BAND, ends * BAND, color=figures.GREY, alpha=0.2, lw=0, label=band
    )
    axes.plot(ends, ends, color=figures.GREY, linewidth=0.8)
    for index, suite in enumerate(rows["suite"].value_counts().index):
        own = rows[rows["suite"] == suite]
        error = (own[predicted] / own[measured] - 1).abs().median()
        axes.scatter(
            own[measured],
            own[predicted],
            s=11,
            alpha=0.55,
            linewidths=0,
            marker=figures.MARKERS[index % len(figures.MARKERS)],
            label=f"{suite}: {len(own):,} runs, median error {error:.1%}",
        )
    axes.set(xlim=ends, ylim=ends)
    for axis in (axes.xaxis, axes.yaxis):
        figures.log_axis(axis)
    axes.legend(loc="upper left", markerscale=1.8)
