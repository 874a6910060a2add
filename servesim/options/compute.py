"""Where the tasks of a long command run."""

from functools import partial

from servesim.options.base import Options, option, options

_scale = partial(option, None, panel="Scale")


@options
class Compute(Options):
    workers: int | None = _scale(help="Local processes. Default: all cores.", ge=1, le=1024)
    scheduler: str | None = _scale(help="The address of a Dask scheduler to run on instead.")
