"""A rank's prefix cache. Its unit is the workload's prefix id, however many blocks that covers.

Every request is charged for all its blocks. The cache reports how many of those are *shared*,
that is, charged more than once. Blocks that no request holds count as free, and stay matchable
until the free space is needed.
"""

from bisect import bisect_left
from collections import OrderedDict
from collections.abc import Container, Sequence
from typing import NamedTuple

from servesim.engine.blocks import BlockRule
from servesim.engine.request import RequestState, Stored
from servesim.engine.settings import Offload, Settings
from servesim.engine.views import Request

# A prefix id, or (request index, blocks before) for the blocks that only one request can match.
Key = int | tuple[int, int]


class OwnBlocks(NamedTuple):
    """What a preempted request left beyond its prefix ids, in blocks of one group."""

    key: Key
    start: int
    blocks: int


class Lru:
    """Blocks by key, least recently used first."""

    def __init__(self, divisible: bool) -> None:
        """Unless `divisible`, an id is evicted whole."""
        self.divisible = divisible
        self.sizes: OrderedDict[Key, int] = OrderedDict()
        self.blocks = 0

    def put(self, key: Key, blocks: int) -> None:
        self.blocks += blocks - self.sizes.pop(key, 0)
        self.sizes[key] = blocks

    def take(self, key: Key) -> int:
        blocks = self.sizes.pop(key, 0)
        self.blocks -= blocks
        return blocks

    def trim(self, room: int) -> None:
        """Evict until `room` blocks suffice. The last key to go keeps what still fits."""
        while self.blocks > room and self.blocks:
            key, blocks = self.sizes.popitem(last=False)
            self.blocks -= blocks
            if self.blocks < room and (self.divisible or isinstance(key, tuple)):
                self.put(key, room - self.blocks)
                self.sizes.move_to_end(key, last=False)


class Tier(Lru):
    """The ids in CPU memory, on disk or in a shared store. Each gets all that are released."""

    def __init__(self, settings: Offload | None) -> None:
        super().__init__(divisible=False)
        self.room = settings.blocks if settings else 0


