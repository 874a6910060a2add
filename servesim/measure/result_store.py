"""What was measured on one device, kept in a folder of kernel tables."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from math import isnan, nan
from pathlib import Path

import pandas as pd

from servesim.errors import InputError
from servesim.files.output import check_outputs
from servesim.hardware.gpu import Gpu
from servesim.kernels.store import Tables, merge_into, read_folder
from servesim.kernels.surface import Point
from servesim.kernels.table import Table
from servesim.measure.cpu import cpu_model
from servesim.measure.records import Device, KernelResult
from servesim.ops import Op

MEASURED = "servesim measure; "
"""Starts the provenance of a measured row. The device, libraries and date follow."""
SAVE_EVERY_S = 1.0


class ResultStore:
    """Holds the folder's measured rows. Imported rows stay in it, but count as not measured."""

    def __init__(self, folder: Path, gpu: Gpu, device: Device) -> None:
        self._folder, self._gpu, self._device = folder, gpu, device
        self._provenance = f"{MEASURED}{device.name}; {device.libraries}; {date.today()}"
        self._results: dict[Op, dict[Point, dict[str, KernelResult]]] = defaultdict(dict)
        self._unsaved: list[KernelResult] = []
        self._saved_at = -SAVE_EVERY_S
        stored = read_folder(folder, gpu.name)
        self._refuse_other_devices(stored)
        for result in _measured_rows(stored):
            self._remember(result)
        try:
            (folder / gpu.name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot write tables in {folder}: {error.strerror}.") from None
        check_outputs([folder / gpu.name / "probe"])

    def results(self, op: Op) -> dict[Point, dict[str, KernelResult]]:
        """Those of `op`'s shape, by load and then by kernel."""
        return self._results[op.at(*[1] * op.axes)]

    def times(self, op: Op) -> dict[Point, float]:
        """The fastest kernel's seconds at each load of `op`'s shape, or NaN if none worked."""
        best = {point: fastest(each.values()) for point, each in self.results(op).items()}
        return {point: result.seconds if result else nan for point, result in best.items()}

    def add(self, results: Sequence[KernelResult]) -> None:
        """Take all of one op's results together, so that a kill never leaves a part of them."""
        for result in results:
            self._remember(result)
        self._unsaved += results
        if time.monotonic() - self._saved_at >= SAVE_EVERY_S:
            self.save()

    def save(self) -> None:
        tables = []
        for op_type in {type(result.op) for result in self._unsaved}:
            rows = [vars(r.op) | r._asdict() for r in self._unsaved if type(r.op) is op_type]
            frame = pd.DataFrame(rows).assign(provenance=self._provenance)
            tables.append(Table.of(self._gpu.name, op_type, frame))
        if tables:
            # Another device may have begun on the same folder since this run did.
            merge_into(self._folder, *tables, check=self._refuse_other_devices)
        self._unsaved, self._saved_at = [], time.monotonic()

    def _refuse_other_devices(self, stored: Tables) -> None:
        for other in _devices(stored) - {self._device.name}:
            raise InputError(
                f"{self._folder} holds timings of {other}, and this is {self._device.name}. "
                "Give another --output."
            )

    def _remember(self, result: KernelResult) -> None:
        self.results(result.op).setdefault(result.op.point, {})[result.kernel] = result


def fastest(results: Iterable[KernelResult]) -> KernelResult | None:
    timed = (result for result in results if not isnan(result.seconds))
    return min(timed, key=lambda result: result.seconds, default=None)


def check_cpu_tables(gpu: Gpu, folders: Iterable[Path]) -> None:
    """The spec `cpu` is the local CPU, so it refuses tables that another model of CPU gave."""
    if not gpu.is_cpu or gpu.devices:
        return
    for folder in folders:
        for device in _devices(read_folder(folder, gpu.name)):
            if not device.startswith(cpu_model()):
                raise InputError(
                    f"{folder} holds timings of {device}, and this CPU is {cpu_model()}. "
                    "Measure again here, or give --gpu a copy of cpu.yaml that lists that device."
                )


def _devices(stored: Tables) -> set[str]:
    """The names of the devices that the rows were measured on."""
    provenances = {text for table in stored.values() for text in table.rows["provenance"].unique()}
    return {text.split("; ")[1] for text in provenances if text.startswith(MEASURED)}


def _measured_rows(stored: Tables) -> Iterator[KernelResult]:
    for table in stored.values():
        notes = table.rows.reindex(columns=["provenance", *KernelResult._fields[1:]]).to_numpy()
        for op, (provenance, *result) in zip(table.ops(), notes, strict=True):
            if provenance.startswith(MEASURED):
                yield KernelResult(op, *result)
