"""Reading a trace file, in whichever format its content shows it to be."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from servesim.errors import InputError
from servesim.files.records import json_records
from servesim.files.tabular import InputTable, first_records, read_table
from servesim.options.base import MAX_TOKENS, flag
from servesim.options.trace_files import traces_in
from servesim.options.traffic import MAX_REQUESTS, MAX_SPAN_S, Traffic
from servesim.workload.benchmarks import read_aiperf, read_vllm_result, vllm_result_in
from servesim.workload.cells import constant
from servesim.workload.class_columns import with_classes
from servesim.workload.hash_ids import BAILIAN_TOKENS_PER_ID, read_prefixes
from servesim.workload.image_columns import read_images
from servesim.workload.images import flagged_images
from servesim.workload.llmservingsim import is_llmservingsim, read_llmservingsim
from servesim.workload.requests import Ints, Prefixes, Workload
from servesim.workload.session_columns import timed_rows, with_sessions
from servesim.workload.times import TIME_COLUMNS, arrival_seconds, time_column
from servesim.workload.trace import Trace
from servesim.workload.weka import is_weka, read_weka

# The columns of prompt and reply lengths that need no flag, and whose they are.
_LENGTH_COLUMNS = {
    ("input_tokens", "output_tokens"): "servesim",
    ("ContextTokens", "GeneratedTokens"): "Azure",
    ("num_prefill_tokens", "num_decode_tokens"): "Vidur",
    ("Request tokens", "Response tokens"): "BurstGPT",
    ("input_length", "output_length"): "table",
    ("input_len", "output_len"): "table",
    ("prompt_tokens", "completion_tokens"): "table",
    ("isl", "osl"): "table",
    ("input_toks", "output_toks"): "LLMServingSim",
}
_INPUT_COLUMNS, _OUTPUT_COLUMNS = zip(*_LENGTH_COLUMNS, strict=True)
# Formats whose own column of times does not name its unit.
_TIME_UNITS = {
    ("Vidur", "arrived_at"): "s",
    ("BurstGPT", "timestamp"): "s",
    ("Mooncake", "timestamp"): "ms",
    ("Qwen Bailian", "timestamp"): "s",
}
_COLUMN_FLAGS = ("time_column", "input_column", "output_column")
_FILE_FLAGS = (*_COLUMN_FLAGS, "time_unit", "day_first", "tokens_per_id")
# Formats in which a JSON object holds a whole session: how to tell each, and how to read it.
_SESSION_FORMATS = {
    "Weka": (is_weka, read_weka),
    "LLMServingSim": (is_llmservingsim, read_llmservingsim),
}


def read_trace(path: Path, traffic: Traffic) -> Trace:
    """The whole file, in time order. `traffic` supplies only the flags that describe the file."""
    trace = _read_unsorted(path, traffic)
    pa.default_memory_pool().release_unused()  # Or a large file's text is held through the run.
    return trace.in_time_order()


def _read_unsorted(path: Path, traffic: Traffic) -> Trace:
    if sessions := _read_sessions(path, traffic):
        return sessions
    if result := vllm_result_in(path):
        _refuse_file_flags(traffic)
        return read_vllm_result(path, result)
    mapped = filter(None, (getattr(traffic, name) for name in _COLUMN_FLAGS))
    table = read_table(path, (*mapped, *TIME_COLUMNS, *_INPUT_COLUMNS, *_OUTPUT_COLUMNS))
    if "metadata.request_start_ns" in table:
        _refuse_file_flags(traffic)
        return read_aiperf(table)
    return _read_requests(table, traffic)


def _read_sessions(path: Path, traffic: Traffic) -> Trace | None:
    """A file or a folder of a format in `_SESSION_FORMATS`, if that is what it is."""
    files = traces_in(path) if path.is_dir() else [path]
    for first in first_records(files[0], 1) if files else ():
        for name, (is_format, read) in _SESSION_FORMATS.items():
            if is_format(first):
                traffic.refuse(*_FILE_FLAGS, because=f"to {name}'s sessions")
                workload = read(
                    (f"{file}, line {line}", record)
                    for file in files
                    for line, record in json_records(file)
                )
                if workload is None:
                    raise InputError(f"The sessions in {path} have no requests.")
                return Trace(replace(workload, images=flagged_images(traffic, len(workload))), name)
    if path.is_dir():
        raise InputError(
            f"{path} is a folder, but not of {' or '.join(_SESSION_FORMATS)} sessions in .json or "
            ".jsonl files. Give a trace file."
        )
    return None


def _refuse_file_flags(traffic: Traffic) -> None:
    # The lengths of its prompts already include any images.
    images = ("images_per_request", "image_size")
    traffic.refuse(*_FILE_FLAGS, *images, because="to a benchmark result")


def _read_requests(table: InputTable, traffic: Traffic) -> Trace:
    columns = (
        _length_column(table, traffic, "input_column", _INPUT_COLUMNS),
        _length_column(table, traffic, "output_column", _OUTPUT_COLUMNS),
    )
    inputs, outputs = (table.integers(name, low=0, high=MAX_TOKENS) for name in columns)
    _refuse_totals(table, inputs, outputs)
    prefixes = read_prefixes(table, traffic, inputs, outputs)
    name = _format_name(table, columns, prefixes)
    if (times := time_column(table, traffic)) is None:
        traffic.refuse("time_unit", "day_first", because="to a trace without arrival times")
        name, arrival_s, reading = "lengths only", np.zeros(len(table)), ""
    else:
        known_unit = _TIME_UNITS.get((name, times.lower()))
        if (rows := timed_rows(table, times)) is None:
            arrival_s, taken = arrival_seconds(table, times, traffic, known_unit)
        else:
            arrival_s = np.full(len(table), -np.inf)
            arrival_s[rows], taken = arrival_seconds(table.take(rows), times, traffic, known_unit)
        reading = f"{table.spelling(times)} {taken}"
    images = read_images(table, traffic, inputs)
    workload = Workload(arrival_s, inputs, outputs, prefixes=prefixes, images=images)
    if "arrival_s" in table:
        workload = _with_own_columns(workload, table)
    return Trace(with_sessions(with_classes(workload, table), table, times), name, times=reading)


def _with_own_columns(workload: Workload, table: InputTable) -> Workload:
    """Those that only servesim's own format has."""
    if "concurrency" in table:
        workload = replace(workload, concurrency=constant(table, "concurrency", MAX_REQUESTS))
    if "ramp_s" in table:
        ramp_s = table.floats("ramp_s", blank=0, low=0, high=MAX_SPAN_S)
        workload = replace(workload, ramp_s=float(ramp_s.max()))
    if "warm_tokens" in table:
        tokens = table.integers("warm_tokens", blank=0, low=0)
        table.check("warm_tokens", tokens > workload.input_tokens, "is more than the whole prompt")
        workload = replace(workload, warm_tokens=tokens)
    return workload


