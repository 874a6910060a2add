"""Finding a trace's arrival times, and the unit that they are in."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from servesim.errors import InputError
from servesim.files.dates import holds_dates, instants_ns, needs_day_order
from servesim.files.tabular import Table
from servesim.options.traffic import Traffic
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
    "us": "us|micros|microseconds?",
    "ns": "ns|nanos|nanoseconds?",
}
# Seconds since 1970, from 2015 to 2050. A clock that starts with the trace begins far lower.
_RECENT_EPOCH_S = (1.42e9, 2.53e9)


def time_column(table: Table, traffic: Traffic) -> str | None:
    """The column of arrival times, or None for a trace of lengths only."""
    if (name := traffic.time_column) is not None:
        if name not in table and name.lower() != "none":
            raise table.missing(name, "Check --time-column.")
        return name if name in table else None
    if name := table.find(TIME_COLUMNS):
        return name
    for name in filter(None, table.names):
        if re.search(_HINTS_AT_TIME, name.lower()) or holds_dates(table, name):
            raise InputError(
                f"{table.path}: is column {name} the arrival time? Name that column with "
                "--time-column, or give --time-column none to use the lengths alone."
            )
    return None


def arrival_seconds(table: Table, name: str, traffic: Traffic, known_unit: str | None) -> Floats:
    """Seconds from the earliest row. `known_unit` is that of the file's format, if it has one."""
    if not needs_day_order(table, name):
        traffic.refuse("day_first", because=f"to times such as {table.cell(0, name)}")
    times: NDArray[Any]  # Integers where they can be.
    if holds_dates(table, name):
        traffic.refuse("time_unit", because=f"to dates such as {table.cell(0, name)}")
        times, unit = instants_ns(table, name, traffic.day_first), "ns"
    else:
        times = table.numbers(name, low=0)
        unit = traffic.time_unit or _evident_unit(table, name, float(times.min()), known_unit)
    times -= times.min()  # Before dividing: a float cannot hold nanoseconds since 1970.
    return np.asarray(times / PER_SECOND[unit])


def _evident_unit(table: Table, name: str, earliest: float, known_unit: str | None) -> str:
    for unit, spellings in _UNIT_IN_NAME.items():
        if re.search(rf"[\W_]({spellings})\W*$", table.spelling(name).lower()):
            return unit
    for unit, per_second in PER_SECOND.items():
        if _RECENT_EPOCH_S[0] < earliest / per_second < _RECENT_EPOCH_S[1]:
            return unit
    if known_unit is None:
        raise InputError(
            f"{table.path} does not say whether column {name} is in seconds, milliseconds or "
            "less. Give --time-unit s, ms, us or ns."
        )
    return known_unit
