"""The few physical constants that are fitted to real runs, and users' profiles of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, field_validator

from servesim.errors import InputError, unknown
from servesim.files.documents import Spec, SpecFile, read_spec
from servesim.hardware.gpu import Gpu

SHIPPED = Path(__file__).with_name("constants.yaml")

Owner = Literal["engine", "family", "all"]

PEERS = {"ampere": "hopper", "geforce": "blackwell", "amd": "hopper", "cdna4": "hopper"}
"""A family of GPUs without a fitted value takes that of its nearest peer."""


def _constant(owner: Owner, prior: float, spread: float, low: float, high: float) -> Any:
    """`prior` is the value before any run is seen, and `spread` how far off that may well be."""
    return field(default=prior, metadata={"owner": owner, "spread": spread, "bounds": (low, high)})


@dataclass(frozen=True)
class Constants:
    """For one engine on one family of GPUs. docs/accuracy.md explains each."""

    collective_scale: float = _constant("engine", 1, 0.3, 0.5, 3)
    small_kernel_us: float = _constant("engine", 2, 1, 0.3, 6)
    host_step_us: float = _constant("engine", 1500, 400, 200, 20000)
    host_request_us: float = _constant("engine", 10, 10, 0, 200)
    launch_us: float = _constant("engine", 40, 20, 3, 150)
    launch_exposed: float = _constant("engine", 0.3, 0.3, 0, 1)
    draft_request_us: float = _constant("engine", 10, 30, 0, 300)
    front_end_ms: float = _constant("engine", 15, 15, 1, 200)
    stream_us: float = _constant("engine", 50, 30, 0, 1000)

    throttle: float = _constant("family", 1, 0.15, 0.8, 2.5)
    overhead_scale: float = _constant("family", 1, 0.4, 0.5, 5)

    kernel_scale: float = _constant("all", 1, 0.1, 0.6, 2)
    step_gap_us: float = _constant("all", 200, 200, 0, 5000)
    request_gap_us: float = _constant("all", 2, 3, 0, 100)
    front_end_request_us: float = _constant("all", 300, 300, 0, 10000)
    front_end_token_us: float = _constant("all", 2, 2, 0, 30)
    chat_template_ms: float = _constant("all", 15, 5, 0, 100)
    handoff_ms: float = _constant("all", 100, 100, 0, 1000)
    acceptance_rate: float = _constant("all", 0.7, 0.1, 0.3, 0.98)

    attention_launch_us: float = _constant("all", 3, 2, 0, 8)
    decode_attention_scale: float = _constant("all", 1, 0.15, 0.7, 1.8)
    mla_launches: float = _constant("all", 5, 8, 0, 60)
    recurrent_launches: float = _constant("all", 5, 8, 0, 60)
    draft_launches: float = _constant("all", 50, 150, 0, 1000)
    quantize_scale: float = _constant("all", 1, 0.3, 0.2, 1.5)
    block_scale_us: float = _constant("all", 1, 2, 0, 8)
    moe_scale: float = _constant("all", 1, 0.1, 0.6, 1.8)
    moe_scatter_passes: float = _constant("all", 0.5, 1, 0, 6)
    untuned_moe_scale: float = _constant("all", 1.9, 0.4, 1, 3)
    sort_us: float = _constant("all", 500, 300, 0, 2000)
    sort_logit_ps: float = _constant("all", 200, 80, 50, 500)
    expert_evenness: float = _constant("all", 0.3, 0.5, 0, 1)
    all_to_all_scale: float = _constant("all", 1, 0.1, 0.2, 2)
    overlap_share: float = _constant("all", 0.6, 0.15, 0, 1)
    pcie_scale: float = _constant("all", 1, 0.3, 0.3, 4)
    pcie_latency_us: float = _constant("all", 10, 20, 0, 300)
    mixed_attention_scale: float = _constant("all", 1, 0.3, 0.2, 3)
    side_stream_share: float = _constant("all", 0.5, 0.3, 0.05, 1)


SPECS = {spec.name: spec for spec in fields(Constants)}

_RETIRED = ("sparse_prefill_scale", "top_k_us")
"""Stored profiles name these. They corrected formulas for ops that now have measured tables."""


class Band(Spec):
    """How far an interval reaches to each side, in ln(time), for each unit of each risk."""

    width: dict[str, float]
    with_profile: float
    """The share of that which remains once a profile is fitted."""


class Shipped(SpecFile):
    """`values` are by owner: an engine, a family of GPUs, or `all`. `bands` are by latency."""

    values: dict[str, dict[str, float]]
    bands: dict[str, Band] = Field(default_factory=dict)


class Profile(SpecFile):
    """Constants fitted to one user's server."""

    engine: str
    gpu: str
    constants: dict[str, float]
    errors: dict[Literal["ttft", "tpot"], NonNegativeFloat] = Field(default_factory=dict)
    """The median of |ln(predicted / measured)| over its runs, each left out of the fit in turn."""

    @field_validator("constants")
    @classmethod
    def _migrate(cls, constants: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in constants.items() if name not in _RETIRED}


def family_of(gpu: Gpu) -> str:
    """AMD's GPUs with FP4 run other kernels than its earlier ones."""
    return "cdna4" if gpu.family == "amd" and gpu.supports("fp4") else gpu.family


def owner_of(name: str, engine: str, gpu: Gpu) -> str:
    return {"engine": engine, "family": family_of(gpu)}.get(SPECS[name].metadata["owner"], "all")


def resolve(values: Mapping[str, Mapping[str, float]], engine: str, gpu: Gpu) -> Constants:
    peer, own = values.get(PEERS.get(family_of(gpu), ""), {}), values.get(family_of(gpu), {})
    values = {**values, family_of(gpu): {**peer, **own}}
    owned = {name: values.get(owner_of(name, engine, gpu), {}) for name in SPECS}
    return Constants(**{name: found[name] for name, found in owned.items() if name in found})


@cache
def shipped() -> Shipped:
    return read_spec(Shipped, SHIPPED)


def read_profile(path: Path) -> Profile:
    profile = read_spec(Profile, path)
    for name, value in profile.constants.items():
        if name not in SPECS:
            raise unknown(f"constant in {path}:", name, SPECS)
        low, high = SPECS[name].metadata["bounds"]
        if not low <= value <= high:
            raise InputError(f"{path}: {name} is {value}, outside {low} to {high}.")
    return profile


def load_constants(engine: str, gpu: Gpu, profile_path: Path | None = None) -> Constants:
    constants = resolve(shipped().values, engine, gpu)
    if profile_path is None:
        return constants
    profile = read_profile(profile_path)
    if (profile.engine, profile.gpu.lower()) != (engine, gpu.name.lower()):
        raise InputError(
            f"{profile_path} was fitted for {profile.engine} on {profile.gpu}, not {engine} on "
            f"{gpu.name}. Fit a profile on that server, or leave --profile out."
        )
    return replace(constants, **profile.constants)
