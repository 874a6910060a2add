"""Removing faults from a table, judged only against its own rows and the roofline."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from servesim.hardware.gpu import Gpu
from servesim.kernels.roofline import roofline
from servesim.kernels.table import Table, axis_columns, shape_columns

SPIKE_RATIO = 2


@dataclass
class RowFaults:
    """How many rows had each fault. A suspect row is kept, with its time corrected."""

    dropped: Counter[str] = field(default_factory=Counter)
    suspect: Counter[str] = field(default_factory=Counter)

    def drop(self, rows: pd.DataFrame, faulty: "pd.Series[bool]", reason: str) -> pd.DataFrame:
        self.dropped += Counter({reason: int(faulty.sum())})
        return rows[~faulty]


def clean(table: Table, gpu: Gpu, faults: RowFaults) -> Table:
    """Leave one plausible time for each op, engine and kernel."""
    *outer, inner = axis_columns(table.op)
    curve = [*shape_columns(table.op), "engine", "kernel", "eager", *outer]
    rows = faults.drop(table.rows, ~(table.rows["seconds"] > 0), "no positive time")

    medians = rows.groupby([*curve, inner], observed=True)["seconds"].transform("median")
    repeats = rows.duplicated([*curve, inner])
    rows = faults.drop(rows.assign(seconds=medians), repeats, "a repeat, merged into the median")

    # More work never takes half the time, so a curve's first row is judged by the next alone.
    seconds = rows.groupby(curve, observed=True)["seconds"]
    neighbours = np.maximum(seconds.shift(1).fillna(0), seconds.shift(-1))
    spikes = rows["seconds"] > SPIKE_RATIO * neighbours
    rows = faults.drop(rows, spikes, "a spike, over twice its neighbours")

    floor_s = np.array([max(roofline(op, gpu)) for op in replace(table, rows=rows).ops()])
    too_fast = int((rows["seconds"] < floor_s).sum())
    faults.suspect += Counter({"faster than the roofline, raised to it": too_fast})
    rows = rows.assign(seconds=np.maximum(rows["seconds"], floor_s))
    return replace(table, rows=rows.reset_index(drop=True))
