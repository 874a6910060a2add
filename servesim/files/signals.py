"""Stopping on a signal in a way that leaves no draft, lock or worker process behind."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Within the block, SIGTERM and SIGHUP raise SystemExit, so that `finally` clauses run.

    A signal that the program handles itself, or ignores as under nohup, is left alone.
    """
    in_main_thread = threading.current_thread() is threading.main_thread()
    taken = [s for s in _STOP_SIGNALS if in_main_thread and signal.getsignal(s) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _exit)
    try:
        yield
    finally:
        if taken:
            restore_signals()


def restore_signals() -> None:
    """Undo `exit_on_signals`."""
    for number in _STOP_SIGNALS:
        if signal.getsignal(number) is _exit:
            signal.signal(number, signal.SIG_DFL)


def _exit(number: int, _frame: object) -> None:
    # `timeout` and a closing terminal signal twice. The second must not cut the clean-up short.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)
