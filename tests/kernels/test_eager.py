"""Rows that were timed outside a CUDA graph."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim import Server, Step, explain, import_timings
from servesim.kernels.eager import LONGEST_LAUNCH_S, without_launches
from servesim.kernels.library import Library
from servesim.kernels.overlay import with_user_tables
from servesim.kernels.store import merge_into, read_folder
from servesim.kernels.table import write_table
from servesim.kernels.timing import Source
from servesim.ops import AllReduce, Gemm
from tests.kernels.makers import (
    B200,
    FLASHINFER_CSV,
    GEMM,
    H200,
    LOG,
    log_case,
    nccl_output,
    table_of,
)

BASE = Library(H200)
SIZES = [2**power for power in range(10, 31)]


def eager_kernels(*tables):
    return {kernel for t in tables for kernel in t.rows.loc[t.rows["eager"], "kernel"]}


@pytest.mark.parametrize(
    ("header", "eager"),
    [
        ("", True),
        (" validation: 1 graph: 0", True),
        (" validation: 1 graph: 1", False),
        (" validation: 1 graph: 20 unalign: 0", False),
    ],
)
def test_nccl_tests_says_in_its_header_whether_it_replayed_a_graph(read, header, eager):
    assert read(nccl_output(header=header)).eager == 3 * eager


def test_flashinfer_runs_fa2_eagerly_and_the_rest_when_told_to(read):
    assert {kernel.split()[1] for kernel in eager_kernels(*read(LOG).tables)} == {"fa2"}
    told = read(LOG.replace("case_tag=", "no_cuda_graph=True, case_tag="))
    assert told.eager == told.kept
    assert read(FLASHINFER_CSV, B200).eager == 0
    assert read(FLASHINFER_CSV.replace("cudnn", "fa2"), B200).eager == 1
    header, *rows = FLASHINFER_CSV.splitlines()
    lines = [f"no_cuda_graph,{header}", f"False,{rows[0]}", f"True,{rows[1]}"]
    assert eager_kernels(*read("\n".join(lines), B200).tables) == {"cutlass_fused_moe cutlass"}


def test_aiconfigurators_nccl_rows_are_eager_and_its_engines_rows_are_not(read):
    text = "framework,version,device,op_name,kernel_source,num_gpus,message_size,latency\n"
    for kernel in ("NCCL", "vLLM_custom_graph"):
        text += f"TRTLLM,1.0,NVIDIA H200,all_reduce,{kernel},8,4096,0.03\n"
    assert eager_kernels(*read(text).tables) == {"NCCL"}


@pytest.mark.parametrize("launch_us", [20, 45, 150])
def test_a_launch_does_not_slow_a_graphed_step_but_a_slow_link_does(saved, tmp_path, launch_us):
    def all_reduce_ms(step, header=None):
        if header is not None:
            import_timings([saved(nccl_output(header=header, times_us=times_us))], tmp_path)
        tables = () if header is None else (tmp_path,)
        ops = explain(Server(model="llama-3.1-70b", gpu="h200", tp=4, tables=tables), step).ops
        return ops.loc[ops["op"] == "all_reduce", "call_us"].mean() / 1e3

    times_us = {size: round(launch_us + size / 50e3, 2) for size in SIZES}
    decode, prefill = Step(decodes=4), Step(prompt_len=8192)
    assert all_reduce_ms(decode, "graph: 0") == pytest.approx(all_reduce_ms(decode), rel=0.01)
    assert all_reduce_ms(prefill, "graph: 0") == pytest.approx(2**27 / 50e6, rel=0.01)
    assert all_reduce_ms(decode, "graph: 1") == pytest.approx(times_us[2**16] / 1e3, rel=0.01)


def test_a_short_eager_flashinfer_row_leaves_the_bundled_time(saved, tmp_path):
    sizes = {"m": 4, "n": 1024, "k": 7168}
    log = log_case("mm_fp4", 2 * 4 * 1024 * 7168, {"cudnn": 0.08}, no_cuda_graph=True, **sizes)
    (imported,) = import_timings([saved(log)], tmp_path)
    (op,), base = imported.tables[0].ops(), Library(B200)
    timing = with_user_tables(base, B200, [tmp_path])(op)
    assert (timing.seconds, timing.source) == (pytest.approx(base(op).seconds), Source.INTERPOLATED)


@settings(max_examples=30)
@given(st.dictionaries(st.sampled_from(SIZES), st.floats(1e-6, 1e-1), min_size=1))
def test_a_corrected_time_lies_between_the_row_and_the_bundled_time(seconds):
    table = table_of({AllReduce(size, 8): s for size, s in seconds.items()}, eager=True)
    corrected = without_launches(table, BASE)
    for op, now_s in zip(corrected.ops(), corrected.rows["seconds"], strict=True):
        row_s = seconds[op.size_bytes]
        assert max(min(row_s, BASE(op).seconds), row_s - LONGEST_LAUNCH_S) <= now_s <= row_s


def test_a_time_from_a_graph_beats_an_eager_one_of_any_kernel(tmp_path):
    merge_into(tmp_path, table_of({GEMM: 40e-6}, kernel="a"))
    merge_into(tmp_path, *(table_of({GEMM: 60e-6}, kernel=name, eager=True) for name in "ab"))
    assert eager_kernels(read_folder(tmp_path, "h200")[Gemm]) == {"b"}
    assert with_user_tables(BASE, H200, [tmp_path])(GEMM).seconds == pytest.approx(40e-6)


def test_runs_with_and_without_a_graph_in_one_file_are_not_averaged(saved, tmp_path):
    graph = nccl_output(header="graph: 1", times_us={2**20: 20})
    import_timings([saved(graph + nccl_output(times_us={2**20: 50}))], tmp_path)
    rows = read_folder(tmp_path, "h200")[AllReduce].rows
    assert rows["seconds"].tolist() == pytest.approx([20e-6])


def test_a_table_without_the_column_opens_whole_and_follows_its_tools_defaults(read, tmp_path):
    tables = [*read(LOG).tables, *read(nccl_output(device="NVIDIA B200")).tables]
    merge_into(tmp_path / "new", *tables)
    for table in read_folder(tmp_path / "new", "b200").values():
        write_table(replace(table, rows=table.rows.drop(columns="eager")), tmp_path / "old")
        assert read_folder(tmp_path / "old", "b200")[table.op].rows.equals(
            table.rows[[*table.rows.columns.drop("eager"), "eager"]]
        )
