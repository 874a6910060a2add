"""Attention over a latent cache: all of it, or the keys that each token chose."""

from collections.abc import Callable
from functools import partial

import flashinfer
import torch
from flashinfer.utils import get_trtllm_gen_multi_ctas_kv_counter_bytes
from torch import Tensor

from servesim.measure.flashinfer_runners.attention import paged, pages_of, workspace
from servesim.measure.runner import CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, by_head, by_token, offsets, padded
from servesim.measure.torch_runners.attention import KV_TYPES
from servesim.measure.torch_runners.sparse import recent_keys
from servesim.ops import MlaDecode, Quant, SparsePrefill

MLA = "BatchMLAPagedAttentionWrapper"
PAGE_TOKENS = 64
PLAN_REQUESTS = 2048
"""A plan has room for 16,384 tiles of 64 heads, and does not check that they fit."""

Latent = MlaDecode | SparsePrefill


def _has_deepseek_sizes(op: Latent) -> bool:
    return op.latent == 512 and op.rope in (0, 64)


_wrapper_runner = partial(runner, when=_has_deepseek_sizes)


@_wrapper_runner(MlaDecode, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(MlaDecode, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
def mla(op: MlaDecode, q: Tensor, latents: Tensor, backend: str) -> Call:
    pages = pages_of(op.batch, op.length, PAGE_TOKENS, q.device)
    cache = paged(latents, PAGE_TOKENS, KV_TYPES[op.kv])[:, 0]
    return _planned(op, by_token(q), cache, pages.table, pages.lengths, backend)


@_wrapper_runner(SparsePrefill, f"{MLA} fa2", on=CUDA, backend="fa2")
@_wrapper_runner(SparsePrefill, f"{MLA} fa3", KV_TYPES, HOPPER, backend="fa3")
def _sparse_mla(op: SparsePrefill, q: Tensor, latents: Tensor, backend: str) -> Call:
    """Each token is a request, and each key that it chose is a page."""
    slots = recent_keys(op.batch, op.length, min(op.top_k, op.length), op.length, q.device)
    cache, lengths = paged(latents, 1, KV_TYPES[op.kv])[:, 0], (slots >= 0).sum(1).int()
    return _planned(op, by_token(q), cache, slots, lengths, backend)


def _planned(
    op: Latent, q: Tensor, cache: Tensor, table: Tensor, lengths: Tensor, backend: str
) -> Call:
    """One query for each row of `table`, which lists its pages and then -1."""
    is_fp8, scratch, runs = op.kv == Quant.FP8, workspace(q.device), []
    scales = {"ckv_scale": 1.0, "kpe_scale": 1.0} if is_fp8 else {}
    parts = (x.split(PLAN_REQUESTS) for x in (q, table, lengths))
    for queries, pages, counts in zip(*parts, strict=True):
        starts = torch.nn.functional.pad((pages >= 0).sum(1).cumsum(0), (1, 0)).int()
        wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(scratch, backend=backend)
        wrapper.plan(
            metadata=flashinfer.mla.MLAPlanMetadata.csr(
                offsets(len(queries), 1, q.device), starts, pages[pages >= 0], counts
            ),
            num_heads=op.heads,
            head_dim_ckv=op.latent,
            head_dim_kpe=op.rope,
            page_size=cache.shape[1],
            causal=False,
            sm_scale=q.shape[-1] ** -0.5,
            q_data_type=BF16,
            kv_data_type=cache.dtype,
            scale_mode="kv-per-tensor" if is_fp8 else "default",
        )
        runs.append(partial(wrapper.run, query=queries, kv_cache=cache, **scales))
    return Call(lambda: [run() for run in runs], lambda y: by_head(torch.cat(y), op.batch))


def counters(q: Tensor) -> Tensor:
    """For `q [tokens, ..., heads, dim]`. Without them, trtllm-gen fills new ones in every call."""
    units = torch.cuda.get_device_properties(q.device).multi_processor_count
    size = get_trtllm_gen_multi_ctas_kv_counter_bytes(len(q), q.shape[-2], units)
    return torch.zeros(size, dtype=torch.uint8, device=q.device)


def _suits_trtllm(op: Latent) -> bool:
    return (op.latent, op.rope) in ((512, 64), (256, 64))


@runner(MlaDecode, f"{MLA} trtllm-native", KV_TYPES, SM100, _suits_trtllm)
@runner(SparsePrefill, f"{MLA} trtllm-native", KV_TYPES, SM100, _suits_trtllm)
def trtllm_mla(op: Latent, q: Tensor, latents: Tensor) -> Call:
    latents = padded(latents, -2, 128)  # The table must cover a multiple of 128 tokens.
    table = pages_of(op.batch, latents.shape[2], PAGE_TOKENS, q.device).table
    lengths = torch.full((op.batch,), op.length, dtype=torch.int32, device=q.device)
    top_k = op.top_k if isinstance(op, SparsePrefill) else 0
    if top_k:
        table = recent_keys(op.batch, op.length, top_k, latents.shape[2], q.device)[:, None]
        lengths = offsets(op.length, 1, q.device)[1:].repeat(op.batch)
    # Each token is a request with one query, which is how servers run sparse prompts too.
    q, kv = by_token(q).to(KV_TYPES[op.kv])[:, None], paged(latents, PAGE_TOKENS, KV_TYPES[op.kv])
    run: Callable[[], Tensor] = partial(
        flashinfer.mla.trtllm_batch_decode_with_kv_cache_mla,
        *(q, kv, workspace(q.device), 128, op.latent, op.rope, table, lengths, op.length, top_k),
        bmm1_scale=q.shape[-1] ** -0.5,
        backend="trtllm-gen",
        multi_ctas_kv_counter_buffer=counters(q),
    )
    return Call(run, lambda output: by_head(output, op.batch))
