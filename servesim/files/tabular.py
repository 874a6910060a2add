"""The one reader of tables: CSV or JSON Lines, gzipped or not, and parquet."""

import re
from collections.abc import Collection, Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from servesim.errors import InputError
from servesim.files.arrow import from_texts
from servesim.files.columns import InputTable
from servesim.files.delimited import CsvFile
from servesim.files.records import json_records
from servesim.files.streams import MAX_BYTES, read_start

__all__ = ["InputTable", "first_records", "read_table"]

_RECORDS_PER_BATCH = 2_000
_MAX_KEYS = 1_000


def read_table(
    path: Path, expected: Collection[str] = (), max_bytes: int = MAX_BYTES
) -> InputTable:
    """Read a table of at least one row. Its kind is told from its content.

    `expected` names some columns that it may have, which tells a CSV header from a title.
    Nested JSON keys become columns such as `metrics.latency`, and lists become words.
    `max_bytes` lowers the limit on what a parquet file holds.
    """
    if _is_json(path):
        table = _read_json(path)
    elif read_start(path).startswith("PAR1"):
        table = _read_parquet(path, max_bytes)
    else:
        file = CsvFile.find(path, expected)
        table = InputTable(path, file.read(), file.locate, file.separator)
    if len(table) == 0:
        raise InputError(f"{path} has no rows.")
    return table


def first_records(path: Path, count: int) -> list[dict[str, Any]]:
    """Up to `count` objects of a JSON file, and none of another kind of file."""
    if not _is_json(path):
        return []
    with closing(json_records(path)) as records:
        return [record for _, record in islice(records, count)]


def _is_json(path: Path) -> bool:
    named = {suffix.lower() for suffix in path.suffixes[-2:]} & {".json", ".jsonl", ".ndjson"}
    return bool(named or re.match(r"(```.*)?[\s\[]*\{", read_start(path)))


def _read_parquet(path: Path, max_bytes: int) -> InputTable:
    from servesim.files.parquet import read_parquet

    try:
        return InputTable(path, read_parquet(path, max_bytes), lambda row: f"row {row + 1}")
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"Cannot read {path} as parquet: {error}") from None


def _read_json(path: Path) -> InputTable:
    records = json_records(path, numbers_as_text=True)
    names: dict[str, None] = {}
    parts, lines = [], []
    # Batches keep few Python objects alive at a time.
    while batch := [(line, _flat(record)) for line, record in islice(records, _RECORDS_PER_BATCH)]:
        names |= {name: None for _, cells in batch for name in cells}
        if len(names) > _MAX_KEYS:
            raise InputError(f"{path} has over {_MAX_KEYS:,} keys. Save one object for each row.")
        texts = {name: from_texts([cells.get(name, "") for _, cells in batch]) for name in names}
        parts.append(pa.table(texts))
        lines.append(np.array([line for line, _ in batch]))
    if not parts:
        raise InputError(f"{path} is empty.")
    line_of = np.concatenate(lines)
    in_array = len(line_of) > 1 and line_of[0] == line_of[-1]
    return InputTable(
        path,
        pa.concat_tables(parts, promote_options="default"),
        lambda row: f"record {row + 1}" if in_array else f"line {line_of[row]}",
    )


def _flat(record: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    cells: dict[str, str] = {}
    for key, value in record.items():
        if isinstance(value, str):
            cells[prefix + key] = value
        elif isinstance(value, dict):
            cells |= _flat(value, f"{prefix}{key}.")
        else:
            text = _words(value) if isinstance(value, list) else "" if value is None else str(value)
            cells[prefix + key] = text
    return cells


def _words(items: list[Any]) -> str:
    try:
        return " ".join(items)
    except TypeError:
        return " ".join(map(str, items))
