"""Times every suitable kernel of an op on the local device."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AbstractContextManager
from math import inf

from servesim.errors import InputError
from servesim.hardware.gpu import Gpu, gpu_of_device, load_gpu
from servesim.measure.plan import is_at_least
from servesim.measure.records import UNSUPPORTED, Device, KernelResult
from servesim.measure.worker import HARNESS, Worker, WorkerError
from servesim.ops import Collective, Op, Send

KERNEL_TIMEOUT_S = 1800
MEMORY_PER_BYTE_MOVED = 6
"""Room for an op's inputs in bf16 and in the kernel's format, and for converting them."""


class OutOfTimeError(Exception):
    pass


class Profiler(AbstractContextManager["Profiler"]):
    """Starts a worker on `kind`: `cpu`, or `cuda`, which is torch's name for ROCm too.

    Leaving its `with` block stops all its workers.
    """

    def __init__(
        self, kind: str, kernel_timeout_s: float = KERNEL_TIMEOUT_S, module: str = HARNESS
    ) -> None:
        self._kind, self._timeout_s, self._module = kind, kernel_timeout_s, module
        self._workers: dict[int, Worker] = {}
        self._failures: dict[tuple[object, ...], list[KernelResult]] = defaultdict(list)
        try:
            self.device: Device = self._worker(1).start()
        except WorkerError as error:
            cause = str(error).split(": ", 1)[-1]
            where = " on a machine with a GPU" if kind == "cuda" else ""
            raise InputError(
                f"Cannot measure on {kind}: {cause}. Install the extra{where}, with "
                'pip install ".[measure]" in servesim\'s folder. Or go on with the bundled '
                "tables, by 'servesim simulate' without --measure."
            ) from None

    def __exit__(self, *_error: object) -> None:
        for worker in self._workers.values():
            worker.stop()

    def gpu(self, name: str | None = None) -> Gpu:
        """The spec of this device. If `name` is given, it must be of this device."""
        device = self.device
        local = gpu_of_device(device.name) if device.arch else load_gpu("cpu")
        gpu = local if name is None else load_gpu(name)
        if gpu and (
            device.name.lower() in map(str.lower, gpu.devices) or gpu.sm == device.arch == 0
        ):
            return gpu
        spec = f"a spec that has 'devices: [{device.name}]'"
        problem = f"not {gpu.name}" if gpu else "which has no bundled spec"
        raise InputError(
            f"The local device is {device.name}, {problem}. To measure it, give --gpu "
            f"{local.name if local else spec}. Or simulate from the bundled tables."
        )

    def run(self, op: Op, deadline: float = inf) -> Iterator[KernelResult]:
        """Check and time each kernel. With none to try, the one result says why."""
        ranks = 2 if isinstance(op, Send) else op.ranks if isinstance(op, Collective) else 1
        if ranks > self.device.most_ranks:
            yield KernelResult(op, "", failure=f"{UNSUPPORTED}it needs {ranks} devices")
        elif op.bytes_moved * ranks * MEMORY_PER_BYTE_MOVED > self.device.memory_bytes:
            yield KernelResult(op, "", failure=f"{UNSUPPORTED}too large for the device's memory")
        elif kernels := self._kernels(op):
            yield from (self._attempt(ranks, op, each, deadline) for each in kernels)
        else:
            yield KernelResult(op, "", failure=f"{UNSUPPORTED}no kernel for this format and device")

    def _kernels(self, op: Op) -> list[str]:
        try:
            return list(self._worker(1).ask("kernels", op))
        except WorkerError as error:
            raise InputError(
                f"{self.device.name} stopped working: {error}. Run this again to resume."
            ) from None

    def _attempt(self, ranks: int, op: Op, kernel: str, deadline: float) -> KernelResult:
        # A failure costs a new process and perhaps a build, and a larger load seldom succeeds.
        failures = self._failures[type(op), op.shape, kernel]
        for earlier in failures:
            if is_at_least(op.point, earlier.op.point):
                return earlier._replace(op=op)
        timeout_s = min(self._timeout_s, deadline - time.monotonic())
        if timeout_s <= 0:
            raise OutOfTimeError
        try:
            return KernelResult(*self._worker(ranks).ask("time", op, kernel, timeout_s=timeout_s))
        except WorkerError as error:
            if time.monotonic() >= deadline:
                raise OutOfTimeError from None
            failures.append(KernelResult(op, kernel, failure=str(error)))
            return failures[-1]

    def _worker(self, ranks: int) -> Worker:
        return self._workers.setdefault(ranks, Worker(self._kind, ranks, self._module))
