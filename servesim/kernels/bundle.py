"""Builds the bundled tables: `python -m servesim.kernels.bundle WHEEL kernels/tables`."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import yaml

from servesim.hardware.gpu import load_gpu
from servesim.kernels.cleaning import RowFaults, clean
from servesim.kernels.importers.aiconfigurator import convert
from servesim.kernels.library import Library
from servesim.kernels.published import published_rows
from servesim.kernels.table import Table, axis_columns, shape_columns, write_table
from servesim.ops import Op

SYSTEMS = "aiconfigurator_core/systems"
GPUS = {
    "h100": "h100_sxm",
    "h200": "h200_sxm",
    "b200": "b200_sxm",
    "b300": "b300_sxm",
    "gb200": "gb200",
    "gb300": "gb300",
    "l40s": "l40s",
    "rtx-pro-6000": "rtx_pro_6000_server",
    "a100": "a100_sxm",
}
# Quantisation goes first, because its time is taken out of the GEMM rows.
PASSES = (
    {"scale_matrix", "computescale"},
    {"gemm", "moe", "gdn", "custom_allreduce", "nccl", "mla_bmm"}
    | {f"{phase}_{op}" for phase in ("context", "generation") for op in ("attention", "mla")},
)
OLDER_VERSIONS = {
    "wideep_context_moe": ("0.5.10",),
    "wideep_generation_moe": ("0.5.10",),
    "wideep_deepep_ll": ("0.5.6.post2", "0.5.12"),
    "wideep_deepep_normal": ("0.5.6.post2", "0.5.12"),
    "trtllm_alltoall": ("1.3.0rc10",),
}
"""The tables that the newest versions lack, and the versions to take them from."""
RESOLUTION = 200
"""Steps per e-fold of time: rounding errs by at most 0.25%."""


def build(wheel: Path, folder: Path) -> None:
    with ZipFile(wheel) as archive:
        origin = " ".join(wheel.name.split("-")[:2]).replace("_", "-")
        for wanted in (*PASSES, {*OLDER_VERSIONS}):
            for name, system in GPUS.items():
                gpu, faults = load_gpu(name), RowFaults()
                parts: dict[type[Op], list[pd.DataFrame]] = defaultdict(list)
                for engine, source in _sources(archive, system, wanted):
                    timer = Library(gpu, engine, folder, cap=float("inf"))
                    for table in convert(source, gpu, timer, origin, faults):
                        parts[table.op].append(table.rows)
                for op, frames in parts.items():
                    table = clean(
                        Table.of(name, op, pd.concat([*frames, *published_rows(name, op)])),
                        gpu,
                        faults,
                    )
                    write_table(_fastest_kernels(table), folder, RESOLUTION)
                print(name, faults)


def _sources(archive: ZipFile, system: str, wanted: set[str]) -> Iterator[tuple[str, pd.DataFrame]]:
    """Each engine's newest complete version, and the newest NCCL."""
    slots = yaml.safe_load(archive.read(f"{SYSTEMS}/query_versions.yaml"))
    engines = slots["defaults"] | slots["overrides"].get(system, {})
    versions = {engine: slot["current"] for engine, slot in engines.items()}
    files = [Path(n) for n in archive.namelist() if n.startswith(f"{SYSTEMS}/data/{system}/")]
    versions["nccl"] = max(file.parts[-2] for file in files if file.parts[-3] == "nccl")
    for file in sorted(files):
        engine, version, name = file.parts[-3:]
        name = name.removesuffix("_perf.parquet")
        if name in wanted and version in OLDER_VERSIONS.get(name, [versions.get(engine)]):
            with archive.open(file.as_posix()) as data:
                rows = pd.read_parquet(data)
            yield engine, rows.assign(framework="NCCL") if engine == "nccl" else rows


def _fastest_kernels(table: Table) -> Table:
    key = [*shape_columns(table.op), "engine", *axis_columns(table.op)]
    rows = table.rows.sort_values("seconds", kind="stable").drop_duplicates(key)
    return Table.of(table.gpu, table.op, rows)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
