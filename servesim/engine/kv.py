"""A rank's KV blocks: who holds them now, and who is promised them."""

from servesim.engine.blocks import BlockRule
from servesim.engine.cache import PrefixCache
from servesim.engine.checkpoints import CheckpointCache
from servesim.engine.config import Settings
from servesim.engine.decodes import Decodes
from servesim.engine.request import Request


class KvPool:
    """Schedulers may read `free` and `unpromised`, and call `quote`."""

    __slots__ = (
        "_lasting_cache", "block_size", "cache", "free", "load_ps", "releases", "rule",
        "settings", "unpromised",
    )  # fmt: skip

    def __init__(self, settings: Settings, tokens_per_id: int | None) -> None:
        self.settings = settings
        self.block_size = settings.block_size
        self.rule = BlockRule(settings)
        self.free = settings.num_blocks
        """Blocks that no request holds, cached ones included."""
        self.unpromised = settings.num_blocks
        """What would be free if every holder were at its final length. It may be negative."""
        self.releases = 0
        self.load_ps = 0
        """What the step being formed must wait for KV from CPU memory."""
        self._lasting_cache = settings.prefix_caching and tokens_per_id is not None
        self.cache: PrefixCache | None = None
        if settings.prefix_caching and tokens_per_id is not None:
            self.cache = self._new_cache(tokens_per_id)

    def quote(self, request: Request) -> tuple[int, int]:
        """For a waiting request: (tokens left to compute, free blocks that it would take)."""
        computed = request.computed
        blocks = self.rule.blocks(request.tokens)
        if self.cache:
            computed = max(computed, self.cache.match(request)[1])
            blocks -= self.cache.blocks_in_use(request)
        return request.tokens - computed, blocks

    def growth(self, request: Request) -> int:
        """The blocks that a waiting request would take later, as it decodes."""
        final_blocks = self.rule.blocks(request.prompt + request.output - 1)
        return final_blocks - self.rule.blocks(request.tokens)

    def reserve(self, request: Request) -> None:
        """Give the request blocks for all its tokens so far."""
        request.blocks = self.rule.blocks(request.tokens)
        request.final_blocks = self.rule.blocks(request.prompt + request.output - 1)
        self.free -= request.blocks
        self.unpromised -= request.final_blocks
        if self.cache:
            self._reuse(request, self.cache)

    def _reuse(self, request: Request, cache: PrefixCache) -> None:
        on_gpu, anywhere = cache.match(request)
        loaded = max(anywhere - max(on_gpu, request.computed), 0)
        if loaded and cache.offload:
            tokens = self.rule.stored_tokens(loaded)
            tokens += self.rule.state_blocks * self.block_size / self.rule.groups
            self.load_ps += cache.offload.latency_ps + round(tokens * cache.offload.token_ps)
        request.computed = max(request.computed, anywhere)
        if not request.preemptions:
            request.hit_tokens, request.offload_hit_tokens = request.computed, loaded
        self._share(cache.acquire(request))
        cache.idle.trim(max(self.free, 0))
        if not (self._lasting_cache or cache.left_behind):
            self.cache = None

    def fit(self, decodes: Decodes) -> bool:
        """Charge for the decodes' next step, and return whether the pool can bear it."""
        if decodes.blocks:
            blocks = decodes.block_counts.total(decodes.emitted)
            self.free -= blocks - decodes.blocks
            decodes.blocks = blocks
            if self.free < 0:
                return False
        if self.cache:
            self.cache.idle.trim(self.free)
        return True

    def publish(self, request: Request) -> None:
        """Let others match what the request has computed."""
        if self.cache:
            self._share(self.cache.publish(request, request.computed))
            self.cache.idle.trim(self.free)

    def release(self, request: Request, tokens: int, returns: bool = False) -> None:
        """Take back the request's blocks, and leave its first `tokens` cached."""
        self.free += request.blocks
        self.unpromised += request.final_blocks
        self.releases += 1
        request.blocks = 0
        if returns and not self.cache and self.settings.prefix_caching:
            # Without prefixes, a cache matters only while a preempted request waits.
            self.cache = self._new_cache(self.block_size)
        if self.cache:
            self._share(self.cache.release(request, tokens, returns))

    def _new_cache(self, tokens_per_id: int) -> PrefixCache:
        kind = CheckpointCache if self.rule.windows or self.rule.state_blocks else PrefixCache
        return kind(self.settings, tokens_per_id)

    def _share(self, blocks: int) -> None:
        self.free += blocks
        self.unpromised += blocks
