"""Writes a pool's records as packed bytes, which NumPy then reads in place."""

from array import array
from collections.abc import Callable
from struct import Struct

import numpy as np
from mypy_extensions import mypyc_attr

from servesim.engine.cluster import Pool
from servesim.engine.decodes import RankBatch
from servesim.engine.rank import RankState
from servesim.engine.records import (
    ADAPTERS,
    BATCH,
    BUSIEST,
    CHUNK,
    ENCODE,
    LIFETIME,
    ODD_GAP,
    REQUEST,
    PoolRecords,
)
from servesim.engine.request import RequestState
from servesim.engine.views import NOT_YET


def row_format(dtype: np.dtype[np.void]) -> Struct:
    """The struct with the layout of one row. Fields must be ordered so that none is padded."""
    layout = Struct("".join(dtype[name].char for name in dtype.names or ()))
    assert layout.size == dtype.itemsize
    return layout


_batch, _chunk, _encode, _busiest, _adapters, _odd_gap = (
    row_format(dtype).pack for dtype in (BATCH, CHUNK, ENCODE, BUSIEST, ADAPTERS, ODD_GAP)
)
_write_request = row_format(REQUEST).pack_into
_BATCH_BYTES, _REQUEST_BYTES = BATCH.itemsize, REQUEST.itemsize


def write_request(rows: memoryview, request: RequestState, end_ps: int) -> None:
    """Fill in the row of a request that has ended, in any way. `rows` has the table's bytes."""
    seen, scheduled, prefilled = request.seen_ps, request.scheduled_ps, request.prefilled_ps
    transferred, first_token = request.transferred_ps, request.first_token_ps
    if request.rejection:
        seen, scheduled, prefilled, transferred, first_token = [
            end_ps if at_ps == NOT_YET else min(at_ps, end_ps)
            for at_ps in (seen, scheduled, prefilled, transferred, first_token)
        ]
    _write_request(
        rows,
        request.index * _REQUEST_BYTES,
        request.sent_ps,
        seen,
        scheduled,
        prefilled,
        transferred,
        first_token,
        end_ps,
        request.hit_tokens,
        request.offload_hit_tokens,
        request.disk_hit_tokens,
        request.shared_hit_tokens,
        request.preemptions,
        request.replica,
        request.prefill_replica,
        request.rejection,
    )


@mypyc_attr(allow_interpreted_subclasses=True)
class Log:
    def __init__(self, pool: Pool) -> None:
        self._spans = len(pool.cost.spans)
        self._has_ranks = pool.ranks > 1
        self._blocks = pool.settings.num_blocks * pool.ranks
        self._decode_tokens = 1 + pool.settings.draft_tokens
        self._batches, self._chunks, self._encodes = bytearray(), bytearray(), bytearray()
        self._busiest, self._odd_gaps = bytearray(), bytearray()
        self._adapter_rows = bytearray() if pool.settings.adapters else None
        self._span_sums = array("d")
        self.lifetimes: list[list[int]] = []

    def add(
        self,
        replica: int,
        ranks: list[RankState],
        microbatch: int,
        start_ps: int,
        steps: int,
        first_ps: int,
        growth_ps: int,
    ) -> None:
        decodes = waiting = limit = 0
        context = 0.0
        blocks = self._blocks
        for rank in ranks:
            batch = rank.batches[microbatch]
            decodes += batch.decodes
            context += batch.context
            blocks -= rank.kv.free
            if rank.placed > rank.running:
                waiting += rank.placed - rank.running
                if rank.limit > limit:
                    limit = rank.limit
            if batch.chunks:
                row = len(self._batches) // _BATCH_BYTES
                index, done = rank.index, batch.prefills_done
                for tokens, past in batch.chunks:
                    self._chunks += _chunk(row, index, tokens, past, done > 0)
                    done -= 1
                for items, tokens in batch.encodes:
                    self._encodes += _encode(row, index, items, tokens)
        self._batches += _batch(
            start_ps, first_ps, growth_ps, context, steps, decodes, waiting, blocks, replica, limit
        )
        if self._has_ranks:
            self._add_busiest([rank.batches[microbatch] for rank in ranks])
        if self._adapter_rows is not None:
            count = max([rank.batches[microbatch].adapters for rank in ranks])
            tokens = max([rank.batches[microbatch].adapter_tokens for rank in ranks])
            self._adapter_rows += _adapters(count, tokens)
        if self._spans:
            batches = [rank.batches[microbatch] for rank in ranks]
            sums = [(*batch.span_context, *batch.span_growth) for batch in batches]
            self._span_sums.extend(map(sum, zip(*sums, strict=True)))

    def _add_busiest(self, batches: list[RankBatch]) -> None:
        most = busiest = 0
        for index, batch in enumerate(batches):
            tokens = batch.decodes * self._decode_tokens
            for chunk in batch.chunks:
                tokens += chunk[0]
            if tokens > most:
                most, busiest = tokens, index
        batch = batches[busiest]
        self._busiest += _busiest(busiest, batch.decodes, batch.context)

    def odd_gaps_of(self, replica: int, rank: int) -> Callable[[int, int], None]:
        """What a rank calls with a gap between tokens and its count, as in `ODD_GAP`."""
        return self._add_odd_gap

    def _add_odd_gap(self, gap_ps: int, count: int) -> None:
        if count:
            self._odd_gaps += _odd_gap(gap_ps, count)

    def records(self) -> PoolRecords:
        batches = np.frombuffer(self._batches, BATCH)
        sums = np.frombuffer(self._span_sums).reshape(len(batches), 2, self._spans)
        adapters = self._adapter_rows
        return PoolRecords(
            batches=batches,
            chunks=np.frombuffer(self._chunks, CHUNK),
            busiest=np.frombuffer(self._busiest, BUSIEST) if self._has_ranks else None,
            span_context=sums[:, 0],
            span_growth=sums[:, 1],
            odd_gaps=np.frombuffer(self._odd_gaps, ODD_GAP),
            encodes=np.frombuffer(self._encodes, ENCODE),
            lifetimes=np.array([tuple(times) for times in self.lifetimes], LIFETIME),
            adapters=None if adapters is None else np.frombuffer(adapters, ADAPTERS),
        )
