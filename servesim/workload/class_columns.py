"""Reading the columns that give a request its class, priority, adapter and time-out."""

from dataclasses import replace
from typing import Any

import numpy as np

from servesim.errors import InputError
from servesim.files.columns import InputTable
from servesim.options.classes import MAX_CLASSES, MAX_PRIORITY, MIN_PRIORITY, MIN_TIMEOUT_S
from servesim.options.traffic import MAX_REQUESTS
from servesim.workload.cells import read_labels
from servesim.workload.requests import Classes, RequestClass, Workload

# The column for each field of `RequestClass`. It is the same in every row of a class.
CLASS_SETTINGS = {
    "ttft_ms": "ttft_limit_ms",
    "tpot_ms": "tpot_limit_ms",
    "concurrency": "class_concurrency",
}
_CLASS_COLUMNS = ("class", "slo_class", "policy_class")
_ADAPTER_COLUMNS = ("adapter", "lora", "lora_name", "lora_adapter")


def with_classes(workload: Workload, table: InputTable) -> Workload:
    columns: dict[str, Any] = {}
    if name := table.find(_CLASS_COLUMNS):
        columns["classes"] = _classes(table, name)
    if "priority" in table:
        columns["priorities"] = table.integers(
            "priority", blank=0, low=MIN_PRIORITY, high=MAX_PRIORITY
        )
    if (name := table.find(_ADAPTER_COLUMNS)) and (adapters := read_labels(table, name)).names:
        columns["adapters"] = adapters
    if "timeout_s" in table:
        timeout_s = table.floats("timeout_s", blank=np.inf, low=MIN_TIMEOUT_S)
        columns["timeout_s"] = None if np.isinf(timeout_s).all() else timeout_s
    return replace(workload, **columns)


def _classes(table: InputTable, column: str) -> Classes | None:
    labels = read_labels(table, column, blank="default")
    if len(labels.names) > MAX_CLASSES:
        raise InputError(
            f"{table.path} has over the limit of {MAX_CLASSES:,} classes in column {column}."
        )
    firsts = np.unique(labels.codes, return_index=True)[1]
    settings = {}
    for field, name in CLASS_SETTINGS.items():
        if field == "concurrency":
            values: Any = table.integers(name, blank=0, low=1, high=MAX_REQUESTS)
        else:
            values = table.floats(name, blank=0, low=1e-9)
        table.check(name, values != values[firsts][labels.codes], "differs within its class")
        settings[field] = values[firsts].tolist()
    members = (
        RequestClass(name, **{field: values[code] or None for field, values in settings.items()})
        for code, name in enumerate(labels.names)
    )
    return Classes(labels.codes, tuple(members))
