"""Writing a workload as a trace that reads back equal."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servesim.errors import InputError
from servesim.files.output import FORMULA_START, check_outputs, replacing
from servesim.options.traffic import Traffic
from servesim.workload.class_columns import CLASS_SETTINGS
from servesim.workload.load import build_workload
from servesim.workload.requests import Classes, Ints, Labels, Workload, previous_in_group

_REQUIRED_COLUMNS = ("arrival_s", "input_tokens", "output_tokens")
_NAME_COLUMNS = {"chat", "class", "adapter"}


def export_trace(traffic: Traffic, output: Path | str) -> Workload:
    """Write the requests that `traffic` describes, and return them."""
    trace_suffix(Path(output))
    check_outputs([Path(output)], traffic.files)
    workload = build_workload(traffic)
    write_workload(workload, Path(output))
    return workload


def write_workload(workload: Workload, path: Path) -> None:
    """Write servesim's own trace format, as .csv, .csv.gz or .parquet."""
    required = {name: getattr(workload, name) for name in _REQUIRED_COLUMNS}
    columns = required | optional_columns(workload)
    suffix = trace_suffix(path)
    table = pa.table({name: pa.array(cells, from_pandas=True) for name, cells in columns.items()})
    with replacing(path) as draft:
        if suffix == ".parquet":
            from pyarrow.parquet import write_table

            write_table(table, draft, compression="zstd")
            return
        quoting = "none"  # Arrow's other styles put quotes around all text, and so around all ids.
        for name in _NAME_COLUMNS & columns.keys():
            if not pa.types.is_integer((cells := table[name]).type):
                escaped = pc.replace_substring_regex(cells, FORMULA_START, r"'\1")
                table = table.set_column(table.column_names.index(name), name, escaped)
                if pc.any(pc.match_substring_regex(cells, r'[,"\r\n]')).as_py():
                    quoting = "needed"
        with pa.output_stream(draft, compression="gzip" if suffix == ".csv.gz" else None) as stream:
            stream.write(",".join(table.column_names).encode() + b"\n")
            options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
            pyarrow.csv.write_csv(table, stream, options)


def trace_suffix(path: Path) -> str:
    for suffix in (".csv", ".csv.gz", ".parquet"):
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"Cannot write a trace to {path}. End its name in .csv, .csv.gz or .parquet.")


def optional_columns(workload: Workload) -> dict[str, Any]:
    """The columns of servesim's own format for all but times and lengths. NaN is a blank cell."""
    columns: dict[str, Any] = {}
    if workload.concurrency is not None:
        columns["concurrency"] = np.full(len(workload), workload.concurrency)
    if workload.ramp_s:
        columns["ramp_s"] = np.full(len(workload), workload.ramp_s)
    if workload.sessions:
        columns |= _session_columns(workload, workload.sessions)
    if workload.classes:
        columns |= _class_columns(workload.classes)
    if workload.priorities is not None:
        columns["priority"] = workload.priorities
    if adapters := workload.adapters:
        columns["adapter"] = _names(adapters.names, adapters.codes)
    if workload.timeout_s is not None:
        columns["timeout_s"] = np.where(np.isinf(workload.timeout_s), np.nan, workload.timeout_s)
    if workload.warm_tokens is not None:
        columns["warm_tokens"] = workload.warm_tokens
    if images := workload.images:
        columns |= {"images": images.count_, "image_tokens": images.tokens}
        columns |= {"image_width": images.width, "image_height": images.height}
    if prefixes := workload.prefixes:
        columns["tokens_per_id"] = np.full(len(workload), prefixes.tokens_per_id)
        columns["prefix_ids"] = _lists(prefixes.ids, prefixes.offsets)
    return columns


def _session_columns(workload: Workload, sessions: Labels) -> dict[str, Any]:
    names, codes = sessions.names, sessions.codes
    tell_apart = names and all(names) and len(set(names)) == len(names)
    columns = {"chat": _names(names, codes) if tell_apart else codes}
    if waits := workload.dependencies:
        columns["think_s"] = waits.think_s
        previous = previous_in_group(codes)
        follows = previous >= 0
        if (waits.counts != follows).any() or (waits.parents != previous[follows]).any():
            columns["request_id"] = np.arange(len(workload))
            columns["wait_for"] = _lists(waits.parents, waits.offsets)
    return columns


def _class_columns(classes: Classes) -> dict[str, Any]:
    columns = {"class": _names(classes.names, classes.codes)}
    for field, name in CLASS_SETTINGS.items():
        values = [getattr(member, field) for member in classes.members]
        if any(values):
            columns[name] = np.array(values, float)[classes.codes]
    return columns


def _names(names: tuple[str, ...], codes: Ints) -> Any:
    """The code -1 is a blank."""
    return pa.array([*names, ""], pa.large_string()).take(codes % (len(names) + 1)).to_pandas()


def _lists(values: Ints, offsets: Ints) -> Any:
    """Each row's values, separated by spaces."""
    lists = pa.LargeListArray.from_arrays(offsets, pa.array(values).cast(pa.large_string()))
    return pc.binary_join(lists, pa.scalar(" ", pa.large_string())).to_pandas()
