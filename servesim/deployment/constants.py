"""The few physical constants that are fitted to real runs, and users' profiles of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any, Literal

from servesim.errors import InputError, unknown
from servesim.files.documents import Spec, read_spec
from servesim.hardware.gpu import Gpu

SHIPPED = Path(__file__).with_name("constants.yaml")

Owner = Literal["engine", "generation", "ops"]


def _constant(owner: Owner, prior: float, spread: float, low: float, high: float) -> Any:
    """`prior` is the value before any run is seen, and `spread` how far off that may well be."""
    return field(default=prior, metadata={"owner": owner, "spread": spread, "bounds": (low, high)})


@dataclass(frozen=True)
class Constants:
    """For one engine on one GPU generation. docs/accuracy.md explains each."""

    kernel_scale: float = _constant("engine", 1, 0.1, 0.7, 1.5)
    collective_scale: float = _constant("engine", 1, 0.3, 0.5, 2.5)
    small_kernel_us: float = _constant("engine", 2, 1, 0.3, 6)
    step_gap_us: float = _constant("engine", 200, 200, 0, 2000)
    request_gap_us: float = _constant("engine", 2, 3, 0, 40)
    host_step_us: float = _constant("engine", 1500, 1000, 200, 8000)
    host_request_us: float = _constant("engine", 10, 10, 0, 100)
    launch_us: float = _constant("engine", 25, 15, 3, 120)
    front_end_ms: float = _constant("engine", 15, 15, 1, 100)
    front_end_request_us: float = _constant("engine", 300, 300, 0, 5000)
    front_end_token_us: float = _constant("engine", 2, 2, 0, 15)

    throttle: float = _constant("generation", 1, 0.1, 0.8, 1.6)

    attention_launch_us: float = _constant("ops", 3, 2, 0, 8)
    quantize_share: float = _constant("ops", 0.8, 0.3, 0.2, 1.2)
    side_stream_share: float = _constant("ops", 0.5, 0.3, 0.05, 1)
    moe_scale: float = _constant("ops", 1, 0.1, 0.6, 1.5)
    acceptance_rate: float = _constant("ops", 0.8, 0.1, 0.4, 0.98)


SPECS = {spec.name: spec for spec in fields(Constants)}


class Shipped(Spec):
    """Values by owner: an engine, a GPU generation, or `ops` for those that all share."""

    format: Literal[1] = 1
    values: dict[str, dict[str, float]]


class Profile(Spec):
    """Constants fitted to one user's server."""

    format: Literal[1] = 1
    engine: str
    gpu: str
    constants: dict[str, float]


def owner_of(name: str, engine: str, gpu: Gpu) -> str:
    generation = "blackwell" if gpu.sm >= 100 else "hopper"
    return {"engine": engine, "generation": generation, "ops": "ops"}[SPECS[name].metadata["owner"]]


def resolve(values: Mapping[str, Mapping[str, float]], engine: str, gpu: Gpu) -> Constants:
    owned = {name: values.get(owner_of(name, engine, gpu), {}) for name in SPECS}
    return Constants(**{name: found[name] for name, found in owned.items() if name in found})


@cache
def shipped() -> Shipped:
    return read_spec(Shipped, SHIPPED)


def load_constants(engine: str, gpu: Gpu, profile_path: Path | None = None) -> Constants:
    constants = resolve(shipped().values, engine, gpu)
    if profile_path is None:
        return constants
    profile = read_spec(Profile, profile_path)
    if (profile.engine, profile.gpu) != (engine, gpu.name):
        raise InputError(
            f"{profile_path} was fitted for {profile.engine} on {profile.gpu}, not {engine} on "
            f"{gpu.name}. Fit a profile on that server, or leave --profile out."
        )
    for name, value in profile.constants.items():
        if name not in SPECS:
            raise unknown(f"constant in {profile_path}:", name, SPECS)
        low, high = SPECS[name].metadata["bounds"]
        if not low <= value <= high:
            raise InputError(f"{profile_path}: {name} is {value}, outside {low} to {high}.")
    return Constants(**vars(constants) | profile.constants)
