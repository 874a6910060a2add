"""A folder of the user's own tables, which grows as timings are measured or imported."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from servesim.errors import InputError
from servesim.files.output import remove_drafts, replace_together
from servesim.kernels.locking import read_between_writes, writing
from servesim.kernels.table import Table, key_columns, read_table, table_path, write_parquet
from servesim.ops import OP_TYPES, Op

if TYPE_CHECKING:
    import pandas as pd

Tables = dict[type[Op], Table]


def merge_into(folder: Path, *tables: Table, check: Callable[[Tables], None] | None = None) -> None:
    """Add all of `tables` to what `folder` holds, or none. Other processes wait meanwhile.

    `check` may refuse what the folder holds by then of each of their GPUs.
    """
    parts: dict[Path, list[Table]] = {}
    with writing(folder):
        for gpu in {table.gpu for table in tables}:
            remove_drafts(folder / gpu)
            if check:
                check(_read_gpu(folder, gpu))
        for table in tables:
            path = table_path(folder, table.gpu, table.op)
            if path not in parts:
                parts[path] = [read_stored(path)] if path.exists() else []
            parts[path].append(table)
        replace_together({path: partial(write_parquet, merged(parts[path])) for path in parts})


def merged(tables: Sequence[Table]) -> Table:
    """One row for each op, engine and kernel: the last, unless an earlier one is better.

    A time from a graph is better than an eager time, which is better than a failure.
    """
    import pandas as pd

    gpu, op = tables[-1].gpu, tables[-1].op
    rows = pd.concat([Table.of(gpu, op, table.rows).rows for table in tables], ignore_index=True)
    rows = rows.sort_values("eager", ascending=False, kind="stable")
    rows = rows.sort_values("seconds", key=pd.notna, kind="stable")
    return Table.of(gpu, op, rows.drop_duplicates(key_columns(op), keep="last"))


def read_folder(folder: Path, gpu_name: str) -> Tables:
    """One GPU's tables. There are none if the folder does not exist yet."""
    return read_between_writes(folder, partial(_read_gpu, folder, gpu_name))


def version_of(path: Path) -> tuple[int, ...]:
    """Changes whenever the file is replaced, even twice within a tick of the clock."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size, status.st_ino


def _read_gpu(folder: Path, gpu_name: str) -> Tables:
    paths = stored_paths(folder).get(gpu_name, [])
    return {table.op: table for table in (_read_once(path, version_of(path)) for path in paths)}


@lru_cache(maxsize=64)
def _read_once(path: Path, _version: object) -> Table:
    """A search builds many timers from the same files."""
    return read_stored(path)


def stored_paths(folder: Path) -> dict[str, list[Path]]:
    """The table files by GPU name. `folder` may also be one GPU's subfolder."""
    paths: dict[str, list[Path]] = {}
    for path in sorted([*folder.resolve().glob("*.parquet"), *folder.glob("*/*.parquet")]):
        if path.stem in OP_TYPES:
            paths.setdefault(path.parent.name, []).append(path)
    return paths


def table_files(folders: Sequence[Path]) -> list[Path]:
    return [file for folder in folders for files in stored_paths(folder).values() for file in files]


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
        right_path = table_path(path.parents[1], table.gpu, table.op)
        raise InputError(
            f"{path} holds {table.op.table} timings of {table.gpu}. Move it to {right_path}."
        )
    if "eager" in table.rows:
        return table
    return replace(table, rows=table.rows.assign(eager=_eager_by_default(table.rows)))


def _eager_by_default(rows: "pd.DataFrame") -> "pd.Series[bool]":
    """For a table without the column: what nccl-tests and FlashInfer time outside a graph."""
    imported_fa2 = rows["kernel"].str.endswith(" fa2") & rows["provenance"].str.contains("; Flash")
    return (rows["kernel"] == "NCCL") | imported_fa2
