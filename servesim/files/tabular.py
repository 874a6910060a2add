"""The one reader of tables: CSV or JSON Lines, gzipped or not, and parquet."""

from collections.abc import Collection, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from servesim.errors import InputError
from servesim.files.columns import Table
from servesim.files.delimited import CsvFile
from servesim.files.records import json_records
from servesim.files.streams import check_size, open_bytes, open_for_arrow

__all__ = ["Table", "is_json", "read_table"]

_RECORDS_PER_BATCH = 2_000
_MAX_KEYS = 1_000


def read_table(path: Path, expected: Collection[str] = ()) -> Table:
    """Read a table of at least one row. Its kind is told from its content.

    `expected` names some columns that it may have, which tells a CSV header from a title.
    Nested JSON keys become columns such as `metrics.latency`, and lists become words.
    """
    if _start(path).startswith(b"PAR1"):
        table = Table(path, _read_parquet(path), lambda row: f"row {row + 1}")
    elif is_json(path):
        table = _read_json(path)
    else:
        file = CsvFile.find(path, expected)
        table = Table(path, file.read(), lambda row: f"line {file.line_of(row)}", file.separator)
    if len(table) == 0:
        raise InputError(f"{path} has no rows.")
    return table


def is_json(path: Path) -> bool:
    named = {suffix.lower() for suffix in path.suffixes[-2:]} & {".json", ".jsonl", ".ndjson"}
    return bool(named) or _start(path).lstrip(b"\xef\xbb\xbf \r\n[").startswith(b"{")


def _start(path: Path) -> bytes:
    with open_bytes(path) as stream:
        return stream.read(256)


def _read_parquet(path: Path) -> pa.Table:
    import pyarrow.parquet

    with open_for_arrow(path) as stream:
        try:
            file = pyarrow.parquet.ParquetFile(stream)
            check_size(path, rows=file.metadata.num_rows)
            return file.read(use_threads=False)
        except pa.ArrowException as error:
            raise InputError(f"Cannot read {path} as parquet: {error}") from None


def _read_json(path: Path) -> Table:
    records = json_records(path, numbers_as_text=True)
    parts, lines = [], []
    # Batches keep few Python objects alive at a time.
    while batch := [(line, _flat(record)) for line, record in islice(records, _RECORDS_PER_BATCH)]:
        names = {name: None for _, cells in batch for name in cells}
        if len(names) > _MAX_KEYS:
            raise InputError(f"{path} has over {_MAX_KEYS:,} keys. Save one object for each row.")
        columns = [_strings([cells.get(name, "") for _, cells in batch]) for name in names]
        parts.append(pa.Table.from_arrays(columns, list(names)))
        lines.append(np.array([line for line, _ in batch]))
    if not parts:
        raise InputError(f"{path} is empty.")
    line_of = np.concatenate(lines)
    in_array = len(line_of) > 1 and line_of[0] == line_of[-1]
    return Table(
        path,
        pa.concat_tables(parts, promote_options="default"),
        lambda row: f"record {row + 1}" if in_array else f"line {line_of[row]}",
    )


def _strings(cells: list[str]) -> pa.Array:
    """As `pa.array`, which would import pandas and fail on half of an escaped emoji."""
    data = [cell.encode(errors="replace") for cell in cells]
    ends = np.cumsum([0, *map(len, data)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(data), pa.py_buffer(ends), pa.py_buffer(b"".join(data)))


def _flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    cells = {}
    for key, value in record.items():
        if isinstance(value, str):
            cells[prefix + key] = value
        elif isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{key}.")
        elif isinstance(value, list):
            cells[prefix + key] = _words(value)
        else:
            cells[prefix + key] = "" if value is None else str(value)
    return cells


def _words(items: list[Any]) -> str:
    try:
        return " ".join(items)
    except TypeError:
        return " ".join(map(str, items))
