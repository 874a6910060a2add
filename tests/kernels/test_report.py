from dataclasses import replace
from math import isnan, nan

import pandas as pd
import pytest

from servesim.analysis.table_report import report_tables, score
from servesim.kernels.library import Library
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import ideal_s
from servesim.kernels.store import merge_into
from tests.kernels.makers import GEMM, H200, LOG, MOE_CSV, nccl_output, table_of


def test_the_error_of_a_row_is_that_of_a_table_without_it():
    times = {GEMM.at(2**i): 1e-3 * (1 + i + i % 3) for i in range(7)}
    errors = score(table_of(times), H200)["point_error"].tolist()
    for (op, seconds), error in list(zip(times.items(), errors, strict=True))[1:-1]:
        rest = table_of({other: s for other, s in times.items() if other != op})
        assert error == pytest.approx(Lookup(rest.arrays(), H200).time(op).seconds / seconds - 1)
    assert isnan(errors[0])
    assert isnan(errors[-1])


def test_a_shape_is_predicted_from_the_others_alone():
    other = replace(GEMM, n=8192)
    table = table_of({GEMM: 2 * ideal_s(GEMM, H200), other: 4 * ideal_s(other, H200)})
    assert score(table, H200)["shape_error"].tolist() == pytest.approx([1, -0.5])


def test_the_summary_counts_rows_and_compares_with_the_bundled_table(tmp_path):
    ops = [GEMM.at(m) for m in (1, 16, 256)]
    merge_into(tmp_path, table_of({op: 3 * Library(H200)(op).seconds for op in ops}))
    merge_into(tmp_path, table_of({GEMM.at(512): nan}, failure="crashed"))
    (summary,) = (report.summary() for report in report_tables(tmp_path))
    assert [summary[key] for key in ("rows", "failures", "shapes", "loads")] == [3, 1, 1, "m 1–256"]
    assert summary["bundled_ratio"] == pytest.approx(3)


def test_a_table_of_failures_is_reported(run, tmp_path):
    merge_into(tmp_path, table_of({GEMM: nan}, failure="crashed"))
    assert "h200  gemm     0       1       0" in run("calibrate", "report", tmp_path).stdout


def test_import_then_report(run, saved, tmp_path):
    paths = [saved(MOE_CSV, "[b]moe.csv"), saved(nccl_output(device="Tesla K80"), "nccl.txt")]
    imported = run("calibrate", "import", *paths, "--output", tmp_path)
    assert "[b]moe.csv: AIConfigurator table, 7 rows" in imported.stdout
    assert "dropped       1  a spike" in imported.stdout

    report = run(
        "calibrate", "report", tmp_path, "--csv", tmp_path / "r.csv", "--plot", tmp_path / "r.svg"
    )
    assert "[b]moe.csv; TRTLLM 0.20.0; NVIDIA H200" in report.stdout
    summary = pd.read_csv(tmp_path / "r.csv")
    assert summary[["gpu", "rows"]].to_numpy().tolist() == [["h200", 6], ["tesla-k80", 3]]
    assert "moe on h200" in (tmp_path / "r.svg").read_text()
    assert "tesla" not in run("calibrate", "report", tmp_path, "--gpu", "h200").stdout


def test_bad_input_exits_with_a_message(run, saved, tmp_path):
    merge_into(tmp_path, table_of({GEMM: 1e-4}))
    for words, message in [
        (("import", saved(LOG), "--output", tmp_path, "--gpu", "h200"), "not on h200"),
        (("import", tmp_path / "absent", "--output", tmp_path), "Cannot read"),
        (("import", saved(LOG), "--output", saved(LOG)), "Cannot write"),
        (("report", tmp_path / "absent"), "is not a folder"),
        (("report", tmp_path, "--gpu", "b200"), "no tables of b200"),
        (("report", tmp_path, "--csv", tmp_path / "h200" / "gemm.parquet"), "is an input"),
    ]:
        result = run("calibrate", *words)
        assert (result.exit_code, message in result.stderr) == (2, True), words


def test_bundled_tables_are_listed_with_their_origin(run):
    listing = run("list", "tables", "--gpu", "a100").stdout
    assert "decode_attention" in listing
    assert "aisimulate 0.13.0" in listing
    assert "; NCCL 2.27.3; NVIDIA A100-SXM4-80GB" in listing
    assert "h200" not in listing
