"""The requests of one run, as columns."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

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
class Dependencies:
    """Request i waits for `parents[offsets[i]:offsets[i + 1]]`, which all come before it.

    It is sent `think_s[i]` after the last of them ends, whether that completed or not. A request
    without parents is sent at its arrival time.
    """

    parents: Ints
    offsets: Ints
    think_s: Floats

    @classmethod
    def of(cls, children: Ints, parents: Ints, think_s: Floats) -> "Dependencies | None":
        """From pairs of a request and one that it waits for. None if there are no pairs."""
        if not len(children):
            return None
        count = len(think_s)
        children, parents = np.divmod(np.unique(children * count + parents), count)
        offsets = np.searchsorted(children, np.arange(count + 1))
        return cls(parents, offsets, think_s * (np.diff(offsets) > 0))

    @classmethod
    def chains(cls, previous: Ints, think_s: Floats) -> "Dependencies | None":
        """As in chats: request i waits for `previous[i]` alone, or for none if that is -1."""
        children = np.flatnonzero(previous >= 0)
        return cls.of(children, previous[children], think_s)

    @property
    def counts(self) -> Ints:
        """How many parents each request has."""
        return np.diff(self.offsets)

    @property
    def children(self) -> Ints:
        """The request that waits for each entry of `parents`."""
        return np.repeat(np.arange(len(self.think_s)), self.counts)

    def earliest_s(self, ready_s: Floats, pauses_s: Floats) -> Floats:
        """When each request could be sent, with these pauses, if replies took no time."""
        times, pauses = ready_s.tolist(), pauses_s.tolist()
        for child, parent in zip(self.children.tolist(), self.parents.tolist(), strict=True):
            times[child] = max(times[child], times[parent] + pauses[child])
        return np.array(times)


@dataclass(frozen=True, eq=False)
class Labels:
    """Request i has the label `names[codes[i]]`."""

    codes: Ints
    names: tuple[str, ...] = ()


@dataclass(frozen=True)
class RequestClass:
    """A class of traffic. A limit that is None leaves the run's own in force."""

    name: str
    ttft_ms: float | None = None
    tpot_ms: float | None = None
    concurrency: int | None = None
    """Its own clients, which its sessions wait for in place of the workload's."""


@dataclass(frozen=True, eq=False)
class Classes:
    """Request i belongs to `members[codes[i]]`. In a load that was cut, one may have no request."""

    codes: Ints
    members: tuple[RequestClass, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(member.name for member in self.members)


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

    With `concurrency`, a session (or a lone request) also waits for one of that many clients to be
    free, and its clock starts only then. `arrival_s` never falls; it means nothing for a request
    that waits for others.
    """

    arrival_s: Floats
    input_tokens: Ints
    output_tokens: Ints
    concurrency: int | None = None
    prefixes: Prefixes | None = None
    dependencies: Dependencies | None = None
    warm_requests: int = 0
    """So many of the first requests are also sent beforehand, to fill the prefix caches."""
    steady_state: bool = False
    """Whether throughput leaves out the time in which clients start and stop."""
    images: Images | None = None
    sessions: Labels | None = None
    """Counted from 0 in order of first request, and without names unless a file gave them.

    A request is in the session of those that it waits for. Left out, they follow from that.
    """
    classes: Classes | None = None
    priorities: Ints | None = None
    """Lower is more urgent. Left out, all are 0."""
    adapters: Labels | None = None
    """LoRA adapters, where the code -1 is the base model. No prefix is shared between two."""
    timeout_s: Floats | None = None
    """How long after sending each request its client gives up. It may be infinite."""
    warm_tokens: Ints | None = None
    """The leading tokens of each prompt that are sent beforehand, for a session under way."""
    ramp_s: float = 0.0
    """The time over which the clients start, evenly."""

    def __post_init__(self) -> None:
        if (waits := self.dependencies) and not self.sessions:
            codes = connected(len(self), waits.children, waits.parents)
            object.__setattr__(self, "sessions", Labels(codes))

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
        """The requests that have an arrival time, and wait for no other."""
        waits = self.dependencies
        return np.flatnonzero(waits.counts == 0) if waits else np.arange(len(self))

    @property
    def session_starts(self) -> Ints:
        """The first request of each session. Without sessions, each request is its own."""
        if not self.sessions:
            return np.arange(len(self))
        return np.flatnonzero(np.diff(np.maximum.accumulate(self.sessions.codes), prepend=-1))

    @property
    def has_clients(self) -> bool:
        """Whether any session waits for a client, the workload's or its class's."""
        members = self.classes.members if self.classes else ()
        return bool(self.concurrency) or any(member.concurrency for member in members)

    def client_groups(self) -> tuple[list[int], Ints]:
        """The clients in each group, or 0 for no limit, and the group that each session waits for.

        Group 0 is the workload's, and each class has another. A session's first request decides.
        """
        starts, limits = self.session_starts, [self.concurrency or 0]
        if not self.classes:
            return limits, np.zeros(len(starts), np.int64)
        limits += [member.concurrency or 0 for member in self.classes.members]
        groups = self.classes.codes[starts] + 1
        return limits, groups * (np.array(limits)[groups] > 0)

    @property
    def first_burst(self) -> int:
        """How many requests are sent at time 0."""
        openers = self.openers
        ready = openers[self.arrival_s[openers] == 0]
        if not self.has_clients:
            return len(ready)
        limits, groups = self.client_groups()
        has_client = np.ones(len(groups), bool)
        for group in np.flatnonzero(limits):
            at_once = 1 if self.ramp_s else limits[group]
            has_client[np.flatnonzero(groups == group)[at_once:]] = False
        return int(has_client[self.sessions.codes[ready] if self.sessions else ready].sum())

    @property
    def span_s(self) -> float:
        """From the first arrival to the last. It is 0 when all requests are ready at once."""
        last = self.openers[-1] if self.dependencies else -1
        return float(self.arrival_s[last] - self.arrival_s[0])

    @property
    def request_rate(self) -> float | None:
        """Requests per second: one over the mean gap, times the mean requests to an opener."""
        openers = len(self.openers) if self.dependencies else len(self)
        return (openers - 1) / self.span_s * len(self) / openers if self.span_s else None


def connected(count: int, first: Ints, second: Ints) -> Ints:
    """For each of `count` rows, the group that these pairs put it in, counted from 0."""
    # scipy has this, but takes longer to load than most runs take.
    leader = np.arange(count)
    while (leader[first] != leader[second]).any():
        ends = leader[first], leader[second]
        np.minimum.at(leader, np.maximum(*ends), np.minimum(*ends))
        while (leader[leader] != leader).any():
            leader = leader[leader]
    codes: Ints = np.cumsum(leader == np.arange(count)) - 1
    return codes[leader]


def previous_in_group(groups: Ints) -> Ints:
    """For each row, the last row before it in the same group, or -1."""
    order = np.argsort(groups, kind="stable")
    previous = np.full(len(groups), -1)
    previous[order[1:]] = np.where(np.diff(groups[order]) == 0, order[:-1], -1)
    return previous


def renumbered(labels: NDArray[Any]) -> tuple[Ints, Ints]:
    """Codes for the labels, counted from 0 in order of first use, and the row of each first use."""
    _, first, places = np.unique(labels, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.argsort(order)[places], first[order]
