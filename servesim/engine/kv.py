"""A rank's KV blocks: who holds them now, and who is promised them."""

from servesim.engine.blocks import BlockRule
from servesim.engine.cache import PrefixCache, Tier
from servesim.engine.checkpoints import CheckpointCache
from servesim.engine.decodes import Decodes
from servesim.engine.fetching import Fetcher
from servesim.engine.request import RequestState
from servesim.engine.settings import Settings
from servesim.engine.views import Kv, Request


class KvPool(Kv):
    def __init__(self, settings: Settings, tokens_per_id: int | None, shared: Tier) -> None:
        self.settings, self._shared, self._fetcher = settings, shared, Fetcher(settings)
        self.block_size = settings.block_size
        self.rule = BlockRule(settings)
        self.free = self.unpromised = settings.num_blocks
        self.releases = 0
        self.load_ps = 0
        """What the step being scheduled must wait for KV and adapters from other memory."""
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
            if request.stored:
                computed = max(computed, request.stored.tokens)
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

    def fetch(self, request: RequestState, now_ps: int) -> int:
        """Start to read what only the slow tiers have of a new request. Returns when that ends."""
        if not (self.cache and request.prefix_ids):
            return 0
        request.stored = stored = self.cache.look_up(request)
        nearer = max(request.computed, self.cache.match(request)[1])
        return self._fetcher.read(stored, nearer, now_ps)

    def admit(self, request: RequestState, now_ps: int) -> None:
        """Promise the request its blocks, and give it those that it matches in the cache."""
        request.promised_blocks = self.rule.blocks(request.prompt + request.max_tokens - 1)
        self.unpromised -= request.promised_blocks
        if self.cache:
            self._reuse(request, self.cache, now_ps)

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

    def _reuse(self, request: RequestState, cache: PrefixCache, now_ps: int) -> None:
        on_gpu, on_cpu = cache.match(request)
        on_gpu = max(on_gpu, request.computed)
        hit = on_disk = on_cpu = max(on_cpu, on_gpu)
        if stored := request.stored:
            on_disk, hit = max(on_cpu, stored.disk), max(on_cpu, stored.tokens)
            # What was evicted while it waited has been read during that wait, if there was time.
            self.load_ps += max(0, self._fetcher.read(stored, on_cpu, request.seen_ps) - now_ps)
            stored.read_from = stored.tokens
        if hit > on_gpu and self.settings.offload:
            self.load_ps += self._fetcher.copy_ps(hit - on_gpu, self.settings.offload)
        request.computed = hit
        if not request.preemptions:
            request.hit_tokens, request.offload_hit_tokens = hit, on_cpu - on_gpu
            request.disk_hit_tokens, request.shared_hit_tokens = on_disk - on_cpu, hit - on_disk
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

    def take_cache(self, ended: "KvPool") -> None:
        """Start with the cache of the same rank in an earlier run, and with its shared tier."""
        self._shared = ended._shared
        if self.cache and ended.cache:
            self.cache = ended.cache
        elif self.cache:  # That rank was stopped.
            self._start_cache(self.cache.tokens_per_id)

    def _start_cache(self, tokens_per_id: int) -> None:
        kind = PrefixCache if self.rule.is_plain else CheckpointCache
        self.cache, self.caches = kind(self.settings, tokens_per_id, self._shared), True

    def _share(self, blocks: int) -> None:
        self.free += blocks
        self.unpromised += blocks
