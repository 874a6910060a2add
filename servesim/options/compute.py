"""Where the tasks of a long command run."""

from dataclasses import dataclass
from functools import partial

from servesim.options.base import Options, option

_scale = partial(option, None, panel="Scale")


@dataclass(frozen=True, kw_only=True)
class Compute(Options):
    workers: int | None = _scale(help="Local processes. Default: all cores.", ge=1, le=1024)
    scheduler: str | None = _scale(help="The address of a Dask scheduler to run on instead.")
