"""Adaptive picking, against made-up devices. It needs no torch."""

from math import ceil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from servesim import ops
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import roofline
from servesim.kernels.store import read_folder
from servesim.kernels.timing import Source
from servesim.measure.cpu import cpu_model
from servesim.measure.plan import LoadRange
from servesim.measure.records import Device, KernelResult
from servesim.measure.result_store import check_cpu_tables
from servesim.measure.sweep import KernelSweep

H100, CPU = load_gpu("h100"), load_gpu("cpu")
GEMM = ops.Gemm(1, 4096, 4096, ops.Quant.BF16)
DECODE = ops.DecodeAttention(1, 1, ops.Quant.BF16, 32, 8, 128)


def smooth_s(op):
    return 4e-6 + 1.3 * sum(roofline(op, H100))


def tiled_s(op):
    return smooth_s(op.at(256 * ceil(op.m / 256) if op.m > 64 else op.m))


def measure(folder, ranges, seconds, gpu=H100, name="made up"):
    profiler = SimpleNamespace(
        device=Device(name, gpu.sm, 2**40, 1, "none"),
        run=lambda op, _deadline: [KernelResult(op, "kernel", seconds(op), 0.0)],
    )
    outcome = KernelSweep(profiler, gpu, folder).run(ranges)
    return outcome, Lookup(read_folder(folder, gpu.name)[type(ranges[0].low)].arrays(), gpu)


def test_a_smooth_curve_needs_only_the_coarse_loads(tmp_path):
    outcome, _ = measure(tmp_path, [LoadRange(ops.Norm(1, 4096), ops.Norm(8192, 4096))], smooth_s)
    assert outcome.measured == len([1, 4, 16, 64, 256, 1024, 4096, 8192])


def test_loads_are_added_where_the_curve_has_steps(tmp_path):
    load_range = LoadRange(GEMM, GEMM.at(8192))
    _, lookup = measure(tmp_path, [load_range], tiled_s)
    loads = set(read_folder(tmp_path, "h100")[ops.Gemm].rows["m"])
    assert {80, 96, 128} <= loads
    assert not {2, 6, 8, 2048, 5120} & loads
    probes = [GEMM.at(m) for m in range(80, 257, 8)]
    assert max(abs(lookup.time(op).seconds / tiled_s(op) - 1) for op in probes) < 0.02


def test_a_second_run_on_a_noisy_device_measures_nothing(tmp_path):
    random = np.random.default_rng(0)
    ranges = [LoadRange(GEMM, GEMM.at(3000)), LoadRange(DECODE, DECODE.at(100, 5000), 40_000)]
    first, second = (
        measure(tmp_path, ranges, lambda op: smooth_s(op) * random.lognormal(0.2, 0.1))[0]
        for _ in range(2)
    )
    assert first.measured > sum(len(load_range.points({}, H100)) for load_range in ranges)
    assert (first.left, second.measured) == (0, 0)


@settings(max_examples=15)
@given(st.integers(1, 300), st.integers(2, 9000), st.integers(1, 64), st.data())
def test_every_load_that_fits_the_pool_is_covered(tmp_path_factory, seqs, longest, fill, data):
    pool_tokens = longest * fill
    load_range = LoadRange(DECODE, DECODE.at(seqs, longest), pool_tokens)
    _, lookup = measure(tmp_path_factory.mktemp("tables"), [load_range], smooth_s)
    batch = data.draw(st.integers(1, min(seqs, pool_tokens)))
    assert lookup.time(DECODE.at(batch, min(longest, pool_tokens // batch))).source in (
        Source.MEASURED,
        Source.INTERPOLATED,
    )
    assert all(b * length < 8 * max(pool_tokens, b) for b, length in load_range.points({}, H100))


def test_loads_that_would_take_too_long_are_left_out(tmp_path):
    outcome, _ = measure(tmp_path, [LoadRange(GEMM, GEMM.at(8192))], lambda op: 1e4 * smooth_s(op))
    assert 0.2 < outcome.shapes["most_s"][0] <= 1
    assert outcome.left == 0


def test_one_cpu_never_resumes_or_uses_another_ones_tables(tmp_path):
    ranges = [LoadRange(GEMM, GEMM)]
    measure(tmp_path / "ours", ranges, smooth_s, CPU, f"{cpu_model()}, threads: 1")
    measure(tmp_path / "theirs", ranges, smooth_s, CPU, "Other CPU, threads: 1")
    check_cpu_tables(CPU, [tmp_path / "ours"])
    with pytest.raises(InputError, match="holds timings of Other CPU"):
        check_cpu_tables(CPU, [tmp_path / "ours", tmp_path / "theirs"])
    with pytest.raises(InputError, match="Give another --output"):
        measure(tmp_path / "ours", ranges, smooth_s, CPU, f"{cpu_model()}, threads: 2")
