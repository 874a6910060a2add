import gzip
import io

import pandas as pd
import pytest

from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.importers import files
from servesim.kernels.importers.files import import_timings, read_timings
from servesim.kernels.library import Library
from servesim.ops import (
    AllGather,
    AllReduce,
    AllToAll,
    Gemm,
    Moe,
    Quant,
    Quantize,
    ReduceScatter,
    Routing,
)
from tests.kernels.makers import (
    B200,
    H200,
    LOG,
    MOE_CSV,
    TESTLIST,
    contents,
    nccl_output,
    times_of,
)

MOE = Moe(1, 4096, 7168, 8, 2, 1, Quant.BF16, Routing.BALANCED)
MOE_MS = {1: 0.21, 4: 0.7, 16: 0.71, 256: 0.8, 1024: 1.6, 8192: 11.5}
MOE_TIMES = pytest.approx({(MOE.at(n), "flow float16"): ms / 1e3 for n, ms in MOE_MS.items()})


@pytest.mark.parametrize(
    "text",
    [
        MOE_CSV,
        "Our H200 run\n\n" + MOE_CSV.replace("\n", "\r\n\r\n"),
        MOE_CSV.replace(",", ";").replace(".", ","),
        MOE_CSV.replace("num_tokens", "Num Tokens").replace("uniform", "Uniform"),
    ],
    ids=["clean", "title", "decimal commas", "letter case"],
)
def test_an_aiconfigurator_csv_loses_only_its_spike(read, text):
    imported = read(text)
    assert times_of(*imported.tables) == MOE_TIMES
    assert imported.ledger.dropped == {"a spike, over twice its neighbours": 1}


def test_parquet_and_gzip_are_told_by_content(tmp_path):
    pd.read_csv(io.StringIO(MOE_CSV)).to_parquet(tmp_path / "a")
    (tmp_path / "b").write_bytes(gzip.compress(MOE_CSV.encode()))
    for name in "ab":
        assert times_of(*read_timings(tmp_path / name).tables) == MOE_TIMES


def test_quantisation_is_taken_out_of_gemm_rows(read):
    header = "framework,version,device,op_name,kernel_source,gemm_dtype,m,n,k,latency\n"
    imported = read(header + "SGLang,0.5,NVIDIA H200,gemm,k,fp8_block,64,4096,4096,0.1\n")
    quantize_s = Library(H200, "sglang", cap=1e9)(Quantize(64, 4096, Quant.FP8_BLOCK)).seconds
    expected = {(Gemm(64, 4096, 4096, Quant.FP8_BLOCK), "k"): 1e-4 - quantize_s}
    assert times_of(*imported.tables) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("good", "bad", "message"),
    [
        (",16,", ",abc,", "line 4, column num_tokens: 'abc'"),
        (",16,", ",-5,", "line 4, column num_tokens: '-5'"),
        (",16,", ",1.5,", "line 4, column num_tokens: '1.5'"),
        (",16,", ",,", "line 4, column num_tokens: the cell is blank"),
        ("topk", "k", "no column topk"),
        ("latency", "time", "no column latency"),
        (",14336,", ",1,", "line 2, column inter_size"),
    ],
)
def test_a_bad_aiconfigurator_file_names_the_cause(read, good, bad, message):
    with pytest.raises(InputError, match=message):
        read(MOE_CSV.replace(good, bad))


def test_nccl_rows_are_in_bytes_and_seconds(read):
    imported = read(nccl_output())
    expected = {2**20: 40.25e-6, 2**24: 200.5e-6, 2**28: 3e-3}
    times = {(AllReduce(size, 4), "NCCL"): seconds for size, seconds in expected.items()}
    assert times_of(*imported.tables) == pytest.approx(times)


@pytest.mark.parametrize(
    ("text", "name", "ops"),
    [
        (nccl_output(bus_factor=0.75), "all_reduce.txt", [ReduceScatter]),
        (nccl_output(bus_factor=1, hosts="aa"), "x", [AllReduce]),
        (nccl_output("none", 0.75), "allgather.log", [AllGather]),
        (
            nccl_output("none", 0.75, title="# Collective test starting: alltoall_perf"),
            "x",
            [AllToAll],
        ),
        (nccl_output() + nccl_output(bus_factor=0.75), "x", [AllReduce, ReduceScatter]),
        (
            "".join(f"[1,0]<stdout>:{line}\n" for line in nccl_output().split("\n")),
            "x",
            [AllReduce],
        ),
        (nccl_output(bus_factor=1.875, hosts="a" * 8 + "b" * 8), "x", [AllReduce]),
        (nccl_output(hosts="aabb"), "x", []),
        (nccl_output(bus_factor=1), "x", []),
        (nccl_output(bus_factor=1).replace(" -1 ", " 0 "), "x", []),
    ],
    ids=lambda value: "" if len(value) > 20 else str(value),
)
def test_the_collective_is_told_from_the_output(read, text, name, ops):
    assert [table.op for table in read(text, name=name).tables] == ops


def test_a_gather_that_may_be_an_all_to_all_is_not_guessed(read):
    with pytest.raises(InputError, match="all_gather or alltoall"):
        read(nccl_output("none", 0.75))


def test_wrong_and_cut_off_nccl_rows_are_dropped(read):
    imported = read(nccl_output().replace(" 0 40.25", " 12 40.25")[:-12])
    assert [op.size_bytes for op, _ in times_of(*imported.tables)] == [2**24]
    assert imported.notes == ["Left out line 12: it is cut off."]


@pytest.mark.parametrize(
    ("device", "given", "stored", "noted"),
    [
        ("NVIDIA H200", "h200", "h200", False),
        ("NVIDIA H200 96GB", "h200", "h200", True),
        ("NVIDIA H200 96GB", None, "h200-96gb", True),
        ("../Tesla K80", None, "tesla-k80", True),
    ],
)
def test_rows_go_to_the_gpu_that_ran_them(read, device, given, stored, noted):
    imported = read(nccl_output(device=device), given and load_gpu(given))
    assert ([table.gpu for table in imported.tables], bool(imported.notes)) == ([stored], noted)


@pytest.mark.parametrize("device", ["NVIDIA H200", "NVIDIA GB200", "Tesla K80"])
def test_a_gpu_that_contradicts_the_file_is_refused(read, device):
    with pytest.raises(InputError, match=f"timed on {device}, not on b200"):
        read(nccl_output(device=device), B200)


def test_importing_twice_changes_nothing(saved, tmp_path):
    paths = [saved(LOG, "a"), saved(MOE_CSV, "b"), saved(nccl_output(), "c")]
    import_timings(paths, tmp_path)
    before = contents(tmp_path)
    import_timings(paths, tmp_path)
    assert len(before) == 6
    assert contents(tmp_path) == before
    with pytest.raises(InputError, match="already a servesim table"):
        read_timings(next(iter(before)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TESTLIST, "holds no timings.*measure --testlist"),
        ("a,b\n1,2\n", "is not a"),
        ("", "is empty"),
    ],
)
def test_one_bad_file_stops_the_import_before_any_write(saved, tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        import_timings([saved(MOE_CSV, "good"), saved(text, "bad")], tmp_path)
    assert contents(tmp_path) == {}


def test_an_import_that_keeps_nothing_says_why(saved, tmp_path):
    with pytest.raises(InputError, match="Dropped 7: a number format"):
        import_timings([saved(MOE_CSV.replace("float16", "int3"))], tmp_path)


def test_a_file_over_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", len(LOG) - 1)
    with pytest.raises(InputError, match="over the limit"):
        read_timings(saved(LOG))
