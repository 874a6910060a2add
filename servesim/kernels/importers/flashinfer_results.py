"""Turns the results of FlashInfer's benchmark, from its log or its CSV, into tables."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from math import nan, sqrt
from typing import Any, NamedTuple

import pandas as pd

from servesim.hardware.gpu import Gpu
from servesim.kernels.importers.flashinfer_cases import Arguments
from servesim.kernels.importers.imported_file import ImportedFile
from servesim.kernels.table import Table
from servesim.ops import DecodeAttention, MlaDecode, Op, PrefillAttention

QUARTILES_PER_DEVIATION = 1.349
"""The interquartile range of a normal distribution, in standard deviations."""


class BackendResult(NamedTuple):
    gpu: Gpu
    op: Op
    kernel: str
    provenance: str
    eager: bool
    seconds: float = nan
    spread: float = nan
    failure: str = ""


def kernel_name(arguments: Arguments, backend: str) -> str:
    backend = backend.replace("trtllm-gen-native", "trtllm-native")  # Renamed in FlashInfer 0.6.
    return f"{arguments.routine} {backend}" + " quantized_input" * arguments.quantized_input


def ran_eagerly(arguments: Arguments, backend: str) -> bool:
    """The benchmark never captures fa2, whatever its arguments say."""
    return arguments.no_cuda_graph or backend == "fa2"


def has_random_lengths(arguments: Arguments, op: Op) -> bool:
    attention = isinstance(op, PrefillAttention | DecodeAttention | MlaDecode)
    return attention and arguments.random_actual_seq_len


def with_flops(op: Op, flops: float) -> Op:
    """The batch of equal lengths that does `flops`, as a batch of random lengths up to op's did."""
    batch, longest = op.point
    share = min(1.0, flops / op.flops)
    length = longest * (sqrt(share) if isinstance(op, PrefillAttention) else share)
    return op.at(batch, max(1, round(length)))


def store(results: Iterable[BackendResult], imported: ImportedFile) -> None:
    groups: dict[tuple[Gpu, type[Op]], list[dict[str, Any]]] = defaultdict(list)
    for result in results:
        groups[result.gpu, type(result.op)].append(result._asdict() | vars(result.op))
    for (gpu, op), records in groups.items():
        table = Table.of(gpu.name, op, pd.DataFrame(records))
        failed = table.rows["failure"] != ""
        if failed.any():
            imported.tables.append(replace(table, rows=table.rows[failed]))
        timed = imported.ledger.drop(table.rows, failed, "a wrong output, stored as a failure")
        imported.keep(replace(table, rows=timed), gpu)
