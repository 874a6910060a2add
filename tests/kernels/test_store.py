from dataclasses import replace
from math import isnan, nan

import pytest

from servesim.errors import InputError
from servesim.kernels import table as table_format
from servesim.kernels.store import merge_into, read_folder
from servesim.kernels.table import read_arrays, read_table, table_path, write_table
from servesim.ops import Gemm, Moe, Quant, Routing
from tests.kernels.makers import GEMM, contents, table_of, times_of


def test_a_table_comes_back_as_it_was_written(tmp_path):
    moe = Moe(8, 4096, 1536, 128, 8, 2, Quant.FP8_BLOCK, Routing.POWER_LAW)
    table = table_of({moe: 1.234567e-4, moe.at(16): nan}, kernel="k", provenance="é", spread=0.1)
    write_table(table, tmp_path)
    back = read_table(table_path(tmp_path, "h200", Moe))
    assert (back.gpu, list(back.ops())) == ("h200", [moe, moe.at(16)])
    assert back.rows["seconds"].tolist() == pytest.approx([1.234567e-4, nan], 1e-7, nan_ok=True)
    assert back.rows.loc[0, ["kernel", "provenance", "spread"]].tolist() == ["k", "é", 0.1]


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(table_format, "FORMAT", table_format.FORMAT + 1)
        write_table(table_of({GEMM: 1e-4}), tmp_path)
    with pytest.raises(InputError, match="Upgrade servesim"):
        read_folder(tmp_path, "h200")


def test_merging_twice_changes_nothing(tmp_path):
    table = table_of({GEMM.at(m): 1e-5 * (m + 0.37) for m in range(1, 50)})
    merge_into(tmp_path, table)
    before = contents(tmp_path)
    merge_into(tmp_path, table)
    assert contents(tmp_path) == before


def test_a_new_time_replaces_only_that_of_its_op_and_kernel(tmp_path):
    merge_into(tmp_path, table_of({GEMM: 1.0, GEMM.at(2): 2.0}, kernel="a"))
    merge_into(tmp_path, table_of({GEMM: 3.0}, kernel="b"))
    merge_into(tmp_path, table_of({GEMM: 4.0}, kernel="a"))
    expected = {(GEMM, "a"): 4.0, (GEMM.at(2), "a"): 2.0, (GEMM, "b"): 3.0}
    assert times_of(read_folder(tmp_path, "h200")[Gemm]) == pytest.approx(expected)


def test_a_failure_is_kept_but_erases_no_time(tmp_path):
    merge_into(tmp_path, table_of({GEMM: 1.0}))
    merge_into(tmp_path, table_of({GEMM: nan, GEMM.at(2): nan}, failure="out of memory"))
    rows = read_folder(tmp_path, "h200")[Gemm].rows
    assert rows["failure"].tolist() == ["", "out of memory"]
    assert list(map(isnan, rows["seconds"])) == [False, True]


def test_an_interrupted_write_leaves_the_old_table(tmp_path, monkeypatch):
    def interrupt(_data, draft, **_options):
        draft.write_bytes(b"PAR1 and no more")
        raise KeyboardInterrupt

    merge_into(tmp_path, table_of({GEMM: 1.0}))
    before = contents(tmp_path)
    monkeypatch.setattr(table_format.pq, "write_table", interrupt)
    with pytest.raises(KeyboardInterrupt):
        merge_into(tmp_path, table_of({GEMM.at(2): 2.0}))
    assert contents(tmp_path) == before


def test_a_damaged_table_is_not_overwritten(tmp_path):
    path = table_path(tmp_path, "h200", Gemm)
    path.parent.mkdir()
    path.write_text("notes")
    with pytest.raises(InputError, match="not a servesim kernel table"):
        merge_into(tmp_path, table_of({GEMM: 1.0}))
    assert path.read_text() == "notes"


def test_renaming_a_folder_does_not_give_its_tables_to_another_gpu(tmp_path):
    merge_into(tmp_path, table_of({GEMM: 1.0}))
    assert read_folder(tmp_path, "h100") == {}
    (tmp_path / "h200").rename(tmp_path / "h100")
    with pytest.raises(InputError, match="timings of h200"):
        read_folder(tmp_path, "h100")


def test_arrays_from_a_file_are_those_of_its_table(tmp_path):
    seconds = {GEMM: 1e-4, GEMM.at(2): nan, replace(GEMM, quant=Quant.FP8): 3e-4}
    write_table(table_of(seconds), tmp_path)
    path = table_path(tmp_path, "h200", Gemm)
    read, expected = read_arrays(path), read_table(path).arrays()
    assert len(read) == 2
    for name in expected.columns:
        assert read.cells(name, slice(None)).tolist() == expected.cells(name, slice(None)).tolist()
    assert read.where("quant", "fp8".__eq__).columns["seconds"] == pytest.approx([3e-4])
