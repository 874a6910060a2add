"""Finds the best deployment: bounds for all, screening runs for many, and tuning for a few."""

from collections.abc import Sequence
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
from servesim.search.candidate import Dropped
from servesim.search.checks import check_question, is_sized, nothing_runs, refuse_idle_flags
from servesim.search.enumeration import Enumeration
from servesim.search.job import Job, TaskRunner
from servesim.search.layouts import SearchSpace, search_spaces
from servesim.search.ranking import Ranking
from servesim.search.result import SearchResult
from servesim.search.screening import diverse
from servesim.search.trials import Trial
from servesim.units import Progress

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

    With `search.gpus` it finds the most load, and without it the fewest GPUs for the traffic's rate
    or users. `sweep` also runs the leaders at other loads, for the plots. Tasks run on `workers`
    local processes, or on the Dask cluster at `scheduler`. Called again after an interruption, it
    goes on where it stopped.
    """
    search, unmodelled, _ = expand(search)
    check_question(search, traffic)
    files = search_files(search, traffic)
    job = Job.of(search, traffic, files)
    sized = is_sized(job.trials)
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
        for file in dict.fromkeys([*scripts, *named, *traffic.files])
        if file and file.is_file()
    ]


def _rank(spaces: Sequence[SearchSpace], runner: TaskRunner) -> tuple[list[Trial], list[Dropped]]:
    enumeration = Enumeration(spaces, runner)
    ranking = Ranking(enumeration.candidates, runner)
    return ranking.runs, ranking.dropped + enumeration.dropped


def _other_loads(runs: Sequence[Trial], runner: TaskRunner) -> list[Trial]:
    passing = [run for run in runs if run.verdict.meets and not run.candidate.is_autoscaled]
    leaders = [passing[place] for place in diverse([run.candidate for run in passing], _SWEPT)]
    return runner.run("other loads", tasks.sample, list(product(leaders, _LOADS)))