def _length_column(table: InputTable, traffic: Traffic, option: str, known: tuple[str, ...]) -> str:
    given: str | None = getattr(traffic, option)
    if (name := table.find([given] if given else known)) is None:
        what = given or f"of {option.removesuffix('_column')} tokens"
        raise table.missing(what, f"Name one with {flag(option)}.")
    return name


def _refuse_totals(table: InputTable, inputs: Ints, outputs: Ints) -> None:
    """In a very short trace the last row may be such a sum by chance, so there it needs a label."""
    last = len(table) - 1
    if not all(0 < tokens[last] == tokens[:last].sum() for tokens in (inputs, outputs)):
        return
    if last > 4 or re.search(r"(?i)total|sum", table.cell(last, table.names[0])):
        raise InputError(f"{table.where(last)} holds the totals of the rows above it. Remove it.")


def _format_name(table: InputTable, columns: tuple[str, str], prefixes: Prefixes | None) -> str:
    """Mooncake and Bailian share keys but not a unit of time. An unclear file is a `table`."""
    if columns != ("input_length", "output_length") or "timestamp" not in table:
        return _LENGTH_COLUMNS.get(columns, "table")
    if "parent_chat_id" in table:
        return "Qwen Bailian"
    if "wait_for" in table or ("session_id" in table and "delay" in table):
        return "Mooncake"
    if prefixes is None:
        # Prompts that are shorter than one block have ids, but share none.
        return "Mooncake" if any(table.texts("hash_ids", blank="")) else "table"
    if prefixes.tokens_per_id != BAILIAN_TOKENS_PER_ID:
        return "Mooncake"
    return "Qwen Bailian" if table.cast("timestamp", pa.int64()) is None else "table"
