"""Attention to chosen or pooled keys, and in encoders. Tensors are `[batch, heads, tokens, dim]`.

Where an op picks keys by their scores, its problem picks as many of the latest ones.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim import ops
from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import BF16, noise
from servesim.measure.torch_runners.attention import KV_TYPES, attend
from servesim.measure.torch_runners.sparse import index_inputs, index_scores

SharedEntries = ops.SparseDecode | ops.CompressedDecode
BlockSparse = ops.BlockSparseDecode | ops.BlockSparsePrefill


def _latest(queries: int, keys: int, count: int, ratio: int, device: torch.device) -> Tensor:
    """Which keys the last `queries` tokens see: the `count` latest, each of `ratio` tokens."""
    complete = (torch.arange(queries, device=device)[:, None] + 1) // ratio
    complete += keys - queries // ratio
    key = torch.arange(keys, device=device)
    return (key < complete) & (key >= complete - (count or keys))


def _masked(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return F.scaled_dot_product_attention(q, k.to(BF16), v.to(BF16), mask, enable_gqa=True)


def _query_and_entries(op: SharedEntries, device: torch.device) -> list[Tensor]:
    dim = op.head_dim if isinstance(op, ops.CompressedDecode) else op.latent + op.rope
    return [noise(device, op.batch, op.heads, 1, dim), noise(device, op.batch, 1, op.length, dim)]


def _values(op: SharedEntries, entries: Tensor) -> Tensor:
    return entries if isinstance(op, ops.CompressedDecode) else entries[..., : op.latent]


@problem(ops.SparseDecode, ops.CompressedDecode, inputs=_query_and_entries)
def _over_entries(op: SharedEntries, q: Tensor, entries: Tensor) -> Tensor:
    return attend(q, entries, _values(op, entries))


@runner(ops.SparseDecode, "torch sdpa", KV_TYPES, bound=True)
@runner(ops.CompressedDecode, "torch sdpa", KV_TYPES, bound=True)
def _heads_as_queries(op: SharedEntries, q: Tensor, entries: Tensor) -> Call:
    q, entries = q.transpose(1, 2), entries.to(KV_TYPES[op.kv])
    return Call(lambda: _masked(q, entries, entries), lambda output: _values(op, output))


problem(ops.PooledScores, inputs=index_inputs)(index_scores)


@runner(ops.PooledScores, "torch bmm", KV_TYPES, bound=True)
def _scores(op: ops.PooledScores, q: Tensor, k: Tensor) -> Call:
    rows, k = q.flatten(1, 2), k.to(KV_TYPES[op.kv])
    return Call(lambda: rows.bmm(k.to(BF16).mT).relu_().unflatten(1, (op.heads, -1)).sum(1))


def _queries_and_tokens(op: ops.CompressedPrefill, device: torch.device) -> list[Tensor]:
    return [noise(device, op.batch, heads, op.length, op.head_dim) for heads in (op.heads, 1)]


def _with_pooled(op: ops.CompressedPrefill, tokens: Tensor) -> tuple[Tensor, Tensor]:
    """The tokens and then the means of their groups, and which of those each query sees."""
    visible = _latest(op.length, op.length, op.window, 1, tokens.device)
    if not (groups := op.ratio and op.length // op.ratio):
        return tokens, visible
    pooled = tokens[:, :, : groups * op.ratio].unflatten(2, (groups, op.ratio)).mean(3)
    picked = _latest(op.length, groups, op.top_k, op.ratio, tokens.device)
    return torch.cat([tokens, pooled], 2), torch.cat([visible, picked], 1)


@problem(ops.CompressedPrefill, inputs=_queries_and_tokens)
def _window_and_pooled(op: ops.CompressedPrefill, q: Tensor, tokens: Tensor) -> Tensor:
    entries, visible = _with_pooled(op, tokens)
    return attend(q, entries, entries, visible)


@runner(ops.CompressedPrefill, "torch sdpa, masked", KV_TYPES, bound=True)
def _compressed(op: ops.CompressedPrefill, q: Tensor, tokens: Tensor) -> Call:
    entries, visible = _with_pooled(op, tokens)
    entries = entries.to(KV_TYPES[op.kv])
    return Call(lambda: _masked(q, entries, entries, visible))


def _grouped(op: BlockSparse, device: torch.device) -> list[Tensor]:
    queries = 1 if isinstance(op, ops.BlockSparseDecode) else op.length
    cache = [noise(device, op.batch, op.kv_heads, op.length, op.head_dim) for _ in "kv"]
    return [noise(device, op.batch, op.heads, queries, op.head_dim), *cache]


@problem(ops.BlockSparseDecode, ops.BlockSparsePrefill, inputs=_grouped)
def _best_blocks(op: BlockSparse, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v, _latest(q.shape[2], op.length, op.top_k, 1, q.device))


@runner(ops.BlockSparseDecode, "torch sdpa, masked", KV_TYPES, bound=True)
@runner(ops.BlockSparsePrefill, "torch sdpa, masked", KV_TYPES, bound=True)
def _block_sparse(op: BlockSparse, q: Tensor, k: Tensor, v: Tensor) -> Call:
    visible = _latest(q.shape[2], op.length, op.top_k, 1, q.device)
    k, v = k.to(KV_TYPES[op.kv]), v.to(KV_TYPES[op.kv])
    return Call(lambda: _masked(q, k, v, visible))


def _patches(op: ops.EncoderAttention, device: torch.device) -> list[Tensor]:
    return [noise(device, op.batch, op.heads, op.length, op.head_dim) for _ in "qkv"]


@problem(ops.EncoderAttention, inputs=_patches)
def _bidirectional(_op: ops.EncoderAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v)


@runner(ops.EncoderAttention, "torch sdpa")
def _encoder(_op: ops.EncoderAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    return Call(lambda: F.scaled_dot_product_attention(q, k, v))
