"""Attention that reads only part of the context, and the scores that choose that part.

Queries and answers are `[batch, heads, tokens, dim]`.
"""

from math import sqrt

import torch
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import BF16, by_head, by_token, noise
from servesim.measure.torch_runners.attention import KV_TYPES, attend, query_and_latents, visible
from servesim.ops import IndexScores, SparsePrefill

INDEXED_KEYS = 2048
"""How many keys an indexer picks in DeepSeek-V3.2. The op does not say."""
GATHERED_VALUES = 2**26
"""How many values of keys are gathered at once."""


def recent_keys(batch: int, length: int, count: int, stride: int, device: torch.device) -> Tensor:
    """`[all tokens, count]`: the slots of each token's key and those before it, and then -1.

    Each request's slots start `stride` after those of the last.
    """
    request, token, back = (
        torch.arange(size, dtype=torch.int32, device=device) for size in (batch, length, count)
    )
    keys = token[:, None] - back
    return torch.where(keys >= 0, keys + request[:, None, None] * stride, -1).flatten(0, 1)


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


@problem(SparsePrefill, inputs=query_and_latents)
def _sparse(op: SparsePrefill, q: Tensor, cache: Tensor) -> Tensor:
    """Each token picks the `top_k` keys just before it."""
    return attend(q, cache, cache[..., : op.latent], visible(op.length, op.top_k, q.device))


@runner(SparsePrefill, "torch gather", KV_TYPES, bound=True)
def _sparse_prefill(op: SparsePrefill, q: Tensor, cache: Tensor) -> Call:
    slots = recent_keys(op.batch, op.length, min(op.top_k, op.length), op.length, q.device)
    q, cache = by_token(q), cache.flatten(0, 2).to(KV_TYPES[op.kv])
    return Call(lambda: attend_to(q, slots, cache, op.latent), lambda y: by_head(y, op.batch))


def index_inputs(op: IndexScores, device: torch.device) -> list[Tensor]:
    q = noise(device, op.batch, op.heads, op.queries or op.length, op.head_dim)
    return [q, noise(device, op.batch, op.length, op.head_dim)]


def index_scores(op: IndexScores, q: Tensor, k: Tensor) -> Tensor:
    """`[batch, queries, keys]`, with 0 for a key that a query cannot see."""
    scores = (q.float() @ k.float().mT.unsqueeze(1)).relu().sum(1)
    return scores if op.queries else scores.tril()


@problem(IndexScores, inputs=index_inputs)
def _best_scores(op: IndexScores, q: Tensor, k: Tensor) -> Tensor:
    return index_scores(op, q, k).sort(descending=True).values[..., :INDEXED_KEYS]


@runner(IndexScores, "torch bmm", KV_TYPES, bound=True)
def _index(op: IndexScores, q: Tensor, k: Tensor) -> Call:
    k = k.to(KV_TYPES[op.kv])
    heads = max(1, GATHERED_VALUES // (op.batch * q.shape[2] * op.length))

    def run() -> Tensor:
        keys = k.to(BF16).mT
        scores = torch.zeros(op.batch, q.shape[2], op.length, device=q.device)
        for some in q.split(heads, 1):
            products = torch.bmm(some.flatten(1, 2), keys).relu_()
            scores += products.view(op.batch, -1, *scores.shape[1:]).sum(1)
        return (scores if op.queries else scores.tril_()).topk(min(INDEXED_KEYS, op.length)).values

    return Call(run)
