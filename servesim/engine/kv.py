"""A rank's KV blocks: who holds them now, and who is promised them."""

from servesim.engine.blocks import BlockRule
from servesim.engine.cache import PrefixCache
from servesim.engine.checkpoints import CheckpointCache
from servesim.engine.decodes import Decodes
from servesim.engine.request import RequestState
from servesim.engine.settings import Settings
from servesim.engine.views import Kv, Request


class KvPool(Kv):
    def __init__(self, settings: Settings, tokens_per_id: int | None) -> None:
        self.settings = settings
        self.block_size = settings.block_size
        self.rule = BlockRule(settings)
        self.free = self.unpromised = settings.num_blocks
        self.releases = 0
        self.load_ps = 0
        """What the step being scheduled must wait for KV from CPU memory."""
        self.cache: PrefixCache | None = None
        self.caches = False
        self._has_prefixes = settings.prefix_caching and tokens_per_id is not None
        if tokens_per_id and self._has_prefixes:
            self._start_cache(tokens_per_id)

    def quote(self, request: Request) -> tuple[int, int]:
        computed, blocks = request.computed, self.rule.blocks(request.tokens)
        if self.cache:
            assert isinstance(request, RequestState)
            computed = max(computed, self.cache.match(request)[1])
            blocks -= self.cache.blocks_in_use(request, computed)
        return request.tokens - computed, blocks

    def tokens_freed(self, request: Request, tokens: int, released: dict[int, int]) -> int:
        assert isinstance(request, RequestState)
        if cache := self.cache:
            for id_ in request.prefix_ids[: tokens // cache.tokens_per_id]:
                if not (holders := cache.references.get(id_, 0)):
                    break
                released[id_] = ended = released.get(id_, 0) + 1
                if ended < holders:
                    tokens -= cache.tokens_per_id
        return tokens

    def admit(self, request: RequestState) -> None:
        """Promise the request its blocks, and give it those that it matches in the cache."""
        request.promised_blocks = self.rule.blocks(request.prompt + request.max_tokens - 1)
        self.unpromised -= request.promised_blocks
        if self.cache:
            self._reuse(request, self.cache)

    def extend(self, request: RequestState, tokens: int) -> bool:
        """Give the request blocks for its first `tokens`, if there are enough."""
        blocks = self.rule.blocks(tokens)
        if blocks - request.blocks > self.free:
            return False
        self.free -= blocks - request.blocks
        request.blocks = blocks
        if self.cache:
            self.cache.idle.trim(self.free)
        return True

    def _reuse(self, request: RequestState, cache: PrefixCache) -> None:
        on_gpu, anywhere = cache.match(request)
        loaded = max(anywhere - max(on_gpu, request.computed), 0)
        if loaded and cache.offload:
            tokens = self.rule.stored_tokens(loaded)
            state_blocks = (self.settings.state_pool or self.rule).state_blocks
            tokens += state_blocks * self.block_size / self.rule.groups
            self.load_ps += cache.offload.latency_ps + round(tokens * cache.offload.token_ps)
        request.computed = max(request.computed, anywhere)
        if not request.preemptions:
            request.hit_tokens, request.offload_hit_tokens = request.computed, loaded
        self._share(cache.acquire(request))
        if not (self._has_prefixes or cache.left_behind):
            self.cache, self.caches = None, False

    def grow(self, decodes: Decodes) -> bool:
        """Charge for the decodes' next step, and return whether the pool can bear it."""
        if decodes.count or decodes.blocks:
            blocks = decodes.block_sum.total(decodes.emitted)
            self.free -= blocks - decodes.blocks
            decodes.blocks = blocks
        if self.cache:
            self.cache.idle.trim(self.free)
        return self.free >= 0

    def publish(self, request: RequestState) -> None:
        """Let others match what the request has computed."""
        if self.cache:
            self._share(self.cache.publish(request, request.computed))
            self.cache.idle.trim(self.free)

    def release(self, request: RequestState, tokens: int, returns: bool = False) -> None:
        """Take back the request's blocks, and leave its first `tokens` cached."""
        self.free += request.blocks
        self.unpromised += request.promised_blocks
        self.releases += 1
        request.blocks = 0
        if returns and not self.cache and self.settings.prefix_caching:
            # Without prefixes, a cache matters only while a preempted request waits.
            self._start_cache(self.block_size)
        if self.cache:
            self._share(self.cache.release(request, tokens, returns))

    def _start_cache(self, tokens_per_id: int) -> None:
        kind = PrefixCache if self.rule.is_plain else CheckpointCache
        self.cache, self.caches = kind(self.settings, tokens_per_id), True

    def _share(self, blocks: int) -> None:
        self.free += blocks
        self.unpromised += blocks
