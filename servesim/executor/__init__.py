"""Runs independent tasks on local cores or on a cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

Executor = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[tuple[int, Any]]]
"""Given a function and tasks, yields each task's index and result, as they finish."""
