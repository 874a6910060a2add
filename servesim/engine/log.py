"""Writes a pool's records as packed bytes, which NumPy then reads in place."""

from array import array
from collections.abc import Sequence
from struct import Struct

import numpy as np

from servesim.engine.config import Pool
from servesim.engine.rank import Rank
from servesim.engine.records import BUSIEST, CHUNK, ODD_GAP, STRETCH, PoolRecords


def row_format(dtype: np.dtype[np.void]) -> Struct:
    """The struct with the layout of one row. Fields must be ordered so that none is padded."""
    layout = Struct("".join(dtype[name].char for name in dtype.names or ()))
    assert layout.size == dtype.itemsize
    return layout


_stretch, _chunk, _busiest, _odd_gap = (
    row_format(dtype).pack for dtype in (STRETCH, CHUNK, BUSIEST, ODD_GAP)
)
_STRETCH_BYTES = STRETCH.itemsize


class Log:
    __slots__ = (
        "_blocks", "_busiest", "_chunks", "_decode_tokens", "_has_ranks", "_odd_gaps", "_span_sums",
        "_spans", "_stretches",
    )  # fmt: skip

    def __init__(self, pool: Pool) -> None:
        self._spans = len(pool.cost.spans)
        self._has_ranks = pool.ranks > 1
        self._blocks = pool.settings.num_blocks * pool.ranks
        self._decode_tokens = 1 + pool.settings.draft_tokens
        self._stretches, self._chunks = bytearray(), bytearray()
        self._busiest, self._odd_gaps = bytearray(), bytearray()
        self._span_sums = array("d")

    def stretch(
        self,
        replica: int,
        ranks: Sequence[Rank],
        start_ps: int,
        steps: int,
        first_ps: int,
        growth_ps: int,
    ) -> None:
        decodes = waiting = limit = 0
        context: float = 0
        blocks = self._blocks
        for rank in ranks:
            batch = rank.batch
            decodes += batch.decodes
            context += batch.context
            blocks -= rank.kv.free
            if rank.placed > rank.running:
                waiting += rank.placed - rank.running
                if rank.limit > limit:
                    limit = rank.limit
            if batch.chunks:
                row = len(self._stretches) // _STRETCH_BYTES
                index, done = ranks.index(rank), batch.prefills_done
                for tokens, past in batch.chunks:
                    self._chunks += _chunk(row, index, tokens, past, done > 0)
                    done -= 1
        self._stretches += _stretch(
            start_ps, first_ps, growth_ps, context, steps, decodes, waiting, blocks, replica, limit
        )
        if self._has_ranks:
            self._add_busiest(ranks)
        if self._spans:
            sums = [(*rank.batch.span_context, *rank.batch.span_growth) for rank in ranks]
            self._span_sums.extend(map(sum, zip(*sums, strict=True)))

    def _add_busiest(self, ranks: Sequence[Rank]) -> None:
        most = busiest = 0
        for index, rank in enumerate(ranks):
            tokens = rank.batch.decodes * self._decode_tokens
            for chunk in rank.batch.chunks:
                tokens += chunk[0]
            if tokens > most:
                most, busiest = tokens, index
        batch = ranks[busiest].batch
        self._busiest += _busiest(busiest, batch.decodes, batch.context)

    def odd_gap(self, gap_ps: int, count: int) -> None:
        if count:
            self._odd_gaps += _odd_gap(gap_ps, count)

    def records(self) -> PoolRecords:
        stretches = np.frombuffer(self._stretches, STRETCH)
        sums = np.frombuffer(self._span_sums).reshape(len(stretches), 2, self._spans)
        return PoolRecords(
            stretches=stretches,
            chunks=np.frombuffer(self._chunks, CHUNK),
            busiest=np.frombuffer(self._busiest, BUSIEST) if self._has_ranks else None,
            span_context=sums[:, 0],
            span_growth=sums[:, 1],
            odd_gaps=np.frombuffer(self._odd_gaps, ODD_GAP),
        )
