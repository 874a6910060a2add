"""`servesim calibrate measure`."""

import sys
import time
from typing import TYPE_CHECKING

from servesim.cli.terminal import progress_bar
from servesim.options.measuring import Measuring
from servesim.reports.text import figure, show
from servesim.units import Progress

if TYPE_CHECKING:
    from servesim.measure.sweep import SweepOutcome

_LOG_EVERY_S = 10


def measure(options: Measuring) -> None:
    from servesim.deployment.measuring import measure

    if options.dry_run:
        _print_plan(options)
        return
    with progress_bar("Measuring") as bar:
        outcome = measure(options, bar if sys.stderr.isatty() else _log_lines())
    _print_outcome(outcome)


def _print_plan(options: Measuring) -> None:
    from servesim.deployment.measuring import planned

    gpu, ranges = planned(options)
    if options.testlist:
        total = f"{len(ranges)} cases."
    else:
        loads = sum(len(load_range.points({}, gpu)) for load_range in ranges)
        total = (
            f"{len(ranges)} shapes on {gpu.name}, at {loads} loads to begin with, "
            "and more where interpolation does badly."
        )
    show("\n".join([*map(str, ranges), total]), soft_wrap=True)


def _log_lines() -> Progress:
    """Progress for a log file, which cannot show a bar."""
    due = 0.0

    def progress(done: int, total: int) -> None:
        nonlocal due
        if time.monotonic() >= due:
            print(f"Measuring: {done} of {total} ops done", file=sys.stderr)
            due = time.monotonic() + _LOG_EVERY_S

    return progress


def _print_outcome(outcome: "SweepOutcome") -> None:
    lines = []
    for row in outcome.shapes.to_dict("records"):
        lines.append(row["shape"])
        if row["loads"]:
            times = dict.fromkeys(figure(row[end] * 1e6) for end in ("least_s", "most_s"))
            loads = f" over {row['loads']} loads" if row["loads"] > 1 else ""
            watts = f", up to {row['most_w']:,.0f} W" if (row["most_w"] or 0) > 0 else ""
            lines.append(f"  {' to '.join(times)} µs{loads}{watts}; fastest: {row['fastest']}")
        lines += [f"  not timed: {failure}" for failure in row["failures"]]
    lines.append(f"\nMeasured {outcome.measured} new ops on {outcome.gpu.name}.")
    if outcome.measured and not outcome.gpu.is_cpu and outcome.shapes["most_w"].isna().all():
        lines.append("No power was recorded. That needs nvidia-ml-py, or amdsmi on ROCm.")
    if outcome.left:
        lines.append(f"The time budget left {outcome.left} or more. Run this again to resume.")
    if outcome.shapes["loads"].any():
        lines.append(f"Simulate from them with --tables {outcome.folder}")
    show(*lines, sep="\n", soft_wrap=True)
