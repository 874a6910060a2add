"""MiniMax's block-sparse attention: score the blocks, pick the best, and attend to them."""

from functools import partial

import torch
from flashinfer import msa_ops
from torch import Tensor

from servesim.measure.flashinfer_runners.attention import paged, pages_of
from servesim.measure.runner import HOPPER, SM120, Call, runner
from servesim.measure.tensors import FP8, by_head, by_token, offsets
from servesim.measure.torch_runners.attention import KV_TYPES
from servesim.measure.torch_runners.block_sparse import BLOCK_TOKENS, BlockSparse
from servesim.ops import BlockSparseDecode, BlockSparsePrefill, Quant

BLOCKS = 16


def _has_minimax_sizes(op: BlockSparse) -> bool:
    sizes = op.head_dim, op.index_dim, op.top_k
    heads_fit = op.kv_heads in (1, 2, 4) and op.heads // op.kv_heads in (8, 16)
    return heads_fit and sizes == (128, 128, BLOCKS * BLOCK_TOKENS)


# B200's kernels need a workspace for each call that a graph captures.
_runner = partial(runner, when=_has_minimax_sizes, needs="cutlass")


@_runner(BlockSparseDecode, "msa_sparse_decode_attention", [Quant.FP8], HOPPER)
@_runner(BlockSparseDecode, "msa_sparse_decode_attention", KV_TYPES, SM120)
@_runner(BlockSparsePrefill, "msa_sparse_attention", [Quant.FP8], HOPPER)
@_runner(BlockSparsePrefill, "msa_sparse_attention", KV_TYPES, SM120)
def _msa(
    op: BlockSparse, q: Tensor, k: Tensor, v: Tensor, index_q: Tensor, index_k: Tensor
) -> Call:
    pages, queries = pages_of(op.batch, op.length, BLOCK_TOKENS, q.device), q.shape[2]
    starts = offsets(op.batch, queries, q.device)
    layout = {"page_table": pages.table, "seqused_k": pages.lengths, "causal": True}
    # Hopper wants each token's key and value side by side, and an FP8 index.
    k, v = paged(torch.cat([k, v], -1), BLOCK_TOKENS, KV_TYPES[op.kv]).chunk(2, -1)
    q, index = by_token(q), (by_token(index_q).to(FP8), paged(index_k, BLOCK_TOKENS, FP8), starts)
    sizes = {"max_seqlen_q": queries, "max_k_tiles": pages.table.shape[1]}

    def run() -> Tensor:
        scores = msa_ops.msa_proxy_score(*index, **layout, **sizes)
        blocks = msa_ops.msa_topk_select(scores, BLOCKS).transpose(0, 1).contiguous()
        if isinstance(op, BlockSparseDecode):
            return msa_ops.msa_sparse_decode_attention(q, k, v, blocks, **layout)
        return msa_ops.msa_sparse_attention(q, k, v, blocks, starts, **layout)

    return Call(run, lambda output: by_head(output, op.batch))
