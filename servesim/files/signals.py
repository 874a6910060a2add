"""Stopping on a signal in a way that leaves no draft, lock or worker process behind."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_HELD_SIGNALS = [
    each for each in signal.Signals if each in _STOP_SIGNALS or each.name in ("SIGINT", "SIGALRM")
]


@contextmanager
def exit_on_signals() -> Iterator[None]:
    """Within the block, SIGTERM and SIGHUP raise SystemExit, so that `finally` clauses run.

    A signal that the program handles itself, or ignores as under nohup, is left alone.
    """
    taken = [s for s in _STOP_SIGNALS if _may_handle() and signal.getsignal(s) == signal.SIG_DFL]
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


class HeldSignals:
    """Within the block, a signal waits for `deliver`, a second signal, or the end of the block.

    Python runs handlers in the middle of multiplying large integers. If one raises there, as
    Ctrl-C does, code that mypyc compiled aborts the process.
    """

    def __init__(self) -> None:
        self.pending: list[int] = []
        self._handlers: dict[int, Callable[[int, FrameType | None], object]] = {}

    def __enter__(self) -> None:
        held = _HELD_SIGNALS if _may_handle() else []
        self._handlers = {s: handler for s in held if callable(handler := signal.getsignal(s))}
        for number in self._handlers:
            signal.signal(number, self._hold)

    def __exit__(self, *_error: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        self.deliver()

    def deliver(self) -> None:
        numbers, self.pending = self.pending, []
        for number in numbers:
            self._handlers[number](number, None)

    def _hold(self, number: int, _frame: object) -> None:
        self.pending.append(number)
        if len(self.pending) > 1:
            self.deliver()


def _may_handle() -> bool:
    return threading.current_thread() is threading.main_thread()


def _exit(number: int, _frame: object) -> None:
    # `timeout` and a closing terminal signal twice. The second must not cut the clean-up short.
    if not isinstance(sys.exception(), SystemExit):
        sys.exit(128 + number)
