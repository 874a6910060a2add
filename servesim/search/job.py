"""Runs a search's tasks, and keeps each result on disk so that an interrupted search resumes."""

import hashlib
import pickle
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from servesim.errors import InputError
from servesim.executor import Executor
from servesim.executor.files import relocated
from servesim.files.bundled import GPU_SPECS, KERNEL_TABLES, MODEL_SPECS
from servesim.files.cache import cache_root
from servesim.files.output import replacing
from servesim.options.search import Search
from servesim.options.traffic import Traffic
from servesim.search.trials import Trials
from servesim.units import Progress

Result = TypeVar("Result")

STAGES = (
    "bounds",
    "prefill pools",
    "screening runs",
    "tuning",
    "full runs",
    "autoscaling",
    "other loads",
)


@dataclass(frozen=True)
class Job:
    """What all tasks share."""

    search: Search = field(compare=False)
    traffic: Traffic = field(compare=False)
    fingerprint: str

    @classmethod
    def of(cls, search: Search, traffic: Traffic, files: Iterable[Path]) -> "Job":
        """The fingerprint follows the options, the user's files and servesim's code and data."""
        folders = Path(__file__).parents[1], MODEL_SPECS, GPU_SPECS, KERNEL_TABLES
        own = (file for folder in folders for file in sorted(folder.rglob("*.*")))
        digest = hashlib.sha256(repr((search.given(), traffic.given())).encode())
        for file in (*files, *(f for f in own if f.suffix in (".py", ".yaml", ".parquet"))):
            with suppress(FileNotFoundError):
                status = file.stat()
                digest.update(repr((file.absolute(), status.st_size, status.st_mtime_ns)).encode())
        return cls(search, traffic, digest.hexdigest()[:32])

    @property
    def trials(self) -> Trials:
        return _trials(self, relocated(self.traffic))


@lru_cache(maxsize=2)
def _trials(job: Job, traffic: Traffic) -> Trials:
    """A worker reads a trace once, not for each task."""
    return Trials(job.search, traffic)


class TaskRunner:
    """Results on disk only save time: a cache that cannot be read or written is no error."""

    def __init__(self, job: Job, execute: Executor, progress: Progress | None) -> None:
        self.job, self._execute, self._progress = job, execute, progress
        self._folder = cache_root() / "searches" / job.fingerprint
        self._reported = 0

    def run(
        self, stage: str, task: Callable[..., Result], calls: Sequence[tuple[Any, ...]]
    ) -> list[Result]:
        """`task(trials, *call)` for each call."""
        keys = (repr((task.__qualname__, call)) for call in calls)
        paths = [self._folder / hashlib.sha256(key.encode()).hexdigest()[:32] for key in keys]
        results = [_read(path) for path in paths]
        todo = [index for index, result in enumerate(results) if result is None]
        finished = self._execute(_work, [(self.job, task, calls[index]) for index in todo])
        for done, (place, result) in enumerate(finished, 1):
            results[todo[place]] = result
            _write(paths[todo[place]], result)
            if self._progress:
                reached = 100 * STAGES.index(stage) + 100 * done // len(todo)
                self._reported = max(self._reported, reached)
                self._progress(self._reported, 100 * len(STAGES))
        return results

    def discard(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _work(work: tuple[Job, Callable[..., Any], tuple[Any, ...]]) -> Any:
    job, task, arguments = work
    return task(job.trials, *arguments)


def _read(path: Path) -> Any:
    with suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads(path.read_bytes())


def _write(path: Path, result: Any) -> None:
    with suppress(InputError, OSError), replacing(path, make_folder=True) as draft:
        draft.write_bytes(pickle.dumps(result))
