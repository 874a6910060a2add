"""Attention to chosen entries of a cache that all heads share, and the scores that choose them.

Queries and answers are `[batch, heads, tokens, dim]`. Each token picks the latest entries, whatever
the scores, since any choice costs the same.
"""

from collections.abc import Callable
from functools import reduce
from math import sqrt
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import Call, Run, problem, runner
from servesim.measure.tensors import BF16, by_head, by_token, fused, noise
from servesim.measure.torch_runners.attention import KV_TYPES, attend, visible
from servesim.measure.torch_runners.pointwise import rotate
from servesim.ops import (
    CompressedDecode,
    CompressedPrefill,
    IndexScores,
    Op,
    PooledScores,
    Quant,
    SparseDecode,
    SparsePrefill,
)

Sparse = SparseDecode | SparsePrefill | CompressedDecode | CompressedPrefill

INDEXED_KEYS = 2048
"""How many keys an indexer picks in DeepSeek-V3.2. The op does not say."""
INDEX_DIM, ROTARY_DIM, WINDOW = 128, 64, 128
"""DeepSeek's too, for the ops that do not say."""
GATHERED_VALUES = 2**26
"""How many values of keys are gathered at once."""


def prepare_heads(q: Tensor, k: Tensor, table: Tensor, cache: Tensor) -> Tensor:
    """Normalise and rotate queries and keys, and write the keys to the cache."""

    def prepared(x: Tensor) -> Tensor:
        x, rotary = F.rms_norm(x, x.shape[-1:]), table.shape[-1]
        return torch.cat([x[..., :-rotary], rotate(x[..., -rotary:], table)], -1)

    cache.copy_(prepared(k))
    return prepared(q)


