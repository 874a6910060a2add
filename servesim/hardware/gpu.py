"""GPU specs: one YAML file each."""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from servesim.errors import InputError
from servesim.files.bundled import GPU_SPECS, bundled
from servesim.files.documents import Spec, SpecFile, read_spec

Family = Literal["ampere", "hopper", "blackwell", "geforce", "amd", "cpu"]
"""GPUs that run like kernels under like limits. `ampere` includes Ada's data-centre cards, and
`geforce` the RTX PRO cards and GB10, which run GeForce's kernels."""
Topology = Literal["switch", "mesh", "bridge", "pcie", "none"]

_FASTEST_PCIE_GB_S = 128
_LARGEST_NODE, _RACK_NODE = 16, 4


class Tflops(Spec):
    """Dense tensor-core peaks. A format that the GPU lacks is left out."""

    bf16: PositiveFloat
    fp8: PositiveFloat | None = None
    fp4: PositiveFloat | None = None
    int8: PositiveFloat | None = None


class Power(Spec):
    """Watts for one GPU."""

    limit: PositiveFloat
    idle: PositiveFloat
    loaded: PositiveFloat
    """While it holds a model and does no work."""

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if not self.idle <= self.loaded <= self.limit:
            raise ValueError("idle must be at most loaded, and loaded at most limit.")
        return self


class Link(NamedTuple):
    """What joins a group of GPUs, short of the network. Rates are one way."""

    topology: Topology
    gpus: int
    """How many GPUs it can join. A larger group also needs the network."""
    gb_s: float
    """From one GPU to all the others of the group."""
    pair_gb_s: float
    """From one GPU to one other."""
    reduces: bool = False
    """Whether its switch sums buffers, as NVSwitch does from Hopper on."""


def _usual_vendor(given: dict[str, Any]) -> Any:
    return "nvidia" if given.get("sm") else None


def _usual_family(given: dict[str, Any]) -> Family:
    if given.get("vendor") == "amd":
        return "amd"
    firsts: dict[int, Family] = {120: "geforce", 100: "blackwell", 90: "hopper", 1: "ampere"}
    return next((name for sm, name in firsts.items() if (given.get("sm") or 0) >= sm), "cpu")


def _usual_topology(given: dict[str, Any]) -> Topology:
    if (given.get("link_gb_s") or 0) <= _FASTEST_PCIE_GB_S:
        return "pcie"
    return "mesh" if given.get("vendor") == "amd" else "switch"


def _usual_domain(given: dict[str, Any]) -> int:
    return {"none": 1, "bridge": 2}.get(given.get("topology", ""), 8)


def _usual_node(given: dict[str, Any]) -> int:
    domain: int = 8 if given.get("topology") == "bridge" else given.get("link_domain", 8)
    return domain if domain <= _LARGEST_NODE else _RACK_NODE