class PrefixCache:
    """Ids are released last first, so an id is never cached without those before it."""

    def __init__(self, settings: Settings, tokens_per_id: int, shared: Tier) -> None:
        self.rule = BlockRule(settings)
        self.block_size = settings.block_size
        self.tokens_per_id = tokens_per_id
        self.references: dict[Key, int] = {}
        self.idle = Lru(divisible=self.rule.is_plain)
        self.cpu, self.disk, self.shared = Tier(settings.offload), Tier(settings.disk), shared
        self.tiers = [tier for tier in (self.cpu, self.disk, shared) if tier.room]
        self.left_behind: dict[int, OwnBlocks] = {}

    def match(self, request: RequestState) -> tuple[int, int]:
        """The request's leading tokens that are on the GPU, and there or in CPU memory."""
        depth = self._matched_ids(request, False) if request.prefix_ids else 0
        blocks = self._blocks(depth)
        if (
            depth
            and self.idle.divisible
            and (left := self.idle.sizes.get(request.prefix_ids[depth - 1]))
        ):
            blocks = self._blocks(depth - 1) + left
        if self.left_behind:
            blocks = max(blocks, self._own_blocks(request))
        offloaded = self._blocks(self._offloaded_ids(request)) if self.tiers else 0
        most = (request.tokens - 1) // self.block_size  # one token must run, to sample the next
        on_gpu, anywhere = min(blocks, most), min(max(blocks, offloaded), most)
        return on_gpu * self.block_size, anywhere * self.block_size

    def look_up(self, request: RequestState) -> Stored:
        most = (request.tokens - 1) // self.block_size
        disk, shared = [
            min(self._blocks(self._stored_ids(request, tier)), most) * self.block_size
            for tier in (self.disk, self.shared)
        ]
        return Stored(disk, shared)

    def _offloaded_ids(self, request: RequestState) -> int:
        if self.idle.divisible:  # An id that the GPU has in part may not be on the CPU at all.
            return self._stored_ids(request, self.cpu)
        return self._matched_ids(request, True)

    def _stored_ids(self, request: RequestState, tier: Tier) -> int:
        return _leading(self._known_ids(request), tier.sizes)

    def _matched_ids(self, request: RequestState, offloaded: bool) -> int:
        ids, pinned, idle = self._known_ids(request), self.references, self.idle.sizes
        on_gpu = bisect_left(ids, True, key=lambda id_: id_ not in pinned and id_ not in idle)
        return max(on_gpu, _leading(ids, self.cpu.sizes)) if offloaded else on_gpu

    def _own_blocks(self, request: RequestState) -> int:
        own = self.left_behind.get(request.index)
        if own is None or own.key not in self.idle.sizes:
            return 0
        return own.start + self.idle.sizes[own.key] // self.rule.groups

    def holds(self, request: Request, tokens: int) -> bool:
        """Whether the id that covers the request's first `tokens` is on the GPU or the CPU."""
        depth = (tokens - 1) // self.tokens_per_id
        if not 0 <= depth < len(request.prefix_ids):
            return False
        id_ = request.prefix_ids[depth]
        return id_ in self.references or id_ in self.idle.sizes or id_ in self.cpu.sizes

    def blocks_in_use(self, request: RequestState, hit_tokens: int) -> int:
        """The blocks of its hit that the request would share with running ones."""
        in_use = _leading(request.prefix_ids[: hit_tokens // self.tokens_per_id], self.references)
        return self.rule.full_groups * self._blocks(in_use)

    def acquire(self, request: RequestState) -> int:
        """Hold what an admitted request matches, and return the blocks newly shared."""
        if own := self.left_behind.pop(request.index, None):
            self.idle.take(own.key)
        return self._pin(request, request.computed)

    def publish(self, request: RequestState, tokens: int) -> int:
        """Let others match the request's first `tokens`, and return the blocks newly shared."""
        return self._pin(request, tokens)

    def _pin(self, request: RequestState, tokens: int) -> int:
        start = request.pinned_ids
        ids: Sequence[Key] = request.prefix_ids[start : tokens // self.tokens_per_id]
        if not ids:
            return 0
        references, in_use = self.references, 0
        for id_ in ids:
            holders = references.get(id_, 0)
            references[id_] = holders + 1
            if holders:
                in_use += 1
            else:
                self.idle.take(id_)
        request.pinned_ids += len(ids)
        return self.rule.full_groups * (self._blocks(start + in_use) - self._blocks(start))

    def release(self, request: RequestState, tokens: int, returns: bool) -> int:
        """Leave the request's first `tokens` cached, and return the change in shared blocks.

        Blocks that nobody else can match still take their turn in the eviction order.
        """
        shared = self._pin(request, tokens)
        end = self._blocks(request.pinned_ids)
        own = OwnBlocks((request.index, end), end, tokens // self.block_size - end)
        if own.blocks > 0:
            self.idle.put(own.key, self.rule.in_all_groups(own.blocks))
        if returns:
            self.left_behind[request.index] = own
        references, groups, tiers = self.references, self.rule.full_groups, self.tiers
        # Compiled code would box a plain `int` anew for each look-up.
        ids: Sequence[Key] = request.prefix_ids
        for depth in range(request.pinned_ids - 1, -1, -1):
            id_, start = ids[depth], self._blocks(depth)
            blocks = groups * (end - start)
            if others := references[id_] - 1:
                references[id_] = others
                shared -= blocks
            else:
                del references[id_]
                self.idle.put(id_, blocks)
            if tiers:
                for tier in tiers:
                    tier.put(id_, blocks)
            end = start
        for tier in tiers:
            tier.trim(tier.room)
        request.pinned_ids = 0
        return shared

    def _store(self, key: Key, blocks: int) -> None:
        """Cache blocks that no request holds, in each tier."""
        self.idle.put(key, blocks)
        for tier in self.tiers:
            tier.put(key, blocks)
            tier.trim(tier.room)

    def _known_ids(self, request: RequestState) -> Sequence[int]:
        return request.prefix_ids[: request.tokens // self.tokens_per_id]

    def _blocks(self, ids: int) -> int:
        return ids * self.tokens_per_id // self.block_size


def _leading(ids: Sequence[int], among: Container[Key]) -> int:
    return bisect_left(ids, True, key=lambda id_: id_ not in among)
