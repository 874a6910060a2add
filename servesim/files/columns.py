"""A table's columns as arrays. A bad cell is named by file, line and column."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.delimited import column_key

_NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
_GROUPED_BY_COMMAS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_BOOLEANS = dict.fromkeys(("true", "yes", "on", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "off", "0", "0.0"), False
)


class Table:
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

    def integers(
        self, name: str, *, blank: int | None = None, low: float = -np.inf, high: float = np.inf
    ) -> NDArray[np.int64]:
        if (values := self.cast(name, pa.int64())) is not None:
            self._check_bounds(name, values, low, high)
            return values
        numbers = self.floats(
            name, blank=None if blank is None else np.nan, low=low, high=high, whole=True
        )
        return np.nan_to_num(numbers, nan=blank or 0).astype(np.int64)

    def floats(
        self,
        name: str,
        *,
        blank: float | None = None,
        low: float = -np.inf,
        high: float = np.inf,
        whole: bool = False,
    ) -> NDArray[np.float64]:
        """Finite numbers. With `whole` and a `blank` of NaN, these are optional integers."""
        values = self.cast(name, pa.float64())
        if values is None or not np.isfinite(values).all():
            values = self._parse_numbers(name, optional=blank is not None)
        if self._separator and (whole or self._separator == ";"):
            self._check_marks(name, whole)
        if whole:
            self.check(name, values % 1 > 0, "is not a whole number")
            self.check(name, np.abs(values) > 2**53, "is too large")
        self._check_bounds(name, values, low, high)
        return values if blank is None else np.where(np.isnan(values), blank, values)

    def numbers(
        self, name: str, *, low: float = -np.inf
    ) -> NDArray[np.int64] | NDArray[np.float64]:
        """Integers where all cells are, since a float drops digits past the sixteenth."""
        if (values := self.cast(name, pa.int64())) is None:
            return self.floats(name, low=low)
        self._check_bounds(name, values, low, np.inf)
        return values

    def constant(self, name: str, *, low: float = -np.inf, high: float = np.inf) -> int:
        """The integer that every row repeats."""
        values = self.integers(name, low=low, high=high)
        self.check(name, values != values[0], f"should be {values[0]}, as in the first row")
        return int(values[0])

    def booleans(self, name: str, *, blank: bool | None = None) -> NDArray[np.bool_]:
        words = [word.lower() for word in self.texts(name, blank=None if blank is None else "")]
        values = [_BOOLEANS.get(word) if word else blank for word in words]
        self.check(name, np.array([value is None for value in values]), "is not true or false")
        return np.array(values, bool)

    def texts(self, name: str, *, blank: str | None = None) -> list[str]:
        cells = self.strings(name, optional=blank is not None).to_pylist()
        return [cell or blank or "" for cell in cells]

    def strings(self, name: str, *, optional: bool = False) -> pa.ChunkedArray:
        """The column as trimmed Arrow strings, for work on many rows at once."""
        if optional and name not in self:
            return pa.chunked_array([pa.repeat("", len(self))])
        cells = pc.utf8_trim_whitespace(self._as_text(name, self._column(name)))
        if not optional:
            self.check(name, to_numpy(pc.binary_length(cells)) == 0, "is blank. Fill it in")
        return cells

    def cast(self, name: str, kind: pa.DataType) -> NDArray[Any] | None:
        """The quick way for a clean column: all its cells as `kind`, or None."""
        if name not in self or (column := self._column(name)).null_count:
            return None
        # Arrow would also turn booleans and times into numbers, and numbers into times.
        temporal, is_text = pa.types.is_temporal, column.type in (pa.string(), pa.large_string())
        if column.type == pa.bool_() or not (is_text or temporal(column.type) == temporal(kind)):
            return None
        values, done = np.empty(len(self), np.float64 if kind == pa.float64() else np.int64), 0
        try:
            column.slice(0, 1).cast(kind)  # Failing is slow in proportion to the cells that fail.
            for chunk in column.chunks:
                part = chunk.cast(kind)
                part = part.view(pa.int64()) if temporal(kind) else part
                values[done : done + len(chunk)] = np.from_dlpack(part)
                done += len(chunk)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None
        return values

    def cell(self, row: int, name: str) -> str:
        return str(self._as_text(name, self._column(name).slice(row, 1))[0]).strip()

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

    def _column(self, name: str) -> pa.ChunkedArray:
        return self._cells.column(self._place(name))

    def _as_text(self, name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
        try:
            if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
                column = pc.binary_join(column.cast(pa.list_(pa.string())), " ")
            column = column.cast(pa.string())
        except pa.ArrowException:
            raise InputError(f"{self.path}: cannot read column {name}, of {column.type}.") from None
        return column.fill_null("") if column.null_count else column

    def _parse_numbers(self, name: str, optional: bool) -> NDArray[np.float64]:
        """Numbers as spreadsheets write them. Blanks become NaN."""
        cells = self.strings(name, optional=optional)
        cells = pc.replace_substring_regex(cells, r'^"|"$|[\x{a0}\x{202f}]', "")
        if self._separator == ",":
            plain = pc.replace_substring(cells, ",", "")
            cells = pc.if_else(pc.match_substring_regex(cells, _GROUPED_BY_COMMAS), plain, cells)
        elif self._separator == ";" and not matches(cells, r"\.").any():
            cells = pc.replace_substring(cells, ",", ".")  # Semicolons go with decimal commas.
        good = matches(cells, _NUMBER)
        problem = "is not a number. Write it like 1234 or 0.5"
        self.check(name, ~good & ~matches(cells, "^$"), problem)
        values = to_numpy(pc.if_else(good, cells, "nan").cast(pa.float64()))
        self.check(name, np.isinf(values), "is too large")
        return values

    def _check_marks(self, name: str, whole: bool) -> None:
        """1.000 is a thousand in much of the world, and so may be 1.234 among whole numbers."""
        cells = self.strings(name, optional=True)
        mark = "[.,]" if whole and self._separator != "," else r"\."
        unclear = matches(cells, rf"^[1-9]\d{{0,2}}{mark}\d{{3}}$")
        among_whole = (unclear | matches(cells, r"^\d{0,3}$")).all()
        if whole or (among_whole and matches(cells, r"^[1-9]\d*$").any()):
            self.check(
                name,
                unclear,
                "may have a thousands mark or a decimal mark. Save without thousands marks",
            )

    def _check_bounds(self, name: str, values: NDArray[Any], low: float, high: float) -> None:
        self.check(name, values < low, f"should be at least {low:,.15g}")
        self.check(name, values > high, f"is over the limit of {high:,.15g}")


def matches(cells: pa.ChunkedArray, pattern: str) -> NDArray[np.bool_]:
    return to_numpy(pc.match_substring_regex(cells, pattern).cast(pa.uint8())).astype(bool)


def to_numpy(numbers: pa.ChunkedArray) -> NDArray[Any]:
    """Arrow's own conversion imports pandas, which takes longer than reading most files."""
    parts = [np.from_dlpack(chunk) for chunk in numbers.chunks]
    return np.concatenate(parts) if parts else np.zeros(0, np.int64)
