"""Worker processes, and what becomes of kernels that fail."""

import os
import subprocess
import sys
import time
from math import isnan
from select import select

import pytest

from scripts.example_ops import EXAMPLES
from servesim import ops
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.store import read_folder
from servesim.measure.plan import LoadRange
from servesim.measure.profiler import Profiler
from servesim.measure.records import Device
from servesim.measure.sweep import KernelSweep

faults = pytest.importorskip("tests.measure.faulty_worker", reason="needs torch")

FAULTY = "tests.measure.faulty_worker"


def test_a_crash_and_a_wrong_output_are_recorded_and_the_rest_is_measured(tmp_path):
    crashing, wrong = (ops.Copy(1, width) for width in (faults.CRASHES, faults.MISCOUNTS))
    ranges = [LoadRange(crashing, crashing.at(16)), LoadRange(wrong, wrong)]
    with Profiler("cpu", module=FAULTY) as profiler:
        outcome = KernelSweep(profiler, profiler.gpu(), tmp_path).run(ranges)
        assert KernelSweep(profiler, profiler.gpu(), tmp_path).run(ranges).measured == 0
        assert (
            KernelSweep(profiler, profiler.gpu(), tmp_path, retry_failed=True)
            .run(ranges[1:])
            .measured
            == 1
        )

    rows = read_folder(tmp_path, "cpu")[ops.Copy].rows
    assert (rows["seconds"].isna() == (rows["failure"] != "")).all()
    assert (rows.query("kernel == 'torch copy'")["seconds"] > 0).all()
    failures = rows.query("kernel == 'faulty'").set_index(["width", "tokens"])["failure"]
    assert failures[faults.CRASHES, 1] == ""
    assert failures[faults.CRASHES, 4] == failures[faults.CRASHES, 16] == "crashed: Killed"
    assert "away from the reference" in failures[faults.MISCOUNTS, 1]
    assert outcome.shapes["fastest"][1] == "torch copy"


def test_a_hang_is_a_failure_but_the_end_of_the_budget_is_not(tmp_path):
    op = ops.Copy(1, faults.HANGS)
    with Profiler("cpu", kernel_timeout_s=1, module=FAULTY) as profiler:
        outcome = KernelSweep(profiler, profiler.gpu(), tmp_path).run(
            [LoadRange(op, op)], budget_s=0.3
        )
        assert (outcome.measured, outcome.left, read_folder(tmp_path, "cpu")) == (0, 1, {})
        assert next(profiler.run(op)).failure == "no answer within 1 s"


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "from servesim import ops; from servesim.measure.profiler import Profiler\n"
        f"with Profiler('cpu', module='{FAULTY}') as profiler:\n"
        "    (worker,) = profiler._worker(1)._processes.values()\n"
        "    print(worker.pid, flush=True)\n"
        f"    [*profiler.run(ops.Copy(1, {faults.HANGS}))]"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = os.pidfd_open(int(parent.stdout.readline()))
        time.sleep(0.5)
        parent.kill()
    assert select([worker], [], [], 10)[0]
    os.close(worker)


def test_collectives_agree_with_their_references_across_processes():
    with Profiler("cpu") as profiler:
        for op in (op for op in EXAMPLES if isinstance(op, ops.Collective)):
            (result,) = profiler.run(op, deadline=time.monotonic() + 60)
            assert result.failure == ""
            assert result.seconds > 0
        for op in (ops.AllReduce(4096, 64), ops.Copy(2**30, 2**20)):
            (result,) = profiler.run(op)
            assert result.failure.startswith("unsupported")
            assert isnan(result.seconds)


@pytest.mark.parametrize(
    ("device", "sm", "asked", "answer"),
    [
        ("NVIDIA H200", 90, None, "h200"),
        ("NVIDIA H200", 90, "h200", "h200"),
        ("NVIDIA H200", 90, "h100", "is NVIDIA H200, not h100. To measure it, give --gpu h200"),
        ("NVIDIA H200", 90, "cpu", "not cpu"),
        ("NVIDIA A30", 80, None, "devices: [NVIDIA A30]"),
        ("Some CPU", 0, "h100", "not h100"),
    ],
)
def test_only_the_local_device_is_measured(monkeypatch, device, sm, asked, answer):
    found = Device(device, sm, 2**30, 1, "")
    monkeypatch.setattr("servesim.measure.worker.Worker.start", lambda _: found)
    if answer == "h200":
        assert Profiler("cuda").gpu(asked) == load_gpu("h200")
    else:
        with pytest.raises(InputError) as refusal:
            Profiler("cuda").gpu(asked)
        assert answer in str(refusal.value)
