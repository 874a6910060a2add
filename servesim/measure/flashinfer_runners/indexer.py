"""The scores of sparse attention, and the choice of the best. Both are written in CuTe DSL."""

from functools import partial

import flashinfer
import torch
from flashinfer import attn_scores
from torch import Tensor

from servesim.measure.flashinfer_runners.attention import paged, pages_of
from servesim.measure.runner import SM100, Call, runner
from servesim.measure.tensors import FP8, by_token, offsets
from servesim.measure.torch_runners.sparse import INDEXED_KEYS, index_scores
from servesim.ops import IndexScores, PooledScores, Quant

PAGE_TOKENS = 64
PROMPT_HEADS = (32, 64)

_runner = partial(runner, formats=[Quant.FP8], on=SM100, needs="cutlass")


def _suits_paged_logits(op: IndexScores) -> bool:
    return op.queries > 0 and op.heads % 8 == 0 and op.heads <= 256 and op.head_dim % 32 == 0


@_runner(IndexScores, "fp8_paged_mqa_logits", when=_suits_paged_logits)
@_runner(PooledScores, "fp8_paged_mqa_logits", when=_suits_paged_logits)
def _decode(op: IndexScores, q: Tensor, k: Tensor) -> Call:
    """Each query is a request. A page holds its keys, and then an fp32 scale for each."""
    pages, q = pages_of(op.batch, op.length, PAGE_TOKENS, q.device), by_token(q).to(FP8)[:, None]
    values = paged(k[:, None], PAGE_TOKENS, FP8).view(torch.uint8).flatten(1)
    scales = torch.ones(len(values), PAGE_TOKENS, device=q.device).view(torch.uint8)
    cache = torch.cat([values, scales], 1).view(len(values), PAGE_TOKENS, 1, op.head_dim + 4)
    table, lengths = (x.repeat_interleave(op.queries, 0) for x in (pages.table, pages.lengths))
    arguments = q, cache, torch.ones(len(q), op.heads, device=q.device), table, lengths, op.length
    padded_logits = torch.empty(len(q), flashinfer.padded_seq_len(op.length), device=q.device)
    score = partial(flashinfer.fp8_paged_mqa_logits, *arguments, out=padded_logits)
    logits, count = padded_logits[:, : op.length], min(INDEXED_KEYS, op.length)
    if isinstance(op, PooledScores):
        return Call(score, lambda _: logits)
    # Long contexts have no padding, and so are not copied.
    return Call(
        lambda: flashinfer.top_k(logits.contiguous(), count)[0],
        lambda values: values.sort(descending=True).values,
    ).after(score)


def _suits_prompts(op: IndexScores) -> bool:
    return not op.queries and op.heads in PROMPT_HEADS and op.head_dim == 128


@_runner(IndexScores, "FP8MQATopKWrapper", when=_suits_prompts)
def prefill(op: IndexScores, q: Tensor, k: Tensor, top_k: int = INDEXED_KEYS) -> Call:
    tokens, starts = op.batch * op.length, offsets(op.batch, op.length, q.device)
    wrapper = attn_scores.FP8MQATopKWrapper(
        max_context_length=op.length,
        max_chunk_size=tokens,
        max_batch_size=op.batch,
        device=q.device,
        num_heads=op.heads,
        top_k=top_k,
    )
    wrapper.plan(starts, starts)
    weights, scales = (
        torch.ones(tokens, op.heads, device=q.device),
        torch.ones(tokens, device=q.device),
    )
    arguments = by_token(q).to(FP8), weights, k.flatten(0, 1).to(FP8)
    chosen = torch.zeros(tokens, top_k, dtype=torch.int32, device=q.device)

    def scores_of_chosen(_output: Tensor) -> Tensor:
        scores = index_scores(op, q, k).flatten(0, 1).gather(1, chosen.clamp(min=0).long())
        return (scores * (chosen >= 0)).sort(descending=True).values[:, : op.length]

    return Call(lambda: wrapper.run(*arguments, k_scale=scales, out=chosen), scores_of_chosen)
