"""The user's files, as a cluster's worker finds its copies of them."""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from servesim.files.bundled import GPU_SPECS, MODEL_SPECS, bundled
from servesim.options.base import Group
from servesim.options.traffic import Traffic

Name = TypeVar("Name", str, Path)

COPY_OF: ContextVar[Callable[[str | Path], Path | None] | None] = ContextVar("copy", default=None)
"""Within a task on a cluster: finds the worker's copy of a path on the user's machine."""

_PATH_FIELDS = ("model", "gpu", "prefill_gpu", "tables", "profile")


def relocated(options: Group) -> Group:
    """`options`, with each shipped file or folder replaced by this worker's copy of it."""
    if COPY_OF.get() is None:
        return options
    if isinstance(options, Traffic):
        return options.relocated(located)
    paths = {name: value for name, value in options.given().items() if name in _PATH_FIELDS}
    for name, value in paths.items():
        paths[name] = tuple(map(located, value)) if isinstance(value, tuple) else located(value)
    return replace(options, **paths)


def located(name: Name) -> Name:
    """This worker's copy of a shipped file or folder. Any other name stays as it is."""
    copy_of = COPY_OF.get()
    names = bundled(MODEL_SPECS) | bundled(GPU_SPECS)  # They beat a file of the same name.
    if copy_of is None or (isinstance(name, str) and name.lower() in names):
        return name
    return type(name)(copy_of(name) or name)
