from dataclasses import replace
from itertools import pairwise
from math import nan

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servesim.errors import InputError
from servesim.kernels.library import Library
from servesim.kernels.overlay import USER_KERNEL, Overlay, with_user_tables
from servesim.kernels.roofline import ideal_s, roofline
from servesim.kernels.store import merge_into
from servesim.kernels.timing import UPPER_BOUND, Source, Timing
from servesim.ops import DecodeAttention, Moe, Norm, Quant, Routing
from tests.kernels.makers import B200, GEMM, H200, table_of

BUNDLED = Library(H200, "vllm")
DECODE = DecodeAttention(1, 1, Quant.BF16, 32, 8, 128)


def smooth(source):
    return lambda op: Timing(1.5 * ideal_s(op, H200), source, "base")


def scaled(base, factor, ops):
    return Overlay(base, H200, table_of({op: factor * base(op).seconds for op in ops}, kernel="k"))


def ratio(timer, base, op):
    return timer(op).seconds / base(op).seconds


@pytest.mark.parametrize("factor", [0.8, 10])
def test_a_row_wins_however_far_it_is_from_the_bundled_one(factor):
    timing = scaled(BUNDLED, factor, [GEMM.at(64)])(GEMM.at(64))
    expected_s = pytest.approx(factor * BUNDLED(GEMM.at(64)).seconds)
    assert timing == (expected_s, Source.MEASURED, USER_KERNEL + "k")


def test_batch_1_does_not_answer_for_batch_256():
    assert scaled(BUNDLED, 2, [GEMM])(GEMM.at(256)) == BUNDLED(GEMM.at(256))
    assert scaled(smooth(Source.ESTIMATED), 2, [GEMM])(GEMM.at(256)).source == Source.ESTIMATED


def test_a_correction_fades_along_the_load_and_the_shape():
    base = smooth(Source.MEASURED)
    timer = scaled(base, 2, [GEMM.at(64)])
    for near, far, out in [
        (GEMM.at(80), GEMM.at(256), GEMM.at(512)),
        (GEMM.at(50), GEMM.at(16), GEMM.at(8)),
        [replace(GEMM, m=64, n=n) for n in (5120, 16384, 32768)],
    ]:
        assert 2 > ratio(timer, base, near) > 1.9 > ratio(timer, base, far) > 1
        assert timer(near).source == Source.INTERPOLATED
        assert timer(out) == base(out)


@pytest.mark.parametrize("source", [Source.MEASURED, Source.ESTIMATED])
@pytest.mark.parametrize("batch", [4, 7, 100])
def test_there_is_no_jump_along_the_load(source, batch):
    base = smooth(source)
    rows = {
        DECODE.at(4, 500): 2,
        DECODE.at(4, 900): 3,
        DECODE.at(4, 30000): 2,
        DECODE.at(32, 700): 4,
    }
    timer = Overlay(base, H200, table_of({op: k * base(op).seconds for op, k in rows.items()}))
    lengths = [round(1.01**step) for step in range(460, 1300)]
    ratios = [ratio(timer, base, DECODE.at(batch, length)) for length in lengths]
    assert max(abs(a / b - 1) for a, b in pairwise(ratios)) < 0.02


def test_far_apart_rows_keep_the_form_of_the_bundled_curve():
    timer = scaled(BUNDLED, 1.2, [GEMM, GEMM.at(16384)])
    assert [ratio(timer, BUNDLED, GEMM.at(m)) for m in (64, 65, 129)] == pytest.approx([1.2] * 3)


def test_rows_carry_further_the_less_the_base_knows():
    def carried(source, gpu):
        base, far = smooth(source), replace(GEMM, m=8, n=8192)
        return ratio(Overlay(base, gpu, table_of({GEMM: 4 * base(GEMM).seconds})), base, far)

    assert carried(Source.MEASURED, H200) == 1
    assert 1.1 < carried(Source.ESTIMATED, H200) < 2
    assert carried(Source.ESTIMATED, H200.model_copy(update={"name": "spec-only"})) > 3.3


