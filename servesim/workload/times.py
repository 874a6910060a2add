"""Finding a trace's arrival times, and the unit that they are in."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.columns import InputTable, column_key
from servesim.options.traffic import Traffic
from servesim.workload.cells import CUT_BY_SPREADSHEET, has_ties
from servesim.workload.dates import dates_ns, holds_dates, needs_day_order
from servesim.workload.requests import Floats

PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
TIME_COLUMNS = (
    *(f"{stem}_{unit}" for stem in ("arrival", "arrival_time", "timestamp") for unit in PER_SECOND),
    *("arrived_at", "timestamp", "arrival_time", "arrival"),
)

_HINTS_AT_TIME = (
    r"time|date|arriv|stamp|creat|start|sent|when|clock|epoch|offset|elapsed|sec"
    r"|^(t|ts|ms)$|^ts?_|_at$"
)
_UNIT_IN_NAME = {
    "s": "s|secs?|seconds?",
    "ms": "ms|millis|milliseconds?",
    "us": "us|[µμ]s|micros|microseconds?",
    "ns": "ns|nanos|nanoseconds?",
}
# Seconds since 1970, from 2015 to 2050. A clock that starts with the trace begins far lower.
_RECENT_EPOCH_S = (1.42e9, 2.53e9)


def time_column(table: InputTable, traffic: Traffic) -> str | None:
    """The column of arrival times, or None for a trace of lengths only."""
    if (name := traffic.time_column) is not None:
        if name not in table and name.lower() != "none":
            raise table.missing(name, "Check --time-column.")
        return name if name in table else None
    if "ready_s" in table and "arrival_s" in table:  # As simulate --requests writes them.
        return "ready_s"
    if name := table.find(TIME_COLUMNS):
        return name
    for name in filter(None, table.names):
        if column_key(name) == column_key("timeout_s"):
            continue
        if re.search(_HINTS_AT_TIME, name.lower()) or holds_dates(table, name):
            raise InputError(
                f"{table.path}: is column {name} the arrival time? Name that column with "
                "--time-column, or give --time-column none to use the lengths alone."
            )
    return None


def arrival_seconds(
    table: InputTable, name: str, traffic: Traffic, known_unit: str | None
) -> tuple[Floats, str]:
    """Seconds from the earliest row, and what the cells were taken for, as in `in ms`.

    `known_unit` is that of the file's format, if it has one.
    """
    if not needs_day_order(table, name):
        traffic.refuse("day_first", because=f"to times such as {table.cell(0, name)}")
    unit: str | None
    times: NDArray[Any]  # Integers where they can be.
    if holds_dates(table, name):
        traffic.refuse("time_unit", because=f"to dates such as {table.cell(0, name)}")
        (times, taken), unit = dates_ns(table, name, traffic.day_first), "ns"
    else:
        times = table.numbers(name, low=0)
        unit = traffic.time_unit or _evident_unit(table, name, float(times.min()), known_unit)
        _check_digits(table, name, times, PER_SECOND.get(unit or "s", 1))
        if unit is None:
            raise InputError(
                f"{table.path} does not say whether column {name} is in seconds, milliseconds or "
                "less. Give --time-unit s, ms, us or ns, or days for a spreadsheet's dates."
            )
        taken = f"in {unit}"
    times -= times.min()  # Before dividing: a float cannot hold nanoseconds since 1970.
    return np.asarray(times * 86_400.0 if unit == "days" else times / PER_SECOND[unit]), taken


def _check_digits(table: InputTable, name: str, times: NDArray[Any], per_second: int) -> None:
    """A spreadsheet saves 1700158546680 as 1.70016E+12, and later perhaps as 1700160000000."""
    since_1970 = times.min() / per_second > _RECENT_EPOCH_S[0]
    last = int(times.argmax())
    if "E+" in table.cell(last, name).upper():
        coarse = not (times % (10.0 * per_second)).any() or not np.ptp(times)
        cut = coarse and len(times) > 1 and (since_1970 or has_ties(times))
    else:
        cut = since_1970 and not (times % (1000 * per_second)).any() and has_ties(times)
    if cut:
        table.check(name, np.arange(len(times)) == last, CUT_BY_SPREADSHEET)


def _evident_unit(
    table: InputTable, name: str, earliest: float, known_unit: str | None
) -> str | None:
    for unit, spellings in _UNIT_IN_NAME.items():
        if re.search(rf"[\W_]({spellings})\W*$", table.spelling(name).lower()):
            return unit
    for unit, per_second in PER_SECOND.items():
        if _RECENT_EPOCH_S[0] < earliest / per_second < _RECENT_EPOCH_S[1]:
            return unit
    return known_unit
