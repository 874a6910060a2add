"""A run's tables of classes, sessions and replicas, for the terminal."""

from collections.abc import Callable
from typing import Any

import numpy as np
from rich.table import Table

from servesim.reports.text import LABEL_WIDTH, attainment, figure, percent, table
from servesim.results.columns import Columns, rows_of, selected
from servesim.results.simulation import RunResult

MOST_ROWS = 16

Cells = dict[str, Callable[[Any], str]]
"""By heading: what gives the text of a row's cell."""


def class_table(classes: dict[str, dict[str, Any]]) -> Table:
    columns: Cells = {"requests": _count("requests")}
    for key in ("rejected", "shed", "timed_out"):
        if any(row[key] for row in classes.values()):
            columns[key.replace("_", "\n")] = _count(key)
    for name in ("TTFT", "TPOT"):
        key = f"{name.lower()}_ms"
        columns[f"{name} ms\nmedian"] = _figure(f"median_{key}")
        columns[f"{name} ms\np99"] = _figure(f"p99_{key}")
    return _table("Class", columns, classes)


def class_limits_table(classes: dict[str, dict[str, Any]]) -> Table:
    columns: Cells = {
        "TTFT limit": lambda row: f"{row['ttft_ms']:,g} ms" if row["ttft_ms"] else "-",
        "TPOT limit": lambda row: f"{row['tpot_ms']:,g} ms" if row["tpot_ms"] else "-",
        "attainment": lambda row: attainment(row["slo_attainment"]),
        "goodput, req/s": _figure("request_goodput"),
    }
    return _table("Class", columns, classes)


def session_table(sessions: Columns) -> Table:
    columns: Cells = {
        "requests": _count("requests"),
        "completed": _count("completed"),
        "start, s": _figure("start_s"),
        "duration, s": _figure("duration_s"),
        "hit rate": lambda row: percent(row["prefix_hit_tokens"] / (row["input_tokens"] or 1)),
    }
    return _table("Session", columns, {str(row["session"]): row for row in rows_of(sessions)})


def replica_table(run: RunResult) -> Table:
    columns: Cells = {
        "requests": _count("requests"),
        "busy": lambda row: percent(row["busy"]),
        "queue": lambda row: f"{row['mean_queue']:,.1f}",
        "KV use": lambda row: percent(row["mean_kv_use"]),
    }
    if run.metrics["prefix_hit_tokens"]:
        columns["hit rate"] = lambda row: percent(row["hit_rate"]) if row["hit_rate"] else "-"
    if run.cluster.link:
        columns["transfer ms"] = _figure("mean_transfer_ms")
    if run.is_autoscaled:
        columns["served, s"] = _figure("served_s")
    every = run.replica_columns
    every = every | {"served_s": every["stopped_s"] - every["ready_s"]}
    rows: dict[str, Any] = {}
    for pool in run.pools:
        replicas = selected(every, (every["pool"] == pool) & (every["served_s"] > 0))
        if (count := len(replicas.pop("pool"))) <= MOST_ROWS:
            rows |= {f"{pool} {row['replica']}": row for row in rows_of(replicas)}
        else:
            rows |= {f"{pool}, {name} of {count}": row for name, row in _summary(replicas).items()}
    return _table("Replica", columns, rows)


def _summary(replicas: Columns) -> dict[str, dict[str, float]]:
    """Shares are averaged over the time in service, and totals over the replicas."""
    weights = dict.fromkeys(replicas, replicas["served_s"]) | {"requests": None, "served_s": None}
    return {
        "min": {name: values.min() for name, values in replicas.items()},
        "mean": {name: np.average(replicas[name], weights=weights[name]) for name in replicas},
        "max": {name: values.max() for name, values in replicas.items()},
    }


def _table(label: str, columns: Cells, rows: dict[str, Any]) -> Table:
    listing = table(label.ljust(LABEL_WIDTH), *columns)
    listing.columns[0].no_wrap, listing.columns[0].overflow = False, "fold"  # Names may be long.
    for name, row in rows.items():
        listing.add_row(name, *(cell(row) for cell in columns.values()))
    return listing


def _count(key: str) -> Callable[[Any], str]:
    return lambda row: f"{row[key]:,.0f}"


def _figure(key: str) -> Callable[[Any], str]:
    return lambda row: figure(row[key])
