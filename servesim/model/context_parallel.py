"""Splitting one request's tokens, rather than its heads, over the TP ranks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from math import ceil

from servesim.ops import AllGather, DecodeAttention, MlaDecode, Op, ReduceScatter


@dataclass(frozen=True)
class ContextParallel:
    prefill: int = 1
    """Groups of GPUs that each take a share of a step's prompt tokens, and keep the whole cache."""
    decode: int = 1
    """GPUs that each keep a share of a cache that they would otherwise all hold."""

    def decode_ops(self, ops: Iterable[Op]) -> Iterator[Op]:
        """Each GPU runs the heads of its whole group over its own part of the context."""
        ranks = self.decode
        for op in ops:
            if ranks == 1 or not isinstance(op, DecodeAttention | MlaDecode):
                yield op
                continue
            if isinstance(op, MlaDecode):
                query, output = op.latent + op.rope, op.latent
            else:
                query = output = op.head_dim
            rows = op.batch * op.heads * ranks
            yield AllGather(2 * rows * query, ranks)
            yield replace(op, length=ceil(op.length / ranks), heads=op.heads * ranks)
            yield AllGather(4 * rows * ranks, ranks)  # The softmax's sums, which weigh the parts.
            yield ReduceScatter(2 * rows * output, ranks)
