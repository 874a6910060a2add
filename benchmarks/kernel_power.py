"""Predicted against measured kernel power: `python benchmarks/kernel_power.py GPU FOLDER`.

The tables come from `servesim calibrate measure` on a GPU, or from `calibrate import`.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from servesim.cost.power import PowerModel, Work
from servesim.hardware.gpu import Gpu, load_gpu
from servesim.kernels.store import read_folder
from servesim.kernels.table import Table


def errors(table: Table, gpu: Gpu) -> dict[str, float]:
    """Medians of predicted / measured − 1, in percent."""
    work = np.array([Work.of(op, gpu) for op in table.ops()])
    watts = PowerModel.of(gpu).watts(work / table.rows[["seconds"]].to_numpy())
    percent = 100 * (watts / table.rows["power_w"] - 1)
    return {"rows": len(percent), "error": percent.abs().median(), "signed": percent.median()}


def main(gpu_name: str, folder: str) -> None:
    gpu = load_gpu(gpu_name)
    found = {
        op.table: errors(replace(table, rows=rows), gpu)
        for op, table in read_folder(Path(folder), gpu.name).items()
        if "power_w" in table.rows and len(rows := table.rows.dropna(subset="power_w"))
    }
    if not (found and gpu.power_w):
        sys.exit(f"{folder} has no rows with power for {gpu.name}.")
    print(pd.DataFrame(found).T.round().astype(int).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
