"""Times as logs and spreadsheets write them."""

from datetime import datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servesim.errors import InputError
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace

# "ms" stands for milliseconds, which strftime lacks.
SPELLINGS = [
    "%Y-%m-%d %H:%M:%S.ms",
    "%Y-%m-%d %H:%M:%S,ms",
    "%Y-%m-%dT%H:%M:%S,msZ",
    "%Y-%m-%d %H:%M:%S:ms",
    "%Y-%m-%dT%H:%M:%S.ms+01:00[Europe/Paris]",
    "%Y-%m-%d %H:%M:%S.ms +0100 CET",
    "%Y-%m-%d %H:%M:%S.ms PST",
    "%Y-%m-%d_%H-%M-%S",
    "%Y/%m/%d %H:%M:%S.ms",
    "%Y%m%dT%H%M%SZ",
    "%Y%m%d%H%M%S",
    "%d.%m.%Y, %H:%M:%S,ms",
    "%d/%m/%y %H.%M.%S",
    "%m/%d/%Y, %I:%M:%S.ms\u202f%p",
    "%d-%b-%y %I.%M.%S.ms %p",
    "%b %d, %Y @ %H:%M:%S.ms",
    "%B %dth %Y, %H:%M:%S.ms",
    "%d/%b/%Y:%H:%M:%S +0000",
    "[%d/%b/%Y:%H:%M:%S.ms -0700]",
    "[%a %b %d %H:%M:%S.ms %Y]",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%a %b %d %Y %H:%M:%S GMT+0100 (Central European Standard Time)",
    "%b %d %H:%M:%S",
    "%m-%d %H:%M:%S",
    "%H:%M:%S.ms",
    "%H:%M:%S,ms",
    "%I:%M:%S %p",
]


@pytest.fixture(scope="module")
def arrivals(tmp_path_factory):
    def arrivals(*cells, **flags):
        """Each row's arrival, in the order of the file."""
        path = tmp_path_factory.getbasetemp() / "times.csv"
        rows = (f"{cell};{row};1\n" for row, cell in enumerate(cells))
        path.write_text("timestamp;isl;osl\n" + "".join(rows), encoding="utf-8")
        workload = build_trace(Traffic(trace=path, **flags)).workload
        return workload.arrival_s[workload.input_tokens.argsort()].tolist()

    return arrivals


def spelt(start, offsets_s, spelling):
    times = (start + timedelta(seconds=offset) for offset in offsets_s)
    return [at.strftime(spelling).replace("ms", f"{at.microsecond // 1000:03}") for at in times]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("start", ["2023-11-16 11:59:58", "2023-12-31 23:59:58"])
def test_each_spelling_across_noon_and_new_year(arrivals, spelling, start):
    offsets_s = [0, 1.25, 3.5, 3.5, 70.125] if "ms" in spelling else [0, 1, 3, 3, 70]
    cells = spelt(datetime.fromisoformat(start), offsets_s, spelling)
    assert arrivals(*cells) == offsets_s
    assert arrivals(*reversed(cells)) == offsets_s[::-1]


@given(st.integers(0, 86_399), st.lists(st.integers(0, 12 * 3600 - 1), max_size=12))
def test_times_of_day_in_order_run_over_many_days(arrivals, start_s, gaps_s):
    offsets_s = [sum(gaps_s[:count]) for count in range(len(gaps_s) + 1)]
    start = datetime(2024, 1, 1) + timedelta(seconds=start_s)
    assert arrivals(*spelt(start, offsets_s, "%H:%M:%S")) == offsets_s


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["23:59:58", "00:00:01", "23:59:59", "00:00:02"], [0, 3, 1, 4]),
        (["00:10:00", "23:50:00"], [0, 85_200]),
        (["Feb 28 23:59:59", "Mar  1 00:00:01"], [0, 2]),
        (["Feb 28 00:00:00", "Feb 29 00:00:00", "Mar  1 00:00:00"], [0, 86_400, 172_800]),
        (["1/31/2024", "1/31/2024 12:00:01.25 AM", "1/31/2024 1:00 PM"], [0, 1.25, 46_800]),
        (["1/2/2024 10:00:00", "1/2/2024 10:01:30"], [0, 90]),
        (["13/1/2024 10:00", "1/2/2024 10:00"], [0, 19 * 86_400]),
        (["29/Oct/2023:02:59:59 +0200", "29/Oct/2023:02:00:01 +0100"], [0, 2]),
        (["Oct 29 2023 02:59:59 GMT+0200", "Oct 29 2023 02:00:01 GMT+0100"], [0, 2]),
        (["2024-01-31 10:00:00"] * 2, [0, 0]),
        (["1700158546680"] * 2, [0, 0]),
        (["1.70015854668E+12", "1.70015854768E+12"], [0, 1]),
        (["1700158546,5", "1700158548"], [0, 1.5]),
    ],
)
def test_arrivals(arrivals, cells, expected):
    assert arrivals(*cells) == expected


def test_a_day_order_that_is_given_leaves_dates_with_the_year_first_alone(arrivals):
    assert arrivals("2024/01/02 10:00", "2024/01/03 10:00") == [0, 86_400]
    with pytest.raises(InputError, match="--day-first does not apply"):
        arrivals("2024/01/02 10:00", day_first=True)


def test_the_day_numbers_of_a_spreadsheet(arrivals):
    assert arrivals("45246.5", "45246.75", time_unit="days") == [0, 21_600]


@pytest.mark.parametrize(
    "cells",
    [
        ["1.70016E+12"] * 3,
        ["1.70016E+12", "1.70017E+12"],
        ["1,70016E+12"] * 2,
        ["1.7E+09"] * 2,
        ["1.70016e+18", "1.70016e+18", "1.70017e+18"],
        ["2.02311E+13"] * 2,
        ["1700160000000", "1700160000000", "1700170000000"],
        ["11/16/2023 18:15", "11/16/2023 18:15", "11/16/2023 18:16"],
        ["15:46.7", "15:51.0"],
    ],
)
def test_times_that_a_spreadsheet_has_cut_are_refused(arrivals, cells):
    with pytest.raises(InputError, match=r"column timestamp.*digits cut.*spreadsheet"):
        arrivals(*cells)


@pytest.mark.parametrize("cell", ["1.23457E+18", "1,23457E+18", "1E+18"])
@pytest.mark.parametrize("names", ["chat;think_s", "hash_ids;other"])
def test_ids_that_a_spreadsheet_has_cut_are_refused(read, names, cell):
    with pytest.raises(InputError, match=r"line 2.*spreadsheet"):
        read(f"arrival_s;isl;osl;{names}\n0;512;1;{cell};0\n")


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("31/01/2024 10:00", "01/31/2024 10:00", "no such month"),
        ("2024-01-31 10:00", "2024-13-01 10:00", "not a date"),
        ("2024-01-31 10:00", "2024-02-31 10:00", "not a date"),
        ("2024-01-31 10:00", "Total", "not a date"),
        ("2024-01-31 10:00", "10:01", "spelt unlike"),
        ("2024-01-31 10:00", "01/02/2024 10:00", "spelt unlike"),
        ("2024-01-31 10:00", "2024-01-31 10:00+02:00", "time zone"),
        ("2024-11-03 01:59 PDT", "2024-11-03 01:00 PST", "time zone"),
        ("17:00:00", "09:00:00", "date is unclear"),
    ],
)
def test_a_doubtful_date_is_named(arrivals, first, second, message):
    with pytest.raises(InputError, match=f"line 3, column timestamp.*{message}"):
        arrivals(first, second)
