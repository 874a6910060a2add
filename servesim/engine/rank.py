"""One attention-DP rank: its queue, its running requests, and what can be done with them."""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING

from servesim.engine.cost import FOREVER, Batch
from servesim.engine.decodes import Decodes
from servesim.engine.kv import KvPool
from servesim.engine.request import NOT_YET, Request

if TYPE_CHECKING:
    from servesim.engine.replica import Replica


class Rank:
    """A scheduler reads the attributes, and acts through `prefill` and `pause_decodes`.

    The replica calls `begin`, then the scheduler, then `seal`, and `end` when the steps are over.
    A rank has one *lane* for each batch that can be in flight, and works on one at a time.
    """

    __slots__ = (
        "_no_sums", "_paused", "batch", "decodes", "kv", "lanes", "limit", "max_running", "now_ps",
        "parked", "placed", "prefilling", "prompt_tokens", "replica", "running", "sampling",
        "scheduler", "waiting",
    )  # fmt: skip

    def __init__(self, replica: Replica) -> None:
        pool, settings = replica.pool, replica.pool.settings
        self.replica = replica
        self.scheduler = replica.scheduler
        self.kv = KvPool(settings, replica.tokens_per_id)
        self.waiting: deque[Request] = deque()
        self.prefilling: list[Request] = []
        """Admitted, with part of the prompt still to run."""
        self.placed = 0
        """Requests that have been given to this rank and have not left it."""
        self.running = 0
        """Requests that hold a slot: prefilling or decoding."""
        self.max_running = min(settings.max_seqs, self.scheduler.max_batch)
        self.parked = 0
        """Requests that hold blocks for a KV transfer."""
        self.prompt_tokens = 0
        """Summed over the requests placed here."""
        self.limit = 0
        self.now_ps = 0
        self._no_sums = (0,) * len(pool.cost.spans)
        self.lanes: list[tuple[Decodes, Batch, list[Request]]] = [
            (Decodes(settings.acceptance_length, self.kv.rule, pool.cost.spans), Batch(), [])
            for _ in range(pool.stages)
        ]
        self.decodes, self.batch, self.sampling = self.lanes[0]
        self._paused = False

    @property
    def queued(self) -> int:
        """Requests placed here that are not running."""
        return self.placed - self.running

    def enqueue(self, request: Request) -> None:
        request.rank = self
        self.placed += 1
        self.prompt_tokens += request.prompt
        self.waiting.append(request)

    def prefill(self, request: Request, most_tokens: int) -> int:
        """Run part of a prompt in this step, admitting it if it waits. Returns the tokens run."""
        if most_tokens < 1:
            raise ValueError("A scheduler must give a prefill at least one token.")
        admitted = request.blocks
        if not admitted:
            self.waiting.remove(request)
            self.kv.reserve(request)
            if self.kv.free < 0:
                raise ValueError("A scheduler must admit only what `kv.quote` says will fit.")
            self.running += 1
            if request.scheduled_ps == NOT_YET:
                request.scheduled_ps = self.now_ps
        batch, tokens = self.batch, request.tokens - request.computed
        if tokens > most_tokens:
            tokens = most_tokens
            batch.chunks.append((tokens, request.computed))
            if not admitted:
                self.prefilling.append(request)
        else:
            # Chunks that sample go first, so that a count says which they are.
            batch.chunks.insert(batch.prefills_done, (tokens, request.computed))
            batch.prefills_done += 1
            self.sampling.append(request)
            if admitted:
                self.prefilling.remove(request)
        request.computed += tokens
        if request.prefix_ids:
            self.kv.publish(request)
        return tokens

    def pause_decodes(self) -> None:
        """Leave the decodes out of this step, which must have a prefill."""
        self._paused = True

    def begin(self, now_ps: int) -> bool:
        """Give the decodes their next step's blocks. Returns whether prompts are pending."""
        self.now_ps = now_ps
        self.limit = 0
        while not self.kv.fit(self.decodes):
            self._preempt(self.scheduler.victim(self))
        return self.placed > self.decodes.count and bool(self.waiting or self.prefilling)

    def _preempt(self, request: Request) -> None:
        if request.blocks:
            self.prefilling.remove(request)
        else:
            self.decodes.remove(request)
            request.computed = request.tokens - 1
        self.running -= 1
        request.preemptions += 1
        kept = request.computed
        if not self.scheduler.caches_preempted_output:
            kept = min(kept, request.prompt)
        self.kv.release(request, kept, returns=True)
        request.computed = 0
        self.scheduler.requeue(self, request)

    def seal(self) -> int:
        """Complete `batch`, and return for how many steps it holds: `FOREVER` if it is empty."""
        batch, decodes = self.batch, self.decodes
        count = decodes.count
        if self._paused or not count:
            self._paused = False
            batch.decodes = batch.context = 0
            batch.span_context = batch.span_growth = self._no_sums
            return 1 if batch.chunks else FOREVER
        batch.decodes = count
        batch.context = decodes.origins + count * decodes.emitted
        steps = decodes.endings[0][0] - decodes.step
        if decodes.spans:
            steps = decodes.describe_spans(batch, steps)
        if batch.chunks:
            return 1
        kv = self.kv
        if steps * decodes.rate > (kv.free // (count * kv.rule.groups) - 1) * kv.block_size:
            return decodes.steps_that_fit(steps, kv.free)
        return steps

    def free_through(self, steps: int) -> int:
        """The free blocks once the stretch's first `steps` have taken theirs."""
        grown = self.decodes.blocks_at(steps - 1) - self.decodes.blocks if steps > 1 else 0
        return self.kv.free - grown

    def evict_through(self, steps: int) -> None:
        """Evict the cached blocks that the stretch's first `steps` have taken."""
        if cache := self.kv.cache:
            cache.idle.trim(self.free_through(steps))

    def end(self, start_ps: int, first_ps: int, steps: int, now_ps: int) -> None:
        """Hand out the tokens of a stretch whose first step took `first_ps`."""
        decodes, batch = self.decodes, self.batch
        if self.kv.cache:
            self.evict_through(steps)
        if batch.decodes:
            if decodes.token_ps != start_ps or decodes.newcomers:
                self._note_odd_gaps(start_ps, first_ps)
            decodes.token_ps = now_ps
            decodes.step = step = decodes.step + steps
            decodes.emitted = step * decodes.rate
            while decodes.count and decodes.endings[0][0] == step:
                self._finish(decodes.pop_finished(), now_ps)
        elif not decodes.count:
            decodes.token_ps = now_ps
        if batch.chunks:
            for request in self.sampling:
                self._prefilled(request, now_ps)
            self.sampling.clear()
            batch.chunks.clear()
            batch.prefills_done = 0

    def _note_odd_gaps(self, start_ps: int, first_ps: int) -> None:
        """Record the decodes whose previous token came before this step began."""
        decodes, odd_gap = self.decodes, self.replica.log.odd_gap
        token_ps = start_ps + first_ps
        odd_gap(first_ps, -decodes.count)
        odd_gap(token_ps - decodes.token_ps, decodes.count - len(decodes.newcomers))
        for request in decodes.newcomers:
            if request.token_ps == NOT_YET:
                request.first_token_ps = token_ps
            else:
                odd_gap(token_ps - request.token_ps, 1)
        decodes.newcomers.clear()

    def _prefilled(self, request: Request, now_ps: int) -> None:
        if request.prefilled_ps == NOT_YET:
            request.prefilled_ps = request.transferred_ps = now_ps
        if request.token_ps == NOT_YET:
            request.first_token_ps = now_ps
        else:
            self.replica.log.odd_gap(now_ps - request.token_ps, 1)
        request.token_ps = now_ps
        request.tokens += 1
        self._join(request, now_ps)

    def _join(self, request: Request, now_ps: int) -> None:
        if request.tokens == request.prompt + request.output:
            self._finish(request, now_ps)
            return
        self.decodes.add(request)
        self.decodes.blocks += request.blocks
        request.blocks = 0

    def _finish(self, request: Request, now_ps: int) -> None:
        self.running -= 1
        self.placed -= 1
        self.prompt_tokens -= request.prompt
        self.kv.release(request, request.tokens - 1)
        self.replica.load -= 1
        self.replica.deliver(request, now_ps)

    def transferred(self, request: Request) -> None:
        """Hear that the request's KV has moved. Only the ranks of disaggregated pools do."""
        raise NotImplementedError
