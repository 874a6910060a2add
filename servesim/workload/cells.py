"""Rules that several columns of a trace share."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from servesim.files.arrow import from_numpy, to_numpy
from servesim.files.columns import InputTable, matches
from servesim.files.output import FORMULA_START
from servesim.workload.requests import Ints, Labels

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


def read_labels(table: InputTable, name: str, blank: str = "") -> Labels:
    """Numbered in order of first use. Unless `blank` names them, blank cells get the code -1."""
    cells = table.strings(name, optional=True)
    check_ids(table, name, cells)
    # A name that a spreadsheet would run as a formula was written with a quote before it.
    cells = pc.replace_substring_regex(cells, FORMULA_START.replace("^", "^'"), r"\1")
    if blank:
        cells = pc.replace_substring_regex(cells, "^$", blank)
    names = pc.unique(cells.filter(pc.binary_length(cells).cast(pa.bool_())))
    return Labels(places_in(names, cells), tuple(names.to_pylist()))


def places_in(known: pa.Array, cells: pa.ChunkedArray) -> Ints:
    """Where each cell first stands in `known`, or -1."""
    absent = from_numpy(np.array([-1], np.int64))[0]
    return to_numpy(pc.index_in(cells, known).cast(pa.int64()).fill_null(absent))


def split_words(table: InputTable, name: str) -> tuple[pa.ChunkedArray, Ints]:
    """All the ids of a column of lists, and how many each row has."""
    cells = table.strings(name, optional=True)
    check_ids(table, name, cells)
    if matches(cells, r"^\[|,").any():
        cells = pc.utf8_trim_whitespace(pc.replace_substring_regex(cells, r"[\[\],\"']", " "))
    table.check(name, matches(cells, r"(?i)(^|\s)(none|null|nan)($|\s)"), "has a missing id")
    lengths = pc.binary_length(cells)
    lists = pc.ascii_split_whitespace(cells.filter(lengths.cast(pa.bool_())))
    counts = np.zeros(len(table), np.int64)
    counts[to_numpy(lengths) > 0] = to_numpy(pc.list_value_length(lists))
    return pc.list_flatten(lists), counts


def has_ties(times: NDArray[Any]) -> bool:
    return len(np.unique(times)) < len(times)
