"""Runs independent tasks: in this process, on all local cores, or on a Dask cluster.

A cluster's workers may not see the user's files. Name those in `files`, and have the task pass
its options through `relocated`, which points them at the worker's copies.
"""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from servesim.errors import InputError
from servesim.files.bundled import GPU_SPECS, MODEL_SPECS
from servesim.files.signals import restore_signals
from servesim.options.base import Options

Task = TypeVar("Task")
Result = TypeVar("Result")
Name = TypeVar("Name", str, Path)
Group = TypeVar("Group", bound=Options)

Executor = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[tuple[int, Any]]]
"""Given a function and tasks, yields each task's index and result, as they finish."""

COPY_OF: ContextVar[Callable[[str | Path], Path | None] | None] = ContextVar("copy", default=None)
"""Within a task on a cluster: finds the worker's copy of a path on the user's machine."""

_PATH_FIELDS = ("model", "gpu", "prefill_gpu", "tables", "profile", "trace")


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    files: Iterable[Path] = (),
    progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """`function` of each task, in the tasks' order."""
    results: dict[int, Result] = {}
    with open_executor(workers, scheduler, files) as execute:
        for index, result in execute(function, tasks):
            results[index] = result
            if progress:
                progress(len(results), len(tasks))
    return [results[index] for index in range(len(tasks))]


def open_executor(
    workers: int | None = None, scheduler: str | None = None, files: Iterable[Path] = ()
) -> AbstractContextManager[Executor]:
    """Workers that keep their caches over several rounds of tasks, and stop with the block."""
    if scheduler is not None:
        if workers is not None:
            raise InputError("--workers does not apply with --scheduler: the cluster has its own.")
        try:
            from servesim.analysis.cluster import on_cluster
        except ModuleNotFoundError:
            raise InputError("--scheduler needs Dask: pip install 'servesim[cluster]'.") from None
        return on_cluster(scheduler, files)
    workers = workers or _usable_cores()
    return nullcontext(_in_process) if workers == 1 else _on_local_cores(workers)


def relocated(options: Group) -> Group:
    """`options`, with each shipped file or folder replaced by this worker's copy of it."""
    if COPY_OF.get() is None:
        return options
    paths = {name: value for name, value in options.given().items() if name in _PATH_FIELDS}
    for name, value in paths.items():
        paths[name] = tuple(map(located, value)) if isinstance(value, tuple) else located(value)
    return replace(options, **paths)


def located(name: Name) -> Name:
    """This worker's copy of a shipped file or folder. Any other name stays as it is."""
    copy_of = COPY_OF.get()
    if copy_of is None or (isinstance(name, str) and name.lower() in _bundled_names()):
        return name
    return type(name)(copy_of(name) or name)


@cache
def _bundled_names() -> set[str]:
    """They beat a file of the same name."""
    return {spec.stem for folder in (MODEL_SPECS, GPU_SPECS) for spec in folder.glob("*.yaml")}


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _in_process(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
    return enumerate(map(function, tasks))


@contextmanager
def _on_local_cores(workers: int) -> Iterator[Executor]:
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, initializer=_follow_parent)

    def execute(function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        indices = {pool.submit(function, task): index for index, task in enumerate(tasks)}
        return ((indices[future], future.result()) for future in as_completed(indices))

    try:
        yield execute
    except BrokenProcessPool:
        raise InputError(
            "A worker process died, most likely for want of memory. Lower --workers."
        ) from None
    finally:
        # Shutting down alone would wait for the tasks that are running.
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        pool.shutdown()


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    restore_signals()  # A forked worker would take the parent's SystemExit for its task's error.

    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    Thread(target=watch, daemon=True).start()
