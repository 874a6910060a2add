"""Finds the best deployment: bounds for all, screening runs for many, and full runs for a few."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from servesim.deployment.expansion import expand
from servesim.deployment.spec import input_files
from servesim.executor.tasks import open_executor
from servesim.options.search import MAX_GPUS, Search
from servesim.options.server import Server
from servesim.options.traffic import Traffic
from servesim.search import tasks
from servesim.search.candidate import Candidate, Dropped
from servesim.search.checks import check_question, nothing_runs, refuse_idle_flags
from servesim.search.enumeration import Enumeration
from servesim.search.goodput import Trial
from servesim.search.job import Job, TaskRunner
from servesim.search.layouts import SearchSpace, search_spaces
from servesim.search.result import SearchResult
from servesim.search.screening import Finalist, Screening, by_bound, diverse, near_misses
from servesim.search.trials import Trials
from servesim.units import Progress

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
) -> SearchResult:
    """Rank the ways to serve `traffic` within the limits of `search`.

    With `search.gpus` it finds the most load, and with `traffic.request_rate` the fewest GPUs.
    `sweep` also runs the leaders at other loads, for the plots. Tasks run on `workers` local
    processes, or on the Dask cluster at `scheduler`. Called again after an interruption, it goes
    on where it stopped.
    """
    search, unmodelled, _ = expand(search)
    check_question(search, traffic)
    files = search_files(search, traffic)
    job, sized = Job.of(search, traffic, files), bool(search.gpus or traffic.request_rate)
    spaces = search_spaces(search, search.gpus or MAX_GPUS, sized)
    refuse_idle_flags(job.trials, spaces)
    with open_executor(workers, scheduler, files) as execute:
        runner = TaskRunner(job, execute, progress)
        runs, dropped = _rank(spaces, runner)
        loads = _other_loads(runs, runner) if sweep else []
    runner.discard()
    if not runs:
        raise nothing_runs(job.trials, dropped)
    return SearchResult(job.trials, runs, dropped, loads, unmodelled)


def search_files(search: Search, traffic: Traffic) -> list[Path]:
    """The user's files that a search reads."""
    search, _, scripts = expand(search)
    shared: dict[str, Any] = {name: vars(search)[name] for name in ("model", "tables", "profile")}
    named = [file for gpu in search.all_gpus() for file in input_files(Server(gpu=gpu, **shared))]
    named += [file for folder in search.tables for file in folder.glob("*.parquet")]
    return [
        file
        for file in dict.fromkeys([*scripts, *named, traffic.trace_path])
        if file and file.is_file()
    ]


def _rank(spaces: Sequence[SearchSpace], runner: TaskRunner) -> tuple[list[Trial], list[Dropped]]:
    enumeration = Enumeration(spaces, runner)
    candidates, dropped = enumeration.candidates, enumeration.dropped
    if not candidates:
        return [], dropped
    runner.job = replace(runner.job, lifetimes=_lifetimes(candidates, runner.job.trials))
    finalists: list[Finalist] = [(candidate, None, True) for candidate in candidates]
    if not runner.job.search.exhaustive:
        screening = Screening(candidates, runner)
        finalists, dropped = screening.finalists, screening.dropped + dropped
    runs, unable = _parted(runner.run("full runs", tasks.measure, finalists))
    if runs and runs[0].verdict.meets:
        near = near_misses(dropped, runs[0], runner.job.trials.sizing)
        calls = [(drop.candidate, runs[0].level + 1) for drop in near]
        runs, lost = _parted([*runs, *runner.run("full runs", tasks.recheck, calls)])
        dropped = lost + [drop for drop in dropped if drop not in near]
    return runs, unable + dropped


def _parted(results: Sequence[Trial | Dropped]) -> tuple[list[Trial], list[Dropped]]:
    """The runs, best first, and the rest."""
    runs = [result for result in results if isinstance(result, Trial)]
    rest = [result for result in results if isinstance(result, Dropped)]
    return sorted(runs, key=lambda run: run.score, reverse=True), rest


def _lifetimes(candidates: Sequence[Candidate], trials: Trials) -> int:
    """One length for all, so that a run's idle start and end cost each the same share."""
    likeliest = max(candidates, key=lambda candidate: by_bound(candidate, trials.sizing))
    rate = trials.sizing.rate or likeliest.capacity.rate
    trials.requests(likeliest, rate, _LIFETIMES[0])  # A run that is too long is refused here.
    affordable = round(_RUN_REQUESTS / trials.requests(likeliest, rate, 1))
    return min(max(affordable, _LIFETIMES[0]), _LIFETIMES[1])


def _other_loads(runs: Sequence[Trial], runner: TaskRunner) -> list[Trial]:
    passing = [run for run in runs if run.verdict.meets]
    leaders = [passing[place] for place in diverse([run.candidate for run in passing], _SWEPT)]
    calls = [
        (run.candidate, float(f"{run.rate * share:.3g}")) for share, run in product(_LOADS, leaders)
    ]
    return runner.run("other loads", Trials.sample, calls)
