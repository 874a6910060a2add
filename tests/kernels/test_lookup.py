from dataclasses import fields, replace
from math import nan

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim.files.bundled import KERNEL_TABLES
from servesim.hardware.gpu import load_gpu
from servesim.kernels.cleaning import RowFaults, clean
from servesim.kernels.library import Library
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import ideal_s, roofline
from servesim.kernels.table import Table
from servesim.kernels.timing import Source
from servesim.ops import OP_TYPES, DecodeAttention, Gemm, Moe, Quant
from tests.kernels.makers import GEMM, H200, table_of


def cleaned(table):
    faults = RowFaults()
    rows = clean(table, H200, faults).rows
    assert len(rows) + faults.dropped.total() == len(table.rows)
    return dict(zip(rows["m"], rows["seconds"], strict=True)), faults


def test_cleaning_drops_zeros_and_spikes_but_not_steps():
    seconds = {1: 1.0, 2: 0.0, 4: 1.0, 8: 9.0, 16: 1.1, 32: 5.0, 64: 5.5, 128: 30.0}
    kept, _ = cleaned(table_of({GEMM.at(m): s for m, s in seconds.items()}))
    assert kept == {1: 1.0, 4: 1.0, 16: 1.1, 32: 5.0, 64: 5.5, 128: 30.0}


def test_cleaning_takes_the_median_of_repeats():
    rows = pd.concat(table_of({GEMM: seconds}).rows for seconds in (1.0, 9.0, 2.0))
    assert cleaned(Table.of("h200", Gemm, rows))[0] == {1: 2.0}


def test_cleaning_raises_a_row_to_the_roofline():
    kept, faults = cleaned(table_of({GEMM: 1e-9}))
    assert kept == {1: pytest.approx((4096 * 4096 + 2 * 4096) * 2 / 4.8e12)}
    assert faults.suspect.total() == 1


SHAPES = [replace(GEMM, n=n) for n in (2048, 4096)]
HALF_SPEED = table_of(
    {op.at(m): 2 * ideal_s(op.at(m), H200) for op in SHAPES for m in (4, 64, 1024)}
)


@pytest.mark.parametrize(
    ("op", "source"),
    [
        (GEMM.at(64), Source.MEASURED),
        (GEMM.at(20), Source.INTERPOLATED),
        (replace(GEMM, m=64, n=3072), Source.INTERPOLATED),
        (GEMM.at(1), Source.ESTIMATED),
        (GEMM.at(4096), Source.ESTIMATED),
        (replace(GEMM, m=64, n=8192), Source.ESTIMATED),
        (replace(GEMM, m=64, quant=Quant.FP8), Source.ESTIMATED),
    ],
    ids=str,
)
def test_efficiency_carries_over_and_is_labelled(op, source):
    timing = Lookup(HALF_SPEED.arrays(), H200).time(op)
    assert timing.source == source
    assert timing.seconds == pytest.approx(2 * ideal_s(op, H200), rel=0.03)


@given(st.integers(1, 64), st.integers(128, 8192))
def test_a_fixed_cost_plus_a_cost_per_byte_is_recovered_on_a_grid(batch, length):
    def truth(op):
        return 2e-5 + op.bytes_moved / 2e12 + op.flops / 1e14

    shape = DecodeAttention(1, 1, Quant.BF16, 32, 8, 128)
    grid = [shape.at(b, n) for b in (1, 8, 64) for n in (128, 1024, 8192)]
    lookup = Lookup(table_of({op: truth(op) for op in grid}).arrays(), H200)
    op = shape.at(batch, length)
    assert lookup.time(op).seconds == pytest.approx(truth(op), rel=1e-3)


def test_a_corner_that_a_ragged_grid_lacks_is_estimated():
    shape = DecodeAttention(1, 1, Quant.BF16, 32, 8, 128)
    points = [(1, 128), (1, 8192), (64, 128), (64, 512)]
    lookup = Lookup(table_of({shape.at(*point): 1e-3 for point in points}).arrays(), H200)
    assert lookup.time(shape.at(8, 256)).source == Source.INTERPOLATED
    assert lookup.time(shape.at(8, 4096)).source == Source.ESTIMATED


def test_a_failure_is_never_a_time():
    lookup = Lookup(table_of({GEMM: 1e-4, GEMM.at(2): nan, GEMM.at(4): 1e-4}).arrays(), H200)
    assert lookup.time(GEMM.at(2))[:2] == (pytest.approx(1e-4), Source.INTERPOLATED)


@pytest.mark.parametrize(("engine", "seconds"), [("a", 1.0), ("b", 1.1), ("c", 1.15), ("d", 1.0)])
def test_an_engine_gets_its_own_row_up_to_the_cap(engine, seconds):
    rows = pd.concat(
        table_of({GEMM: s}, engine=name).rows for name, s in {"a": 1.0, "b": 1.1, "c": 9.0}.items()
    )
    lookup = Lookup(Table.of("h200", Gemm, rows).arrays(), H200, engine, cap=1.15)
    assert lookup.time(GEMM).seconds == pytest.approx(seconds)


def any_op(op_type):
    by_type = {int: st.integers(1, 2**14), str: st.just("gated_delta")}
    values = (by_type.get(field.type, st.from_type(field.type)) for field in fields(op_type))
    ops = st.builds(op_type, *values)
    return ops.filter(lambda op: op.top_k <= op.experts) if op_type is Moe else ops


LIBRARIES = {name: Library(load_gpu(name), "vllm") for name in ("h200", "l4")}


@settings(max_examples=200)
@given(st.one_of(*map(any_op, OP_TYPES.values())), st.sampled_from(sorted(LIBRARIES)))
def test_no_timing_is_zero_or_beats_the_roofline(op, gpu):
    seconds = LIBRARIES[gpu](op).seconds
    assert 0 < seconds < float("inf")
    assert seconds >= max(roofline(op, load_gpu(gpu)))


def test_a_gpu_with_only_a_spec_borrows_efficiency_and_says_so():
    slower = H200.model_copy(update={"name": "slower", "memory_gb_s": 2400})
    own, borrowed = Library(H200)(GEMM), Library(slower)(GEMM)
    assert (own.source, borrowed.source) == (Source.MEASURED, Source.ESTIMATED)
    assert 1.3 < borrowed.seconds / own.seconds < 2


def test_a_changed_spec_does_not_pass_for_the_bundled_gpu():
    assert Library(H200.model_copy(update={"memory_gb_s": 2400}))(GEMM).source == Source.ESTIMATED


def test_bundled_tables_take_at_most_15_mib():
    assert 0 < sum(path.stat().st_size for path in KERNEL_TABLES.glob("*/*")) <= 15 * 2**20


def test_specs_give_the_figures_of_the_servers_that_are_sold():
    """The Server Edition's memory, and one 400 Gb/s network card for each GPU."""
    assert load_gpu("rtx-pro-6000").memory_gb_s == 1597
    assert load_gpu("b200").network_gb_s == load_gpu("gb200").network_gb_s == 400 / 8
