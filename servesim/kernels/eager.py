"""Takes the launch out of rows that were timed outside a CUDA graph.

A step's cost counts launches apart from kernels, and a graph has none. An eager row gives only a
range for its kernel: no more than the row's time, and no less than that time without the launch.
"""

from dataclasses import replace

import pandas as pd

from servesim.kernels.table import Table, shape_columns
from servesim.kernels.timing import Timer

LAUNCH_REMOVED = ", launch removed"
"""Ends the kernel name of a row that was corrected."""

SHORT_KERNEL_S = 100e-6
"""The row of a kernel that should take less than this may be all launch."""
USUAL_LAUNCH_S = 50e-6
"""For kernels without such a row. nccl-tests takes about 35 µs to launch on 8 GPUs."""
LONGEST_LAUNCH_S = 400e-6
"""The most seen: vLLM's eager block-FP8 GEMMs on GB200, in AIConfigurator's tables."""


def without_launches(table: Table, expected: Timer) -> Table:
    """Give each eager row the time in its range that is nearest to the `expected` one."""
    rows = table.rows[table.rows["eager"]]
    timed_s = rows["seconds"]
    expected_s = pd.Series(
        [expected(op).seconds for op in replace(table, rows=rows).ops()], rows.index
    )
    short_s = timed_s.where(expected_s < SHORT_KERNEL_S)
    of_shape_s, of_kernel_s = (
        short_s.groupby([rows[name] for name in key], observed=True).transform("min")
        for key in (["kernel", *shape_columns(table.op)], ["kernel"])
    )
    launch_s = of_shape_s.fillna(of_kernel_s).fillna(USUAL_LAUNCH_S).clip(upper=LONGEST_LAUNCH_S)
    corrected = rows.assign(
        seconds=expected_s.clip(timed_s - launch_s, timed_s),
        kernel=rows["kernel"].astype("str") + LAUNCH_REMOVED,
        eager=False,
    )
    return Table.of(table.gpu, table.op, pd.concat([graphed(table).rows, corrected]))


def graphed(table: Table) -> Table:
    return replace(table, rows=table.rows[~table.rows["eager"]])
