"""Reads one of AIConfigurator's tables, in CSV or parquet, for its converter."""

from typing import Any

import numpy as np
import pandas as pd

from servesim.errors import InputError
from servesim.files.tabular import InputTable, read_table
from servesim.kernels.importers.aiconfigurator import UNKNOWN_OP, convert, has_converter
from servesim.kernels.importers.imported_file import MAX_FILE_BYTES, ImportedFile, has_spec
from servesim.kernels.library import Library
from servesim.ops import Phase

COLUMNS = ("framework", "version", "device", "op_name", "kernel_source", "latency")

_CHOICES = (
    *("distribution", "phase", "gemm_dtype", "quant_dtype", "kv_cache_dtype", "bmm_dtype"),
    *("moe_dtype", "nccl_dtype", "gemm_type", "model", "architecture"),
)
_SIZES = (
    *("m", "n", "k", "batch_size", "isl", "num_heads", "num_key_value_heads", "head_dim"),
    *("num_tokens", "hidden_size", "inter_size", "topk", "num_experts", "moe_tp_size"),
    *("moe_ep_size", "num_v_heads", "head_k_dim", "head_v_dim", "message_size", "num_gpus"),
    *("node_num", "num_token", "num_topk", "dispatch_sms"),
    *("num_k_heads", "d_conv", "d_state", "nheads", "n_groups", "hc_mult", "num_sites"),
    "compress_ratio",
)
_COUNTS = ("step", "window_size")
_DEEPEP_TIMES = [
    f"{phase}_{part}_us" for phase in Phase for part in ("avg_t", "transmit", "notify")
]


def read_aiconfigurator(imported: ImportedFile) -> None:
    cells = read_table(imported.path, COLUMNS, MAX_FILE_BYTES)
    if "kernel_source" not in cells:
        raise cells.missing("kernel_source", "Is it one of AIConfigurator's tables?")
    imported.rows = len(cells)
    convertible = _is_convertible(cells)
    if not convertible.any():
        imported.drop(UNKNOWN_OP, len(cells))
        return
    source = imported.ledger.drop(_typed(cells), ~convertible, UNKNOWN_OP)
    for device, rows in source.groupby("device"):
        gpu = imported.gpu_for(str(device))
        if not has_spec(gpu) and ("gemm_dtype" in rows or "gemm_type" in rows):
            raise InputError(
                f"{imported.path} was timed on {device}, which has no bundled spec. Taking "
                "quantisation or projections out of its rows needs one: give it with --gpu."
            )
        for engine, part in rows.groupby(rows["framework"].str.lower()):
            timer = Library(gpu, str(engine), cap=float("inf"))
            try:
                tables = list(convert(part, gpu, timer, imported.path.name, imported.ledger))
            except KeyError as error:
                raise cells.missing(error.args[0]) from None
            for table in tables:
                imported.keep(table, gpu)


def _is_convertible(cells: InputTable) -> "pd.Series[bool]":
    names, kernels = (pd.Series(cells.texts(n, blank="")) for n in ("op_name", "kernel_source"))
    cells.check("op_name", (names == "").to_numpy(), "is blank. Fill it in")
    names = names.str.lower()
    # The wide-EP tables time the whole MLA block, projections included, under attention's name.
    whole_block = kernels.isin(("fa3", "flashinfer")) | ("gemm_type" in cells)
    return has_converter(names) & ~(names.str.startswith("mla_") & whole_block)


def _typed(cells: InputTable) -> pd.DataFrame:
    columns: dict[str, Any] = {name: cells.texts(name, blank="") for name in COLUMNS[:-1]}
    if not any(map(cells.__contains__, _DEEPEP_TIMES)):
        columns["latency"] = cells.floats("latency", blank=np.nan if "latency" in cells else None)
    for name in filter(cells.__contains__, (*_DEEPEP_TIMES, "power")):
        columns[name] = cells.floats(name, blank=np.nan)
    for name in filter(cells.__contains__, ("op_name", *_CHOICES)):
        columns[name] = pd.Series(cells.texts(name)).str.lower()
    for name in filter(cells.__contains__, (*_SIZES, *_COUNTS)):
        columns[name] = cells.integers(name, low=name in _SIZES, high=2**40)
    for whole, part in (("inter_size", "moe_tp_size"), ("num_experts", "topk")):
        if whole in columns and part in columns:
            cells.check(whole, columns[whole] < columns[part], f"is less than {part}")
    return pd.DataFrame(columns)
