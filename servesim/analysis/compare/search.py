"""Finds the best deployment: bounds for all, short runs for the hopeful, full runs for the best."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from servesim.analysis.compare import tasks
from servesim.analysis.compare.candidate import Candidate, Dropped
from servesim.analysis.compare.checks import check_question, nothing_runs, refuse_idle_flags
from servesim.analysis.compare.entrants import Entrants
from servesim.analysis.compare.goodput import Run
from servesim.analysis.compare.heats import Finalist, Heats, challengers, diverse, promise
from servesim.analysis.compare.layouts import Field, fields_of
from servesim.analysis.compare.result import Comparison
from servesim.analysis.compare.rounds import Job, Rounds
from servesim.analysis.compare.trials import Trials
from servesim.analysis.executor import open_executor
from servesim.analysis.simulation import Progress
from servesim.deployment.deployment import input_files
from servesim.model.load import load_model
from servesim.options.search import MAX_GPUS, Search
from servesim.options.server import Server
from servesim.options.traffic import Traffic

# A full run lasts the most of these lifetimes, or fewer as it nears so many requests.
_LIFETIMES, _RUN_REQUESTS = (10, 16), 20_000
_SWEPT, _LOADS = 3, (1.1, 0.6, 0.2)


def compare(
    search: Search,
    traffic: Traffic,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    sweep: bool = True,
    progress: Progress | None = None,
) -> Comparison:
    """Rank the ways to serve `traffic` within the limits of `search`.

    With `search.gpus` it finds the most load, and with `traffic.request_rate` the fewest GPUs.
    `sweep` also runs the leaders at other loads, for the plots. Tasks run on `workers` local
    processes, or on the Dask cluster at `scheduler`. Called again after an interruption, it goes
    on where it stopped.
    """
    check_question(search, traffic)
    files = search_files(search, traffic)
    job, sized = Job.of(search, traffic, files), bool(search.gpus or traffic.request_rate)
    fields = fields_of(search, load_model(search.model).has_experts, search.gpus or MAX_GPUS, sized)
    refuse_idle_flags(job.trials, fields)
    with open_executor(workers, scheduler, files) as execute:
        rounds = Rounds(job, execute, progress)
        runs, dropped = _rank(fields, rounds)
        loads = _other_loads(runs, rounds) if sweep else []
    rounds.discard()
    if not runs:
        raise nothing_runs(job.trials, dropped)
    return Comparison(job.trials, runs, dropped, loads)


def search_files(search: Search, traffic: Traffic) -> list[Path]:
    """The user's files that a search reads."""
    shared: dict[str, Any] = {name: vars(search)[name] for name in ("model", "tables", "profile")}
    named = [file for gpu in search.all_gpus() for file in input_files(Server(gpu=gpu, **shared))]
    named += [file for folder in search.tables for file in folder.glob("*.parquet")]
    return [file for file in dict.fromkeys([*named, traffic.trace_path]) if file and file.is_file()]


def _rank(fields: Sequence[Field], rounds: Rounds) -> tuple[list[Run], list[Dropped]]:
    entrants = Entrants(fields, rounds)
    candidates, dropped = entrants.candidates, entrants.dropped
    if not candidates:
        return [], dropped
    rounds.job = replace(rounds.job, lifetimes=_lifetimes(candidates, rounds.job.trials))
    finalists: list[Finalist] = [(candidate, None, True) for candidate in candidates]
    if not rounds.job.search.exhaustive:
        heats = Heats(candidates, rounds)
        finalists, dropped = heats.finalists, heats.dropped + dropped
    runs, unable = _parted(rounds.run("full runs", tasks.measure, finalists))
    if runs and runs[0].verdict.meets:
        near = challengers(dropped, runs[0], rounds.job.trials.sizing)
        calls = [(drop.candidate, runs[0].rung + 1) for drop in near]
        runs, lost = _parted([*runs, *rounds.run("full runs", tasks.challenge, calls)])
        dropped = lost + [drop for drop in dropped if drop not in near]
    return runs, unable + dropped


def _parted(results: Sequence[Run | Dropped]) -> tuple[list[Run], list[Dropped]]:
    """The runs, best first, and the rest."""
    runs = [result for result in results if isinstance(result, Run)]
    rest = [result for result in results if isinstance(result, Dropped)]
    return sorted(runs, key=lambda run: run.merit, reverse=True), rest


def _lifetimes(candidates: Sequence[Candidate], trials: Trials) -> int:
    """One length for all, so that a run's idle start and end cost each the same share."""
    favourite = max(candidates, key=lambda candidate: promise(candidate, trials.sizing))
    rate = trials.sizing.rate or favourite.capacity.rate
    trials.requests(favourite, rate, _LIFETIMES[0])  # A run that is too long is refused here.
    affordable = round(_RUN_REQUESTS / trials.requests(favourite, rate, 1))
    return min(max(affordable, _LIFETIMES[0]), _LIFETIMES[1])


def _other_loads(runs: Sequence[Run], rounds: Rounds) -> list[Run]:
    passing = [run for run in runs if run.verdict.meets]
    leaders = [passing[place] for place in diverse([run.candidate for run in passing], _SWEPT)]
    calls = [
        (run.candidate, float(f"{run.rate * share:.3g}")) for share, run in product(_LOADS, leaders)
    ]
    return rounds.run("other loads", Trials.sample, calls)
