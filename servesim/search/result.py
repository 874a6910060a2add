"""A finished search: its rows, its winner and what to say of them."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from servesim.deployment.deployment import Deployment
from servesim.deployment.expansion import unmodelled_note
from servesim.deployment.launch import launch_script, write_launch_script
from servesim.errors import InputError
from servesim.frameworks.layout import Layout
from servesim.hardware.gpu import load_gpu
from servesim.model.load import load_model
from servesim.options.search import Search
from servesim.options.server import Server
from servesim.options.traffic import Traffic
from servesim.results.simulation import text_only_note
from servesim.search.candidate import Candidate, Dropped
from servesim.search.goodput import QUEUE, REJECTIONS, Trial
from servesim.search.trials import Trials

SIZES = tuple(vars(Layout()))
_PREFILL = tuple(f"prefill_{name}" for name in (*SIZES, "replicas", "max_num_batched_tokens"))
_COUNTS = (*_PREFILL, "max_num_batched_tokens", "max_num_seqs", "completed", "failed")
_WITH_INTERVALS = ("goodput", "gpus", "cost_per_hour", "cost_per_million_tokens")
_COLUMNS = (
    *("name", "strategy", "gpu", "quant", "engine", "gpus", *SIZES, "replicas", *_PREFILL),
    *("max_num_batched_tokens", "max_num_seqs", "meets_slo", "request_rate"),
    *("output_tokens_per_gpu_s", "output_throughput", "tokens_per_user_s", "ttft_ms", "tpot_ms"),
    *("mean_ttft_ms", "mean_tpot_ms", "completed", "failed", "cost_per_million_tokens", "binds"),
    *(f"mean_{name}_ms_{end}" for name in ("ttft", "tpot") for end in ("low", "high")),
    *("status", "reason", "command", "settings", "note", "kv_cache_dtype", "concurrency"),
    *("goodput", "cost_per_hour"),
    *(f"{name}_{end}" for name in _WITH_INTERVALS for end in ("low", "high")),
)


@dataclass(frozen=True, eq=False)
class SearchResult:
    trials: Trials
    runs: Sequence[Trial]
    """Those that were simulated in full, best first."""
    dropped: Sequence[Dropped]
    other_loads: Sequence[Trial]
    unmodelled: Sequence[str] = ()
    """The flags of a pasted command that may affect performance, and are not simulated."""

    @property
    def search(self) -> Search:
        return self.trials.search

    @cached_property
    def measured(self) -> pd.DataFrame:
        """The rows of `candidates` that have figures."""
        return _frame([self._row(run) for run in self.runs])

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """A row for each candidate, best first. What `--csv` writes."""
        dropped = sorted(self.dropped, key=lambda drop: drop.status != "pruned")
        return _frame([*map(self._row, self.runs), *map(self._dropped_row, dropped)])

    @cached_property
    def loads(self) -> pd.DataFrame:
        """The same columns for a few leaders, each at several request rates."""
        swept = {run.candidate for run in self.other_loads}
        leaders = [run for run in self.runs if run.candidate in swept]
        runs = sorted([*leaders, *self.other_loads], key=lambda run: run.rate)
        order = [run for top in leaders for run in runs if run.candidate == top.candidate]
        return _frame([self._row(run) for run in order])

    unit = "requests/s"

    @property
    def prices(self) -> dict[str, float]:
        return self.search.prices()

    @property
    def recommendation(self) -> "pd.Series[Any] | None":
        return self._first("meets_slo")

    @property
    def runner_up(self) -> "pd.Series[Any] | None":
        return self._first("meets_slo and index > 0")

    @property
    def riskier(self) -> "pd.Series[Any] | None":
        return self._first(f"meets_slo and goodput_high > {self.measured['goodput_high'][0]}")

    @property
    def plain(self) -> "pd.Series[Any] | None":
        return self._first("meets_slo and pp == 1 and strategy != 'disaggregated'")

    @property
    def without_drafts(self) -> "pd.Series[Any] | None":
        return None if self.search.draft_tokens else self.recommendation

    def _first(self, query: str) -> "pd.Series[Any] | None":
        rows = self.measured.query(query)
        return rows.iloc[0] if len(rows) else None

    def assumptions(self) -> Iterator[str]:
        yield self.trials.load.describe()

    @property
    def winner(self) -> tuple[Server, Traffic] | None:
        """The best deployment and its load, as `simulate` takes them. None if none will do."""
        best = self.runs[0]
        if not best.verdict.meets:
            return None
        traffic = self.trials.load.traffic(best.rate, best.requests)
        return best.candidate.spec.server(), traffic

    @cached_property
    def launch_command(self) -> str | None:
        """A shell script that starts the winner."""
        return self.winner and launch_script(Deployment(self.runs[0].candidate.spec).spec)

    def write_launch(self, path: Path | str) -> None:
        """What `--launch` writes."""
        if (script := self.launch_command) is None:
            raise InputError(
                f"No candidate meets the limits, so {path} was not written. Loosen them."
            )
        write_launch_script(script, Path(path))

    @property
    def title(self) -> str:
        search, rate = self.search, self.trials.sizing.rate
        gpus = " or ".join(load_gpu(gpu).name for gpu in search.gpu)
        fleet = f"{search.gpus} × {gpus}" if search.gpus else gpus
        limits = {"TTFT": search.ttft_ms, "TPOT": search.tpot_ms}
        parts = [f"{load_model(search.model).name} on {fleet}"]
        parts += [f"{rate:g} requests/s"] if rate else []
        parts += [f"p{search.percentile:g} {name} ≤ {ms:g} ms" for name, ms in limits.items() if ms]
        return ", ".join(parts)

    def label(self, candidate: Candidate) -> str:
        """Its layout, after whichever of the GPU, format and engine the search varied."""
        search = self.search
        choices = search.gpu, search.quant, search.engine
        names = candidate.last.spec.gpu.name, *candidate.stack[1:]
        varied = (str(name) for name, given in zip(names, choices, strict=True) if len(given) > 1)
        return " ".join([*varied, candidate.name])

    def too_close(self) -> list[Trial]:
        """The other layouts that would match the winner if it ran as slowly as it well may."""
        best, *others = self.runs
        return [
            run
            for run in others
            if run.verdict.meets
            and run.candidate.layout != best.candidate.layout
            and run.efficiency * _error_factor(best) >= best.efficiency
        ]

    def findings(self) -> Iterator[str]:
        """The answer, in a few sentences."""
        yield from self._answer()
        yield from unmodelled_note(self.unmodelled)
        if not self.trials.load.has_images:
            yield from text_only_note(load_model(self.search.model))

    def _answer(self) -> Iterator[str]:
        best, search = self.runs[0], self.search
        label, figures = self.label(best.candidate), best.figures
        if not best.verdict.meets:
            yield f"No candidate meets the limits. The nearest is {label}: {self._miss(best)}."
            return
        yield (
            f"Best: {label} ({best.candidate.strategy}) carries {best.rate:,.4g} requests/s on "
            f"{best.candidate.gpus} GPUs. {_STOPS[figures['binds']]}"
        )
        if rivals := self.too_close():
            names = list(dict.fromkeys(self.label(run.candidate) for run in rivals))
            listed = ", ".join(names[:3]) + (f" and {len(names) - 3} more" if names[3:] else "")
            yield (
                f"It cannot be told apart from {listed}: the difference is within the prediction "
                f"error (±{_error_factor(best) - 1:.0%}). Benchmark them before you choose."
            )
        if figures["failed"]:
            yield f"It rejects {figures['failed']:,} requests, which count as missing the limits."
        if not (search.ttft_ms or search.tpot_ms):
            yield "With no --ttft-ms or --tpot-ms, only a growing queue stops the load."

    def _miss(self, run: Trial) -> str:
        bottleneck, search = run.verdict.bottleneck, self.search
        if bottleneck == REJECTIONS:
            share = run.figures["failed"] / (run.figures["failed"] + run.figures["completed"])
            return f"it rejects {share:.0%} of requests as too long; its command tells why"
        if bottleneck == QUEUE:
            return f"its queue keeps growing at {run.rate:.3g} requests/s"
        name = f"{bottleneck.lower()}_ms"
        return (
            f"{bottleneck} is the bottleneck, with a p{search.percentile:g} of "
            f"{run.figures[name]:,.1f} ms against {vars(search)[name]:g} ms "
            f"at {run.rate:.3g} requests/s"
        )

    def _row(self, run: Trial) -> dict[str, Any]:
        meets, throughput = run.verdict.meets, run.figures["output_throughput"]
        row = self._described(run.candidate, run.rate, run.requests) | run.figures
        row |= {"meets_slo": meets, "request_rate": run.rate}
        row |= {
            "status": "meets" if meets else "misses",
            "reason": "" if meets else self._miss(run),
        }
        if (prices := self.trials.sizing.prices) and throughput:
            hourly = sum(prices[p.spec.gpu_source] * p.spec.gpus for p in run.candidate.pools)
            row["cost_per_million_tokens"] = hourly / (throughput * 3600) * 1e6
            row["cost_per_hour"] = hourly
        row["goodput"] = run.rate
        if meets and "mean_ttft_ms_high" in run.figures:
            for name in row.keys() & set(_WITH_INTERVALS):
                row[f"{name}_low"] = row[name] / _error_factor(run)
                row[f"{name}_high"] = row[name] * _error_factor(run)
        return row

    def _dropped_row(self, drop: Dropped) -> dict[str, Any]:
        """Its command tries it at the load that it would need to match the best."""
        best, sizing = self.runs[0], self.trials.sizing
        rate = sizing.rate or float(f"{best.efficiency * sizing.cost(drop.candidate):.4g}")
        row = self._described(drop.candidate, rate, best.requests)
        return row | {"meets_slo": False, "status": drop.status, "reason": drop.reason}

    def _described(self, candidate: Candidate, rate: float, requests: int) -> dict[str, Any]:
        server, traffic = candidate.spec.server(), self.trials.load.traffic(rate, requests)
        words = ["servesim", "simulate", *server.arguments(), *traffic.arguments()]
        row = vars(server) | {"name": self.label(candidate), "strategy": candidate.strategy}
        for pool in candidate.pools[:-1]:
            row |= {f"prefill_{name}": size for name, size in vars(pool.spec.layout).items()}
        chosen = {k: v for k, v in server.given().items() if "max_num" in k}
        row["settings"] = ", ".join(f"{k} {v}" for k, v in chosen.items()) or "default"
        row["note"] = ""
        quant = candidate.last.spec.quant.value
        return row | {"quant": quant, "gpus": candidate.gpus, "command": shlex.join(words)}


_STOPS = {
    "TTFT": "The TTFT limit is the bottleneck.",
    "TPOT": "The TPOT limit is the bottleneck.",
    QUEUE: "Its queue starts to grow before either limit is reached.",
    REJECTIONS: "Rejected requests are the bottleneck.",
}


def _error_factor(run: Trial) -> float:
    """How many times slower the steps may be. The load carried falls about as much."""
    name = "mean_tpot_ms" if run.figures["mean_tpot_ms"] else "mean_ttft_ms"
    return float(run.figures[f"{name}_high"] / run.figures[name])


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(dict.fromkeys(_COUNTS, "Int64"))
