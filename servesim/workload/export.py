"""Writing a workload as a trace that reads back equal."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servesim.errors import InputError
from servesim.files.output import check_outputs, replacing
from servesim.options.traffic import Traffic
from servesim.workload.load import build_workload
from servesim.workload.requests import Workload

_REQUIRED_COLUMNS = ("arrival_s", "input_tokens", "output_tokens")


def export_trace(traffic: Traffic, output: Path | str) -> Workload:
    """Write the requests that `traffic` describes, and return them."""
    _suffix(Path(output))
    check_outputs([Path(output)], [traffic.trace_path])
    workload = build_workload(traffic)
    write_workload(workload, Path(output))
    return workload


def write_workload(workload: Workload, path: Path) -> None:
    """Write servesim's own trace format, as .csv, .csv.gz or .parquet."""
    required = {name: getattr(workload, name) for name in _REQUIRED_COLUMNS}
    suffix, table = _suffix(path), pa.table(required | optional_columns(workload))
    with replacing(path) as draft:
        if suffix == ".parquet":
            from pyarrow.parquet import write_table

            write_table(table, draft, compression="zstd")
            return
        with pa.output_stream(draft, compression="gzip" if suffix == ".csv.gz" else None) as stream:
            # Every cell holds numbers alone, so none needs quotes.
            stream.write(",".join(table.column_names).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
            pyarrow.csv.write_csv(table, stream, options)


def _suffix(path: Path) -> str:
    for suffix in (".csv", ".csv.gz", ".parquet"):
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"Cannot write a trace to {path}. End its name in .csv, .csv.gz or .parquet.")


def optional_columns(workload: Workload) -> dict[str, Any]:
    """The columns of servesim's own format for its clients, chats, images and prefixes."""
    columns: dict[str, Any] = {}
    if workload.concurrency is not None:
        columns["concurrency"] = np.full(len(workload), workload.concurrency)
    if workload.ramp_s:
        columns["ramp_s"] = np.full(len(workload), workload.ramp_s)
    if workload.sessions and workload.dependencies:
        columns |= {"chat": workload.sessions.codes, "think_s": workload.dependencies.think_s}
    if images := workload.images:
        columns |= {"images": images.count_, "image_tokens": images.tokens}
        columns |= {"image_width": images.width, "image_height": images.height}
    if prefixes := workload.prefixes:
        words = pa.array(prefixes.ids).cast(pa.large_string())
        lists = pa.LargeListArray.from_arrays(prefixes.offsets, words)
        columns["tokens_per_id"] = np.full(len(workload), prefixes.tokens_per_id)
        columns["prefix_ids"] = pc.binary_join(lists, pa.scalar(" ", pa.large_string())).to_pandas()
    return columns
