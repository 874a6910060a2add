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
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
        "```json\n[\n" + ",\n".join(RECORDS) + "\n]\n```\n",
        "\n\n".join(RECORDS),
        "[\n" + ",\n".join(RECORDS) + "\n]",
    ],
    ids=range(22),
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
        ('n\n"1,5"\n2.5\n', "floats", "line 2.*not a number"),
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
        ('n\n1\n"2', "integers", "line 3 has a stray quote"),
        ("n,x\n", "integers", "no rows"),
        ("\n", "integers", "is empty"),
    ],
    ids=range(22),
)
def test_a_fault_is_named(read, content, kind, message):
    with pytest.raises(InputError, match=message):
        getattr(read(content, ["n"]), kind)("n")


@pytest.mark.parametrize(
    "content",
    [CLEAN, "\n".join(RECORDS), gzip.compress(CLEAN.encode())],
    ids=["csv", "jsonl", "gzip"],
)
@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 1), ("MAX_BYTES", 50)])
def test_limits(read, monkeypatch, content, limit, value):
    monkeypatch.setattr(streams, limit, value)
    with pytest.raises(InputError, match="over the limit"):
        read(content)
