"""The rows of one imported file, and which GPU its timings belong to."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from math import nan
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from servesim.errors import InputError
from servesim.hardware.gpu import Gpu, Tflops, bundled_gpus, gpu_of_device
from servesim.kernels.cleaning import RowFaults, clean
from servesim.kernels.table import Table
from servesim.ops import Op

MAX_FILE_BYTES = 256 * 2**20


class ImportedRow(NamedTuple):
    gpu: Gpu
    op: Op
    kernel: str
    provenance: str
    eager: bool
    seconds: float = nan
    spread: float = nan
    failure: str = ""
    engine: str = ""


@dataclass
class ImportedFile:
    """Each of a file's `rows` is either kept in `tables` or counted as dropped in `ledger`."""

    path: Path
    given: Gpu | None = None
    """The GPU that the user named."""
    kind: str = ""
    rows: int = 0
    cases: int = 0
    """How many cases a FlashInfer log ran. Each has one row for each back end."""
    ledger: RowFaults = field(default_factory=RowFaults)
    notes: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)

    @property
    def kept(self) -> int:
        return sum(int(table.rows["seconds"].count()) for table in self.tables)

    @property
    def eager(self) -> int:
        """How many of the rows that are kept were timed outside a CUDA graph."""
        timed = (table.rows.dropna(subset="seconds") for table in self.tables)
        return sum(int(rows["eager"].sum()) for rows in timed)

    def keep(self, table: Table, gpu: Gpu) -> None:
        cleaned = clean(table, gpu, self.ledger)
        if len(cleaned.rows):
            self.tables.append(cleaned)

    def keep_rows(self, rows: Iterable[ImportedRow]) -> None:
        groups: dict[tuple[Gpu, type[Op]], list[dict[str, Any]]] = {}
        for row in rows:
            groups.setdefault((row.gpu, type(row.op)), []).append(row._asdict() | vars(row.op))
        for (gpu, op), records in groups.items():
            table = Table.of(gpu.name, op, pd.DataFrame(records))
            failed = table.rows["failure"] != ""
            if failed.any():
                self.tables.append(replace(table, rows=table.rows[failed]))
            timed = self.ledger.drop(table.rows, failed, "a wrong output, stored as a failure")
            self.keep(replace(table, rows=timed), gpu)

    def drop(self, reason: str, count: int = 1) -> None:
        if count:
            self.ledger.dropped[reason] += count

    def drop_cut_off(self, line: int) -> None:
        self.drop("a row that is cut off")
        self.notes.append(f"Left out line {line}: it is cut off.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def gpu_for(self, device: str) -> Gpu:
        """The GPU of rows timed on `device`, which is blank where the file does not say."""
        device, given = device.replace("_", " ").strip(), self.given
        if not _slug(device):
            if given is None:
                raise InputError(f"{self.path} does not name its GPU. Give it with --gpu.")
            return given
        known = gpu_of_device(device)
        if given is None:
            return known or self._without_spec(device)
        if _slug(device) in map(_slug, given.devices):
            return given
        # A driver may call a GPU by a longer name than its spec lists, as in "NVIDIA H100 96GB".
        same_family = f"-{_slug(given.name)}-" in f"-{_slug(device)}-"
        if given in bundled_gpus().values():
            fits = same_family and known is None
        else:
            fits = same_family or not given.devices
        if not fits:
            raise InputError(
                f"{self.path} was timed on {device}, not on {given.name}. "
                "Leave out --gpu, or give a spec that lists this name under devices."
            )
        self.note(f"Timed on {device}, and stored as {given.name} because of --gpu.")
        return given

    def _without_spec(self, device: str) -> Gpu:
        gpu = unknown_gpu(_slug(device))
        self.note(
            f"{device} has no bundled spec, so its rows were not checked against a roofline. "
            f"A simulation uses them with a GPU spec whose name is {gpu.name}."
        )
        return gpu


def unknown_gpu(name: str) -> Gpu:
    """Stands in for a GPU without a spec. It is so fast that no row beats its roofline."""
    return Gpu(
        name=name,
        sm=0,
        memory_gib=_UNBOUNDED,
        memory_gb_s=_UNBOUNDED,
        tflops=Tflops(bf16=_UNBOUNDED),
        link_gb_s=_UNBOUNDED,
        link_domain=2**31,
    )


def has_spec(gpu: Gpu) -> bool:
    return gpu.memory_gb_s < _UNBOUNDED


_UNBOUNDED = 1e15


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", name[:100].lower())).removeprefix("nvidia-")