class Gpu(SpecFile):
    """A spec sheet. Links are per GPU and one way. docs/gpus.md explains each key."""

    name: str
    devices: tuple[str, ...] = ()
    """The names that the driver gives it."""
    sm: NonNegativeInt | None = None
    """NVIDIA's compute capability, as in 90 for Hopper. 0 is a CPU."""
    vendor: Literal["nvidia", "amd"] | None = Field(default_factory=_usual_vendor)
    family: Family = Field(default_factory=_usual_family)
    memory_gib: PositiveFloat
    """What a program can allocate, which is a little under the nominal size."""
    driver_memory_mib: PositiveInt | None = None
    """The total that nvidia-smi or rocm-smi shows."""
    memory_gb_s: PositiveFloat
    tflops: Tflops
    best_gemm_tflops: PositiveFloat | None = None
    """What the best bf16 GEMMs reach."""
    link_gb_s: PositiveFloat | None = None
    topology: Topology = Field(default_factory=_usual_topology)
    link_domain: PositiveInt = Field(default_factory=_usual_domain)
    """How many GPUs that link joins: a bridged group, a node, or an NVL72 rack."""
    gpus_per_node: PositiveInt = Field(default_factory=_usual_node)
    network_gb_s: PositiveFloat = 50
    host_gb_s: PositiveFloat = 64
    power_w: Power | None = None
    assumed: tuple[str, ...] = ()
    """The keys whose values have no source, as in `network_gb_s` or `power_w.loaded`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.vendor == "amd" and self.sm is not None:
            raise ValueError("sm is NVIDIA's compute capability. Leave it out for AMD.")
        if self.vendor != "amd" and self.sm is None:
            raise ValueError("sm is required, unless vendor is amd.")
        if (self.family == "cpu") != self.is_cpu or (self.family == "amd") != (self.sm is None):
            raise ValueError(f"family {self.family} does not suit this vendor and sm. Remove it.")
        if self.topology == "none":
            if self.link_gb_s or self.link_domain > 1:
                raise ValueError("topology none has no link. Remove link_gb_s and link_domain.")
        elif not self.link_gb_s:
            raise ValueError("link_gb_s is required, unless topology is none.")
        if self.topology == "bridge" and self.link_domain > self.gpus_per_node:
            raise ValueError("a bridge lies within a node. Lower link_domain.")
        parts: dict[str, type[Spec]] = {"tflops": Tflops, "power_w": Power}
        inner = (f"{name}.{key}" for name, part in parts.items() for key in part.model_fields)
        for key in {*self.assumed} - {*Gpu.model_fields, *inner}:
            raise ValueError(f"assumed names '{key}', which is not a key.")
        return self

    @property
    def is_cpu(self) -> bool:
        return self.sm == 0

    @property
    def is_blackwell(self) -> bool:
        """In any of its families: whether it has the kernels for `sm` 100 and up."""
        return (self.sm or 0) >= 100

    @property
    def memory_bytes(self) -> float:
        return self.memory_gib * 2**30

    def is_assumed(self, key: str) -> bool:
        return key in self.assumed or key.partition(".")[0] in self.assumed

    def supports(self, precision: str) -> bool:
        return getattr(self.tflops, precision) is not None

    def peak_flops(self, precision: str) -> float:
        """The peak at `precision`, or that of bf16 where a kernel must widen its inputs."""
        return (getattr(self.tflops, precision) or self.tflops.bf16) * 1e12

    def link_among(self, gpus: int) -> Link:
        """The slowest link within the node or rack that a group of `gpus` must use."""
        gb_s, domain = self.link_gb_s or float("inf"), self.link_domain
        if self.topology == "bridge" and gpus > domain:
            return Link("pcie", self.gpus_per_node, self.host_gb_s, self.host_gb_s)
        if self.topology == "mesh" and domain > 1:
            # Each peer has a link of its own, and those to GPUs outside the group lie idle.
            pair_gb_s = gb_s / (domain - 1)
            return Link("mesh", domain, pair_gb_s * max(1, min(gpus, domain) - 1), pair_gb_s)
        reduces = self.topology == "switch" and (self.sm or 0) >= 90
        return Link(self.topology, domain, gb_s, gb_s, reduces)

    def runs_like(self, other: "Gpu") -> bool:
        """Whether kernels timed on `other` hold for this GPU, whatever else their specs say."""
        return self is other or self._rates() == other._rates()

    def _rates(self) -> tuple[object, ...]:
        peaks = self.tflops.bf16, self.tflops.fp8, self.tflops.fp4
        return self.name, self.sm, self.memory_gb_s, peaks, self.link_gb_s, self.topology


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
    # A name one letter away is other hardware, so only another spelling of a GPU is suggested.
    for gpu in bundled_gpus().values():
        if _model_number(name) in map(_model_number, (gpu.name, *gpu.devices)):
            raise InputError(f"Unknown GPU or spec file '{name}'. Did you mean {gpu.name}?")
    raise InputError(
        f"Unknown GPU or spec file '{name}'. Choose from {', '.join(sorted(specs))}. "
        "For another GPU, write a spec as in docs/gpus.md."
    )


def gpu_of_device(device: str) -> Gpu | None:
    """The bundled GPU that a driver calls `device`."""
    wanted = device.replace("_", " ").strip().lower()
    named = (gpu for gpu in bundled_gpus().values() if wanted in map(str.lower, gpu.devices))
    return next(named, None)


def _model_number(name: str) -> str:
    """Without brands, packages and punctuation: `NVIDIA A100-SXM4-40GB` is `a10040gb`."""
    return re.sub(r"nvidia|amd|instinct|geforce|rtx|dgx|sxm\d?|hbm\de?|[\W_]", "", name.lower())


@cache
def _bundled(path: Path) -> Gpu:
    return read_spec(Gpu, path)
