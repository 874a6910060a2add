"""How measured runs are checked."""

from dataclasses import dataclass
from pathlib import Path

from servesim.options.base import Options, option


@dataclass(frozen=True, kw_only=True)
class Check(Options):
    suite: tuple[str, ...] = option((), help="Only this suite's cases. Repeatable.", panel="Cases")
    tables: tuple[Path, ...] = option(
        (), help="A folder of your kernel tables. Repeatable.", panel="Timings"
    )
    profile: Path | None = option(
        None, help="Constants from 'servesim calibrate fit'.", panel="Timings"
    )
    workers: int | None = option(
        None, help="Local processes. Default: one per core.", panel="Scale", ge=1, le=1024
    )
    scheduler: str | None = option(None, help="The address of a Dask cluster.", panel="Scale")
