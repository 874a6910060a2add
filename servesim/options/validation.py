"""How measured runs are checked."""

from dataclasses import dataclass
from pathlib import Path

from servesim.options.base import option
from servesim.options.compute import Compute


@dataclass(frozen=True, kw_only=True)
class Check(Compute):
    suite: tuple[str, ...] = option((), help="Only this suite's cases.", panel="Cases")
    tables: tuple[Path, ...] = option((), help="A folder of your kernel tables.", panel="Timings")
    profile: Path | None = option(
        None, help="Constants from 'servesim calibrate fit'.", panel="Timings"
    )
