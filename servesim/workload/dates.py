"""A trace's dates and times of day, however they are spelt."""

import re
from datetime import UTC, datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from servesim.errors import InputError
from servesim.files.columns import InputTable, matches
from servesim.workload.cells import CUT_BY_SPREADSHEET, has_ties
from servesim.workload.requests import Ints

# What a cell leaves out is taken from this day. Its year has a 29 February, and no logs.
_DEFAULT = datetime(1904, 1, 1, tzinfo=UTC)
_DEFAULT_NS = int(_DEFAULT.timestamp()) * 10**9
_DAY_NS = 86_400 * 10**9

# 10:30, 2024-01-31, 31/01/24, 31 Jan 2024, Jan 31, 2024 or 20240131T103000.
_DATE = (
    r"\d:\d\d|\d[-/.]\d\d?[-/.]\d|\d[- ][A-Za-z]{3,9}[- ]\d\d|[A-Za-z]{3,9} \d\d?,? \d{4}"
    r"|^20\d\d[01]\d[0-3]\d[T _-]?[0-2]\d[0-5]\d[0-5]\d(\D|$)"
)
_DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/.](\d\d?)\b"
_SECONDS = r"((?:^|[^\d:+-])\d\d?:\d\d):([0-5]\d(?:\.\d+)?)"
# What logs write and dateutil does not read, or reads wrongly.
_REWRITES = {
    r"(/\d{4}):": r"\1 ",  # Apache's 31/Jan/2024:10:30:00
    r"\(.*\)|\[\w+/[A-Z]\w+\]$|[@\[\]_\x{a0}\x{202f}]": " ",  # Kibana's @, and a zone's long name
    r"^([^:]*\d[ T]\d\d?)[-.](\d\d)[-.](\d\d)\b": r"\1:\2:\3",
    r"(:\d\d:\d\d)(?:,(\d+)|:(\d{3}))": r"\1.\2\3",
    r"(?:GMT|UTC)([+-])|([+-]\d{4}) [A-Z].*": r" \1\2",
}


def holds_dates(table: InputTable, name: str) -> bool:
    return bool(re.search(_DATE, table.cell(0, name)))


def needs_day_order(table: InputTable, name: str) -> bool:
    return bool(re.match(_DAY_AND_MONTH, table.cell(0, name).lstrip("[")))


def dates_ns(table: InputTable, name: str, day_first: bool | None = None) -> tuple[Ints, str]:
    """Nanoseconds since 1970, and what the cells were taken for. Without a zone, that is UTC."""
    # A spreadsheet saves a date and time as minutes and seconds, 30:15.2, or as 1/31/2024 10:30.
    first = table.cell(0, name)
    table.check(name, np.array([bool(re.fullmatch(r"\d+:[\d.,]+", first))]), CUT_BY_SPREADSHEET)
    times = _instants_ns(table, name, day_first)
    if not (times % (60 * 10**9)).any() and has_ties(times):
        has_seconds = matches(table.strings(name), r"\d:\d\d:\d\d|\d{6}").any()
        table.check(name, np.array([not has_seconds]), CUT_BY_SPREADSHEET)
    if times[0] >= 0:
        return times, "as dates"
    if re.match(r"\W*\d\d?:", first) and times.max() < _DEFAULT_NS + 2 * _DAY_NS:
        return _unwrapped(table, name, times, _DAY_NS, "date"), "as times of day"
    day = (times - _DEFAULT_NS) // _DAY_NS
    is_leap = bool((day == 59).any())  # Only a row on 29 February shows that there was one.
    times = times if is_leap else times - (day > 59) * _DAY_NS
    year_ns = (365 + is_leap) * _DAY_NS
    return _unwrapped(table, name, times, year_ns, "year"), "as dates without a year"


def _unwrapped(table: InputTable, name: str, times: Ints, period: int, lacking: str) -> Ints:
    """Times that start over each day or year, which only the order of the rows can show."""
    steps, slack = np.diff(times, prepend=times[0]), period // 24
    if (steps >= 0).all():
        return times
    table.check(
        name,
        (steps < -slack) & (steps > -period // 2),
        f"is well before the row above, so its {lacking} is unclear. Add it, or sort the rows",
    )
    return times + period * np.cumsum((steps < -slack).astype(np.int64) - (steps > period - slack))


def _instants_ns(table: InputTable, name: str, day_first: bool | None) -> Ints:
    for zone in (None, "UTC") if "-" in table.cell(0, name) else ():
        if (instants := table.cast(name, pa.timestamp("ns", zone))) is not None:
            return instants
    cells = table.strings(name)
    table.check(name, ~matches(cells, _DATE), "is not a date and time")
    for pattern, replacement in _REWRITES.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    # dateutil is slow, so it is given each distinct minute once, and the seconds are added.
    seconds = pc.replace_substring_regex(cells, f"^.*?{_SECONDS}.*|.*", r"0\2").cast(pa.float64())
    places, texts = pc.replace_substring_regex(cells, _SECONDS, r"\1").to_pandas().factorize()
    order = texts.str.strip().str.extract(_DAY_AND_MONTH).to_numpy(float)
    # Within a single day, either order gives the same gaps.
    if day_first is None and order.max() <= 12 and (order != order[0]).any():
        raise InputError(
            f"{table.where(0)}, column {name}: in '{table.cell(0, name)}' either the day or "
            "the month may come first. Give --day-first or --no-day-first."
        )
    day_first = bool((order[:, 0] > 12).any()) if day_first is None else day_first
    # dateutil would take a month over 12 for the day, and silently swap the two.
    table.check(name, (order[:, int(day_first)] > 12)[places], "has no such month")
    minutes, zones = map(np.array, zip(*(_parse(text, day_first) for text in texts), strict=True))
    table.check(name, (zones == "?")[places], "is not a date and time")
    table.check(name, (zones != zones[0])[places], "has another time zone than the first row")
    spelling = np.isnan(order[:, 0]) + 2 * (minutes < 0)
    table.check(name, (spelling != spelling[0])[places], "is spelt unlike the first row's date")
    return np.asarray(minutes[places] + np.rint(seconds.to_numpy() * 1e9).astype(np.int64))


def _parse(text: str, day_first: bool) -> tuple[int, str]:
    """Nanoseconds, and what must be the same in every row: the zone, unless its offset is known."""
    from dateutil import parser, tz

    def zone(name: str | None, offset_s: int | None) -> tz.tzoffset:
        return tz.tzoffset((name or "none") if offset_s is None else "known", offset_s or 0)

    try:
        at = parser.parse(
            text, default=_DEFAULT.replace(tzinfo=None), dayfirst=day_first, tzinfos=zone
        )
        since = at - datetime(1970, 1, 1, tzinfo=UTC)
    except (ValueError, OverflowError):
        return 0, "?"
    known = at.year == _DEFAULT.year or 1970 <= at.year < 2200
    return (since // timedelta(microseconds=1) * 1000, str(at.tzname())) if known else (0, "?")
