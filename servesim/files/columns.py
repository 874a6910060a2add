"""A table's columns as arrays. A bad cell is named by file, line and column."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.arrow import from_numpy, from_texts, to_numpy

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED_BY_COMMAS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_TRUE, _FALSE = r"(?i)^(true|yes|on|1|1\.0)$", r"(?i)^(false|no|off|0|0\.0)$"
_BLANK = from_texts([""]).cast(pa.string())[0]


class InputTable:
    """Columns are found by name, whatever its letter case, spaces and punctuation.

    A blank cell is an error unless `blank` says what it stands for. Then the whole column may be
    missing too. `low` and `high` are inclusive bounds on the cells that are not blank.
    """

    def __init__(
        self, path: Path, cells: pa.Table, locate: Callable[[int], str], separator: str = ""
    ) -> None:
        self.path = path
        self.names: list[str] = cells.column_names
        self._cells, self._locate, self._separator = cells, locate, separator
        self._keys = [column_key(name) for name in self.names]

    def __len__(self) -> int:
        return int(self._cells.num_rows)

    def __contains__(self, name: str) -> bool:
        return column_key(name) in self._keys

    def find(self, names: Iterable[str]) -> str | None:
        """The first of these columns that the table has."""
        return next((name for name in names if name in self), None)

    def spelling(self, name: str) -> str:
        """The column's name as the file has it."""
        return self.names[self._place(name)]

    def take(self, rows: NDArray[np.int64]) -> "InputTable":
        """These rows alone. Errors still name their lines in the file."""
        cells, locate = self._cells.take(from_numpy(rows)), self._locate
        return InputTable(self.path, cells, lambda row: locate(int(rows[row])), self._separator)

    def integers(self, name: str, **rules: Any) -> NDArray[np.int64]:
        return self.numbers(name, **rules, whole=True).astype(np.int64, copy=False)

    def floats(self, name: str, **rules: Any) -> NDArray[np.float64]:
        return self.numbers(name, **rules).astype(np.float64, copy=False)

    def numbers(
        self,
        name: str,
        blank: float | None = None,
        low: float = -np.inf,
        high: float = np.inf,
        whole: bool = False,
    ) -> NDArray[Any]:
        """Finite numbers: integers where all cells are, as a float keeps only 16 digits."""
        if (values := self.cast(name, pa.int64())) is None:
            values = self._decimals(name, optional=blank is not None, whole=whole)
        self.check(name, values < low, f"should be at least {low:,.15g}")
        self.check(name, values > high, f"is over the limit of {high:,.15g}")
        return values if blank is None else np.nan_to_num(values, nan=blank)

    def booleans(self, name: str, *, blank: bool | None = None) -> NDArray[np.bool_]:
        cells = self.strings(name, optional=blank is not None)
        self.check(name, ~matches(cells, f"{_TRUE}|{_FALSE}|^$"), "is not true or false")
        return ~matches(cells, _FALSE) if blank else matches(cells, _TRUE)

    def texts(self, name: str, *, blank: str | None = None) -> list[str]:
        cells = self.strings(name, optional=blank is not None).to_pylist()
        return [cell or blank or "" for cell in cells]

    def strings(self, name: str, *, optional: bool = False) -> pa.ChunkedArray:
        """The column as trimmed Arrow strings, for work on many rows at once."""
        if optional and name not in self:
            return pa.chunked_array([pa.repeat(_BLANK, len(self))])
        cells = self._as_text(name, self._cells[self._place(name)])
        if not optional:
            self.check(name, matches(cells, "^$"), "is blank. Fill it in")
        return cells

    def cast(self, name: str, kind: pa.DataType) -> NDArray[Any] | None:
        """The quick way for a clean column: all its cells as `kind`, or None."""
        column = self._cells[self._place(name)] if name in self else None
        if column is None or column.null_count or column.type == pa.bool_():
            return None
        try:
            column[:100].cast(kind)  # Failing is slow in proportion to the cells that fail.
            column = column.cast(kind)
            return to_numpy(column.cast(pa.int64()) if pa.types.is_temporal(kind) else column)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None

    def cell(self, row: int, name: str) -> str:
        return str(self._as_text(name, self._cells[self._place(name)][row : row + 1])[0])

    def where(self, row: int) -> str:
        """Such as `trace.csv, line 7`, for a row counted from 0."""
        return f"{self.path}, {self._locate(row)}"

    def check(self, name: str, bad: NDArray[np.bool_], problem: str) -> None:
        """Fail on the first `bad` row. `problem` follows the cell, as in `'x' is not a GPU`."""
        if bad.any():
            row = int(bad.argmax())
            cell = self.cell(row, name)
            shown = repr(cell[:40]) if cell else "the cell"
            column = self.spelling(name)
            raise InputError(f"{self.where(row)}, column {column}: {shown} {problem}.")

    def missing(self, what: str, remedy: str = "") -> InputError:
        names = ", ".join(name[:40] for name in self.names[:40] if name)
        return InputError(f"{self.path} has no column {what}. It has: {names}. {remedy}".rstrip())

    def _place(self, name: str) -> int:
        places = [place for place, key in enumerate(self._keys) if key == column_key(name)]
        if not places:
            raise self.missing(name)
        if len(places) > 1:
            raise InputError(f"{self.path} has {len(places)} columns named {name}. Keep one.")
        return places[0]

    def _as_text(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            if pa.types.is_nested(column.type):
                column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
            column = pc.utf8_trim_whitespace(column.cast(pa.string()))
            return column.fill_null(_BLANK) if column.null_count else column
        except pa.ArrowException:
            raise InputError(f"{self.path}: cannot read column {name}, of {column.type}.") from None

    def _decimals(self, name: str, optional: bool, whole: bool) -> NDArray[np.float64]:
        """Numbers as spreadsheets write them. Blanks become NaN."""
        values = self.cast(name, pa.float64())
        if values is None or not np.isfinite(values).all():
            cells = self._without_marks(self.strings(name, optional=optional))
            problem = "is not a number. Write it like 1234 or 0.5"
            self.check(name, ~matches(cells, f"{_NUMBER}|^$"), problem)
            values = to_numpy(pc.replace_substring_regex(cells, "^$", "nan").cast(pa.float64()))
        self.check(name, np.abs(values) > (2**53 if whole else 1e300), "is too large")
        if self._separator and (whole or self._separator == ";"):
            # 1.000 is a thousand in much of the world, and so may be 1.234 among whole numbers.
            cells = self.strings(name, optional=True)
            mark = "[.,]" if whole and self._separator != "," else r"\."
            unclear = matches(cells, rf"^[1-9]\d{{0,2}}{mark}\d{{3}}$")
            if whole or ((values[~unclear] % 1 == 0).all() and values[~unclear].any()):
                problem = (
                    "may have a thousands mark or a decimal mark. Save without thousands marks"
                )
                self.check(name, unclear, problem)
        if whole:
            self.check(name, values % 1 > 0, "is not a whole number")
        return values

    def _without_marks(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """A comma is a decimal mark where it cannot group thousands, or semicolons separate."""
        cells = pc.replace_substring_regex(cells, r'^"|"$|[\x{a0}\x{202f}]', "")
        grouping = matches(cells, f"{_GROUPED_BY_COMMAS}|^[^,]*$").all()
        if (self._separator == ";" or not grouping) and not matches(cells, r"\.").any():
            return pc.replace_substring(cells, ",", ".")
        return (
            pc.replace_substring(cells, ",", "") if grouping and self._separator == "," else cells
        )


def column_key(name: str) -> str:
    """What is left of a column's name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold()


def matches(cells: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(cells, pattern).cast(pa.uint8())).astype(bool)
