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
from pathlib import Path
from threading import Thread
from typing import Any, TypeVar

from servesim.errors import InputError
from servesim.executor import Executor
from servesim.files.signals import restore_signals
from servesim.units import Progress

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    files: Iterable[Path] = (),
    progress: Progress | None = None,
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
            from servesim.executor.cluster import on_cluster
        except ModuleNotFoundError:
            raise InputError("--scheduler needs Dask: pip install 'servesim[cluster]'.") from None
        return on_cluster(scheduler, files)
    workers = workers or _usable_cores()
    return nullcontext(_in_process) if workers == 1 else _on_local_cores(workers)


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
