"""Attention to the blocks of keys that score best, which each KV head picks for itself.

The inputs are `q`, `k` and `v [batch, heads, tokens, dim]`, and then the index's queries, one for
each KV head, and its keys, which all share.
"""

import torch
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import noise
from servesim.measure.torch_runners.attention import KV_TYPES, attend, visible
from servesim.measure.torch_runners.sparse import attend_to, small_kernels
from servesim.ops import BlockSparseDecode, BlockSparsePrefill

BlockSparse = BlockSparseDecode | BlockSparsePrefill

BLOCK_TOKENS = 128
"""MiniMax-M3's. The op does not say."""


def _inputs(op: BlockSparse, device: torch.device) -> list[Tensor]:
    queries = 1 if isinstance(op, BlockSparseDecode) else op.length
    sizes = [
        (op.heads, queries, op.head_dim),
        *[(op.kv_heads, op.length, op.head_dim)] * 2,
        (op.kv_heads, queries, op.index_dim),
        (1, op.length, op.index_dim),
    ]
    return [noise(device, op.batch, *size) for size in sizes]


def _seen(op: BlockSparse, device: torch.device) -> Tensor:
    """`[queries, keys]`."""
    if isinstance(op, BlockSparseDecode):
        return torch.ones(1, op.length, dtype=torch.bool, device=device)
    return visible(op.length, 0, device)


def _best_blocks(op: BlockSparse, scores: Tensor, seen: Tensor) -> Tensor:
    """`[batch, KV heads, queries, blocks]`. A block's score is that of its best key."""
    scores = scores.masked_fill(~seen, -torch.inf)
    scores = torch.nn.functional.pad(scores, (0, -op.length % BLOCK_TOKENS), value=-torch.inf)
    best = scores.unflatten(-1, (-1, BLOCK_TOKENS)).amax(-1)
    return best.topk(min(best.shape[-1], max(1, op.top_k // BLOCK_TOKENS))).indices


@problem(BlockSparseDecode, BlockSparsePrefill, inputs=_inputs, before=small_kernels)
def _over_best_blocks(
    op: BlockSparse, q: Tensor, k: Tensor, v: Tensor, index_q: Tensor, index_k: Tensor
) -> Tensor:
    seen, block = _seen(op, q.device), torch.arange(op.length, device=q.device) // BLOCK_TOKENS
    blocks = _best_blocks(op, index_q.float() @ index_k.float().mT, seen)
    mask = seen & (blocks[..., None] == block).any(-2)
    return attend(q, k, v, mask.repeat_interleave(op.heads // op.kv_heads, 1))


@runner(BlockSparseDecode, "torch gather", KV_TYPES, bound=True)
@runner(BlockSparsePrefill, "torch gather", KV_TYPES, bound=True)
def _gather(
    op: BlockSparse, q: Tensor, k: Tensor, v: Tensor, index_q: Tensor, index_k: Tensor
) -> Call:
    """Each KV head of each token is a row, with the heads that share it."""
    seen, queries = _seen(op, q.device), q.shape[2]
    rows = q.unflatten(1, (op.kv_heads, -1)).transpose(2, 3).flatten(0, 2).contiguous()
    k, v = (x.flatten(0, 2).to(KV_TYPES[op.kv]) for x in (k, v))
    within = torch.arange(min(BLOCK_TOKENS, op.length), device=q.device)
    firsts = torch.arange(0, len(k), op.length, device=q.device).view(op.batch, -1, 1, 1)
    ends = seen.sum(1, keepdim=True)

    def run() -> Tensor:
        blocks = _best_blocks(op, index_q @ index_k.mT, seen)
        keys = (blocks[..., None] * BLOCK_TOKENS + within).flatten(-2)
        return attend_to(rows, torch.where(keys < ends, keys + firsts, -1).flatten(0, 2), k, v)

    return Call(
        run, lambda y: y.view(op.batch, op.kv_heads, queries, -1, op.head_dim).transpose(2, 3)
    )
