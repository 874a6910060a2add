"""A rank's waiting requests, where a plain deque will not do: with priorities, LoRA or fetches."""

from bisect import bisect_left, insort
from collections import OrderedDict
from collections.abc import Iterator
from heapq import merge
from typing import Final

from servesim.engine.adapters import AdapterSlots
from servesim.engine.views import Request

_FIXED: Final = -(1 << 64)  # more urgent than any priority


class _Levels:
    """Requests by level, lowest first, and within a level by place."""

    def __init__(self) -> None:
        self.order: list[int] = []
        self.places: dict[int, OrderedDict[Request, int]] = {}

    def add(self, request: Request, level: int, place: int) -> None:
        if level not in self.places:
            self.places[level] = OrderedDict({request: place})
            insort(self.order, level)
            return
        places = self.places[level]
        if place < next(iter(places.values())):
            places[request] = place
            places.move_to_end(request, last=False)
            return
        later = []
        while next(reversed(places.values())) > place:
            later.append(places.popitem())
        places[request] = place
        if later:
            places.update(reversed(later))

    def remove(self, request: Request, level: int) -> None:
        del self.places[level][request]
        if not self.places[level]:
            del self.places[level]
            del self.order[bisect_left(self.order, level)]

    def first(self, level_at: int = 0) -> Request:
        return next(iter(self.places[self.order[level_at]]))

    def last(self) -> Request:
        return next(reversed(self.places[self.order[-1]]))

    def __iter__(self) -> Iterator[Request]:
        for level in self.order:
            yield from self.places[level]


class Queue:
    """It acts as a deque, in which a request joins the back or the front of its own priority.

    Requests whose adapter cannot have a slot count in its length, but are otherwise passed over.
    """

    def __init__(self, by_priority: bool, slots: AdapterSlots | None = None) -> None:
        self._by_priority, self._slots = by_priority, slots
        self._keys: dict[Request, tuple[int, int]] = {}
        """(level, place)"""
        self._aside: dict[Request, tuple[int, int]] = {}
        self._all = _Levels()
        self._of_adapter: dict[int, _Levels] = {}
        self._joined = 0

    def append(self, request: Request) -> None:
        self._joined += 1
        self._add(request, request.priority if self._by_priority else 0, self._joined)

    def appendleft(self, request: Request) -> None:
        self._joined += 1
        self._add(request, request.priority if self._by_priority else 0, -self._joined)

    def remove(self, request: Request) -> None:
        if request in self._aside:
            del self._aside[request]
            return
        level = self._keys.pop(request)[0]
        self._all.remove(request, level)
        if self._slots:
            own = self._of_adapter[request.adapter]
            own.remove(request, level)
            if not own.order:
                del self._of_adapter[request.adapter]

    def last(self) -> Request:
        """The newest of the least urgent."""
        return self._all.last()

    def set_aside(self, request: Request) -> None:
        """Take out a request, which `put_back` returns to the same place."""
        key = self._keys[request]
        self.remove(request)
        self._aside[request] = key

    def put_back(self, request: Request) -> None:
        level, place = self._aside.pop(request)
        self._add(request, level, place)

    def fix_order(self, count: int) -> None:
        """Let no request that comes later pass the first `count`."""
        fixed = len(self._all.places.get(_FIXED, ()))
        while fixed < min(count, len(self._keys)):
            request = self._all.first(level_at=1 if fixed else 0)
            self.remove(request)
            self._joined += 1
            self._add(request, _FIXED, self._joined)
            fixed += 1

    def _add(self, request: Request, level: int, place: int) -> None:
        self._keys[request] = level, place
        self._all.add(request, level, place)
        if self._slots:
            if request.adapter not in self._of_adapter:
                self._of_adapter[request.adapter] = _Levels()
            self._of_adapter[request.adapter].add(request, level, place)

    def __len__(self) -> int:
        return len(self._keys)

    def __bool__(self) -> bool:
        if self._keys and (slots := self._slots) and len(slots.users) == slots.settings.slots:
            return bool(self._with_slots(slots, set(slots.users)))
        return bool(self._keys)

    def __contains__(self, request: object) -> bool:
        return request in self._keys

    def __getitem__(self, at: int) -> Request:
        if at:
            return list(iter(self))[at]
        if (slots := self._slots) and len(slots.users) == slots.settings.slots:
            heads = [own.first() for own in self._with_slots(slots, set(slots.users))]
            return min(heads, key=self._keys.__getitem__)
        return self._all.first()

    def __iter__(self) -> Iterator[Request]:
        """Those whose adapters would have slots if all were admitted in turn."""
        return self._admissible(self._slots) if self._slots else iter(self._all)

    def _admissible(self, slots: AdapterSlots) -> Iterator[Request]:
        adapters, passed = set(slots.users), (_FIXED - 1, 0)
        for request in self._all:
            if len(adapters) == slots.settings.slots:
                break
            yield request
            passed = self._keys[request]
            if slots.needs_slot(request.adapter):
                adapters.add(request.adapter)
        for request in merge(*self._with_slots(slots, adapters), key=self._keys.__getitem__):
            if self._keys[request] > passed:
                yield request

    def _with_slots(self, slots: AdapterSlots, adapters: set[int]) -> list[_Levels]:
        """The waiting requests of those adapters, and those that need no slot."""
        allowed = adapters if slots.needs_slot(-1) else {*adapters, -1}
        return [self._of_adapter[adapter] for adapter in allowed if adapter in self._of_adapter]
