"""Serving frameworks. Each is a subclass of `PoolSpec`, in a module or package of its own here."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from servesim.errors import unknown
from servesim.frameworks.base import FRAMEWORKS, PoolSpec


def frameworks() -> dict[str, type[PoolSpec]]:
    _import_all()
    return FRAMEWORKS


def framework(name: str) -> type[PoolSpec]:
    if name not in frameworks():
        raise unknown("--engine", name, FRAMEWORKS)
    return FRAMEWORKS[name]


@cache
def _import_all() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
