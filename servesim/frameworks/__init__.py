"""Serving frameworks. Each is a subclass of `PoolSpec`, in a module or package of its own here."""

from dataclasses import fields
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from servesim.engine import Role
from servesim.errors import unknown
from servesim.frameworks.base import FRAMEWORKS, PoolSpec
from servesim.frameworks.layout import Layout
from servesim.hardware.gpu import load_gpu
from servesim.model.spec import ModelSpec
from servesim.ops import Quant
from servesim.options.server import EngineOptions


def frameworks() -> dict[str, type[PoolSpec]]:
    _import_all()
    return FRAMEWORKS


def framework(name: str) -> type[PoolSpec]:
    if name not in frameworks():
        raise unknown("--engine", name, FRAMEWORKS)
    return FRAMEWORKS[name]


def pool_spec(model: ModelSpec, role: Role, values: dict[str, Any]) -> PoolSpec:
    """From values for the fields of `Server`."""
    return framework(values["engine"])(
        model=model,
        gpu=load_gpu(values["gpu"]),
        gpu_source=values["gpu"],
        role=role,
        layout=Layout(**{spec.name: values[spec.name] for spec in fields(Layout)}),
        replicas=max(values["replicas"], values.get("min_replicas") or 0),
        given_quant=values["quant"] and Quant(values["quant"]),
        given=EngineOptions.taken_from(values),
    )


@cache
def _import_all() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
