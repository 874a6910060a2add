"""Dates and times in a table, however they are spelt."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.columns import Table, matches, to_numpy

# 2024-01-31, 31/01/24, 31 Jan 2024 or Jan 31, 2024.
_DATE = r"\d[-/.]\d\d?[-/.]\d|\d[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?,? \d{4}"
_YEAR_LAST = r"^(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.](?P<year>\d{4}|\d\d)\b"
_SECONDS = r"(\d:\d\d):([0-5]\d(?:\.\d+)?)"
_ZONE = r":\d\d(\.\d+)? ?(Z|UTC|GMT|[+-]\d\d(:?\d\d)?)$"


def holds_dates(table: Table, name: str) -> bool:
    return bool(re.search(_DATE, table.cell(0, name)))


def needs_day_order(table: Table, name: str) -> bool:
    return bool(re.match(_YEAR_LAST, table.cell(0, name)))


def instants_ns(table: Table, name: str, day_first: bool | None = None) -> NDArray[np.int64]:
    """Nanoseconds since 1970. Times without a zone are taken as UTC."""
    for zone in (None, "UTC"):
        if (instants := table.cast(name, pa.timestamp("ns", zone))) is not None:
            return instants
    cells = table.strings(name)
    table.check(name, ~matches(cells, _DATE), "is not a date and time")
    zoned = matches(cells, _ZONE)
    table.check(name, zoned != zoned[0], "differs from the first row in having a time zone or not")
    year_last = matches(cells, _YEAR_LAST)
    table.check(name, year_last != year_last[0], "is spelt unlike the first row's date")
    if year_last[0]:
        cells = _year_first(table, name, cells, day_first)
    cells = pc.replace_substring_regex(cells, r"^(\d{4})[/.](\d\d?)[/.]", r"\1-\2-")
    for _ in range(2):  # Pad 1-5 to 01-05. Neighbours share a separator, so take two passes.
        cells = pc.replace_substring_regex(cells, r"([- T])(\d)\b([-: T])", r"\10\2\3")
    # pandas would take a month over 12 for the day, and swap the two without a word.
    table.check(name, matches(cells, r"^\d{4}-(1[3-9]|[2-9]\d)-"), "has no such month")
    return _parse(table, name, cells, pa.timestamp("ns", "UTC" if zoned[0] else None))


def _year_first(
    table: Table, name: str, cells: pa.ChunkedArray, day_first: bool | None
) -> pa.ChunkedArray:
    if day_first is None:
        parts = pc.extract_regex(cells, _YEAR_LAST)
        first, second, year = (
            to_numpy(pc.struct_field(parts, place).cast(pa.int64())) for place in range(3)
        )
        # Within a single day, either order gives the same gaps.
        one_day = not (np.ptp(first) or np.ptp(second) or np.ptp(year))
        if max(first.max(), second.max()) <= 12 and not one_day:
            raise InputError(
                f"{table.where(0)}, column {name}: in '{table.cell(0, name)}' either the day or "
                "the month may come first. Give --day-first or --no-day-first."
            )
        day_first = bool(first.max() > 12)
    cells = pc.replace_substring_regex(cells, _YEAR_LAST, r"\3-\2-\1" if day_first else r"\3-\1-\2")
    return pc.replace_substring_regex(cells, r"^(\d\d)-", r"20\1-")


def _parse(table: Table, name: str, cells: pa.ChunkedArray, kind: pa.DataType) -> NDArray[np.int64]:
    try:
        return to_numpy(cells.cast(kind).cast(pa.int64()))
    except pa.ArrowInvalid:
        import pandas as pd  # It knows month names and AM and PM, but is far slower.

    # So it is given each distinct minute once, and the seconds are added afterwards.
    place, minutes = pd.factorize(pc.replace_substring_regex(cells, _SECONDS, r"\1").to_pandas())
    times = pd.to_datetime(pd.Index(minutes), format="mixed", utc=True, errors="coerce")
    known = np.asarray((times.year > 1700) & (times.year < 2200))
    table.check(name, ~known[place], "is not a date and time")
    seconds = pc.replace_substring_regex(cells, f"^.*?{_SECONDS}.*|.*", r"0\2").cast(pa.float64())
    minutes_ns = np.asarray(times.as_unit("ns").astype("int64"))
    return np.asarray(minutes_ns[place] + np.rint(to_numpy(seconds) * 1e9).astype(np.int64))
