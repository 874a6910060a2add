"""Commands on kernel tables: import timings, judge a folder of them, list the bundled ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from servesim.cli.terminal import console

if TYPE_CHECKING:
    from servesim.hardware.gpu import Gpu
    from servesim.kernels.importers.intake import Intake

_MAX_NOTES = 50


def import_files(
    files: Annotated[list[Path], typer.Argument(help="Timing files.", show_default=False)],
    output: Annotated[Path, typer.Option(help="The folder of tables to create or add to.")],
    gpu: Annotated[
        str | None, typer.Option(help="A GPU name or spec, for files that do not name theirs.")
    ] = None,
) -> None:
    """Convert FlashInfer logs and CSVs, AIConfigurator tables and nccl-tests output to tables."""
    from servesim.kernels.importers.files import import_timings

    for intake in import_timings(files, output, _gpu(gpu)):
        _print_intake(intake)
    console().print(f"Simulate from them with --tables {output}", soft_wrap=True)


def _print_intake(intake: "Intake") -> None:
    gpus = ", ".join(sorted({table.gpu for table in intake.tables}))
    ops = ", ".join(sorted({table.op.table for table in intake.tables}))
    rows = f"{intake.cases:,} cases, {{:,}} results" if intake.cases else "{:,} rows"
    lines = [
        f"{intake.path}: {intake.kind}, {rows.format(intake.rows)}",
        f"  kept    {intake.kept:>7,}" + (f"  for {gpus}: {ops}" if gpus else ""),
    ]
    for verdict, reasons in (
        ("dropped", intake.ledger.dropped),
        ("suspect", intake.ledger.suspect),
    ):
        lines += [f"  {verdict} {count:>7,}  {reason}" for reason, count in reasons.most_common()]
    lines += [f"  {note}" for note in intake.notes[:_MAX_NOTES]]
    if len(intake.notes) > _MAX_NOTES:
        lines.append(f"  And {len(intake.notes) - _MAX_NOTES:,} more such notes.")
    console().print("\n".join(lines), soft_wrap=True)


def _gpu(name: str | None) -> "Gpu | None":
    from servesim.hardware.gpu import load_gpu

    return None if name is None else load_gpu(name)
