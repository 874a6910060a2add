"""Attention over a cache that all heads share: all of it, or the entries that each token chose."""

from functools import partial

import flashinfer
import torch
import torch.nn.functional as F
from flashinfer.utils import get_trtllm_gen_multi_ctas_kv_counter_bytes
from torch import Tensor

from servesim.measure.flashinfer_runners import indexer
from servesim.measure.flashinfer_runners.attention import paged, pages_of, workspace
from servesim.measure.runner import CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, by_head, by_token, offsets, padded
from servesim.measure.torch_runners import sparse
from servesim.measure.torch_runners.attention import KV_TYPES
from servesim.measure.torch_runners.sparse import Sparse, chosen, with_choice
from servesim.ops import CompressedDecode, CompressedPrefill, MlaDecode, SparseDecode, SparsePrefill

MLA = "BatchMLAPagedAttentionWrapper"
DSV4 = "trtllm_batch_decode_sparse_mla_dsv4"
PAGE_TOKENS, LATENT_DIM = 64, 512
PLAN_REQUESTS = 2048
"""A plan has room for 16,384 tiles of 64 heads, and does not check that they fit."""

Latent = MlaDecode | SparsePrefill
Compressed = CompressedDecode | CompressedPrefill


def _has_deepseek_sizes(op: MlaDecode | Sparse) -> bool:
    if isinstance(op, Compressed):
        return op.head_dim == LATENT_DIM
    return op.latent == LATENT_DIM and op.rope in (0, 64)


def _has_indexer(op: CompressedPrefill) -> bool:
    return _has_deepseek_sizes(op) and op.index_width > 0


def _has_no_indexer(op: CompressedPrefill) -> bool:
    return _has_deepseek_sizes(op) and not op.index_width


_wrapper_runner = partial(runner, when=_has_deepseek_sizes)