def small_kernels(op: Op, q: Tensor, *_others: Tensor) -> Run:
    """What these ops include beside their main kernel, fused as engines fuse it."""
    q, prepare = by_token(q), fused(prepare_heads, q)
    k = noise(q.device, len(q), 2 * getattr(op, "kv_heads", 0) or 1, q.shape[-1])
    table = noise(q.device, len(q), min(ROTARY_DIM, q.shape[-1] // 2 * 2))
    cache = torch.empty_like(k)
    return lambda: prepare(q, k, table, cache)


def value_dim(op: Sparse) -> int:
    """The first so many values of an entry are its value, and all of them its key."""
    return op.latent if isinstance(op, SparseDecode | SparsePrefill) else op.head_dim


def _queries_and_entries(op: Sparse, device: torch.device) -> list[Tensor]:
    """A compressed prompt's entries are its tokens', and then the pooled ones."""
    queries = op.length if isinstance(op, SparsePrefill | CompressedPrefill) else 1
    dim = value_dim(op) + getattr(op, "rope", 0)
    q = noise(device, op.batch, queries, op.heads, dim).transpose(1, 2)
    return [q, noise(device, op.batch, 1, op.length + _pooled(op), dim)]


def _pooled(op: Sparse) -> int:
    return op.length // op.ratio if isinstance(op, CompressedPrefill) and op.ratio else 0


@problem(*Sparse.__args__, inputs=_queries_and_entries, before=small_kernels)
def _over_chosen(op: Sparse, q: Tensor, entries: Tensor) -> Tensor:
    mask = None
    if isinstance(op, SparsePrefill):
        mask = visible(op.length, op.top_k, q.device)
    elif isinstance(op, CompressedPrefill):
        tokens, entry = (torch.arange(n, device=q.device) for n in (op.length, _pooled(op)))
        complete = (tokens[:, None] + 1) // max(1, op.ratio)
        pooled = (entry < complete) & (entry >= complete - (op.top_k or op.length))
        mask = torch.cat([visible(op.length, op.window, q.device), pooled], 1)
    return attend(q, entries, entries[..., : value_dim(op)], mask)


class Chosen(NamedTuple):
    """A row for each query token."""

    q: Tensor
    cache: Tensor
    """`[slots, dim]`, in the op's format."""
    window: Tensor
    """`[rows, count]`: the slots of its latest tokens, and then -1."""
    others: Tensor
    """The same, for a compressed op's pooled entries."""

    @property
    def slots(self) -> Tensor:
        return torch.cat([self.window, self.others], 1)


def chosen(op: Sparse, q: Tensor, entries: Tensor) -> Chosen:
    def count(size: int) -> Tensor:
        return torch.arange(size, dtype=torch.int32, device=q.device)

    def latest(ends: Tensor, most: int, start: int) -> Tensor:
        keys = ends[:, None] - 1 - count(most)
        firsts = start + count(op.batch)[:, None, None] * entries.shape[2]
        return torch.where(keys >= 0, keys + firsts, -1).flatten(0, 1)

    ends = (count(op.length) + 1)[-q.shape[2] :]
    if isinstance(op, CompressedPrefill):
        most = min(op.top_k or op.length, _pooled(op))
        parts = latest(ends, op.window, 0), latest(ends // max(1, op.ratio), most, op.length)
    elif isinstance(op, CompressedDecode):
        parts = latest(ends, WINDOW, 0), latest(ends - WINDOW, max(0, op.length - WINDOW), 0)
    else:
        most = min(op.top_k, op.length) if isinstance(op, SparsePrefill) else op.length
        parts = latest(ends, most, 0), latest(ends, 0, 0)
    return Chosen(by_token(q), entries.flatten(0, 2).to(KV_TYPES[op.kv]), *parts)


def attend_to(q: Tensor, slots: Tensor, k: Tensor, v: Tensor | int) -> Tensor:
    """Each row of `q [rows, heads, dim]` over its `slots` of `k [slots, dim]` and `v`.

    If `v` is a number, the first so many values of each key are its value.
    """
    rows, parts = max(1, GATHERED_VALUES // (slots.shape[1] * k.shape[1])), []
    for queries, own in zip(q.split(rows), slots.split(rows), strict=True):
        keys = _gathered(k, own)
        values = keys[..., :v] if isinstance(v, int) else _gathered(v, own)
        scores = (queries @ keys.mT).masked_fill_(own[:, None] < 0, -torch.inf)
        parts.append((scores / sqrt(q.shape[-1])).softmax(-1) @ values)
    return torch.cat(parts)


def _gathered(cache: Tensor, slots: Tensor) -> Tensor:
    # Indexing has no kernel for FP8 on some devices, so it moves bytes.
    return cache.view(torch.uint8)[slots].view(cache.dtype).to(BF16)


def with_choice(
    op: Sparse,
    call: Call,
    device: torch.device,
    top_k: Callable[[Tensor, int], object],
    indexer: Callable[..., Call],
) -> Call:
    """A compressed op also picks its entries, and in a prompt first scores them."""
    if isinstance(op, CompressedDecode) and op.top_k:
        # The op does not say among how many. This is a context of 16,384 tokens in DeepSeek-V4.
        scores = torch.rand(op.batch, 8 * op.top_k, device=device)
        return call.after(lambda: top_k(scores, op.top_k))
    if isinstance(op, CompressedPrefill) and op.index_width and _pooled(op):
        # As many queries and as many pairs as `ratio` prompts with a key for each token.
        heads = max(1, op.index_width // INDEX_DIM)
        scoring = IndexScores(op.batch * op.ratio, _pooled(op), Quant.FP8, heads, INDEX_DIM, 0)
        return call.after(indexer(scoring, *_index_inputs(scoring, device), top_k=op.top_k).run)
    return call


@runner(SparseDecode, "torch gather", KV_TYPES, bound=True)
@runner(SparsePrefill, "torch gather", KV_TYPES, bound=True)
@runner(CompressedDecode, "torch gather", KV_TYPES, bound=True)
@runner(CompressedPrefill, "torch gather", KV_TYPES, bound=True)
def _gather(op: Sparse, q: Tensor, entries: Tensor) -> Call:
    picks = chosen(op, q, entries)
    arguments = picks.q, picks.slots, picks.cache, value_dim(op)
    call = Call(lambda: attend_to(*arguments), lambda output: by_head(output, op.batch))
    return with_choice(op, call, q.device, torch.topk, index)


def _index_inputs(op: IndexScores, device: torch.device) -> list[Tensor]:
    q = noise(device, op.batch, op.heads, op.queries or op.length, op.head_dim)
    return [q, noise(device, op.batch, op.length, op.head_dim)]


@problem(PooledScores, inputs=_index_inputs)
def index_scores(op: IndexScores, q: Tensor, k: Tensor) -> Tensor:
    """`[batch, queries, keys]`, with 0 for a key that a query cannot see."""
    scores = (q.float() @ k.float().mT.unsqueeze(1)).relu().sum(1)
    return scores if op.queries else scores.tril()


@problem(IndexScores, inputs=_index_inputs, before=small_kernels)
def _best_scores(op: IndexScores, q: Tensor, k: Tensor) -> Tensor:
    return index_scores(op, q, k).sort(descending=True).values[..., :INDEXED_KEYS]


@runner(IndexScores, "torch bmm", KV_TYPES, bound=True)
@runner(PooledScores, "torch bmm", KV_TYPES, bound=True, top_k=0)
def index(op: IndexScores, q: Tensor, k: Tensor, top_k: int = INDEXED_KEYS) -> Call:
    k = k.to(KV_TYPES[op.kv])
    heads = max(1, GATHERED_VALUES // (op.batch * q.shape[2] * op.length))

    def run() -> Tensor:
        keys = k.to(BF16).mT
        products = (torch.bmm(some.flatten(1, 2), keys).relu_() for some in q.split(heads, 1))
        sums = (x.unflatten(1, (-1, q.shape[2])).sum(1, dtype=torch.float32) for x in products)
        scores = reduce(Tensor.add_, sums)
        scores = scores if op.queries else scores.tril_()
        return scores.topk(min(top_k, op.length)).values if top_k else scores

    return Call(run)
