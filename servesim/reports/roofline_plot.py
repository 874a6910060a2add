"""The plot of one step: its ops under the GPU's roofline, and the time of the largest."""

from pathlib import Path
from textwrap import fill

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from servesim.files import figures
from servesim.hardware.gpu import Gpu
from servesim.results.explanation import HOST, StepResult

LARGEST = 12
"""The ops that get a bar, and its number on the roofline."""
_STYLES = {
    "compute": (figures.RED, "s"),
    "memory": (figures.BLUE, "o"),
    "network": (figures.GREEN, "^"),
    HOST: (figures.GREY, "D"),
}


def plot_roofline(explanation: StepResult, path: Path) -> None:
    ops = explanation.ops.sort_values("ms", ascending=False, ignore_index=True)
    with figures.saved_figure(path, 13, 6) as figure:
        step = f"{explanation.step.title}: {explanation.step_ms:,.2f} ms"
        figure.suptitle(f"{fill(explanation.deployment.spec.title, 120)}\n{step}")
        roof, bars = figure.subplots(1, 2, width_ratios=(3, 2))
        _roofline(roof, ops[(ops["flops"] > 0) & (ops["ms"] > 0)], explanation.pool.spec.gpu)
        _bars(bars, ops)


def _roofline(axes: Axes, ops: pd.DataFrame, gpu: Gpu) -> None:
    ops = ops.assign(
        intensity=ops["flops"] / ops["bytes"], tflops=ops["flops"] / ops["call_us"] / 1e6
    )
    tb_s = gpu.memory_gb_s / 1e3
    # Formats that the GPU lacks run at another's peak, and share its roof.
    peaks = {gpu.peak_flops(name) / 1e12: name for name in [*ops["precision"], "bf16"]}
    left = min(ops["intensity"].min() / 2, 1)
    right = max(ops["intensity"].max() * 2, 8 * max(peaks) / tb_s)
    for (peak, name), dashes in zip(sorted(peaks.items()), figures.DASHES, strict=False):
        corners = np.array([left, peak / tb_s, right])
        label = f"{name}: {peak:,.0f} TFLOP/s, {tb_s:.3g} TB/s"
        axes.plot(corners, np.minimum(corners * tb_s, peak), dashes, color="black", label=label)
    for bound, own in ops.groupby("bound"):
        color, marker = _STYLES[str(bound)]
        areas = 25 + 900 * own["share"]
        axes.scatter(own["intensity"], own["tflops"], areas, color, marker=marker, alpha=0.6)
        axes.scatter([], [], 40, color, marker=marker, alpha=0.6, label=f"{bound}-bound")
    _number_points(axes, ops[ops.index < LARGEST])
    axes.set(title="Roofline (area shows time)", xlabel="FLOPs per byte", ylabel="TFLOP/s")
    axes.set(xlim=(left, right), ylim=(min(ops["tflops"].min(), left * tb_s) / 2, 2 * max(peaks)))
    figures.log_axis(axes.xaxis)
    figures.log_axis(axes.yaxis)
    axes.legend(loc="lower right")


def _number_points(axes: Axes, ops: pd.DataFrame) -> None:
    """Points that nearly coincide share a label, which is boxed to stand out from a roof."""
    labels: list[tuple[np.ndarray, list[str]]] = []
    for place, point in zip(ops.index, ops[["intensity", "tflops"]].to_numpy(), strict=True):
        near = (names for at, names in labels if abs(np.log(at / point)).max() < 0.45)
        if (names := next(near, None)) is None:
            labels.append((point, names := []))
        names.append(str(place + 1))
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": figures.GREY}
    for (x, y), names in labels:
        axes.annotate(
            ", ".join(names), (x, y), (0, -20), textcoords="offset points", ha="center", bbox=box
        )


def _bars(axes: Axes, ops: pd.DataFrame) -> None:
    largest, rest = ops[:LARGEST], ops[LARGEST:]
    sizes = largest["shape"].str.extract(r"( n=\d+ k=\d+)", expand=False).fillna("")
    names = (largest["layer"] + ": " + largest["op"] + sizes).where(largest["op"] != HOST, HOST)
    labels = [f"{place}. {name}" for place, name in enumerate(names, 1)]
    for bound, own in largest.groupby("bound"):
        bars = axes.barh(own.index, own["ms"], color=_STYLES[str(bound)][0], label=bound)
        axes.bar_label(bars, [f"{share:.0%}" for share in own["share"]], padding=3)
    if len(rest):
        bars = axes.barh([LARGEST], [rest["ms"].sum()], color="white", edgecolor=figures.GREY)
        axes.bar_label(bars, [f"{rest['share'].sum():.0%}"], padding=3)
        labels.append(f"{len(rest)} more")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(title="Time in the step", xlabel="ms")
    axes.margins(x=0.12)
    axes.invert_yaxis()
    axes.grid(visible=False, axis="y")
    axes.legend(title="Bound by", loc="center right")
