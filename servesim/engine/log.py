"""Writes a pool's records as packed bytes, which NumPy then reads in place."""

from array import array
from struct import Struct

import numpy as np

from servesim.engine.cluster import Pool
from servesim.engine.decodes import RankBatch
from servesim.engine.rank import RankState
from servesim.engine.records import BATCH, BUSIEST, CHUNK, ENCODE, ODD_GAP, PoolRecords


def row_format(dtype: np.dtype[np.void]) -> Struct:
    """The struct with the layout of one row. Fields must be ordered so that none is padded."""
    layout = Struct("".join(dtype[name].char for name in dtype.names or ()))
    assert layout.size == dtype.itemsize
    return layout


_batch, _chunk, _encode, _busiest, _odd_gap = (
    row_format(dtype).pack for dtype in (BATCH, CHUNK, ENCODE, BUSIEST, ODD_GAP)
)
_BATCH_BYTES = BATCH.itemsize


class Log:
    def __init__(self, pool: Pool) -> None:
        self._spans = len(pool.cost.spans)
        self._has_ranks = pool.ranks > 1
        self._blocks = pool.settings.num_blocks * pool.ranks
        self._decode_tokens = 1 + pool.settings.draft_tokens
        self._batches, self._chunks, self._encodes = bytearray(), bytearray(), bytearray()
        self._busiest, self._odd_gaps = bytearray(), bytearray()
        self._span_sums = array("d")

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

    def odd_gap(self, gap_ps: int, count: int) -> None:
        if count:
            self._odd_gaps += _odd_gap(gap_ps, count)

    def records(self) -> PoolRecords:
        batches = np.frombuffer(self._batches, BATCH)
        sums = np.frombuffer(self._span_sums).reshape(len(batches), 2, self._spans)
        return PoolRecords(
            batches=batches,
            chunks=np.frombuffer(self._chunks, CHUNK),
            busiest=np.frombuffer(self._busiest, BUSIEST) if self._has_ranks else None,
            span_context=sums[:, 0],
            span_growth=sums[:, 1],
            odd_gaps=np.frombuffer(self._odd_gaps, ODD_GAP),
            encodes=np.frombuffer(self._encodes, ENCODE),
        )
