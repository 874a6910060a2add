"""Reads what FlashInfer's benchmark writes to `--output_path`."""

import csv
from collections.abc import Iterator
from math import isnan, nan
from typing import Any

import pyarrow as pa

from servesim.errors import InputError
from servesim.files.columns import InputTable, column_key
from servesim.files.delimited import CsvFile
from servesim.files.streams import open_text
from servesim.kernels.importers.flashinfer_cases import (
    QUARTILES_PER_DEVIATION,
    Arguments,
    Unsupported,
    arguments_of,
    with_flops,
)
from servesim.kernels.importers.imported_file import ImportedFile, ImportedRow

COLUMNS = ("routine", "median_time", "std_time", "tflops", "backend")
_MAX_LINE = 2**16


def read_csv(imported: ImportedFile) -> None:
    imported.keep_rows(_results(_read_cells(imported), imported))


def _read_cells(imported: ImportedFile) -> InputTable:
    """The benchmark repeats column names, and leaves commas in its last columns unquoted."""
    file = CsvFile.find(imported.path, COLUMNS)
    keys = [column_key(name) for name in file.names]
    records, lines = [], []
    with open_text(imported.path, skip_lines=file.header_line) as text:
        for line, written in enumerate(text, file.header_line + 1):
            # Line by line, so that a stray quote in a case's tag cannot swallow the next rows.
            cells = next(csv.reader([written[:_MAX_LINE]], delimiter=file.separator))
            start = "".join(cells).strip()
            if not start or start.startswith(("#", "```")) or cells == file.names:
                continue
            imported.rows += 1
            if len(cells) < len(keys):
                imported.drop_cut_off(line)
                continue
            pairs = zip(keys, map(str.strip, cells), strict=False)
            records.append({key: cell for key, cell in pairs if cell not in ("", "None")})
            lines.append(line)
    names = dict(zip(keys, file.names, strict=True))
    columns = {name: [record.get(key, "") for record in records] for key, name in names.items()}
    cells_table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
    return InputTable(imported.path, cells_table, lambda row: f"line {lines[row]}", file.separator)


def _results(table: InputTable, imported: ImportedFile) -> Iterator[ImportedRow]:
    if not len(table):
        return
    gpu = imported.gpu_for("")
    provenance = f"{imported.path.name}; FlashInfer; {gpu.name}"
    backends = table.texts("backend")
    median_ms = table.floats("median_time", blank=nan if "median_time" in table else None)
    std_ms, tflops = (table.floats(name, blank=nan) for name in ("std_time", "tflops"))
    for row, values in enumerate(_argument_rows(table)):
        try:
            arguments = arguments_of(values)
            op = arguments.op()
            if not median_ms[row] > 0:
                raise Unsupported("no positive time")
            if arguments.has_random_lengths():
                if not tflops[row] > 0:
                    raise InputError("random lengths can only be told from the column tflops.")
                op = with_flops(op, tflops[row] * median_ms[row] * 1e9)
        except Unsupported as reason:
            imported.drop(str(reason))
        except InputError as error:
            raise InputError(f"{table.where(row)}: {str(error).replace('--', 'column ')}") from None
        else:
            spread = QUARTILES_PER_DEVIATION * std_ms[row] / median_ms[row]
            backend = backends[row].lower()
            kernel, eager = arguments.kernel_name(backend), arguments.ran_eagerly(backend)
            yield ImportedRow(gpu, op, kernel, provenance, eager, median_ms[row] / 1e3, spread)


def _argument_rows(table: InputTable) -> Iterator[dict[str, Any]]:
    columns: dict[str, list[Any]] = {}
    for name, field in Arguments.model_fields.items():
        if field.annotation is int:
            sizes = table.floats(name, blank=nan, whole=True)
            columns[name] = [None if isnan(size) else int(size) for size in sizes]
        elif name != "backends":
            columns[name] = [text.lower() or None for text in table.texts(name, blank="")]
    return (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
