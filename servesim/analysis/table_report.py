"""How much kernel tables cover, and how well look-up predicts rows that are left out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from servesim.errors import InputError
from servesim.files.bundled import KERNEL_TABLES
from servesim.hardware.gpu import Gpu, bundled_gpus
from servesim.kernels.importers.imported_file import has_spec, unknown_gpu
from servesim.kernels.library import Library
from servesim.kernels.locking import read_between_writes
from servesim.kernels.lookup import Lookup
from servesim.kernels.roofline import roofline
from servesim.kernels.store import read_stored, required_paths
from servesim.kernels.table import Table, axis_columns, shape_columns
from servesim.kernels.timing import Source

SHAPE_FOLDS = 20
MAX_SCORED_ROWS = 25_000
"""A larger table is judged on a sample of its shapes."""


@dataclass(frozen=True, eq=False)
class TableReport:
    table: Table
    scores: pd.DataFrame
    """The fastest row of each op, with `roofline_s`, `bundled_s`, `bundled_source`, and the
    relative error of its prediction without it (`point_error`) or its shape (`shape_error`).
    A figure that cannot be had is NaN."""

    def summary(self) -> dict[str, Any]:
        rows = self.scores
        comparable = rows[rows["bundled_source"] != Source.ESTIMATED]
        figures = {
            "roofline_share": (rows["roofline_s"] / rows["seconds"]).median(),
            "bundled_ratio": (comparable["seconds"] / comparable["bundled_s"]).median(),
        }
        for name in ("point_error", "shape_error"):
            errors = rows[name].abs()
            figures |= {f"median_{name}": errors.median(), f"p90_{name}": errors.quantile(0.9)}
        return coverage(self.table) | figures


def report_tables(folder: Path, gpu: Gpu | None = None) -> list[TableReport]:
    """Judge each table in `folder`. `gpu` picks one GPU's, and gives its spec."""
    specs = bundled_gpus() | ({gpu.name: gpu} if gpu else {})
    return [
        TableReport(table, score(table, specs.get(table.gpu) or unknown_gpu(table.gpu)))
        for table in read_between_writes(folder, lambda: list(_tables(folder, gpu)))
    ]


def inventory(folder: Path = KERNEL_TABLES, gpu: Gpu | None = None) -> pd.DataFrame:
    """The coverage of each table in `folder`, by default the bundled ones."""
    return read_between_writes(folder, lambda: pd.DataFrame(map(coverage, _tables(folder, gpu))))


def coverage(table: Table) -> dict[str, Any]:
    timed = table.rows.dropna(subset="seconds")
    axes = axis_columns(table.op) if len(timed) else []
    return {
        "gpu": table.gpu,
        "op": table.op.table,
        "rows": len(timed),
        "failures": len(table.rows) - len(timed),
        "shapes": len(timed.drop_duplicates(shape_columns(table.op))),
        "loads": ", ".join(f"{axis} {timed[axis].min()}–{timed[axis].max()}" for axis in axes),
        "provenance": "\n".join(sorted(filter(None, table.rows["provenance"].unique()))),
    }


def score(table: Table, gpu: Gpu) -> pd.DataFrame:
    """See `TableReport.scores`. Predictions come from the look-up that simulations use."""
    shape, axes = shape_columns(table.op), axis_columns(table.op)
    fastest = table.rows.dropna(subset="seconds").sort_values("seconds", kind="stable")
    rows = fastest.drop_duplicates([*shape, *axes]).sort_values([*shape, *axes], ignore_index=True)
    table = replace(table, rows=rows)

    shape_ids = rows.groupby(shape, observed=True).ngroup().to_numpy()
    ranks = np.random.default_rng(0).permutation(len(set(shape_ids)))[shape_ids]
    scored = ranks < max(1, len(set(shape_ids)) * MAX_SCORED_ROWS / max(1, len(rows)))

    # A look-up reads only the two neighbours, so every second row can be left out at once.
    curves = rows.groupby([*shape, *axes[:-1]], observed=True)
    place, places_left = curves.cumcount().to_numpy(), curves.cumcount(ascending=False).to_numpy()
    interior = scored & (place > 0) & (places_left > 0)
    errors = {
        "point_error": _errors(table, gpu, np.where(interior, place % 2, -1)),
        "shape_error": _errors(table, gpu, np.where(scored, ranks % SHAPE_FOLDS, -1)),
    }
    sample = replace(table, rows=rows.assign(**errors)[scored])
    return sample.rows.assign(**_baselines(sample, gpu))


def _errors(table: Table, gpu: Gpu, folds: np.ndarray) -> np.ndarray:
    """Predict each fold from all the other rows. Those in fold -1 are never left out."""
    predicted_s = np.full(len(folds), np.nan)
    for fold in set(folds) - {-1}:
        if not (out := folds == fold).all():
            lookup = Lookup(replace(table, rows=table.rows[~out]).arrays(), gpu)
            left_out = replace(table, rows=table.rows[out]).ops()
            predicted_s[out] = [lookup.time(op).seconds for op in left_out]
    return np.asarray(predicted_s / table.rows["seconds"].to_numpy() - 1)


def _baselines(table: Table, gpu: Gpu) -> dict[str, Any]:
    if not has_spec(gpu):
        return {"roofline_s": np.nan, "bundled_s": np.nan, "bundled_source": Source.ESTIMATED}
    ops = list(table.ops())
    bundled = list(map(Library(gpu), ops))
    return {
        "roofline_s": [max(roofline(op, gpu)) or np.nan for op in ops],
        "bundled_s": [timing.seconds for timing in bundled],
        "bundled_source": [timing.source for timing in bundled],
    }


def _tables(folder: Path, gpu: Gpu | None) -> Iterator[Table]:
    paths = required_paths(folder)
    if gpu and gpu.name not in paths:
        raise InputError(f"There are no tables of {gpu.name}, only of {', '.join(paths)}.")
    return (read_stored(path) for name in ([gpu.name] if gpu else paths) for path in paths[name])
