"""Sizes, and the callback that long jobs report to."""

from collections.abc import Callable

MIB = 2**20
GIB = 2**30

Progress = Callable[[int, int], None]
"""Called now and then with (done, total)."""
