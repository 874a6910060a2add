"""simpy's clock, with a fixed order for events at the same picosecond.

Such events run by phase and then by a number of their own, never by when they were scheduled.
That is what makes skipping steps give the results of taking them one by one.
"""

from collections.abc import Callable

from simpy import Environment, Event, Timeout
from simpy.core import SimTime
from simpy.events import NORMAL, EventPriority

from servesim.engine.cost import PS_PER_S
from servesim.errors import InputError

LAST_PS = 100 * 86400 * PS_PER_S  # records hold 64-bit times, which end after 106 days
NEVER_PS = 1 << 100
STEP_END, TIME_OUT, SCALE, SEND, WAKE, PAUSE = (phase << 40 for phase in range(6))

Alarm = Event
_schedule = Environment.schedule


def too_long() -> InputError:
    return InputError("The run lasts over 100 days. Use fewer requests, or send them faster.")


class Clock(Environment):
    def __init__(self) -> None:
        super().__init__()
        self.independent_until_ps = 0
        """Until then no replica can affect another, so each may run ahead of the clock."""
        self.last_ps = LAST_PS
        """A run that lasts longer fails. A driver that keeps no records may raise it."""
        self._order = 0

    def call_at(
        self, at_ps: int, order: int, callback: Callable[[Alarm], None], spent: Alarm | None = None
    ) -> Alarm:
        """`spent` is an alarm that has gone off. It is quicker to set than a new one."""
        if spent is not None:
            spent.callbacks = [callback]
            _schedule(self, spent, order, at_ps - self.now)  # type: ignore[arg-type]
            return spent
        self._order = order
        timeout = Timeout(self, at_ps - self.now)
        timeout.callbacks.append(callback)
        return timeout

    def schedule(self, event: Event, priority: EventPriority = NORMAL, delay: SimTime = 0) -> None:
        _schedule(self, event, self._order, delay)  # type: ignore[arg-type]
