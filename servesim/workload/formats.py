"""Reading a trace file, in whichever format its content shows it to be."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa

from servesim.errors import InputError
from servesim.files.tabular import InputTable, read_table
from servesim.options.base import MAX_TOKENS, flag
from servesim.options.traffic import MAX_REQUESTS, MAX_SPAN_S, Traffic
from servesim.workload.benchmarks import read_aiperf, read_vllm_result, vllm_result_in
from servesim.workload.cells import check_ids, constant
from servesim.workload.hash_ids import BAILIAN_TOKENS_PER_ID, read_prefixes
from servesim.workload.image_columns import read_images
from servesim.workload.requests import Dependencies, Floats, Ints, Prefixes, Workload
from servesim.workload.times import TIME_COLUMNS, arrival_seconds, time_column
from servesim.workload.trace import Trace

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


def read_trace(path: Path, traffic: Traffic) -> Trace:
    """The whole file, in time order. `traffic` supplies only the flags that describe the file."""
    trace = _read_unsorted(path, traffic)
    pa.default_memory_pool().release_unused()  # Or a large file's text is held through the run.
    return trace.in_time_order()


def _read_unsorted(path: Path, traffic: Traffic) -> Trace:
    if result := vllm_result_in(path):
        _refuse_file_flags(traffic)
        return read_vllm_result(path, result)
    mapped = filter(None, (getattr(traffic, name) for name in _COLUMN_FLAGS))
    table = read_table(path, (*mapped, *TIME_COLUMNS, *_INPUT_COLUMNS, *_OUTPUT_COLUMNS))
    if "metadata.request_start_ns" in table:
        _refuse_file_flags(traffic)
        return read_aiperf(table)
    return _read_requests(table, traffic)


def _refuse_file_flags(traffic: Traffic) -> None:
    flags = (*_COLUMN_FLAGS, "time_unit", "day_first", "tokens_per_id")
    # The lengths of its prompts already include any images.
    traffic.refuse(*flags, "images_per_request", "image_size", because="to a benchmark result")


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
        arrival_s, taken = arrival_seconds(table, times, traffic, known_unit)
        reading = f"{table.spelling(times)} {taken}"
    has_clients = "concurrency" in table and "arrival_s" in table
    clients = constant(table, "concurrency", MAX_REQUESTS) if has_clients else None
    turns, images = _read_turns(table, arrival_s), read_images(table, traffic, inputs)
    ramp_s = float(table.floats("ramp_s", blank=0, low=0, high=MAX_SPAN_S).max())
    workload = Workload(
        arrival_s, inputs, outputs, clients, prefixes, turns, images=images, ramp_s=ramp_s
    )
    return Trace(workload, name, times=reading)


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
    if prefixes is None:
        # Prompts that are shorter than one block have ids, but share none.
        return "Mooncake" if any(table.texts("hash_ids", blank="")) else "table"
    if prefixes.tokens_per_id != BAILIAN_TOKENS_PER_ID:
        return "Mooncake"
    return "Qwen Bailian" if table.cast("timestamp", pa.int64()) is None else "table"


def _read_turns(table: InputTable, arrival_s: Floats) -> Dependencies | None:
    """Rows of one `chat` follow each other, in time order. A row without a chat stands alone."""
    if "think_s" not in table:
        return None
    cells = table.strings("chat", optional="chat" in table)
    check_ids(table, "chat", cells)
    chats = np.array(cells.to_pylist(), np.dtypes.StringDType())
    think_s = table.floats("think_s", blank=0, low=0, high=MAX_SPAN_S)
    order = np.argsort(arrival_s, kind="stable")
    order = order[np.argsort(chats[order], kind="stable")]
    follows = (chats[order[1:]] == chats[order[:-1]]) & (chats[order[1:]] != "")
    previous = np.full(len(table), -1)
    previous[order[1:][follows]] = order[:-1][follows]
    return Dependencies.chains(previous, think_s)
