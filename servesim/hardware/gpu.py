"""GPU specs: one YAML file each."""

from functools import cache
from pathlib import Path

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt

from servesim.errors import unknown
from servesim.files.bundled import GPU_SPECS, bundled
from servesim.files.documents import Spec, SpecFile, read_spec


class Tflops(Spec):
    """Dense tensor-core peaks. A format that the GPU lacks is left out."""

    bf16: PositiveFloat
    fp8: PositiveFloat | None = None
    fp4: PositiveFloat | None = None


class Gpu(SpecFile):
    """A spec sheet. Links are per GPU and one way."""

    name: str
    devices: tuple[str, ...] = ()
    """The names that the driver gives it."""
    sm: NonNegativeInt
    """Compute capability, as in 90 for Hopper."""
    memory_gib: PositiveFloat
    """What CUDA can allocate, which is a little under the nominal size."""
    memory_gb_s: PositiveFloat
    tflops: Tflops
    link_gb_s: PositiveFloat
    link_domain: PositiveInt = 8
    """How many GPUs that link joins: a node, or an NVL72 rack."""
    network_gb_s: PositiveFloat = 50
    host_gb_s: PositiveFloat = 64

    @property
    def memory_bytes(self) -> float:
        return self.memory_gib * 2**30

    def supports(self, precision: str) -> bool:
        return getattr(self.tflops, precision) is not None

    def peak_flops(self, precision: str) -> float:
        """The peak at `precision`, or that of bf16 where a kernel must widen its inputs."""
        return (getattr(self.tflops, precision) or self.tflops.bf16) * 1e12


@cache
def bundled_gpus() -> dict[str, Gpu]:
    return {name: _bundled(path) for name, path in bundled(GPU_SPECS).items()}


def load_gpu(name: str) -> Gpu:
    """A bundled GPU by name, or a spec file."""
    specs = bundled(GPU_SPECS)
    if name.lower() in specs:
        return _bundled(specs[name.lower()])
    if Path(name).is_file():
        return read_spec(Gpu, Path(name))
    raise unknown("GPU or spec file", name, specs)


def gpu_of_device(device: str) -> Gpu | None:
    """The bundled GPU that a driver calls `device`."""
    wanted = device.replace("_", " ").strip().lower()
    named = (gpu for gpu in bundled_gpus().values() if wanted in map(str.lower, gpu.devices))
    return next(named, None)


@cache
def _bundled(path: Path) -> Gpu:
    return read_spec(Gpu, path)
