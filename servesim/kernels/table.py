"""The kernel table format: one Parquet file for each GPU and type of op."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from servesim.errors import InputError
from servesim.files.arrow import to_numpy
from servesim.files.output import replacing
from servesim.files.parquet import check_unpacked
from servesim.kernels.arrays import TableArrays
from servesim.ops import OP_TYPES, Op

if TYPE_CHECKING:  # Simulating with the bundled tables does without it, as it is slow to load.
    import pandas as pd

FORMAT = 1
MAX_TABLE_BYTES = 256 * 2**20
FULL_RESOLUTION = 10**7

NOTES: dict[str, Any] = {
    "engine": "",
    "kernel": "",
    "spread": np.nan,
    "failure": "",
    "provenance": "",
    "eager": False,
    "power_w": np.nan,
}
"""The columns other than an op's fields and `seconds`, each with its value when there is none."""


@dataclass(frozen=True, eq=False)
class Table:
    """Timings of one type of op on one GPU.

    `rows` has a column for each field of the op, `seconds`, and the `NOTES`. A kernel that did not
    run has a `failure` and NaN `seconds`. `spread` is the interquartile range over the median.
    `provenance` names the source, device, library versions and date. An `eager` row was timed on a
    GPU outside a CUDA graph, so it includes the launch. `power_w` is what the GPU drew, where that
    is known; a table with no such row has no such column on disk.
    """

    gpu: str
    op: type[Op]
    rows: "pd.DataFrame"

    @classmethod
    def of(cls, gpu: str, op: type[Op], rows: "pd.DataFrame") -> "Table":
        """Fill in absent notes and defaulted fields, and sort by shape and then by load."""
        defaults = NOTES | {f.name: f.default for f in fields(op) if isinstance(f.default, int)}
        rows = rows.assign(**{name: v for name, v in defaults.items() if name not in rows})
        types = {f.name: "int64" if f.type is int else "str" for f in fields(op)}
        types |= {name: type(v).__name__ for name, v in NOTES.items()}
        rows = rows[[*types, "seconds"]].astype(types)
        order = [*shape_columns(op), "engine", "kernel", *axis_columns(op)]
        return cls(gpu, op, rows.sort_values(order, kind="stable", ignore_index=True))

    def ops(self) -> Iterator[Op]:
        """The op of each row."""
        return ops_of(self.op, [self.rows[field.name].tolist() for field in fields(self.op)])

    def arrays(self) -> TableArrays:
        timed = self.rows.dropna(subset="seconds")
        columns, texts = {"seconds": timed["seconds"].to_numpy()}, {}
        for name in key_columns(self.op):
            if timed[name].dtype.kind in "biuf":
                columns[name] = timed[name].to_numpy()
            else:
                columns[name], distinct = timed[name].factorize()
                texts[name] = [*map(str, distinct)]
        return TableArrays(self.gpu, self.op, columns, texts)


def ops_of(op: type[Op], columns: Iterable[Iterable[Any]]) -> Iterator[Op]:
    """Ops from a column of plain values for each field."""
    typed = []
    for field, values in zip(fields(op), columns, strict=True):
        is_enum = isinstance(field.type, type) and issubclass(field.type, Enum)
        typed.append(map(field.type, values) if is_enum else values)  # type: ignore[arg-type]
    return map(op, *typed)


def axis_columns(op: type[Op]) -> list[str]:
    return [field.name for field in fields(op)[: op.axes]]


def shape_columns(op: type[Op]) -> list[str]:
    return [field.name for field in fields(op)[op.axes :]]


def key_columns(op: type[Op]) -> list[str]:
    return [*(field.name for field in fields(op)), "engine", "kernel"]


def table_path(folder: Path, gpu: str, op: type[Op]) -> Path:
    return folder / gpu / f"{op.table}.parquet"


def write_table(table: Table, folder: Path, resolution: int = FULL_RESOLUTION) -> None:
    with replacing(table_path(folder, table.gpu, table.op), make_folder=True) as draft:
        write_parquet(table, draft, resolution)


def write_parquet(table: Table, path: Path, resolution: int = FULL_RESOLUTION) -> None:
    """Store times as `round(resolution × ln(seconds))`, whose deltas compress well."""
    log_time = (np.log(table.rows["seconds"]) * resolution).round().astype("Int64")
    rows = table.rows.drop(columns="seconds").assign(log_time=log_time)
    if "power_w" in rows and rows["power_w"].isna().all():
        rows = rows.drop(columns="power_w")
    header = {"format": FORMAT, "gpu": table.gpu, "op": table.op.table, "resolution": resolution}
    data = pa.Table.from_pandas(rows, preserve_index=False)
    pq.write_table(
        data.replace_schema_metadata({"servesim": json.dumps(header)}),
        path,
        compression="zstd",
        compression_level=19 if resolution < FULL_RESOLUTION else 3,
        use_dictionary=[name for name in rows if name != "log_time"],
        column_encoding={"log_time": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    )


def read_table(path: Path) -> Table:
    import pandas as pd

    with _opened(path) as stored:
        names = stored.file.schema_arrow.names
        columns = {name: stored.column(name).to_pandas().copy() for name in names}
        columns["seconds"] = stored.seconds(columns.pop("log_time"))
        return Table(stored.gpu, stored.op, pd.DataFrame(columns, copy=False))


def read_arrays(path: Path) -> TableArrays:
    """What `read_table(path).arrays()` gives. The other notes are not read."""
    with _opened(path) as stored:
        log_time = stored.column("log_time")
        columns, texts = {"seconds": stored.seconds(to_numpy(log_time.drop_null()))}, {}
        for name in key_columns(stored.op):
            cells = stored.column(name).combine_chunks()
            if isinstance(cells, pa.DictionaryArray):
                cells, texts[name] = cells.indices, cells.dictionary.to_pylist()
            columns[name] = to_numpy(
                cells.filter(log_time.is_valid()) if log_time.null_count else cells
            )
        return TableArrays(stored.gpu, stored.op, columns, texts)


class _StoredTable(NamedTuple):
    file: pq.ParquetFile
    gpu: str
    op: type[Op]
    resolution: int

    def column(self, name: str) -> pa.ChunkedArray:
        """One at a time, so that the next reuses Arrow's buffers."""
        return self.file.read([name], use_threads=False)[name]

    def seconds(self, log_time: Any) -> Any:
        return np.exp(log_time / self.resolution)


@contextmanager
def _opened(path: Path) -> Iterator[_StoredTable]:
    try:
        schema = pq.read_schema(path)
        header = json.loads(schema.metadata[b"servesim"])
        if header["format"] != FORMAT:
            raise InputError(f"{path} has table format {header['format']}. Upgrade servesim.")
        texts = [field.name for field in schema if pa.types.is_large_string(field.type)]
        file = pq.ParquetFile(path, read_dictionary=texts)
        check_unpacked(path, file.metadata, MAX_TABLE_BYTES)
        yield _StoredTable(file, header["gpu"], OP_TYPES[header["op"]], header["resolution"])
    except (OSError, pa.ArrowException, KeyError, TypeError):
        raise InputError(
            f"{path} is not a servesim kernel table. "
            "Convert other tools' files with 'servesim calibrate import'."
        ) from None
