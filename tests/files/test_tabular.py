import csv
import gzip
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from servesim.errors import InputError
from servesim.files import streams
from servesim.files.dates import instants_ns
from servesim.files.tabular import read_table

CLEAN = "gpu,max_tokens,time_us,fused\nh100,2048,1.5,true\nb200,16,0.25,false\n"
RECORDS = (
    '{"gpu": "h100", "max_tokens": 2048, "time_us": 1.5, "fused": true}',
    '{"fused": false, "gpu": "b200", "note": {"a": [1]}, "max_tokens": 16, "time_us": 0.25}',
)


@pytest.fixture
def read(tmp_path):
    def read(content, expected=()):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, expected)

    return read


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\n\r\n  \r\n,,,\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("2048", '"2,048"'),
        CLEAN.replace("2048", "2\u00a0048"),
        CLEAN.replace("2048", "2.048E3").replace("16", "16.0"),
        CLEAN.replace("max_tokens", "Max Tokens").replace("true", "YES"),
        "\ufeff" + CLEAN.strip(),
        "Timings, as measured on site, by GPU, May, 2025\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "```csv\n" + CLEAN + "# the end\n```\n",
        gzip.compress(CLEAN.encode()),
        pd.read_csv(io.StringIO(CLEAN)).to_parquet(),
        "\n\n".join(RECORDS),
        "[\n" + ",\n".join(RECORDS) + "\n]",
    ],
    ids=range(19),
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    table = read(content, ["gpu"])
    assert table.texts("gpu") == ["h100", "b200"]
    assert table.integers("max_tokens").tolist() == [2048, 16]
    assert table.floats("time_us").tolist() == [1.5, 0.25]
    assert table.booleans("fused").tolist() == [True, False]
    assert table.floats("time_us").flags.writeable


@given(
    st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.text('ab ,;"\n\té')), min_size=1),
    st.sampled_from(",;\t|"),
)
def test_what_a_csv_writer_wrote_is_read_back(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("count", "note"), *rows])
    table = read_table(path, ["count", "note"])
    assert table.integers("count").tolist() == [count for count, _ in rows]
    assert table.texts("note", blank="") == [note.strip() for _, note in rows]


@given(st.text('ab1.,;"\n\r{}[]:# \0'), st.sampled_from(["", "a,b\n", '{"a": 1}\n']))
def test_any_text_is_read_or_refused_cleanly(tmp_path_factory, body, start):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(start + body, newline="")
    try:
        table = read_table(path, ["a"])
        outcome = len(table.integers("a")) == len(table)
    except InputError as error:
        outcome = "any.csv" in str(error)
    assert outcome


def test_blanks_and_missing_columns_take_the_value_given(read):
    table = read("name,count\na,\n,3\n")
    assert table.integers("count", blank=-1, low=0).tolist() == [-1, 3]
    np.testing.assert_equal(table.floats("count", blank=np.nan), [np.nan, 3])
    assert table.texts("name", blank="?") == ["a", "?"]
    assert table.booleans("absent", blank=True).tolist() == [True, True]
    assert table.integers("absent", blank=7).tolist() == [7, 7]


@pytest.mark.parametrize(
    ("content", "kind", "message"),
    [
        ('Title\n\nn,x\n1,"two\nlines"\n\n,\nabc,x\n', "floats", "line 8, column n: 'abc' is not"),
        ("n,x\n,1\n", "texts", "line 2, column n: the cell is blank"),
        ("n\n1\ninf\n", "floats", "line 3, column n"),
        ("n\n1.5\n", "integers", "not a whole number"),
        ("n\n1.000\n", "integers", "thousands mark"),
        ("n;x\n1,000;1\n", "integers", "thousands mark"),
        ("n;x\n999;1\n1.234;1\n", "floats", "line 3.*thousands mark"),
        ('n\n"1,5"\n', "floats", "not a number"),
        ("n\nmaybe\n", "booleans", "not true or false"),
        ("x,y\n1,2\n", "integers", "no column n. It has: x, y"),
        ("n,N\n1,2\n", "integers", "2 columns named n"),
        ("n,x\n1,2\n1,2,3\n", "integers", "line 3: 3 cells"),
        ('n,x\n1,"open\n2,b\n', "integers", "line 2 has a stray quote"),
        ('n,x\n1,"open\n2,"b"\n3,c', "integers", "line 2 has a stray quote"),
        ('{"n": 1}\n{"n": \n{"n": 1}', "integers", "line 2 is not valid JSON"),
        ('[{"n": 1}, {"n": null}]', "integers", "record 2, column n"),
        (pd.DataFrame({"n": [1, None]}).to_parquet(), "integers", "row 2, column n"),
        (b"PAR1 and no more", "integers", "as parquet"),
        (gzip.compress(b"n\n1\n" * 999)[:-9], "integers", "Cannot read"),
        ("n\n1\n".encode("utf-16"), "integers", "not UTF-8"),
        ("n,x\n", "integers", "no rows"),
        ("\n", "integers", "is empty"),
    ],
    ids=range(22),
)
def test_a_fault_is_named(read, content, kind, message):
    with pytest.raises(InputError, match=message):
        getattr(read(content, ["n"]), kind)("n")


@pytest.mark.parametrize("content", [CLEAN, "\n".join(RECORDS), gzip.compress(CLEAN.encode())])
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 1), ("MAX_BYTES", 50)])
def test_limits(read, monkeypatch, content, limit, value):
    monkeypatch.setattr(streams, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        read(content)


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 15:04:05.5",
        "2024-01-31T16:04:05.500+01:00",
        "2024-01-31 15:04:05.5 UTC",
        "2024/01/31 15:04:05.5",
        "31.01.2024 15:04:05.5",
        "31/1/24 15:04:05.5",
        "1/31/2024 3:04:05.5 PM",
        "31 Jan 2024 15:04:05.5",
        '"Jan 31, 2024 15:04:05.5"',
    ],
)
def test_spellings_of_one_instant(read, cell):
    assert instants_ns(read(f"at,x\n{cell},1\n"), "at").tolist() == [1_706_713_445_500_000_000]


def test_a_twelve_hour_clock_with_and_without_seconds(read):
    cells = "1/31/2024\n1/31/2024 12:00:01.25 AM\n1/31/2024 11:59 AM\n1/31/2024 1:00:30 PM"
    instants = instants_ns(read(f"at\n{cells}\n"), "at")
    assert ((instants - instants[0]) / 1e9).tolist() == [0, 1.25, 43_140, 46_830]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("31/01/2024 10:00\n01/31/2024 10:00", "no such month"),
        ("2024-01-31 10:00\n2024-02-31 10:00", "not a date"),
        ("2024-01-31 10:00\n10:01", "not a date"),
        ("2024-01-31 10:00\n2024-01-31 10:00+02:00", "time zone"),
        ("2024-01-31 10:00\n01/02/2024 10:00", "spelt unlike"),
    ],
)
def test_a_doubtful_date_is_named(read, cells, message):
    with pytest.raises(InputError, match=f"line 3, column at.*{message}"):
        instants_ns(read(f"at\n{cells}\n"), "at")
