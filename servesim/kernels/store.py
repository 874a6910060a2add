"""A folder of the user's own tables, which grows as timings are measured or imported."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import pandas as pd

from servesim.errors import InputError
from servesim.kernels.table import Table, read_table, table_path, write_table
from servesim.ops import OP_TYPES, Op


def merge_into(folder: Path, table: Table) -> None:
    """Add `table` to what `folder` holds, replacing the file whole or not at all."""
    path = table_path(folder, table.gpu, table.op)
    stored = [read_stored(path)] if path.exists() else []
    write_table(merged([*stored, table]), folder)


def merged(tables: Sequence[Table]) -> Table:
    """One row for each op, engine and kernel: the last time, or else the last failure."""
    gpu, op = tables[-1].gpu, tables[-1].op
    rows = pd.concat([Table.of(gpu, op, table.rows).rows for table in tables], ignore_index=True)
    failures_first = rows.sort_values("seconds", key=pd.notna, kind="stable")
    key = [*(field.name for field in fields(op)), "engine", "kernel"]
    return Table.of(gpu, op, failures_first.drop_duplicates(key, keep="last"))


def read_folder(folder: Path, gpu_name: str) -> dict[type[Op], Table]:
    """One GPU's tables. There are none if the folder does not exist yet."""
    tables = map(read_stored, stored_paths(folder).get(gpu_name, []))
    return {table.op: table for table in tables}


def stored_paths(folder: Path) -> dict[str, list[Path]]:
    """The table files by GPU name. `folder` may also be one GPU's subfolder."""
    paths: dict[str, list[Path]] = {}
    for path in sorted([*folder.resolve().glob("*.parquet"), *folder.glob("*/*.parquet")]):
        if path.stem in OP_TYPES:
            paths.setdefault(path.parent.name, []).append(path)
    return paths


def required_paths(folder: Path) -> dict[str, list[Path]]:
    """`stored_paths` of a folder that the user gave for its tables."""
    paths = stored_paths(folder)
    if not paths:
        problem = "holds no kernel tables" if folder.is_dir() else "is not a folder"
        raise InputError(
            f"{folder} {problem}. "
            "Give the --output of 'servesim calibrate import' or 'servesim calibrate measure'."
        )
    return paths


def read_stored(path: Path) -> Table:
    """Read a table, unless it was moved to the place of another GPU's or op's."""
    table = read_table(path)
    if (table.gpu, table.op.table) != (path.parent.name, path.stem):
        home = table_path(path.parents[1], table.gpu, table.op)
        raise InputError(
            f"{path} holds {table.op.table} timings of {table.gpu}. Move it to {home}."
        )
    return table
