"""How measured runs are checked."""

from pathlib import Path

from servesim.options.base import option, options
from servesim.options.compute import Compute


@options
class Check(Compute):
    suite: tuple[str, ...] = option((), help="Only this suite's cases.", panel="Cases")
    tables: tuple[Path, ...] = option((), help="A folder of your kernel tables.", panel="Timings")
    profile: Path | None = option(
        None, help="Constants from 'servesim calibrate fit'.", panel="Timings"
    )
