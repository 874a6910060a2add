"""simpy events in a fixed order.

Events at one picosecond run by phase and then by a number of their own, never by when they were
scheduled. That is what makes skipping steps give the results of taking them one by one.
"""

from collections.abc import Callable

from simpy import Environment, Event
from simpy.events import EventPriority

from servesim.engine.cost import PS_PER_S
from servesim.errors import InputError

LAST_PS = 100 * 86400 * PS_PER_S  # records hold 64-bit times, which end after 106 days
NEVER_PS = 1 << 100
STEP_END, SEND, WAKE = (phase << 40 for phase in range(3))


def too_long() -> InputError:
    return InputError("The run lasts over 100 days. Use fewer requests, or send them faster.")


class Alarm(Event):
    """A timeout at an absolute time, with a priority and one callback."""

    def __init__(
        self, env: Environment, at_ps: int, order: int, callback: Callable[[Event], None]
    ) -> None:
        self.env = env
        self.callbacks = [callback]
        self._ok = True
        self._value = None
        env.schedule(self, EventPriority(order), at_ps - env.now)
