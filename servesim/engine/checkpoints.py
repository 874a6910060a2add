"""The prefix cache of a model with windowed or recurrent layers.

To resume at a position, such a model needs a *checkpoint* there as well as the KV of its full
layers: the window before that position, and the recurrent state at it. Checkpoints take blocks
and are evicted like any others. They are kept at the end of a prompt, at the end of a reply, and
where a prompt forks from a cached one.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass, field

from servesim.engine.cache import Key, Lru, PrefixCache, Tier
from servesim.engine.request import RequestState
from servesim.engine.settings import Settings

_KEY_STRIDE = 1 << 64  # Prefix ids are 64-bit, so each kind of layer gets keys of its own.


@dataclass(slots=True)
class _Window:
    tokens: int
    most_blocks: int
    groups: int
    offset: int
    references: dict[int, int] = field(default_factory=dict)


class CheckpointCache(PrefixCache):
    """Running requests share the part of a prefix that stays in their windows to their ends."""

    def __init__(self, settings: Settings, tokens_per_id: int, shared: Tier) -> None:
        super().__init__(settings, tokens_per_id, shared)
        self._states_at_forks = settings.states_at_forks
        self._state_offset = _KEY_STRIDE * (1 + len(settings.windows))
        self._state_pool, self._holders = settings.state_pool, 0
        self._states = Lru(divisible=False) if settings.state_pool else self.idle
        self._windows = [
            _Window(window.tokens, most, groups, _KEY_STRIDE * (1 + kind))
            for kind, (window, (most, groups)) in enumerate(
                zip(settings.windows, self.rule.windows, strict=True)
            )
        ]

    def blocks_in_use(self, request: RequestState, hit_tokens: int) -> int:
        ids, depth = request.prefix_ids, hit_tokens // self.tokens_per_id
        return super().blocks_in_use(request, hit_tokens) + sum(
            self._size(window, at)
            for window in self._windows
            for at in range(self._first_lasting(window, request), min(depth, len(ids)))
            if ids[at] in window.references
        )

    def acquire(self, request: RequestState) -> int:
        request.fork_ids = super()._matched_ids(request, offloaded=True)
        self._holders += 1
        shared = super().acquire(request) + self._pin_windows(request, request.computed)
        if depth := self._matched_ids(request, offloaded=True):
            self._keep(request, depth, with_state=True)
        return shared

    def publish(self, request: RequestState, tokens: int) -> int:
        start = request.window_ids
        shared = super().publish(request, tokens) + self._pin_windows(request, tokens)
        if start < request.fork_ids <= request.window_ids:
            self._keep(request, request.fork_ids, self._states_at_forks)
        if tokens == request.tokens:
            self._keep_end(request, tokens - 1)
        elif not self._states_at_forks:
            self._keep_end(request, tokens)
        return shared

    def release(self, request: RequestState, tokens: int, returns: bool) -> int:
        shared = self._pin_windows(request, tokens) + super().release(request, tokens, returns)
        for window in self._windows:
            references = window.references
            for at in reversed(range(self._first_lasting(window, request), request.window_ids)):
                id_ = request.prefix_ids[at]
                if others := references.pop(id_) - 1:
                    references[id_] = others
                    shared -= self._size(window, at)
                else:
                    self._store(id_ + window.offset, self._size(window, at))
        self._holders = max(0, self._holders - 1)
        self._keep_end(request, tokens)
        request.window_ids = 0
        return shared

    def _matched_ids(self, request: RequestState, offloaded: bool) -> int:
        depth = super()._matched_ids(request, offloaded)
        return self._last_checkpoint(request, depth, self.cpu.sizes if offloaded else (), True)

    def _stored_ids(self, request: RequestState, tier: Tier) -> int:
        return self._last_checkpoint(request, super()._stored_ids(request, tier), tier.sizes, False)

    def _last_checkpoint(
        self, request: RequestState, depth: int, tier: Container[Key], or_gpu: bool
    ) -> int:
        """The deepest one within the first `depth` ids, for which the full layers have KV."""
        ids = request.prefix_ids
        if self.rule.has_state:  # A state cannot be wound back to leave a token to run.
            depth = min(depth, (request.tokens - 1) // self.tokens_per_id)
        while depth and (missing := self._last_missing(ids, depth, tier, or_gpu)) is not None:
            depth = missing
        return depth

    def _last_missing(
        self, ids: Sequence[int], depth: int, tier: Container[Key], or_gpu: bool
    ) -> int | None:
        """The place of an id whose window or state the checkpoint at `depth` lacks."""
        state = ids[depth - 1] + self._state_offset
        if self.rule.has_state and not (state in tier or (or_gpu and state in self._states.sizes)):
            return depth - 1
        for window in self._windows:
            for at in reversed(self._within(window, depth)):
                key = ids[at] + window.offset
                on_gpu = or_gpu and (ids[at] in window.references or key in self.idle.sizes)
                if not (on_gpu or key in tier):
                    return at
        return None

    def _own_blocks(self, request: RequestState) -> int:
        """Part of a window or a state is of no use."""
        own = self.left_behind.get(request.index)
        if own is None or self.idle.sizes.get(own.key) == self.rule.in_all_groups(own.blocks):
            return own.start + own.blocks if own else 0
        slid = any(own.start + own.blocks > window.most_blocks for window in self._windows)
        return 0 if slid or self.rule.has_state else super()._own_blocks(request)

    def _pin_windows(self, request: RequestState, tokens: int) -> int:
        """Hold the windows' ids among the first `tokens`, and return the blocks newly shared."""
        ids, shared = request.prefix_ids, 0
        end = max(request.window_ids, min(tokens // self.tokens_per_id, len(ids)))
        for window in self._windows:
            references = window.references
            for at in range(max(request.window_ids, self._first_lasting(window, request)), end):
                if others := references.get(ids[at], 0):
                    shared += self._size(window, at)
                else:
                    self.idle.take(ids[at] + window.offset)
                references[ids[at]] = others + 1
        request.window_ids = end
        return shared

    def _keep_end(self, request: RequestState, tokens: int) -> None:
        """A state from beyond the last id is of no use to other requests."""
        depth, known = tokens // self.tokens_per_id, len(request.prefix_ids)
        self._keep(request, min(depth, known), with_state=depth <= known)

    def _keep(self, request: RequestState, depth: int, with_state: bool) -> None:
        ids = request.prefix_ids
        for window in self._windows:
            for at in reversed(self._within(window, depth)):
                if ids[at] not in window.references:
                    self._store(ids[at] + window.offset, self._size(window, at))
        if depth and with_state and self.rule.has_state:
            key = ids[depth - 1] + self._state_offset
            if pool := self._state_pool:
                self._states.put(key, 1)
                self._states.trim(pool.states - self._holders * pool.held_per_request)
                for tier in self.tiers:
                    tier.put(key, pool.state_blocks)
            else:
                self._store(key, self.rule.state_blocks)

    def _within(self, window: _Window, depth: int) -> range:
        """The places of the ids in the window that ends at `depth`."""
        return range(max(0, depth + -window.tokens // self.tokens_per_id), depth)

    def _first_lasting(self, window: _Window, request: RequestState) -> int:
        """The place of the first id that never leaves the request's window."""
        return max(0, -((window.tokens - request.final_tokens) // self.tokens_per_id))

    def _size(self, window: _Window, at: int) -> int:
        return window.groups * min(self._blocks(at + 1) - self._blocks(at), window.most_blocks)
