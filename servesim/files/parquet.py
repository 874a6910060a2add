"""Parquet files, of which a few kilobytes can stand for many gigabytes."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from servesim.files.streams import check_size


def check_unpacked(path: Path, about: pq.FileMetaData, max_bytes: int) -> None:
    """Refuse a file by its metadata. Even a value that is stored in one bit takes 4 bytes."""
    groups = map(about.row_group, range(about.num_row_groups))
    chunks = [group.column(place) for group in groups for place in range(about.num_columns)]
    size_bytes = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
    check_size(path, about.num_rows, size_bytes, max_bytes)


def read_parquet(path: Path, max_bytes: int) -> pa.Table:
    """A text that many rows repeat is stored once, so texts are measured before use."""
    check_unpacked(path, about := pq.read_metadata(path), max_bytes)
    table = pq.ParquetFile(path, read_dictionary=range(about.num_columns)).read(use_threads=False)
    parts = (getattr(chunk, "values", chunk) for column in table for chunk in column.chunks)
    texts = (part for part in parts if isinstance(part, pa.DictionaryArray))
    sizes = (pc.sum(pc.binary_length(part.dictionary).take(part.indices)) for part in texts)
    check_size(path, 0, sum(size.as_py() or 0 for size in sizes), max_bytes)
    return pa.table(list(map(_with_unit, table)), table.column_names)


def _with_unit(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A duration would be read as a bare count of its unit, whereas a timestamp keeps that."""
    if pa.types.is_duration(column.type):
        return column.cast(pa.int64()).cast(pa.timestamp(column.type.unit))
    return column
