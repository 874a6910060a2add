"""Imports timing files of any known kind, which is told from their content."""

import re
from collections.abc import Sequence
from pathlib import Path

from servesim.errors import InputError
from servesim.files.columns import column_key
from servesim.files.streams import read_text
from servesim.hardware.gpu import Gpu
from servesim.kernels.importers.aiconfigurator_file import read_aiconfigurator
from servesim.kernels.importers.flashinfer_csv import read_csv
from servesim.kernels.importers.flashinfer_log import read_log
from servesim.kernels.importers.imported_file import MAX_FILE_BYTES, ImportedFile
from servesim.kernels.importers.nccl import read_nccl
from servesim.kernels.store import merge_into

_HEAD_CHARACTERS = 2**13


def import_timings(
    paths: Sequence[Path], output: Path, gpu: Gpu | None = None
) -> list[ImportedFile]:
    """Add the timings in `paths` to the tables in `output`. If a file is bad, none is added.

    `gpu` is needed for a file that does not name its device.
    """
    files = [read_timings(path, gpu) for path in paths]
    tables = [table for imported in files for table in imported.tables]
    if not tables:
        raise InputError(" ".join(map(_why_empty, files[:3])) or "Give a file to import.")
    merge_into(output, *tables)
    return files


def read_timings(path: Path, gpu: Gpu | None = None) -> ImportedFile:
    """One file's cleaned tables, with an account of its rows. Nothing is written."""
    imported, text = ImportedFile(path, gpu), read_text(path, MAX_FILE_BYTES)
    if not text.strip():
        raise InputError(f"{path} is empty.")
    head = column_key(text[:_HEAD_CHARACTERS])
    if text.startswith("PAR1") and '"resolution"' in text[-(2**16) :]:
        raise InputError(f"{path} is already a servesim table. Give its folder to --tables.")
    if text.startswith("PAR1") or "kernelsource" in head:
        imported.kind = "AIConfigurator table"
        read_aiconfigurator(imported)
    elif "[PERF]" in text or "Namespace(routine=" in text:
        imported.kind = "FlashInfer log"
        read_log(text, imported)
    elif "mediantime" in head:
        imported.kind = "FlashInfer CSV"
        read_csv(imported)
    elif "busbw" in text:
        imported.kind = "nccl-tests output"
        read_nccl(text, imported)
    elif re.search(r"--routine\b", text):
        raise InputError(
            f"{path} is a FlashInfer test list, which holds no timings. "
            f"Run its cases with 'servesim calibrate measure --testlist {path}'."
        )
    else:
        raise InputError(
            f"{path} is not a FlashInfer log or CSV, an AIConfigurator table or nccl-tests output."
        )
    return imported


def _why_empty(imported: ImportedFile) -> str:
    reasons = [
        f"Dropped {count:,}: {why}." for why, count in imported.ledger.dropped.most_common(2)
    ]
    return " ".join([f"{imported.path} has no usable timing.", *(imported.notes[:1] + reasons)])
