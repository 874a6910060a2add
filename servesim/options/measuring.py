"""What to measure, and where."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Literal

from servesim.errors import InputError
from servesim.options.base import option, options
from servesim.options.server import Server

_runs = partial(option, None, panel="What runs")
_measuring = partial(option, panel="Measuring")


@options
class Measuring(Server):
    """The kernels of a deployment, or those of a test list."""

    model: str | None = _runs(  # type: ignore[assignment]
        help="A bundled name, a spec, a config.json, its folder or a Hugging Face id."
    )
    gpu: str | None = _runs(  # type: ignore[assignment]
        help="A bundled name or a spec, which must be the local device's. Default: that device."
    )
    testlist: Path | None = _measuring(
        None, help="Measure the cases of a FlashInfer test list, in place of --model."
    )
    output: Path | None = _measuring(None, help="The folder of tables to create or resume.")
    device: Literal["cuda", "cpu"] | None = _measuring(
        None, help="Default: cuda, which covers ROCm, unless --gpu is cpu."
    )
    dry_run: bool = _measuring(False, help="List the shapes and stop. Needs no GPU and no torch.")
    time_budget_s: float | None = _measuring(
        None, help="Stop after this many seconds, compilation included.", gt=0
    )
    kernel_timeout_s: float = _measuring(
        1800, help="Record a kernel as failed if it takes longer to build and run.", gt=0, le=10**6
    )
    retry_failed: bool = _measuring(False, help="Measure again where a kernel failed before.")

    def __post_init__(self) -> None:
        if bool(self.model or self.command) == bool(self.testlist):
            raise InputError("Give either --model or --testlist.")
        if self.testlist:
            others = (field.name for field in fields(Server) if field.name != "gpu")
            self.refuse(*others, because="to a test list")
        super().__post_init__()
        self.refuse("tables", "profile", because="to measuring, which writes to --output")
        if not (self.output or self.dry_run):
            raise InputError("Give --output, the folder for the tables, or use --dry-run.")

    def server(self, gpu: str) -> Server:
        return Server.taken_from(self.given() | {"gpu": gpu})
