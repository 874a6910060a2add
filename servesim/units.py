"""Units, and the callback that long jobs report to."""

from collections.abc import Callable

MIB = 2**20
GIB = 2**30
DAY_S = 86_400

Progress = Callable[[int, int], None]
"""Called now and then with (done, total)."""
