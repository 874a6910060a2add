"""One attention-DP rank: its queue, its running requests, and what can be done with them."""

from collections import deque
from collections.abc import Callable, Sequence, ValuesView
from dataclasses import dataclass
from operator import attrgetter

from servesim.engine.adapters import AdapterSlots
from servesim.engine.cache import Tier
from servesim.engine.cluster import Pool
from servesim.engine.decodes import Decodes, RankBatch
from servesim.engine.kv import KvPool
from servesim.engine.queues import Queue
from servesim.engine.records import Limit, Rejection
from servesim.engine.request import RequestState
from servesim.engine.scheduler import Scheduler, urgency
from servesim.engine.views import NOT_YET, Rank, Request, Waiting

_admission = attrgetter("admission")


@dataclass(frozen=True)
class RankSetup:
    """What a rank is given by its replica."""

    pool: Pool
    scheduler: Scheduler
    tokens_per_id: int | None
    shared: Tier
    on_leave: Callable[[RequestState, int], None]
    on_odd_gap: Callable[[int, int], None]


class RankState(Rank):
    """It has a batch for each microbatch, and schedules one of them at a time."""

    def __init__(self, index: int, setup: RankSetup) -> None:
        pool, settings = setup.pool, setup.pool.settings
        self.index, self.dp_size, self.scheduler = index, pool.ranks, setup.scheduler
        self._on_leave, self._on_odd_gap = setup.on_leave, setup.on_odd_gap
        self.kv = self.kv_pool = KvPool(settings, setup.tokens_per_id, setup.shared)
        self.adapter_slots = AdapterSlots(settings.adapters) if settings.adapters else None
        self.queue = Queue(settings.by_priority, self.adapter_slots)
        self.waiting = deque() if settings.has_plain_queue else self.queue
        self.arrivals: Waiting = self.waiting
        """Where new requests wait."""
        self.prefilling = []
        self.waiting_tokens = 0
        """Of the requests that hold no blocks."""
        self.prefilled_tokens = 0
        """Of all the prompts that it has ever finished, each counted once."""
        self.placed = self.running = self.transferring = self.prompt_tokens = 0
        self.limit = self.now_ps = 0
        self.max_running = min(settings.max_seqs, self.scheduler.max_batch)
        self.batches = [
            RankBatch(Decodes(settings.acceptance_length, self.kv.rule, pool.cost.spans))
            for _ in range(pool.stages)
        ]
        self._batch = self.batches[0]
        self.has_preempted = False
        self.finished: list[RequestState] = []
        """With overlap, those that ended in the last step, which the scheduler cannot know yet."""
        self._overlaps = pool.overlaps
        self._admissions = 0
        self._defers_caching = not self.scheduler.caches_before_step and self.kv.rule.is_plain
        self._uncached: list[RequestState] = []
        """With overlap, the prompts that ran last, which the scheduler has yet to cache."""

    def start_batch(self, microbatch: int, now_ps: int) -> bool:
        """Give the batch's decodes their next blocks. Returns whether prompts are pending."""
        self._batch = batch = self.batches[microbatch]
        self.now_ps = now_ps
        self.limit = 0
        self.has_preempted = False
        while not self.kv_pool.grow(batch.decoding):
            self._take_blocks_back()
        return bool(self.waiting or self.prefilling)

    def finish_batch(self, microbatch: int) -> RankBatch:
        """Work out the batch's sums for the step cost."""
        if self._uncached:
            self._cache_last_prompts()
        batch = self.batches[microbatch]
        decoding = batch.decoding
        batch.decodes = count = 0 if batch.paused else decoding.count
        batch.context = decoding.origins + count * decoding.emitted if count else 0.0
        if decoding.spans:
            batch.add_up_spans()
        if self.adapter_slots:
            batch.count_adapters(self.scheduler.decode_tokens)
            if not self.limit and len(self.waiting) and not self.waiting:
                self.limit = Limit.ADAPTER_SLOTS
        return batch

    def share_slots(self, microbatch: int, slots: int) -> None:
        """Hold one microbatch of a pipeline to its share of the slots."""
        room = slots - self.batches[microbatch].decoding.count - len(self.prefilling)
        self.max_running = min(self.kv_pool.settings.max_seqs, self.running + room)

    def enqueue(self, request: Request) -> None:
        assert isinstance(request, RequestState)
        request.rank = self.index
        self.placed += 1
        self.prompt_tokens += request.prompt
        self.waiting_tokens += request.prompt
        self.arrivals.append(request)

    def fix_order(self, count: int) -> None:
        self.queue.fix_order(count)

    def shed(self, now_ps: int) -> None:
        """Drop the requests that are over the queue's limit."""
        limits = self.kv_pool.settings.queue_limits
        while limits and limits.waiting is not None and len(self.queue) > limits.waiting:
            request = self.queue.last()
            assert isinstance(request, RequestState)
            request.rejection = request.rejection or Rejection.SHED
            self._dequeue(request)
            self._leave(request, now_ps)

    def _dequeue(self, request: RequestState) -> None:
        self.waiting.remove(request)
        self.waiting_tokens -= request.tokens
        if self.kv_pool.cache:
            self.kv_pool.cache.left_behind.pop(request.index, None)

    def prefill(self, request: Request, most_tokens: int) -> int:
        assert isinstance(request, RequestState)
        if most_tokens < 1:
            raise ValueError("A scheduler must give a prefill at least one token.")
        kv, batch, admitted = self.kv_pool, self._batch, request.blocks
        if not admitted:
            self.waiting.remove(request)
            self.waiting_tokens -= request.tokens
            kv.admit(request, self.now_ps)
            self.running += 1
            if self.adapter_slots:
                kv.load_ps += self.adapter_slots.take(request)
            request.admission = self._admissions = self._admissions + 1
            if request.scheduled_ps == NOT_YET:
                request.scheduled_ps = self.now_ps
            if request.encoder_items:
                self._encode(request)
        tokens = request.tokens - request.computed
        end = request.computed + most_tokens if tokens > most_tokens else request.tokens
        if not kv.extend(request, end):
            if not admitted:
                raise ValueError("A scheduler must admit only what `kv.quote` says will fit.")
            self._preempt(request)  # Decodes have taken the blocks that its later chunks need.
            return 0
        if tokens > most_tokens:
            tokens = most_tokens
            batch.chunks.append((tokens, request.computed))
            if not admitted:
                self.prefilling.append(request)
        else:
            # Chunks that sample go first, so that a count says which they are.
            batch.chunks.insert(batch.prefills_done, (tokens, request.computed))
            batch.prefills_done += 1
            batch.sampling.append(request)
            if admitted:
                self.prefilling.remove(request)
        request.computed += tokens
        if request.adapter >= 0:
            batch.adapted_chunks.append((request.adapter, tokens))
        if request.prefix_ids and not self._defers_caching:
            self.kv_pool.publish(request)
        return tokens

    def _encode(self, request: RequestState) -> None:
        """Run the encoder in this step, on the items that no cached prefix covers.

        A prompt's last block is always computed, so part of an item does not count.
        """
        items, tokens = request.encoder_items, request.encoder_tokens
        uncached = min(items, (request.prompt - request.computed) * items // tokens)
        if uncached > 0:
            self._batch.encodes.append((uncached, tokens * uncached // items))

    def pause_decodes(self) -> None:
        self._batch.paused = bool(self._batch.chunks)

    def decoding(self) -> ValuesView[Request]:
        return self._batch.decoding.members.values()

    def finishing(self) -> Sequence[Request]:
        return self.finished

    def blocks_for_decodes(self) -> int:
        decoding = self._batch.decoding
        return decoding.blocks - decoding.block_sum.total(decoding.emitted - decoding.rate)

    def context(self, request: Request) -> float:
        assert isinstance(request, RequestState)
        return request.origin + self._batch.decoding.emitted

    def kv_use(self) -> float:
        free = self.kv.free
        for batch in self.batches:  # `free` does not count the steps that were skipped.
            free -= batch.decoding.blocks_at(0) - batch.decoding.blocks
        return min(1.0, 1 - free / self.kv_pool.settings.num_blocks)

    def decode_steps(self) -> int:
        return sum([batch.decoding.step for batch in self.batches])

    def output_left_beyond(self, tokens: int) -> float:
        return sum([batch.decoding.output_left_beyond(tokens) for batch in self.batches])

    def first_to_finish(self, tokens: float) -> list[tuple[float, Request]]:
        starting, found = [*self.prefilling], list[tuple[float, Request]]()
        for batch in self.batches:
            starting += batch.sampling
            wanted = tokens
            for _, _, request in batch.decoding.latest_endings():
                found.append((batch.decoding.output_left(request), request))
                wanted -= self.kv.rule.stored_tokens(request.prompt + request.max_tokens)
                if wanted < 0:
                    break
        return found + [(each.prompt + each.max_tokens - each.tokens, each) for each in starting]

    def make_room(self, request: Request, most_tokens: int) -> bool:
        assert isinstance(request, RequestState)
        kv = self.kv_pool
        blocks = kv.rule.blocks(min(request.tokens, request.computed + most_tokens))
        while request.blocks and blocks - request.blocks > kv.free:
            self._take_blocks_back()
            kv.grow(self._batch.decoding)
        return request.blocks > 0

    def _take_blocks_back(self) -> None:
        """Take those of one victim, or of the requests that have finished."""
        scheduler = self.scheduler
        if self.finished and scheduler.waits_for_finishing:
            self.release_finished()
            return
        victim = scheduler.victim(self)
        assert isinstance(victim, RequestState)
        order = urgency if scheduler.settings.by_priority else _admission
        first = max([victim, *self.finished], key=order)
        if first is victim:
            self._preempt(victim)
        else:
            self.finished.remove(first)
            self._release(first, self._cacheable_tokens(first))
            self.has_preempted = True

    def preempt(self, request: Request) -> None:
        assert isinstance(request, RequestState)
        self._preempt(request)
        self.kv_pool.grow(self._batch.decoding)

    def _preempt(self, request: RequestState) -> None:
        self.has_preempted = True
        self._stop(request, self._batch)
        request.preemptions += 1
        kept = request.computed
        if not self.scheduler.caches_preempted_output:
            kept = min(kept, request.prompt)
        self.kv_pool.release(request, kept, returns=True)
        request.computed = 0
        self.waiting_tokens += request.tokens
        self.scheduler.requeue(self, request)

    def _stop(self, request: RequestState, batch: RankBatch) -> None:
        """Take a running request's slot."""
        if request.blocks:
            self.prefilling.remove(request)
        else:
            batch.decoding.remove(request)
            request.computed = self._cacheable_tokens(request)
        self._free_slot(request)

    def _free_slot(self, request: RequestState) -> None:
        self.running -= 1
        if self.adapter_slots:
            self.adapter_slots.give_back(request)

    def cancel(self, request: RequestState, now_ps: int, in_flight: list[int]) -> bool:
        """Drop a request and free its blocks, unless it is in one of the microbatches in flight."""
        for microbatch, batch in enumerate(self.batches):
            decodes = request.index in batch.decoding.members
            if microbatch in in_flight and (decodes or request in batch.sampling):
                return False
            if decodes or request in self.prefilling:
                self._stop(request, batch)
                self.kv_pool.release(request, request.computed)
                break
        else:
            self._dequeue(request)
        self._leave(request, now_ps)
        return True

    def update(
        self, microbatch: int, start_ps: int, first_ps: int, steps: int, now_ps: int
    ) -> None:
        """Hand out the tokens of some steps of one batch, the first of which took `first_ps`."""
        batch = self.batches[microbatch]
        decoding = batch.decoding
        if batch.decodes:
            if decoding.token_ps != start_ps or decoding.newcomers:
                self._note_odd_gaps(decoding, start_ps, first_ps)
            if steps > 1 and self.kv_pool.cache:  # The steps' new blocks evicted cached ones.
                grown = decoding.blocks_at(steps - 1) - decoding.blocks
                self.kv_pool.cache.idle.trim(self.kv_pool.free - grown)
            decoding.token_ps = now_ps
            decoding.step = step = decoding.step + steps
            decoding.emitted = step * decoding.rate
            while decoding.count and decoding.endings[0][0] == step:
                request = decoding.pop_finished()
                if self._overlaps:  # It keeps the blocks of its last step.
                    last_context = int(request.origin + decoding.emitted - decoding.rate)
                    request.blocks = self.kv.rule.blocks(last_context)
                    decoding.blocks -= request.blocks
                self._finish(request, now_ps)
        elif not decoding.count:
            decoding.token_ps = now_ps
        if batch.chunks:
            if self._defers_caching and self.kv_pool.cache:
                self._cache_prompts(batch)
            for request in batch.sampling:
                self._prefilled(request, batch, now_ps)
            batch.sampling.clear()
            batch.chunks.clear()
            if batch.encodes or batch.adapted_chunks:
                batch.encodes.clear()
                batch.adapted_chunks.clear()
            batch.prefills_done, batch.paused = 0, False

    def _cache_prompts(self, batch: RankBatch) -> None:
        for request in self.prefilling:
            assert isinstance(request, RequestState)
            self.kv_pool.publish(request)
        self._uncached += batch.sampling
        if not self._overlaps:
            self._cache_last_prompts()

    def _cache_last_prompts(self) -> None:
        for request in self._uncached:
            if not request.ended:
                self.kv_pool.publish(request)
        self._uncached.clear()

    def _note_odd_gaps(self, decoding: Decodes, start_ps: int, first_ps: int) -> None:
        """Record the decodes whose previous token came before this step began."""
        odd_gap, token_ps = self._on_odd_gap, start_ps + first_ps
        odd_gap(first_ps, -decoding.count)
        odd_gap(token_ps - decoding.token_ps, decoding.count - len(decoding.newcomers))
        for request in decoding.newcomers:
            if request.token_ps == NOT_YET:
                request.first_token_ps = token_ps
            else:
                odd_gap(token_ps - request.token_ps, 1)
        decoding.newcomers.clear()

    def _prefilled(self, request: RequestState, batch: RankBatch, now_ps: int) -> None:
        if request.prefilled_ps == NOT_YET:
            request.prefilled_ps = request.transferred_ps = now_ps
            self.prefilled_tokens += request.prompt
        if request.token_ps == NOT_YET:
            request.first_token_ps = now_ps
        else:
            self._on_odd_gap(now_ps - request.token_ps, 1)
        request.token_ps = now_ps
        request.tokens += 1
        self._join(request, batch, now_ps)

    def _join(self, request: RequestState, batch: RankBatch, now_ps: int) -> None:
        if request.tokens == request.final_tokens:
            self._finish(request, now_ps)
            return
        batch.decoding.add(request)
        batch.decoding.blocks += request.blocks
        request.blocks = 0

    def _finish(self, request: RequestState, now_ps: int) -> None:
        if self._overlaps:
            self.finished.append(request)
        else:
            self._release(request, request.tokens - 1)
        self._leave(request, now_ps)

    def release_finished(self) -> None:
        """Free the slots and blocks of `finished`, once the next step has been scheduled."""
        if len(self.finished) > 1:
            self.finished.sort(key=_admission)
        for request in self.finished:
            self._release(request, request.tokens - 1)
        self.finished.clear()

    def _release(self, request: RequestState, cached_tokens: int) -> None:
        self._free_slot(request)
        self.kv_pool.release(request, cached_tokens)

    def _cacheable_tokens(self, request: RequestState) -> int:
        """On preemption. The last token has no KV, and overlap hides the step that ran last."""
        return max(request.computed, request.tokens - (2 if self._overlaps else 1))

    def _leave(self, request: RequestState, now_ps: int) -> None:
        self.placed -= 1
        self.prompt_tokens -= request.prompt
        request.ended = True
        self._on_leave(request, now_ps)

    def transferred(self, request: RequestState) -> None:
        """Hear that the request's KV has moved. Only the ranks of disaggregated pools do."""
        raise NotImplementedError
