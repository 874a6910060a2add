"""Rules that several columns of a trace share."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from servesim.files.columns import InputTable, matches

CUT_BY_SPREADSHEET = (
    "has had its digits cut, as when a spreadsheet saves it. Use the original file, or format "
    "the column to show every digit before saving"
)


def constant(table: InputTable, name: str, high: int) -> int:
    """The count that every row repeats."""
    values = table.integers(name, low=1, high=high)
    table.check(name, values != values[0], f"should be {values[0]}, as in the first row")
    return int(values[0])


def check_ids(table: InputTable, name: str, cells: pa.ChunkedArray) -> None:
    """Ids that are shortened to the like of 1.23457E+18 would be taken for one another."""
    table.check(name, matches(cells, r"\b\d[eE]\+\d|\d[.,]\d+[eE]\+\d"), CUT_BY_SPREADSHEET)


def has_ties(times: NDArray[Any]) -> bool:
    return len(np.unique(times)) < len(times)
