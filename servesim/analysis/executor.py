"""Runs independent tasks on all local cores."""

from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")


def run_tasks(
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    *,
    workers: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> list[Result]:
    """`function` of each task, in the tasks' order."""
    results = []
    with ProcessPoolExecutor(workers) as pool:
        for result in pool.map(function, tasks):
            results.append(result)
            if progress:
                progress(len(results), len(tasks))
    return results