def test_a_toy_shape_does_not_scale_a_real_one_that_the_bundled_table_estimates():
    toy = Moe(32, 128, 128, 2, 2, 1, Quant.BF16, Routing.BALANCED)
    real = Moe(32, 12288, 3072, 384, 8, 1, Quant.BF16, Routing.BALANCED)
    assert BUNDLED(real).source == Source.ESTIMATED
    assert scaled(BUNDLED, 3, [toy])(real) == BUNDLED(real)


def test_one_faulty_base_row_does_not_multiply_its_neighbours():
    def base(op):
        return Timing(1e-8 if op.tokens == 64 else 1e-5, Source.MEASURED, "base")

    timer = Overlay(base, H200, table_of({Norm(64, 128): 1e-5}))
    assert timer(Norm(70, 128)).seconds < 2e-5


def test_rows_apply_to_another_routing_by_the_bundled_ratio():
    moe = Moe(32, 7168, 256, 256, 8, 1, Quant.FP8_BLOCK, Routing.BALANCED)
    skewed = replace(moe, routing=Routing.POWER_LAW)
    assert BUNDLED(skewed).seconds < 0.95 * BUNDLED(moe).seconds
    timer = scaled(BUNDLED, 2, [moe])
    assert ratio(timer, BUNDLED, skewed) == pytest.approx(2)
    assert timer(skewed).source == Source.INTERPOLATED


@given(st.dictionaries(st.integers(1, 9000), st.floats(1e-9, 1), min_size=1), st.integers(1, 9000))
def test_no_table_makes_a_timing_beat_the_roofline(seconds, m):
    timer = Overlay(BUNDLED, H200, table_of({GEMM.at(m): s for m, s in seconds.items()}))
    for op in GEMM.at(m), replace(GEMM, m=m, k=5000):
        assert max(roofline(op, H200)) <= timer(op).seconds < float("inf")


def test_rows_apply_to_any_engine_and_later_folders_win(tmp_path):
    merge_into(tmp_path / "a", table_of({GEMM: 1.0, GEMM.at(2): 2.0}, engine="trtllm"))
    merge_into(tmp_path / "b", table_of({GEMM: 1.5}, engine="trtllm"))
    timer = with_user_tables(BUNDLED, H200, [tmp_path / "a", tmp_path / "b" / "h200"])
    assert [timer(GEMM.at(m)).seconds for m in (1, 2)] == pytest.approx([1.5, 2.0])
    assert timer(Norm(8, 128)) == BUNDLED(Norm(8, 128))


def test_a_table_that_has_changed_is_read_again(tmp_path):
    for seconds in 1.0, 2.0:
        merge_into(tmp_path, table_of({GEMM: seconds}))
        assert with_user_tables(BUNDLED, H200, [tmp_path])(GEMM).seconds == pytest.approx(seconds)


def test_failures_alone_leave_the_bundled_timing(tmp_path):
    merge_into(tmp_path, table_of({GEMM: nan}, failure="crashed"))
    assert with_user_tables(BUNDLED, H200, [tmp_path])(GEMM) == BUNDLED(GEMM)


def test_a_folder_that_would_do_nothing_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        with_user_tables(BUNDLED, H200, [tmp_path / "absent"])
    with pytest.raises(InputError, match="holds no kernel tables"):
        with_user_tables(BUNDLED, H200, [tmp_path])
    merge_into(tmp_path, table_of({GEMM: 1.0}, gpu="b200"))
    with pytest.raises(InputError, match="tables of b200, and none of h200"):
        with_user_tables(BUNDLED, H200, [tmp_path])
    assert with_user_tables(BUNDLED, H200, [tmp_path], other_gpus=[B200]) is BUNDLED


@pytest.mark.parametrize(("bound", "own", "expected"), [(9, None, 1), (0.9, None, 0.9), (9, 2, 2)])
def test_an_upper_bound_counts_only_where_it_is_below_the_bundled_time(
    tmp_path, bound, own, expected
):
    op = GEMM.at(64)
    for kernel, factor in (("torch" + UPPER_BOUND, bound), ("real", own)):
        if factor:
            merge_into(tmp_path, table_of({op: factor * BUNDLED(op).seconds}, kernel=kernel))
    timer = with_user_tables(BUNDLED, H200, [tmp_path])
    assert ratio(timer, BUNDLED, op) == pytest.approx(expected)
    assert timer(op).kernel.startswith(USER_KERNEL) == (expected != 1)
