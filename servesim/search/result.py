"""A finished search: its rows, its recommendation and what to say of them."""

import shlex
from collections.abc import Callable, Iterator, Sequence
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
from servesim.options.search import STACK_FIELDS, Search
from servesim.options.server import Server
from servesim.options.traffic import Traffic
from servesim.results.simulation import text_only_note
from servesim.search import findings
from servesim.search.candidate import Candidate, Dropped
from servesim.search.figures import sized_for
from servesim.search.ranking import cautious_merit, merit
from servesim.search.trials import Trial, Trials

SIZES = tuple(vars(Layout()))
_PREFILL = tuple(f"prefill_{name}" for name in (*SIZES, "replicas", "max_num_batched_tokens"))
_COUNTS = (
    *(*_PREFILL, "max_num_batched_tokens", "max_num_seqs", "completed", "failed"),
    *("concurrency", "gpus_low", "gpus_high", "draft_tokens"),
)
_WITH_INTERVALS = (
    "goodput",
    "gpus",
    "cost_per_hour",
    "cost_per_million_tokens",
    "power_w",
    "energy_j_per_token",
)
_COLUMNS = (
    *("name", "strategy", "gpu", "quant", "engine", "gpus", *SIZES, "replicas", *_PREFILL),
    *("max_num_batched_tokens", "max_num_seqs", "meets_slo", "request_rate"),
    *("output_tokens_per_gpu_s", "output_throughput", "tokens_per_user_s", "ttft_ms", "tpot_ms"),
    *("mean_ttft_ms", "mean_tpot_ms", "completed", "failed", "cost_per_million_tokens", "binds"),
    *(f"mean_{name}_ms_{end}" for name in ("ttft", "tpot") for end in ("low", "high")),
    *("status", "reason", "command", "settings", "note", "kv_cache_dtype", "draft_tokens"),
    *("concurrency", "goodput", "cost_per_hour", "mean_gpus", "slo_attainment"),
    *("power_w", "energy_j_per_token"),
    *(f"{name}_{end}" for name in _WITH_INTERVALS for end in ("low", "high")),
)
_NOTABLY_BETTER = 1.01


