"""Worker processes, and what becomes of kernels that fail."""

import os
import subprocess
import sys
import time
from math import isnan
from select import select

import pytest

from servesim import ops
from servesim.errors import InputError
from servesim.hardware.gpu import load_gpu
from servesim.kernels.store import read_folder
from servesim.measure.campaign import Campaign
from servesim.measure.lab import Lab
from servesim.measure.plan import Span
from servesim.measure.records import Device

faults = pytest.importorskip("tests.measure.faulty_bench", reason="needs torch")

FAULTY = "tests.measure.faulty_bench"


def test_a_crash_and_a_wrong_output_are_recorded_and_the_rest_is_measured(tmp_path):
    crashing, wrong = (ops.Copy(1, width) for width in (faults.CRASHES, faults.MISCOUNTS))
    spans = [Span(crashing, crashing.at(16)), Span(wrong, wrong)]
    with Lab("cpu", module=FAULTY) as lab:
        outcome = Campaign(lab, lab.gpu(), tmp_path).run(spans)
        assert Campaign(lab, lab.gpu(), tmp_path).run(spans).measured == 0
        assert Campaign(lab, lab.gpu(), tmp_path, retry_failed=True).run(spans[1:]).measured == 1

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
    with Lab("cpu", kernel_timeout_s=1, module=FAULTY) as lab:
        outcome = Campaign(lab, lab.gpu(), tmp_path).run([Span(op, op)], budget_s=0.3)
        assert (outcome.measured, outcome.left, read_folder(tmp_path, "cpu")) == (0, 1, {})
        assert next(lab.run(op)).failure == "no answer within 1 s"


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_a_busy_worker_ends_when_its_parent_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = (
        "from servesim import ops; from servesim.measure.lab import Lab\n"
        f"with Lab('cpu', module='{FAULTY}') as lab:\n"
        "    (worker,) = lab._worker(1)._processes.values()\n"
        "    print(worker.pid, flush=True)\n"
        f"    [*lab.run(ops.Copy(1, {faults.HANGS}))]"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        worker = os.pidfd_open(int(parent.stdout.readline()))
        time.sleep(0.5)
        parent.kill()
    assert select([worker], [], [], 10)[0]
    os.close(worker)


def test_collectives_agree_with_their_references_across_processes():
    with Lab("cpu") as lab:
        for op in (ops.AllReduce, ops.AllGather, ops.ReduceScatter, ops.AllToAll, ops.Send):
            (result,) = lab.run(op(4096, 2), deadline=time.monotonic() + 60)
            assert result.failure == ""
            assert result.seconds > 0
        huge, exotic = ops.Copy(2**30, 2**20), ops.Gemm(1, 32, 32, ops.Quant.INT4)
        for op in (ops.AllReduce(4096, 64), huge, exotic):
            (result,) = lab.run(op)
            assert result.failure.startswith("unsupported")
            assert isnan(result.seconds)


@pytest.mark.parametrize(
    ("device", "sm", "asked", "answer"),
    [
        ("NVIDIA H200", 90, None, "h200"),
        ("NVIDIA H200", 90, "h200", "h200"),
        ("NVIDIA H200", 90, "h100", "is NVIDIA H200, not h100. To measure it, give --gpu h200"),
        ("NVIDIA H200", 90, "cpu", "not cpu"),
        ("NVIDIA H200 NVL", 90, None, "devices: [NVIDIA H200 NVL]"),
        ("Some CPU", 0, "h100", "not h100"),
    ],
)
def test_only_the_local_device_is_measured(monkeypatch, device, sm, asked, answer):
    found = Device(device, sm, 2**30, 1, "")
    monkeypatch.setattr("servesim.measure.worker.Worker.start", lambda _: found)
    if answer == "h200":
        assert Lab("cuda").gpu(asked) == load_gpu("h200")
    else:
        with pytest.raises(InputError) as refusal:
            Lab("cuda").gpu(asked)
        assert answer in str(refusal.value)
