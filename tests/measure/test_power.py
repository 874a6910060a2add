"""Each row's power, from a pretend driver."""

# ruff: noqa: E402

from contextlib import contextmanager
from math import isnan, nan
from types import SimpleNamespace

import pyarrow.parquet as pq
import pytest

torch = pytest.importorskip("torch")

from servesim.hardware.gpu import load_gpu
from servesim.kernels.store import read_folder
from servesim.measure import timing
from servesim.measure.plan import LoadRange
from servesim.measure.power import power_meter
from servesim.measure.records import Device, KernelResult
from servesim.measure.result_store import ResultStore
from servesim.measure.sweep import KernelSweep
from servesim.ops import Copy, Norm


@pytest.mark.parametrize("call_s", [4e-6, 3e-4, 0.9])
def test_power_is_read_while_the_gpu_is_busy_and_has_been_for_long_enough(monkeypatch, call_s):
    gpu = SimpleNamespace(queued_s=0.0, now_s=0.0, capturing=None)

    class Graph(list):
        def replay(self):
            gpu.queued_s += sum(self)

    class Event:
        def record(self):
            self.at_s = gpu.queued_s

        def synchronize(self):
            gpu.now_s = self.at_s

    @contextmanager
    def capture(graph, **_settings):
        gpu.capturing = graph
        yield

    def meter():
        return 600 if timing.POWER_S <= gpu.now_s < gpu.queued_s else 80

    fakes = {"CUDAGraph": Graph, "Event": Event, "graph": capture}
    for name, fake in (fakes | dict.fromkeys(["synchronize", "current_stream"], int)).items():
        monkeypatch.setattr(torch.cuda, name, fake)
    device = torch.device("cuda")
    assert timing.power_w(lambda: gpu.capturing.append(call_s), call_s, meter, device) == 600
    assert gpu.queued_s <= max(1.2 * timing.POWER_S, 2 * call_s)


@pytest.mark.parametrize(("status", "watts"), [(0, 523.5), (3, None)])
def test_nvml_gives_the_instant_power_of_the_gpu_that_torch_uses(monkeypatch, status, watts):
    pynvml = pytest.importorskip("pynvml")

    def fields(handle, wanted):
        assert (handle, wanted) == ("GPU-12ab", [pynvml.NVML_FI_DEV_POWER_INSTANT])
        (field,) = values = (pynvml.c_nvmlFieldValue_t * 1)()
        field.nvmlReturn, field.value.uiVal = status, 523_500
        return values

    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="12ab"))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByUUID", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetFieldValues", fields)
    meter = power_meter(0)
    assert (meter and meter()) == watts


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_driver_there_is_no_meter():
    assert power_meter(0) is None


def test_a_table_has_the_column_only_if_a_row_has_power(tmp_path):
    def store():
        return ResultStore(tmp_path, load_gpu("h200"), Device("NVIDIA H200", 90, 1, 1, ""))

    store().add([KernelResult(op(1, 8), "k", 1e-5, 0.1) for op in (Copy, Norm)])
    store().add([KernelResult(Copy(2, 8), "k", 2e-5, 0.1, power_w=310.5)])
    paths = (tmp_path / "h200" / f"{name}.parquet" for name in ("copy", "norm"))
    assert ["power_w" in pq.read_schema(path).names for path in paths] == [True, False]
    assert read_folder(tmp_path, "h200")[Copy].rows["power_w"].fillna(0).tolist() == [0, 310.5]
    resumed = store()
    assert resumed.results(Copy(2, 8))[(2,)]["k"].power_w == 310.5
    assert isnan(resumed.results(Norm(1, 8))[(1,)]["k"].power_w)


def test_an_outcome_has_the_most_watts_of_each_shape(tmp_path):
    def run(op, _deadline):
        yield KernelResult(op, "k", 1e-5, 0.1, power_w=300 + op.tokens if op.width == 8 else nan)

    profiler = SimpleNamespace(device=Device("NVIDIA H200", 90, 1, 1, ""), run=run)
    ranges = [LoadRange(Copy(1, width), Copy(4, width)) for width in (8, 16)]
    outcome = KernelSweep(profiler, load_gpu("h200"), tmp_path).run(ranges)
    assert outcome.shapes["most_w"].fillna(0).tolist() == [304, 0]
