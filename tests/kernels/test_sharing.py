"""Several processes that add to one folder of tables, or read it, at once."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from servesim.analysis.table_report import inventory
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels import store
from servesim.kernels.locking import read_between_writes, writing
from servesim.kernels.overlay import user_tables
from servesim.kernels.store import merge_into, read_folder
from servesim.kernels.table import write_table
from servesim.measure.records import Device, KernelResult
from servesim.measure.result_store import ResultStore
from servesim.ops import Copy, Gemm
from tests.kernels.makers import GEMM, H200, contents, table_of

COPY = Copy(1, 64)
WRITER = """
import sys
from pathlib import Path
from servesim.kernels.importers.files import import_timings
from servesim.measure.result_store import ResultStore
from servesim.measure.records import Device, KernelResult
from tests.kernels.makers import GEMM, H200

folder, first = Path(sys.argv[1]), int(sys.argv[2])
store = ResultStore(folder / "tables", H200, Device("NVIDIA H200", 90, 1, 1, ""))
print(flush=True)
input()
for m in range(first, first + 10):
    if m % 2:
        store.add([KernelResult(GEMM.at(m), "measured", 1e-3)])
        store.save()
    else:
        (folder / f"{m}.csv").write_text(
            "framework,version,device,op_name,kernel_source,gemm_dtype,m,n,k,latency\\n"
            f"vLLM,0.24.0,NVIDIA H200,gemm,linear,bfloat16,{m},4096,4096,1\\n"
        )
        import_timings([folder / f"{m}.csv"], folder / "tables")
"""


def test_imports_and_measurements_at_once_keep_every_row(tmp_path, pytestconfig):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": pytestconfig.rootpath}
    writers = [
        subprocess.Popen([sys.executable, "-c", WRITER, tmp_path, first], **pipes)
        for first in ("1", "11", "21")
    ]
    for writer in writers:
        writer.stdout.readline()
    with ThreadPoolExecutor(len(writers)) as threads:
        threads.map(lambda writer: writer.communicate(b"\n"), writers)
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert sorted(read_folder(tmp_path / "tables", "h200")[Gemm].rows["m"]) == [*range(1, 31)]


@pytest.mark.parametrize("subfolder", ["", "h200"])
@pytest.mark.parametrize(
    "read",
    [
        lambda folder: user_tables(H200, [folder]),
        lambda folder: read_folder(folder, "h200"),
        inventory,
    ],
    ids=["simulate", "measure", "list"],
)
def test_a_reader_waits_for_all_the_tables_of_a_write(tmp_path, read, subfolder):
    with ThreadPoolExecutor() as threads:
        with writing(tmp_path):
            write_table(table_of({GEMM: 1.0}), tmp_path)
            reader = threads.submit(read, tmp_path / subfolder)
            wait([reader], timeout=0.1)
            write_table(table_of({COPY: 1.0}), tmp_path)
        assert len(reader.result()) == 2


def test_a_cluster_gets_all_the_tables_of_a_write(tmp_path):
    cluster = pytest.importorskip("servesim.executor.cluster", reason="needs Dask")
    with ThreadPoolExecutor() as threads:
        with writing(tmp_path):
            write_table(table_of({GEMM: 1.0}), tmp_path)
            reader = threads.submit(cluster._contents, [tmp_path / "h200/gemm.parquet"])
            wait([reader], timeout=0.1)
            write_table(table_of({COPY: 1.0}), tmp_path)
        assert reader.result() == contents(tmp_path)


def test_a_reader_writes_nothing_and_starts_again_if_a_first_writer_comes(tmp_path):
    def read():
        before = len(contents(tmp_path))
        if before == 1:
            merge_into(tmp_path, table_of({COPY: 1.0}))
        return before

    write_table(table_of({GEMM: 1.0}), tmp_path)
    assert read_folder(tmp_path, "h200")
    assert [path.name for path in tmp_path.iterdir()] == ["h200"]
    assert read_between_writes(tmp_path, read) == 2


def test_a_full_disk_at_the_second_table_changes_neither(tmp_path, monkeypatch):
    def write(table, path):
        if table.op is Copy:
            raise OSError(28, "")
        path.write_text("new")

    merge_into(tmp_path, table_of({GEMM: 1.0}))
    before = contents(tmp_path)
    monkeypatch.setattr(store, "write_parquet", write)
    with pytest.raises(InputError, match="No space left"):
        merge_into(tmp_path, table_of({GEMM: 2.0}), table_of({COPY: 1.0}))
    assert contents(tmp_path) == before


def test_a_table_keeps_its_mode_and_a_killed_writers_draft_is_removed(tmp_path):
    merge_into(tmp_path, table_of({GEMM: 1.0}))
    (tmp_path / "h200/gemm.parquet").chmod(0o640)
    (tmp_path / "h200/.gemm.0a1b2c3d.draft.parquet").touch()
    merge_into(tmp_path, table_of({GEMM: 2.0}))
    assert [path.stat().st_mode & 0o777 for path in contents(tmp_path)] == [0o640]


def test_of_two_devices_that_begin_on_one_folder_the_second_to_save_is_refused(tmp_path):
    first, second = (ResultStore(tmp_path, load_gpu("cpu"), Device(n, 0, 1, 1, "")) for n in "AB")
    first.add([KernelResult(GEMM, "k", 1.0)])
    with pytest.raises(InputError, match="timings of A, and this is B"):
        second.add([KernelResult(COPY, "k", 1.0)])
    assert [*read_folder(tmp_path, "cpu")] == [Gemm]
