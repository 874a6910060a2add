"""Real files from FlashInfer, AIConfigurator and nccl-tests."""

import json

import pytest

from servesim import Server, Step, explain
from servesim.analysis.table_report import TableReport, score
from servesim.hardware.gpu import load_gpu
from servesim.kernels.importers.files import import_timings, read_timings
from servesim.kernels.importers.flashinfer_cases import ROUTINES, read_testlist
from servesim.kernels.library import Library
from servesim.kernels.overlay import USER_KERNEL, with_user_tables
from servesim.kernels.store import read_folder
from servesim.ops import AllReduce, ComputeScale, PrefillAttention, Quant
from tests.kernels.makers import B200, H200, times_of


@pytest.fixture
def samples(shared):
    return shared / "samples"


@pytest.mark.parametrize(
    ("name", "cases", "rows", "kept"),
    [
        ("flashinfer_b200.log", 26, 52, 51),
        ("moe_h200.csv", 0, 20_857, 20_856),
        ("compute_scale_b200.csv", 0, 441, 438),
        ("nccl/all_reduce_8xA100_old_layout.log", 0, 34, 32),
        ("nccl/all_reduce_2xK80_two_nodes.txt", 0, 11, 11),
    ],
)
def test_each_row_is_accounted_for(samples, name, cases, rows, kept):
    imported = read_timings(samples / name)
    assert (imported.cases, imported.rows, imported.kept) == (cases, rows, kept)
    assert (imported.ledger.dropped.total(), imported.ledger.suspect.total()) == (rows - kept, 0)


def test_the_log_has_all_routines_at_full_precision(samples):
    times = times_of(*read_timings(samples / "flashinfer_b200.log").tables)
    assert {kernel.split()[0] for _, kernel in times} == set(ROUTINES)
    first = PrefillAttention(1, 103, Quant.BF16, 64, 8, 128, 128)
    assert times[first, "BatchPrefillWithPagedKVCacheWrapper fa2"] == pytest.approx(12.448e-6, 1e-4)


def test_the_test_list_has_12_cases(samples):
    cases, skipped = read_testlist(samples / "flashinfer_testlist.txt")
    assert (len(cases), skipped) == (12, [])


@pytest.mark.parametrize(
    ("name", "op", "seconds"),
    [
        ("all_reduce_8xA100_old_layout.log", AllReduce(2**33, 8), 63896e-6),
        ("all_reduce_2xK80_two_nodes.txt", AllReduce(2**20, 2), 2410e-6),
    ],
)
def test_both_nccl_layouts(samples, name, op, seconds):
    assert times_of(*read_timings(samples / "nccl" / name).tables)[op, "NCCL"] == seconds


def test_the_eager_a100_log_leaves_a_decode_step_as_it_is(samples, tmp_path):
    log = samples / "nccl/all_reduce_8xA100_old_layout.log"
    import_timings([log], tmp_path, load_gpu("a100"))
    before, after = (
        explain(Server(model="llama-3.1-70b", gpu="a100", tp=8, tables=tables), Step(decodes=8))
        for tables in ((), (tmp_path,))
    )
    assert after.step_ms == pytest.approx(before.step_ms, rel=0.01)


def test_released_tables_open_whole(shared):
    folder = shared / "released/823d3c5/tables"
    tables = [table for gpu in ("b200", "h200") for table in read_folder(folder, gpu).values()]
    assert (len(tables), sum(len(table.rows) for table in tables)) == (7, 55)
    timer = with_user_tables(Library(B200), B200, [folder])
    assert all(timer(op).kernel.startswith(USER_KERNEL) for op in tables[1].ops())


def test_the_zero_and_the_spikes_of_compute_scale_do_no_harm(samples, tmp_path):
    import_timings([samples / "compute_scale_b200.csv"], tmp_path)
    timer = with_user_tables(Library(B200), B200, [tmp_path])
    for width, counts in (7168, (512, 768, 1024)), (65536, (1024, 2048, 4096, 8192)):
        seconds = [timer(ComputeScale(tokens, width)).seconds for tokens in counts]
        assert seconds == sorted(seconds)


def test_the_moe_table_changes_a_simulation_and_its_sources(run, samples, tmp_path):
    def simulate(*flags):
        load = ("--input-len", 1000, "--output-len", 50, "--num-requests", 16)
        server = ("--model", "mixtral-8x7b", "--gpu", "h200", "--tp", 2)
        assert run("simulate", *server, *load, *flags, "--json", tmp_path / "o.json").exit_code == 0
        return json.loads((tmp_path / "o.json").read_text())

    run("calibrate", "import", samples / "moe_h200.csv", "--output", tmp_path / "tables")
    before, after = simulate(), simulate("--tables", tmp_path / "tables")
    # The file is from an older TensorRT-LLM, and has only balanced routing.
    assert after["mean_tpot_ms"] > 1.1 * before["mean_tpot_ms"]
    assert after["timing_sources"]["interpolated"] > before["timing_sources"]["interpolated"] + 0.1


def test_cross_validation_on_the_moe_table(samples):
    (table,) = read_timings(samples / "moe_h200.csv").tables
    summary = TableReport(table, score(table, H200)).summary()
    assert summary["median_point_error"] <= 0.017
    assert summary["p90_point_error"] < 0.088
    assert summary["median_shape_error"] < 0.09
