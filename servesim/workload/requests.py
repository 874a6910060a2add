"""The requests of one run, as columns."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from servesim.errors import InputError

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Prefixes:
    """Which prompts begin alike. Request i has `ids[offsets[i]:offsets[i + 1]]`.

    Each id stands for `tokens_per_id` tokens and everything before them, so equal ids mean equal
    prefixes. The ids cover a leading part of the request's prompt followed by its output; only
    whole blocks have one. The rest of the request is shared with no other.
    """

    ids: Ints
    offsets: Ints
    tokens_per_id: int


@dataclass(frozen=True, eq=False)
class Turns:
    """Chats. Request i is sent `think_s[i]` after request `previous[i]` ends; -1 opens a chat.

    `previous[i]` is less than i, and no two requests follow the same one.
    """

    previous: Ints
    think_s: Floats


class Images(NamedTuple):
    """Request i ends its prompt with `count_[i]` new images of `width[i]` × `height[i]` pixels.

    A model makes `views[i]` pictures of them, and the last `tokens[i]` of the request's input
    tokens. Both are 0 until the model is known.
    """

    count_: Ints
    width: Ints
    height: Ints
    views: Ints
    tokens: Ints

    def take(self, rows: Ints) -> "Images | None":
        """Those of these requests, if they have any."""
        return Images(*(column[rows] for column in self)) if self.count_[rows].any() else None


@dataclass(frozen=True, eq=False)
class Workload:
    """Requests in the order in which they are sent.

    With `concurrency`, a request (or a whole chat) also waits for one of that many clients to be
    free, and its clock starts only then. `arrival_s` never falls; it means
    nothing for a request that follows another in a chat.
    """

    arrival_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    concurrency: int | None = None
    prefixes: Prefixes | None = None
    turns: Turns | None = None
    warm_requests: int = 0
    """So many of the first requests are also sent beforehand, to fill the prefix caches."""
    steady_state: bool = False
    """Whether throughput leaves out the time in which clients start and stop."""
    images: Images | None = None

    def __len__(self) -> int:
        return len(self.arrival_s)

    def from_zero(self) -> "Workload":
        """With the first arrival at time 0, from which a run's duration and rates are counted."""
        if not (np.diff(self.arrival_s[self.openers]) >= 0).all():
            raise InputError("A Workload's arrival_s must never fall. Sort its requests by time.")
        first_s = self.arrival_s[0]
        return replace(self, arrival_s=self.arrival_s - first_s) if first_s else self

    @property
    def openers(self) -> Ints:
        """The requests that have an arrival time, and do not follow an earlier turn."""
        return np.flatnonzero(self.turns.previous < 0) if self.turns else np.arange(len(self))

    @property
    def span_s(self) -> float:
        """From the first arrival to the last. It is 0 when all requests are ready at once."""
        return float(self.arrival_s[self.openers[-1] if self.turns else -1] - self.arrival_s[0])

    @property
    def request_rate(self) -> float | None:
        """Requests per second: one over the mean gap, times the mean turns in a chat."""
        chats = len(self.openers) if self.turns else len(self)
        return (chats - 1) / self.span_s * len(self) / chats if self.span_s else None
