"""Writing a workload as a trace that reads back equal."""

from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from servesim.errors import InputError
from servesim.files.arrow import from_codes, from_numpy, from_texts
from servesim.files.output import FORMULA_START, check_outputs, replacing
from servesim.options.traffic import Traffic
from servesim.workload.class_columns import CLASS_SETTINGS
from servesim.workload.load import build_workload
from servesim.workload.requests import Classes, Ints, Labels, Workload, previous_in_group

_REQUIRED_COLUMNS = ("arrival_s", "input_tokens", "output_tokens")
_ID_LISTS = ("prefix_ids", "wait_for")

Columns = dict[str, Any]
"""By name: numbers in a numpy array, where NaN is a blank cell, or text in an Arrow array."""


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
    if (suffix := trace_suffix(path)) != ".parquet":
        write_columns(columns, path, gzipped=suffix == ".csv.gz")
        return
    from pyarrow.parquet import write_table

    with replacing(path) as draft:
        write_table(_table(columns), draft, compression="zstd")


def write_columns(columns: Columns, path: Path, gzipped: bool = False) -> None:
    """As CSV, marking as text any cell that a spreadsheet would run as a formula."""
    written = dict(columns)
    quoting = "none"  # Arrow's other styles put quotes around all text, and so around all ids.
    for name, cells in columns.items():
        if isinstance(cells, pa.Array) and name not in _ID_LISTS:
            coded = cells.dictionary_encode()
            texts = pc.replace_substring_regex(coded.dictionary, FORMULA_START, r"'\1")
            written[name] = pa.DictionaryArray.from_arrays(coded.indices, texts)
            used = texts.take(coded.indices.unique())
            if pc.any(pc.match_substring_regex(used, r'[,"\r\n]')).as_py():
                quoting = "needed"
        elif isinstance(cells, np.ndarray) and cells.dtype == bool:  # As in our other CSV files.
            written[name] = from_codes(cells.astype(np.int8), ("False", "True"))
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=quoting)
    with (
        replacing(path) as draft,
        pa.output_stream(draft, compression="gzip" if gzipped else None) as stream,
    ):
        stream.write(",".join(columns).encode() + b"\n")
        pyarrow.csv.write_csv(_table(written), stream, options)


def _table(columns: Columns) -> pa.Table:
    cells = [own if isinstance(own, pa.Array) else from_numpy(own) for own in columns.values()]
    return pa.Table.from_arrays(cells, list(columns))


def trace_suffix(path: Path) -> str:
    for suffix in (".csv", ".csv.gz", ".parquet"):
        if path.name.lower().endswith(suffix):
            return suffix
    raise InputError(f"Cannot write a trace to {path}. End its name in .csv, .csv.gz or .parquet.")


def optional_columns(workload: Workload) -> Columns:
    """The columns of servesim's own format for all but times and lengths."""
    columns: Columns = {}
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


def _session_columns(workload: Workload, sessions: Labels) -> Columns:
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


def _class_columns(classes: Classes) -> Columns:
    columns = {"class": _names(classes.names, classes.codes)}
    for field, name in CLASS_SETTINGS.items():
        values = [getattr(member, field) for member in classes.members]
        if any(values):
            columns[name] = np.array(values, float)[classes.codes]
    return columns


def _names(names: tuple[str, ...], codes: Ints) -> pa.Array:
    """The code -1 is a blank."""
    return from_texts([*names, ""]).take(from_numpy(codes % (len(names) + 1)))


def _lists(values: Ints, offsets: Ints) -> pa.Array:
    """Each row's values, separated by spaces."""
    words = from_numpy(values).cast(pa.large_string())
    lists = pa.LargeListArray.from_arrays(from_numpy(offsets), words)
    return pc.binary_join(lists, from_texts([" "])[0])