@dataclass(frozen=True, eq=False)
class SearchResult:
    trials: Trials
    runs: Sequence[Trial]
    """Those that were simulated in full, best first at the cautious end."""
    dropped: Sequence[Dropped]
    other_loads: Sequence[Trial]
    unmodelled: Sequence[str] = ()
    """The flags of a pasted command that may affect performance, and are not simulated."""

    @property
    def search(self) -> Search:
        return self.trials.search

    @property
    def unit(self) -> str:
        """Of goodput: `requests/s`, or `users` in a closed loop."""
        return self.trials.load.unit

    @property
    def prices(self) -> dict[str, float]:
        return self.search.prices()

    @cached_property
    def measured(self) -> pd.DataFrame:
        """The rows of `candidates` that have figures."""
        return _frame(self._rows)

    @cached_property
    def candidates(self) -> pd.DataFrame:
        """A row for each candidate, best first. What `--csv` writes."""
        dropped = sorted(self.dropped, key=lambda drop: drop.status != "pruned")
        return _frame([*self._rows, *map(self._dropped_row, dropped)])

    @cached_property
    def loads(self) -> pd.DataFrame:
        """The same columns for a few leaders, each at several loads."""
        swept = {run.candidate for run in self.other_loads}
        leaders = [run for run in self.runs if run.candidate in swept]
        runs = sorted([*leaders, *self.other_loads], key=lambda run: run.load)
        order = [run for top in leaders for run in runs if run.candidate == top.candidate]
        return _frame([self._row(run) for run in order])

    @property
    def recommendation(self) -> "pd.Series[Any] | None":
        """The best row at the cautious end of its interval. None if none meets the limits."""
        return self._noted("recommended")

    @property
    def runner_up(self) -> "pd.Series[Any] | None":
        return self.measured.iloc[1] if self.runs[1:] and self.runs[1].verdict.meets else None

    @property
    def riskier(self) -> "pd.Series[Any] | None":
        """The row with the best figure, if that is not the recommendation."""
        return self._noted("riskier")

    @property
    def plain(self) -> "pd.Series[Any] | None":
        """The best row with one pool and no pipeline."""
        return self._noted("plain")

    @property
    def without_drafts(self) -> "pd.Series[Any] | None":
        """The best such row, if others draft."""
        return self._noted("no drafts")

    @property
    def autoscaled(self) -> "pd.Series[Any] | None":
        """The best row under the autoscaler, if one was named and meets the limits."""
        return self._noted("autoscaled")

    @property
    def winner(self) -> tuple[Server, Traffic] | None:
        """The recommended deployment and its load, as `simulate` takes them, if any will do."""
        best = self.runs[0]
        if not best.verdict.meets:
            return None
        return best.candidate.spec.server(), self.trials.traffic(best.load, best.length)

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
        search, asked = self.search, self.trials.asked
        gpus = " or ".join(load_gpu(gpu).name for gpu in self._varied["gpu"])
        fleet = f"{search.gpus} × {gpus}" if search.gpus else gpus
        limits = {"TTFT": search.ttft_ms, "TPOT": search.tpot_ms}
        parts = [f"{load_model(search.model).name} on {fleet}"]
        parts += [f"{asked:g} {self.unit}"] if asked else []
        parts += [f"p{search.percentile:g} {name} ≤ {ms:g} ms" for name, ms in limits.items() if ms]
        return ", ".join(parts)

    def label(self, candidate: Candidate) -> str:
        """Its layout, after whichever of the GPU, formats and engine the search varied."""
        pool = candidate.last.spec
        names = pool.gpu.name, pool.quant.value, f"KV {pool.kv_dtype.value}", pool.framework
        pairs = zip(names, self._varied.values(), strict=True)
        return " ".join([*(name for name, given in pairs if len(given) > 1), candidate.name])

    def findings(self) -> Iterator[str]:
        """The answer, in a few sentences."""
        best, trials = self.runs[0], self.trials
        if (row := self.recommendation) is None:
            nearest, why = self.label(best.candidate), findings.miss(best, trials)
            yield f"No candidate meets the limits. The nearest is {nearest}: {why}."
            yield from findings.hopeless(best, trials)
        else:
            yield (
                f"Best: {findings.carries(row, trials)} ({findings.interval(row, trials)}). "
                f"{findings.STOPS[row['binds']]}"
            )
            yield from self._alternatives()
            if row["failed"]:
                yield f"It rejects {row['failed']:,} requests, which count as missing the limits."
            if not (self.search.ttft_ms or self.search.tpot_ms or trials.load.has_classes):
                yield "With no --ttft-ms or --tpot-ms, only a growing queue stops the load."
        yield from unmodelled_note(self.unmodelled)
        if not trials.load.has_images:
            yield from text_only_note(load_model(self.search.model))

    def assumptions(self) -> Iterator[str]:
        """What the answer rests on, in sentences."""
        drafting = next((run for run in self.runs if run.candidate.stack.drafts), None)
        rate = Deployment(drafting.candidate.spec).pools[-1].acceptance_rate if drafting else None
        return findings.assumptions(self.trials, rate)

    def _alternatives(self) -> Iterator[str]:
        others = {
            "Riskier, but it may do better": self.riskier,
            "The best with one pool and no pipeline": self.plain,
            "The best without drafts, whose acceptance is assumed": self.without_drafts,
        }
        for lead, row in others.items():
            if row is not None and row.name != 0:
                carries, ends = (
                    say(row, self.trials) for say in (findings.carries, findings.interval)
                )
                yield f"{lead}: {carries} ({ends})."
        yield from self._scaling()
        best, rival = self.runs[0], self.runner_up
        if rival is None or best.candidate.is_autoscaled:
            return
        if merit(self.runs[1], self.trials) >= cautious_merit(best, self.trials):
            yield (
                f"The best cannot be told apart from {rival['name']}: the difference is within "
                "the prediction error. Benchmark them before you choose."
            )

    def _scaling(self) -> Iterator[str]:
        scaled, fixed = self.autoscaled, self._noted("fixed")
        if scaled is not None and fixed is not None:
            yield (
                f"Autoscaled, {scaled['name']} holds {scaled['mean_gpus']:.1f} GPUs on average "
                f"({scaled['settings']}). The best fixed fleet, {fixed['name']}, holds "
                f"{fixed['gpus']}."
            )
        elif fixed is not None:
            yield "No autoscaling settings that were tried meet the limits."

    @cached_property
    def _varied(self) -> dict[str, tuple[Any, ...]]:
        """The values of each of `STACK_FIELDS` among the candidates."""
        candidates = [run.candidate for run in self.runs] + [d.candidate for d in self.dropped]
        stacks = [stack._asdict() for stack in dict.fromkeys(each.stack for each in candidates)]
        given = vars(self.search)
        return {
            name: tuple(dict.fromkeys([*given[name], *(stack[name] for stack in stacks)]))
            for name in STACK_FIELDS
        }

    @cached_property
    def _places(self) -> dict[str, int]:
        """Of the rows that are worth pointing out."""
        passing = [run for run in self.runs if run.verdict.meets]
        if not passing:
            return {}
        top = max(passing, key=lambda run: merit(run, self.trials))
        is_riskier = merit(top, self.trials) > _NOTABLY_BETTER * merit(passing[0], self.trials)
        drafts = any(run.candidate.stack.drafts for run in passing)
        tests: dict[str, Callable[[Trial], bool]] = {
            "recommended": lambda _: True,
            "riskier": lambda run: is_riskier and run is top,
            "plain": lambda run: run.candidate.is_plain,
            "no drafts": lambda run: drafts and not run.candidate.stack.drafts,
            "autoscaled": lambda run: run.candidate.is_autoscaled,
            "fixed": lambda run: bool(run.candidate.scaling) and not run.candidate.is_autoscaled,
        }
        found = {note: [*map(test, passing)] for note, test in tests.items()}
        return {note: fits.index(True) for note, fits in found.items() if any(fits)}

    def _noted(self, note: str) -> "pd.Series[Any] | None":
        return self.measured.iloc[self._places[note]] if note in self._places else None

    @cached_property
    def _rows(self) -> list[dict[str, Any]]:
        return [
            self._row(run) | {"note": ", ".join(n for n, at in self._places.items() if at == place)}
            for place, run in enumerate(self.runs)
        ]

    def _row(self, run: Trial) -> dict[str, Any]:
        meets, traffic = run.verdict.meets, self.trials.traffic(run.load, run.length)
        row = self._described(run.candidate, traffic) | run.figures | self._costs(run)
        row |= {"concurrency": run.load} if self.trials.load.users else {"request_rate": run.load}
        reason = "" if meets else findings.miss(run, self.trials)
        return row | {
            "meets_slo": meets,
            "status": "meets" if meets else "misses",
            "reason": reason,
        }

    def _costs(self, run: Trial) -> dict[str, Any]:
        """The GPUs that its load needs and their price, as predicted and at each end."""
        sizing, figures = self.trials.sizing, run.figures
        costs: dict[str, Any] = {}
        goodputs = {
            "": None,
            "_low": figures.get("goodput_high"),
            "_high": figures.get("goodput_low"),
        }
        for end, goodput in goodputs.items():
            if not (sized := sized_for(sizing, run, goodput or 0) if end else run.candidate):
                continue
            costs[f"gpus{end}"] = sizing.gpus_of(sized)
            if sizing.prices:
                costs[f"cost_per_hour{end}"] = hourly = (
                    sizing.price_of(sized) * figures["held_share"]
                )
                if goodput and not sizing.demand:  # The same GPUs carry more or less.
                    hourly = costs["cost_per_hour"] * figures["goodput"] / goodput
                if tokens_per_s := figures["output_throughput"]:
                    costs[f"cost_per_million_tokens{end}"] = hourly / (tokens_per_s * 3600) * 1e6
        return costs

    def _dropped_row(self, drop: Dropped) -> dict[str, Any]:
        """Its command tries it at the load that it would need to match the best."""
        best, sizing = self.runs[0], self.trials.sizing
        load = best.load * sizing.cost(drop.candidate) / sizing.cost(best.candidate)
        traffic = self.trials.traffic(self.trials.asked or sizing.rounded(load), best.length)
        row = self._described(drop.candidate, traffic)
        return row | {"meets_slo": False, "status": drop.status, "reason": drop.reason, "note": ""}

    def _described(self, candidate: Candidate, traffic: Traffic) -> dict[str, Any]:
        server, last = candidate.spec.server(), candidate.spec.pools[-1]
        words = ["servesim", "simulate", *server.arguments(), *traffic.arguments()]
        row = vars(server) | {"name": self.label(candidate), "strategy": candidate.strategy}
        for pool in candidate.pools[:-1]:
            row |= {f"prefill_{name}": size for name, size in vars(pool.spec.layout).items()}
        row |= {"quant": last.quant.value, "kv_cache_dtype": last.kv_dtype.value}
        row |= {"gpus": self.trials.sizing.gpus_of(candidate), "draft_tokens": last.draft_tokens}
        return row | {"command": shlex.join(words), "settings": self._settings(server)}

    def _settings(self, server: Server) -> str:
        """Those that are not the same for all rows, as `--layout` takes them."""
        counts = (*SIZES, "replicas")
        shown = {*self.search.given(), *STACK_FIELDS, *counts, *(f"prefill_{n}" for n in counts)}
        own = {name.replace("_", "-"): v for name, v in server.given().items() if name not in shown}
        words = (
            f"{name}={value}" if not isinstance(value, bool) else name if value else f"no-{name}"
            for name, value in own.items()
        )
        return ", ".join(words) or "default"


def _frame(rows: list[dict[str, Any]]) -> pd.DataFrame:
    of_classes = dict.fromkeys(
        name for row in rows[:1] for name in row if name.startswith("classes.")
    )
    return pd.DataFrame(rows, columns=[*_COLUMNS, *of_classes]).astype(
        dict.fromkeys(_COUNTS, "Int64")
    )
