"""Measured serving runs: what ran, and the latencies that the client saw."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from math import nan
from pathlib import Path
from typing import Any, get_args
from zlib import crc32

import numpy as np

from servesim.deployment.spec import resolve
from servesim.files.bundled import TRACES
from servesim.files.tabular import InputTable, read_table
from servesim.options.server import DEFAULT_ENGINE, RELEASE, Server
from servesim.options.traffic import Traffic

BUNDLED_CASES = TRACES / "validation" / "cases.csv"
FIELD_CASES = TRACES / "validation" / "field" / "cases.csv"

_REQUIRED = ("case", "model", "gpu", "input_min", "input_max", "output_min", "output_max")
_COLUMN = {
    "kv_cache_dtype": "kv_dtype",
    "gpu_memory_utilization": "memory_fraction",
    "enable_prefix_caching": "prefix_caching",
    "enable_chunked_prefill": "chunked_prefill",
    "num_gpu_blocks_override": "num_gpu_blocks",
}
"""Any other option of a server has a column of its own name."""
_TRAFFIC_COLUMNS = (
    *("concurrency", "request_rate", "burstiness", "num_requests", "prefix_len", "num_prefixes"),
    *("distinct_prompts", "warm_cache", "input_mean", "output_mean", "output_sd"),
)

TIMED = {
    "ttft": ("ttft_ms", "mean_ttft_ms"),
    "tpot": ("tpot_ms", "mean_tpot_ms"),
    "p90_ttft": ("p90_ttft_ms", "p90_ttft_ms"),
    "p99_ttft": ("p99_ttft_ms", "p99_ttft_ms"),
    "p99_tpot": ("p99_tpot_ms", "p99_tpot_ms"),
    "throughput": ("output_throughput", "output_throughput"),
}
SCORED = TIMED | {
    "power": ("power_w", "power_w"),
    "energy": ("energy_j_per_token", "energy_j_per_token"),
}
"""For each figure that is scored: its column, and its key in a run's metrics."""
FITTED = ("ttft", "tpot", "p99_ttft")
"""Those that constants are fitted to, in the order of a fit's arrays."""
MEASURES = tuple(peer + column for peer in ("", "peer_") for column, _ in SCORED.values())


@dataclass(frozen=True)
class Case:
    """Its options are checked only when it runs, so that one bad row does not stop the rest."""

    name: str
    server_options: dict[str, Any]
    traffic_options: dict[str, Any]
    measured: dict[str, float]
    """For each of `MEASURES`. NaN where it is unknown."""
    suite: str = "all"
    source: str = ""
    """Who published it."""

    @property
    def server(self) -> Server:
        """Without the settings that a real server accepts and ignores."""
        return resolve(Server(**self.server_options), lenient=True).server()

    @property
    def traffic(self) -> Traffic:
        return Traffic(**self.traffic_options)

    @property
    def is_set_aside(self) -> bool:
        """A fifth of the groups play no part in choosing how servesim models a server."""
        return crc32(" ".join(self.group).encode()) % 5 == 0

    @property
    def group(self) -> tuple[str, str, str, str]:
        """Runs with one model, format, GPU and engine err alike, so they are held out together."""
        options, model = self.server_options, self.server_options["model"]
        return (
            Path(model).stem if model.endswith((".json", ".yaml")) else model,
            options.get("quant", ""),
            options["gpu"],
            options.get("engine", DEFAULT_ENGINE),
        )


def read_cases(path: Path = BUNDLED_CASES) -> list[Case]:
    table = read_table(path, _REQUIRED)
    columns = (
        table.texts("case"),
        _servers(table, path.parent),
        _traffics(table, path.parent),
        _rows({name: _measures(table, name) for name in MEASURES}),
        map(str.lower, table.texts("suite", blank="all")),
        table.texts("source", blank=""),
    )
    return [Case(*row) for row in zip(*columns, strict=True)]


def _measures(table: InputTable, name: str) -> list[float]:
    values = table.floats(name, blank=nan)
    table.check(name, values <= 0, "should be above 0, or blank")
    return list(values.tolist())


def _rows(columns: dict[str, list[Any]]) -> Iterator[dict[str, Any]]:
    """Without their blank cells."""
    for row in zip(*columns.values(), strict=True):
        yield {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}


def _servers(table: InputTable, folder: Path) -> Iterator[dict[str, Any]]:
    columns = {
        spec.name: _cells(table, name, spec.type)
        for spec in fields(Server)
        for name in [_COLUMN.get(spec.name, spec.name)]
        if spec.name not in ("tables", "profile", "command")
        and (name in table or name in _REQUIRED)
    }
    stand_ins = table.texts("defaults_of", blank="")
    lengths = table.texts("lengths", blank="")
    for stand_in, length, cells in zip(stand_ins, lengths, _rows(columns), strict=True):
        if length.lower() == "eos":  # Replies that end by themselves are sampled as users' are.
            cells.setdefault("sampling", "top-p")
        for name in cells.keys() & {"model", "gpu", "prefill_gpu"}:
            if (folder / cells[name]).is_file():
                cells[name] = str(folder / cells[name])
        if stand_in:
            cells["engine_version"] = stand_in
        elif not RELEASE.match(cells.get("engine_version", "")):  # such as "nightly"
            cells.pop("engine_version", None)
        yield cells | {"allow_long_context": True}  # It did start.


def _cells(table: InputTable, name: str, kind: Any) -> list[Any]:
    """None where a cell is blank."""
    texts = table.texts(name, blank=None if name in _REQUIRED else "")
    kinds = get_args(kind) or [kind]
    values: list[Any] = (
        texts if name.endswith(("model", "gpu")) else [text.lower() for text in texts]
    )
    if bool in kinds:
        values = table.booleans(name, blank=True).tolist()
    elif int in kinds:
        values = table.integers(name, blank=0, low=0).tolist()
    elif float in kinds:
        values = table.floats(name, blank=0).tolist()
    return [value if text else None for text, value in zip(texts, values, strict=True)]


def _traffics(table: InputTable, folder: Path) -> Iterator[dict[str, Any]]:
    kinds = {spec.name: spec.type for spec in fields(Traffic)}
    columns = {name: _cells(table, name, kinds[name]) for name in _TRAFFIC_COLUMNS}
    for name in ("input", "output"):
        ends = (table.integers(f"{name}_{end}", low=1).tolist() for end in ("min", "max"))
        columns[f"{name}_len"] = [f"{low}:{high}" for low, high in zip(*ends, strict=True)]
    arrivals = _choices(table, "arrivals", "closed", "open", "steady")
    lengths = _choices(table, "lengths", "uniform", "sharegpt", "eos")
    for name, needed in (
        ("num_requests", [True] * len(arrivals)),
        ("concurrency", [each != "open" for each in arrivals]),
        ("request_rate", [each == "open" for each in arrivals]),
        ("output_mean", [each == "eos" for each in lengths]),
    ):
        missing = np.array([not cell for cell in columns[name]])
        table.check(name, missing & needed, "should be above 0")
    for cells, arrival, length in zip(_rows(columns), arrivals, lengths, strict=True):
        if arrival == "steady":
            cells["steady_state"] = True
        if length == "sharegpt":
            cells["lengths"] = folder / "sharegpt-lengths.csv"
        elif length == "eos":
            cells.setdefault("output_sd", cells["output_mean"])
        yield cells


def _choices(table: InputTable, name: str, *choices: str) -> list[str]:
    """A blank cell is the first choice."""
    texts = [text.lower() for text in table.texts(name, blank=choices[0])]
    table.check(name, ~np.isin(texts, choices), f"should be one of {', '.join(choices)}")
    return texts
