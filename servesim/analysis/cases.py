"""Measured serving runs: what ran, and the latencies that the client saw."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import isnan, nan
from pathlib import Path
from typing import Any

from servesim.files.bundled import TRACES
from servesim.files.tabular import Table, read_table
from servesim.options.server import RELEASE, Server
from servesim.options.traffic import Traffic

BUNDLED_CASES = TRACES / "validation" / "cases.csv"

_REQUIRED = ("case", "model", "gpu", "input_min", "input_max", "output_min", "output_max")
_TEXTS = ("model", "gpu", "quant", "engine", "engine_version", "kv_dtype")
_COUNTS = (
    *("tp", "attention_dp", "ep", "pp", "replicas"),
    *("prefill_tp", "prefill_attention_dp", "prefill_ep", "prefill_replicas"),
    *("max_num_batched_tokens", "max_num_seqs", "stream_interval", "recv_interval"),
    *("batch_wait_steps", "graph_max_batch", "dp_balance_timeout", "dp_balance_wait"),
    "draft_tokens",
)
_FRACTIONS = ("memory_fraction", "batch_wait_ratio", "acceptance_rate")
_OPTION = {
    "kv_dtype": "kv_cache_dtype",
    "memory_fraction": "gpu_memory_utilization",
    "prefix_caching": "enable_prefix_caching",
}
_MEASURES = ("ttft_ms", "tpot_ms", "peer_ttft_ms", "peer_tpot_ms")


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
        return Server.from_mapping(self.server_options)

    @property
    def traffic(self) -> Traffic:
        return Traffic.from_mapping(self.traffic_options)

    @property
    def group(self) -> tuple[str, str, str, str]:
        """Runs with one model, format, GPU and engine err alike, so they are held out together."""
        options = self.server_options
        return (
            options["model"],
            options.get("quant", ""),
            options["gpu"],
            options.get("engine", "vllm"),
        )


def read_cases(path: Path = BUNDLED_CASES) -> list[Case]:
    table = read_table(path, _REQUIRED)
    columns = (
        table.texts("case"),
        _servers(table),
        _traffics(table),
        *(_measures(table, name) for name in _MEASURES),
        map(str.lower, table.texts("suite", blank="all")),
        table.texts("engine_version", blank=""),
    )
    return [Case(*row) for row in zip(*columns, strict=True)]


def _measures(table: Table, name: str) -> list[float]:
    values = table.floats(name, blank=nan)
    table.check(name, values <= 0, "should be above 0, or blank")
    return list(values.tolist())


def _servers(table: Table) -> Iterator[dict[str, Any]]:
    columns: dict[str, list[Any]] = {}
    for name in _TEXTS:
        texts = table.texts(name, blank=None if name in _REQUIRED else "")
        columns[name] = [text if name in _REQUIRED else text.lower() or None for text in texts]
    for name in _COUNTS:
        columns[name] = [
            None if n < 0 else n for n in table.integers(name, blank=-1, low=0).tolist()
        ]
    for name in _FRACTIONS:
        columns[name] = [None if isnan(x) else x for x in table.floats(name, blank=nan).tolist()]
    stated = table.texts("prefix_caching", blank="")
    caching = zip(stated, table.booleans("prefix_caching", blank=True).tolist(), strict=True)
    columns["prefix_caching"] = [is_on if text else None for text, is_on in caching]
    for row in zip(*columns.values(), strict=True):
        cells = dict(zip(columns, row, strict=True))
        # "nightly" says nothing, and with two pools the version is often the router's.
        if cells["prefill_replicas"] or not RELEASE.match(cells["engine_version"] or ""):
            del cells["engine_version"]
        # A real server accepts these and ignores them.
        if (cells["attention_dp"] or 1) > 1:
            cells |= dict.fromkeys(("batch_wait_steps", "batch_wait_ratio", "recv_interval"))
        elif (cells["prefill_attention_dp"] or 1) == 1:
            cells |= dict.fromkeys(("dp_balance_timeout", "dp_balance_wait"))
        yield {_OPTION.get(name, name): cell for name, cell in cells.items() if cell is not None}


def _traffics(table: Table) -> Iterator[dict[str, Any]]:
    names = (*_REQUIRED[3:], "concurrency", "num_requests")
    for row in zip(*(table.integers(name, low=1).tolist() for name in names), strict=True):
        yield {
            "input_len": f"{row[0]}:{row[1]}",
            "output_len": f"{row[2]}:{row[3]}",
            "concurrency": row[4],
            "num_requests": row[5],
        }