@_wrapper_runner(MlaDecode, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(MlaDecode, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
def _mla(op: MlaDecode, q: Tensor, latents: Tensor, backend: str) -> Call:
    pages = pages_of(op.batch, op.length, PAGE_TOKENS, q.device)
    cache = paged(latents, PAGE_TOKENS, KV_TYPES[op.kv])[:, 0]
    return _planned(op, by_token(q), cache, pages.table, pages.lengths, backend)


@_wrapper_runner(SparseDecode, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(SparsePrefill, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(CompressedDecode, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(SparseDecode, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
@_wrapper_runner(SparsePrefill, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
@_wrapper_runner(CompressedDecode, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
@runner(CompressedPrefill, f"{MLA} fa3", KV_TYPES, HOPPER, _has_no_indexer, backend="fa3")
# FlashInfer cannot score a prompt's entries on Hopper, so torch does.
@runner(CompressedPrefill, f"{MLA} fa3", KV_TYPES, HOPPER, _has_indexer, bound=True, backend="fa3")
def _sparse_mla(op: Sparse, q: Tensor, entries: Tensor, backend: str) -> Call:
    """Each token is a request, and each entry that it chose is a page."""
    picks = chosen(op, q, entries)
    call = _planned(op, picks.q, picks.cache[:, None], picks.slots, _counts(picks.slots), backend)
    return with_choice(op, call, q.device, flashinfer.top_k, sparse.index)


def _counts(slots: Tensor) -> Tensor:
    return (slots >= 0).sum(1, dtype=torch.int32)


def _planned(
    op: MlaDecode | Sparse, q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, backend: str
) -> Call:
    """One query for each row of `table`, which lists its pages among -1s."""
    is_fp8, scratch, runs = cache.dtype != BF16, workspace(q.device), []
    scales = {"ckv_scale": 1.0, "kpe_scale": 1.0} if is_fp8 else {}
    parts = (x.split(PLAN_REQUESTS) for x in (q, table, lengths))
    for queries, pages, counts in zip(*parts, strict=True):
        starts = F.pad(_counts(pages).cumsum(0, dtype=torch.int32), (1, 0))
        wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(scratch, backend=backend)
        wrapper.plan(
            metadata=flashinfer.mla.MLAPlanMetadata.csr(
                offsets(len(queries), 1, q.device), starts, pages[pages >= 0], counts
            ),
            num_heads=op.heads,
            head_dim_ckv=LATENT_DIM,
            head_dim_kpe=q.shape[-1] - LATENT_DIM,
            page_size=cache.shape[1],
            causal=False,
            sm_scale=q.shape[-1] ** -0.5,
            q_data_type=BF16,
            kv_data_type=cache.dtype,
            scale_mode="kv-per-tensor" if is_fp8 else "default",
        )
        runs.append(partial(wrapper.run, query=queries, kv_cache=cache, **scales))
    return Call(lambda: [run() for run in runs], lambda y: by_head(torch.cat(y), op.batch))


def _trtllm_settings(q: Tensor) -> dict[str, object]:
    """Without counters of its own, each call would fill new ones."""
    units = torch.cuda.get_device_properties(q.device).multi_processor_count
    size = get_trtllm_gen_multi_ctas_kv_counter_bytes(len(q), q.shape[-2], units)
    return {
        "bmm1_scale": q.shape[-1] ** -0.5,
        "backend": "trtllm-gen",
        "multi_ctas_kv_counter_buffer": torch.zeros(size, dtype=torch.uint8, device=q.device),
    }


def _in_pages(cache: Tensor) -> Tensor:
    """Slots keep their numbers."""
    return paged(cache.to(BF16)[None, None], PAGE_TOKENS, cache.dtype)


def _in_tiles(slots: Tensor) -> Tensor:
    return F.pad(slots, (0, -slots.shape[1] % 128), value=-1)


def _suits_trtllm(op: Latent) -> bool:
    return (op.latent, op.rope) in ((512, 64), (256, 64))


@runner(MlaDecode, f"{MLA} trtllm-native", KV_TYPES, SM100, _suits_trtllm)
@runner(SparseDecode, f"{MLA} trtllm-native", KV_TYPES, SM100, _suits_trtllm)
@runner(SparsePrefill, f"{MLA} trtllm-native", KV_TYPES, SM100, _suits_trtllm)
def _trtllm_mla(op: Latent, q: Tensor, latents: Tensor) -> Call:
    """Each token is a request with one query, which is how servers run sparse prompts too."""
    if isinstance(op, SparseDecode | SparsePrefill):
        picks = chosen(op, q, latents)
        cache, table, lengths = _in_pages(picks.cache), _in_tiles(picks.slots), _counts(picks.slots)
        table, top_k = table[:, None], table.shape[1]
    else:
        latents = padded(latents, -2, 128)  # The table must cover a multiple of 128 tokens.
        cache, top_k = paged(latents, PAGE_TOKENS, KV_TYPES[op.kv]), 0
        table = pages_of(op.batch, latents.shape[2], PAGE_TOKENS, q.device).table
        lengths = torch.full((op.batch,), op.length, dtype=torch.int32, device=q.device)
    q = by_token(q).to(cache.dtype)[:, None]
    arguments = q, cache, workspace(q.device), 128, op.latent, op.rope, table, lengths, op.length
    attend = flashinfer.mla.trtllm_batch_decode_with_kv_cache_mla
    run = partial(attend, *arguments, top_k, **_trtllm_settings(q))
    return Call(run, lambda output: by_head(output, op.batch))


def _suits_dsv4(op: Compressed) -> bool:
    if isinstance(op, CompressedPrefill):
        index_heads = op.index_width // sparse.INDEX_DIM
        if op.window != sparse.WINDOW or index_heads not in (0, *indexer.PROMPT_HEADS):
            return False
    return op.head_dim == LATENT_DIM and op.heads in (8, 16, 32, 64, 128)


@runner(CompressedDecode, DSV4, KV_TYPES, SM100, _suits_dsv4)
@runner(CompressedPrefill, DSV4, KV_TYPES, SM100, _suits_dsv4, needs="cutlass")
def _trtllm_dsv4(op: Compressed, q: Tensor, entries: Tensor) -> Call:
    """One cache serves as the window's pool and as the pooled entries'."""
    picks = chosen(op, q, entries)
    cache, q = _in_pages(picks.cache), picks.q.to(picks.cache.dtype)[:, None]
    # The kernel counts the whole window, and finds how much of it is filled from the context.
    lengths = sparse.WINDOW + _counts(picks.others), _counts(picks.window)
    arguments = q, cache, workspace(q.device), _in_tiles(picks.slots), cache, *lengths
    run = partial(
        flashinfer.mla.trtllm_batch_decode_sparse_mla_dsv4, *arguments, **_trtllm_settings(q)
    )
    call = Call(run, lambda output: by_head(output, op.batch))
    return with_choice(op, call, q.device, flashinfer.top_k, indexer.prefill)
