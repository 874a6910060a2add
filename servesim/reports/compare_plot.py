"""The picture of a comparison: throughput against speed, GPU time, and latency against load."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from servesim.files.figures import BLACK, COLORS, DASHES, GREY, MARKERS, saved_figure, show_no_data
from servesim.search.candidate import STRATEGIES
from servesim.search.result import SearchResult

_MOST_SHOWN = 8
_HATCHES = ("", "//", "..", "\\\\", "xx", "--", "oo")


def plot_comparison(comparison: SearchResult, path: Path) -> None:
    with saved_figure(path, 13, 8.5) as figure:
        figure.suptitle(comparison.title, fontweight="bold")
        rows = figure.add_gridspec(2, 1, height_ratios=(3, 2))
        upper, lower = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])
        front, shares = upper.subplots(1, 2, width_ratios=(3, 2))
        _front(front, comparison)
        _shares(shares, comparison)
        for axes, name in zip(lower.subplots(1, 2), ("ttft", "tpot"), strict=True):
            _latency(axes, comparison, name)


def _front(axes: Axes, comparison: SearchResult) -> None:
    """Tokens per GPU are those offered, which a run's idle start and end do not lower."""
    rows = pd.concat([comparison.measured, comparison.loads]).drop_duplicates("command")
    lengths = comparison.trials.load.lengths
    served = rows["completed"] / (rows["completed"] + rows["failed"])
    rows = rows.assign(
        x=rows["tokens_per_user_s"].astype(float),
        y=(rows["request_rate"] * served * lengths.output / rows["gpus"]).astype(float),
    )
    rows = rows[rows["x"].notna()]
    axes.set(xlabel="Tokens/s per user", ylabel="Output tokens/s per GPU")
    axes.set_title("Throughput against speed (hollow: misses the limits)")
    if rows.empty:
        show_no_data(axes, "No request streamed a second token")
        return
    for strategy, color, marker in zip(STRATEGIES, COLORS, MARKERS, strict=False):
        own = rows[rows["strategy"] == strategy]
        if not own.empty:
            front = _pareto(own)
            axes.plot(front["x"], front["y"], color=color, linewidth=1.1, alpha=0.7)
            faces = np.where(own["meets_slo"], color, "white").tolist()
            axes.scatter(own["x"], own["y"], 42, faces, marker=marker, edgecolors=color, zorder=3)
            axes.plot([], [], color=color, marker=marker, label=strategy)
    axes.set_xlim(0, 1.35 * rows["x"].max())
    axes.set_ylim(0, 1.12 * rows["y"].max())
    axes.legend(loc="upper right")
    _name_points(axes, rows[rows["command"].isin(comparison.measured["command"][:_MOST_SHOWN])])


def _pareto(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.sort_values(["x", "y"], ascending=False)
    return rows[rows["y"] >= rows["y"].cummax()]


def _name_points(axes: Axes, rows: pd.DataFrame) -> None:
    """Names go right of their points, and move down until they clear each other."""
    width, height = axes.get_xlim()[1], axes.get_ylim()[1]
    taken: list[tuple[float, float]] = []
    for _, row in rows.sort_values("y", ascending=False).iterrows():
        x, y = row["x"] + 0.04 * width, row["y"] + 0.03 * height
        y = min([y, *(at - 0.045 * height for left, at in taken if abs(left - x) < 0.3 * width)])
        taken.append((x, y))
        axes.annotate(
            row["name"] + ("  (best)" if row.name == 0 and row["meets_slo"] else ""),
            (row["x"], row["y"]),
            (x, y),
            va="center",
            fontsize=8.5,
            fontweight="bold" if row.name == 0 else "normal",
            arrowprops={"arrowstyle": "-", "color": GREY, "linewidth": 0.5, "relpos": (0, 0.5)},
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.75, "pad": 1},
        )


def _shares(axes: Axes, comparison: SearchResult) -> None:
    """A shorter bar is a better candidate. A GPU idles for the host, or to keep the limits."""
    runs = [run for run in comparison.runs if run.figures["output_throughput"]]
    axes.set_title("GPU time per output token")
    if not runs:
        show_no_data(axes, "No request was served")
        return
    # A far worse candidate would make the other bars too short to read.
    per_gpu = [run.figures["output_tokens_per_gpu_s"] for run in runs]
    kept = [(run, rate) for run, rate in zip(runs, per_gpu, strict=True) if 6 * rate > per_gpu[0]]
    times_ms = pd.DataFrame(
        pd.Series(run.figures["gpu_time"]) * 1e3 / rate for run, rate in kept[:_MOST_SHOWN]
    )
    left, places = np.zeros(len(times_ms)), range(len(times_ms))
    colors = (*COLORS[: len(times_ms.columns) - 1], "#DDDDDD")
    for (kind, widths), color, hatch in zip(times_ms.items(), colors, _HATCHES, strict=False):
        if widths.any():
            axes.barh(places, widths, 0.7, left, color=color, hatch=hatch, ec="white", label=kind)
            left = left + widths.to_numpy()
    axes.set_yticks(places, [comparison.label(run.candidate) for run, _ in kept[:_MOST_SHOWN]])
    axes.set(xlabel="GPU-milliseconds (shorter is better)", ylim=(max(len(places), 4) - 0.4, -0.6))
    axes.grid(False, axis="y")
    axes.legend(loc="upper center", bbox_to_anchor=(0.4, -0.12), ncols=4, columnspacing=1)


def _latency(axes: Axes, comparison: SearchResult, name: str) -> None:
    search, column = comparison.search, f"{name}_ms"
    rows = comparison.loads if len(comparison.loads) else comparison.measured[:_MOST_SHOWN]
    rows = rows[rows[column].notna()]
    axes.set_title(f"p{search.percentile:g} {name.upper()} against load")
    axes.set(xlabel="Requests/s", ylabel=f"{name.upper()} (ms)")
    if rows.empty:
        show_no_data(axes, f"No request had a {name.upper()}")
        return
    for index, (label, own) in enumerate(rows.groupby("name", sort=False)):
        kind = STRATEGIES.index(own["strategy"].iloc[0])
        style = MARKERS[kind] + DASHES[index % len(DASHES)]
        axes.plot(own["request_rate"], own[column], style, color=COLORS[kind], label=label)
    top = rows[column].max()
    if limit_ms := vars(search)[column]:
        axes.axhline(limit_ms, color=BLACK, linewidth=1, label=f"limit, {limit_ms:g} ms")
        # Overload would flatten all that is below the limit.
        top = (
            min(max(top, limit_ms), 2 * limit_ms) if rows["meets_slo"].any() else max(top, limit_ms)
        )
    axes.set_xlim(left=0)
    axes.set_ylim(0, 1.1 * top)
    axes.legend(loc="best")
