"""Commands on kernel tables: import timings, report on a folder of them, list the bundled ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

from servesim.files.output import check_outputs, write_csv
from servesim.reports.text import show

if TYPE_CHECKING:
    import pandas as pd

    from servesim.hardware.gpu import Gpu
    from servesim.kernels.importers.imported_file import ImportedFile

_MAX_NOTES = 50
_COVERAGE = {
    "GPU": "{gpu}",
    "Op": "{op}",
    "Rows": "{rows:,}",
    "Failed": "{failures:,}",
    "Shapes": "{shapes:,}",
    "Loads": "{loads}",
}
_QUALITY = {
    "GPU": "{gpu}",
    "Op": "{op}",
    "Row left out": "{median_point_error:.2%} / {p90_point_error:.1%}",
    "Shape left out": "{median_shape_error:.1%} / {p90_shape_error:.1%}",
    "Share of roofline": "{roofline_share:.0%}",
    "Time ÷ bundled": "{bundled_ratio:.2f}",
}


def import_files(
    files: Annotated[list[Path], typer.Argument(help="Timing files.", show_default=False)],
    output: Annotated[Path, typer.Option(help="The folder of tables to create or add to.")],
    gpu: Annotated[
        str | None, typer.Option(help="A GPU name or spec, for files that do not name theirs.")
    ] = None,
) -> None:
    from servesim.kernels.importers.files import import_timings

    for imported in import_timings(files, output, _gpu(gpu)):
        _print_imported(imported)
    show(f"Simulate from them with --tables {output}", soft_wrap=True)


def report(
    tables: Annotated[Path, typer.Argument(help="A folder of tables.", show_default=False)],
    gpu: Annotated[
        str | None, typer.Option(help="Judge only this GPU's tables: a name or a spec.")
    ] = None,
    csv: Annotated[Path | None, typer.Option(help="Write one row for each table.")] = None,
    plot: Annotated[
        Path | None, typer.Option(help="Plot each op against the roofline and the bundled table.")
    ] = None,
) -> None:
    import pandas as pd

    from servesim.analysis.table_report import report_tables
    from servesim.kernels.store import table_files

    check_outputs([csv, plot], [gpu, *table_files((tables,))])
    reports = report_tables(tables, _gpu(gpu))
    if plot:
        from servesim.reports.table_plot import plot_tables

        plot_tables(reports, plot)
    summary = pd.DataFrame([one.summary() for one in reports])
    if csv:
        write_csv(csv, summary)
    _print_coverage("Coverage", summary)
    show()
    _print_table("Errors (median / 90th percentile), and median speeds", summary, _QUALITY)


def list_tables(
    gpu: Annotated[str | None, typer.Option(help="List only this GPU's tables.")] = None,
) -> None:
    from servesim.analysis.table_report import inventory

    _print_coverage("Bundled kernel tables", inventory(gpu=_gpu(gpu)))


def _print_coverage(title: str, frame: "pd.DataFrame") -> None:
    _print_table(title, frame, _COVERAGE)
    for gpu, texts in frame.groupby("gpu")["provenance"]:
        if origins := sorted({line for text in texts for line in text.splitlines()}):
            show(f"\n{gpu} rows are from:", *origins, sep="\n  ", soft_wrap=True)


def _print_table(title: str, frame: "pd.DataFrame", columns: dict[str, str]) -> None:
    """`columns` maps each heading to a format over the frame's columns."""
    table = Table(title=title, title_justify="left", box=None, pad_edge=False)
    for heading, form in columns.items():
        table.add_column(heading, justify="right" if ":" in form else "left", overflow="fold")
    for row in frame.to_dict("records"):
        cells = ((form, form.format_map(row)) for form in columns.values())
        table.add_row(*("–" if ":" in form and "nan" in cell else cell for form, cell in cells))
    show(table)


def _print_imported(imported: "ImportedFile") -> None:
    gpus = ", ".join(sorted({table.gpu for table in imported.tables}))
    ops = ", ".join(sorted({table.op.table for table in imported.tables}))
    rows = f"{imported.cases:,} cases, {{:,}} results" if imported.cases else "{:,} rows"
    lines = [
        f"{imported.path}: {imported.kind}, {rows.format(imported.rows)}",
        f"  kept    {imported.kept:>7,}" + (f"  for {gpus}: {ops}" if gpus else ""),
    ]
    if imported.eager:
        lines.append(
            f"  eager   {imported.eager:>7,}  of those were timed outside a CUDA graph, "
            "so a simulation takes the launch out of them"
        )
    for verdict, reasons in vars(imported.ledger).items():
        lines += [f"  {verdict} {count:>7,}  {reason}" for reason, count in reasons.most_common()]
    lines += [f"  {note}" for note in imported.notes[:_MAX_NOTES]]
    if len(imported.notes) > _MAX_NOTES:
        lines.append(f"  And {len(imported.notes) - _MAX_NOTES:,} more such notes.")
    show("\n".join(lines), soft_wrap=True)


def _gpu(name: str | None) -> "Gpu | None":
    from servesim.hardware.gpu import load_gpu

    return None if name is None else load_gpu(name)
