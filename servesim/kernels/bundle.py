"""Builds the bundled tables: `python -m servesim.kernels.bundle WHEEL kernels/tables`."""

import re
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
from servesim.ops import Moe, Op, Quant

SYSTEMS = "aisimulate_core/systems"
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
_PHASES = ("context", "generation")
# Each pass has times that are taken out of the next one's rows.
PASSES = (
    {"scale_matrix", "computescale"},
    {"gemm", "moe", "custom_allreduce", "nccl", "mla_bmm", "dsv4_paged_mqa_logits_module"}
    | {"gdn", "kda", "mamba2", "mhc_module", "encoder_attention"}
    | {f"{phase}_{op}" for phase in _PHASES for op in ("attention", "mla")},
    {f"{op}_{phase}_module" for phase in _PHASES for op in ("dsa", "dsv4_csa", "dsv4_hca", "msa")},
)
OLDER_VERSIONS = {
    "wideep_context_moe": ("0.5.10",),
    "wideep_generation_moe": ("0.5.10",),
    "wideep_deepep_ll": ("0.5.6.post2", "0.5.12"),
    "wideep_deepep_normal": ("0.5.6.post2", "0.5.12"),
    "trtllm_alltoall": ("1.3.0rc10",),
}
"""The tables that the newest versions lack, and the versions to take them from."""
FOR_NEW_MODELS = ("moe", "gdn", "kda", "dsv4_", "msa_")
"""The tables whose later, partial versions add the shapes of models that came since."""
SAME_LINKS = {"gb200": "gb300"}
"""TensorRT-LLM's all-reduce across a rack's trays was timed only on the second."""
NEWEST_COMPLETE_NCCL = "2.29.2"
RESOLUTION = 200
"""Steps per e-fold of time: rounding errs by at most 0.25%."""


def build(wheel: Path, folder: Path) -> None:
    with ZipFile(wheel) as archive:
        origin = " ".join(wheel.name.split("-")[:2]).replace("_", "-")
        for wanted in (*PASSES, {*OLDER_VERSIONS}):
            for name, system in GPUS.items():
                gpu, faults = load_gpu(name), RowFaults()
                parts: dict[type[Op], list[pd.DataFrame]] = defaultdict(list)
                timed: set[tuple[object, ...]] = set()
                for engine, is_partial, source in _sources(archive, system, wanted):
                    timer = Library(gpu, engine, folder, cap=float("inf"))
                    for table in convert(source, gpu, timer, origin, faults):
                        shapes = _shapes(table)
                        is_new = [not is_partial or shape not in timed for shape in shapes]
                        parts[table.op].append(table.rows[is_new])
                        timed.update(shapes)
                for op, frames in parts.items():
                    rows = pd.concat([*frames, *published_rows(name, op)])
                    if op is Moe and gpu.family == "hopper":
                        rows = _with_marlin_as_mxfp4(rows)
                    table = clean(Table.of(name, op, rows), gpu, faults)
                    write_table(_fastest_kernels(table), folder, RESOLUTION)
                print(name, faults)


def _sources(
    archive: ZipFile, system: str, wanted: set[str]
) -> Iterator[tuple[str, bool, pd.DataFrame]]:
    """The newest complete version of each engine and of NCCL, and then the partial versions."""
    slots = yaml.safe_load(archive.read(f"{SYSTEMS}/query_versions.yaml"))
    engines = slots["defaults"] | slots["overrides"].get(system, {})
    versions = {engine: slot["current"] for engine, slot in engines.items()}
    files = [Path(n) for n in archive.namelist() if n.startswith(f"{SYSTEMS}/data/{system}/")]
    nccl = (file.parts[-2] for file in files if file.parts[-3] == "nccl")
    versions["nccl"] = max(version for version in nccl if version <= NEWEST_COMPLETE_NCCL)
    chosen = []
    for file in files:
        engine, version, name = file.parts[-3:]
        name = name.removesuffix("_perf.parquet")
        if name in wanted and engine in versions:
            is_partial = name.startswith(FOR_NEW_MODELS) and _is_later(version, versions[engine])
            if is_partial or version in OLDER_VERSIONS.get(name, [versions[engine]]):
                chosen.append((is_partial, file, engine))
    for is_partial, file, engine in sorted(chosen):
        with archive.open(file.as_posix()) as data:
            rows = pd.read_parquet(data).drop(columns="power", errors="ignore")
        yield engine, is_partial, rows.assign(framework="NCCL") if engine == "nccl" else rows
    if twin := SAME_LINKS.get(system):
        for engine, _, rows in _sources(archive, twin, wanted & {"custom_allreduce"}):
            yield engine, True, rows


def _is_later(version: str, current: str) -> bool:
    """vLLM's previews of a model are numbered 0.1.dev. SGLang's dev- rows time launch overhead."""
    numbers, current_numbers = ([*map(int, re.findall(r"\d+", v))] for v in (version, current))
    return ".dev" in version or (version[0].isdigit() and numbers > current_numbers)


def _shapes(table: Table) -> list[tuple[object, ...]]:
    columns = (table.rows[name].tolist() for name in ("engine", *shape_columns(table.op)))
    return [(table.op, *cells) for cells in zip(*columns, strict=True)]


def _with_marlin_as_mxfp4(rows: pd.DataFrame) -> pd.DataFrame:
    """Hopper runs experts of both 4-bit formats, in groups of 32, on the one Marlin kernel."""
    marlin = rows[(rows["quant"] == Quant.INT4) & rows["kernel"].str.contains("marlin")]
    return pd.concat([rows, marlin.assign(quant=Quant.MXFP4)])


def _fastest_kernels(table: Table) -> Table:
    key = [*shape_columns(table.op), "engine", *axis_columns(table.op)]
    rows = table.rows.sort_values("seconds", kind="stable").drop_duplicates(key)
    return Table.of(table.gpu, table.op, rows)


if __name__ == "__main__":
    build(*map(Path, sys.argv[1:]))
