"""Checks and times kernels in this process. `python -m` on this module serves a `Worker`."""

import os
import sys
from importlib.metadata import version
from math import nan
from multiprocessing.connection import Connection

import numpy as np
import torch
import torch.distributed as dist

from servesim.measure.cpu import cpu_model
from servesim.measure.power import power_meter
from servesim.measure.records import LOST_IN_NOISE, Arch, Device, KernelResult
from servesim.measure.runner import (
    FP8_ROCM,
    PROBLEMS,
    Call,
    Run,
    format_of,
    load_runners,
    runners_for,
)
from servesim.measure.tensors import use_fp8
from servesim.measure.timing import MOST_SAMPLES, power_w, samples_s, uncached_samples_s
from servesim.measure.worker import exit_with_parent
from servesim.ops import Op

CHECK_LOADS = {1: (40,), 2: (2, 100)}
"""By an op's number of axes: small enough for a plain reference, and no multiple of a tile."""
TOLERANCES = {"bf16": 0.03, "fp8": 0.12, "fp4": 0.4}
"""The error of a right output, in norm, is well below these. That of a wrong one is 1 or more."""
MOST_CPU_RANKS = 16
CPU_RIDGE = 100
"""With more FLOPs per byte than this, a CPU's time does not depend on what is cached."""
COPIES_BYTES = 2**24


class WrongOutputError(Exception):
    pass


class Harness:
    def __init__(self, kind: str, rank: int = 0) -> None:
        self.where = torch.device("cuda", rank) if kind == "cuda" else torch.device("cpu")
        self.device = _open_gpu(rank) if kind == "cuda" else _open_cpu()
        self._meter = power_meter(rank) if kind == "cuda" else None
        self._checked: set[tuple[Op, str]] = set()

    def kernels(self, op: Op) -> list[str]:
        return list(runners_for(op, self.device.arch))

    def prepare(self, op: Op, kernel: str) -> Call:
        inputs, before = self._inputs(op), PROBLEMS[type(op)].before
        call = runners_for(op, self.device.arch)[kernel].prepare(op, *inputs)
        return call.after(before(op, *inputs)) if before else call

    def check(self, op: Op, kernel: str) -> None:
        """Compare the kernel with the plain reference at a small load, once for each shape."""
        small = op.at(*CHECK_LOADS[op.axes])
        if (small, kernel) not in self._checked:
            call = self.prepare(small, kernel)
            error = self._error(small, call.decode(call.run()))
            weight_bytes = format_of(op).weight_bytes
            precision = "bf16" if weight_bytes >= 2 else "fp8" if weight_bytes >= 1 else "fp4"
            if not error <= TOLERANCES[precision]:
                raise WrongOutputError(f"{error:.0%} away from the reference")
            self._checked.add((small, kernel))

    def time(self, op: Op, kernel: str) -> KernelResult:
        self.check(op, kernel)
        call = self.prepare(op, kernel)
        if self.where.type == "cpu" and 0 < op.flops < CPU_RIDGE * op.bytes_moved:
            times_s = uncached_samples_s([call.run, *self._copies(op, kernel)])
        else:
            times_s = samples_s(call.run, self.where)
        low, seconds, high = np.percentile(times_s, [25, 50, 75]).tolist()
        if call.baseline:
            seconds -= float(np.median(samples_s(call.baseline, self.where)))
        if seconds <= 0:
            return KernelResult(op, kernel, failure=LOST_IN_NOISE)
        watts = power_w(call.run, seconds, self._meter, self.where) if self._meter else nan
        return KernelResult(op, kernel, seconds, (high - low) / seconds, power_w=watts)

    def _copies(self, op: Op, kernel: str) -> list[Run]:
        """More calls like the first, if its inputs are small."""
        size_bytes = sum(each.nbytes for each in self._inputs(op))
        count = min(MOST_SAMPLES - 1, COPIES_BYTES // size_bytes)
        return [self.prepare(op, kernel).run for _ in range(count)]

    def _inputs(self, op: Op) -> list[torch.Tensor]:
        torch.manual_seed(0)
        return list(PROBLEMS[type(op)].inputs(op, self.where))

    def _error(self, op: Op, output: torch.Tensor) -> float:
        expected = PROBLEMS[type(op)].reference(op, *self._inputs(op)).float().flatten()
        return float((output.float().flatten() - expected).norm() / expected.norm())


def _open_gpu(rank: int) -> Device:
    if not torch.cuda.is_available():
        raise RuntimeError(f"torch {torch.__version__} finds no CUDA or ROCm GPU")
    torch.cuda.set_device(rank)
    # The default stream cannot be captured.
    torch.cuda.set_stream(torch.cuda.Stream())
    gpu, libraries = torch.cuda.get_device_properties(rank), f"torch {torch.__version__}"
    arch: Arch
    if torch.version.hip:
        name = gpu.gcnArchName.partition(":")[0]
        arch = name if name in FP8_ROCM else "gfx"
        if arch == "gfx942":
            use_fp8(torch.float8_e4m3fnuz)
        load_runners("torch")
    else:
        arch = 10 * gpu.major + gpu.minor
        load_runners("torch", "flashinfer")
        libraries += f", flashinfer {version('flashinfer-python')}"
    return Device(gpu.name, arch, gpu.total_memory, torch.cuda.device_count(), libraries)


def _open_cpu() -> Device:
    load_runners("torch")
    name = f"{cpu_model()}, threads: {torch.get_num_threads()}"
    memory_bytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return Device(name, 0, memory_bytes, MOST_CPU_RANKS, f"torch {torch.__version__}")


def serve(harness_type: type[Harness] = Harness) -> None:
    """Send the device, and then answer each (method, arguments). An error ends the process."""
    descriptor, kind, rank, ranks, rendezvous = sys.argv[1:]
    exit_with_parent()
    torch.set_grad_enabled(False)
    parent, harness = Connection(int(descriptor)), harness_type(kind, int(rank))
    if int(ranks) > 1:
        backend, gpu = ("nccl", harness.where) if kind == "cuda" else ("gloo", None)
        dist.init_process_group(
            backend, f"file://{rendezvous}", rank=int(rank), world_size=int(ranks), device_id=gpu
        )
    parent.send(harness.device)
    while True:
        try:
            method, arguments = parent.recv()
        except (EOFError, ConnectionError):
            return
        try:
            parent.send(getattr(harness, method)(*arguments))
        except Exception as error:
            parent.send(RuntimeError(f"{type(error).__name__}: {error}"))
            raise


if __name__ == "__main__":
    serve()
