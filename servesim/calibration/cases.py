"""Measured serving runs: what ran, and the latencies that the client saw."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from math import nan
from pathlib import Path
from typing import Any, get_args

from servesim.deployment.spec import resolve
from servesim.files.bundled import TRACES
from servesim.files.tabular import InputTable, read_table
from servesim.options.server import DEFAULT_ENGINE, RELEASE, Server
from servesim.options.traffic import Traffic

BUNDLED_CASES = TRACES / "validation" / "cases.csv"

_REQUIRED = ("case", "model", "gpu", "input_min", "input_max", "output_min", "output_max")
_COLUMN = {
    "kv_cache_dtype": "kv_dtype",
    "gpu_memory_utilization": "memory_fraction",
    "enable_prefix_caching": "prefix_caching",
}
"""Any other option of a server has a column of its own name."""
MEASURES = ("ttft_ms", "tpot_ms", "peer_ttft_ms", "peer_tpot_ms")


@dataclass(frozen=True)
class Case:
    """Its options are checked only when it runs, so that one bad row does not stop the rest."""

    name: str
    server_options: dict[str, Any]
    traffic_options: dict[str, Any]
    ttft_ms: float = nan
    tpot_ms: float = nan
    peer_ttft_ms: float = nan
    peer_tpot_ms: float = nan
    suite: str = "all"
    build: str = ""
    """The engine's version as it was recorded."""

    @property
    def server(self) -> Server:
        """Without the settings that a real server accepts and ignores."""
        return resolve(Server(**self.server_options), lenient=True).server()

    @property
    def traffic(self) -> Traffic:
        return Traffic(**self.traffic_options)

    @property
    def group(self) -> tuple[str, str, str, str]:
        """Runs with one model, format, GPU and engine err alike, so they are held out together."""
        options = self.server_options
        return (
            options["model"],
            options.get("quant", ""),
            options["gpu"],
            options.get("engine", DEFAULT_ENGINE),
        )


def read_cases(path: Path = BUNDLED_CASES) -> list[Case]:
    table = read_table(path, _REQUIRED)
    columns = (
        table.texts("case"),
        _servers(table),
        _traffics(table),
        *(_measures(table, name) for name in MEASURES),
        map(str.lower, table.texts("suite", blank="all")),
        table.texts("engine_version", blank=""),
    )
    return [Case(*row) for row in zip(*columns, strict=True)]


def _measures(table: InputTable, name: str) -> list[float]:
    values = table.floats(name, blank=nan)
    table.check(name, values <= 0, "should be above 0, or blank")
    return list(values.tolist())


def _servers(table: InputTable) -> Iterator[dict[str, Any]]:
    columns = {
        spec.name: _cells(table, name, spec.type)
        for spec in fields(Server)
        for name in [_COLUMN.get(spec.name, spec.name)]
        if spec.name not in ("tables", "profile", "command")
        and (name in table or name in _REQUIRED)
    }
    stand_ins = table.texts("defaults_of", blank="")
    for stand_in, *row in zip(stand_ins, *columns.values(), strict=True):
        cells = {name: cell for name, cell in zip(columns, row, strict=True) if cell is not None}
        if stand_in:
            cells["engine_version"] = stand_in
        elif not RELEASE.match(cells.get("engine_version", "")):  # such as "nightly"
            cells.pop("engine_version", None)
        yield cells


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


def _traffics(table: InputTable) -> Iterator[dict[str, Any]]:
    names = (*_REQUIRED[3:], "concurrency", "num_requests")
    for row in zip(*(table.integers(name, low=1).tolist() for name in names), strict=True):
        yield {
            "input_len": f"{row[0]}:{row[1]}",
            "output_len": f"{row[2]}:{row[3]}",
            "concurrency": row[4],
            "num_requests": row[5],
        }
