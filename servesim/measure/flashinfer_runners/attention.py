"""Attention over a paged cache, and over packed prompts."""

from typing import NamedTuple

import flashinfer
import torch
from torch import Tensor

from servesim.measure.runner import CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, offsets, padded
from servesim.measure.torch_runners.attention import KV_TYPES
from servesim.ops import DecodeAttention, MlaDecode, PrefillAttention, SparsePrefill

PAGED = "BatchPrefillWithPagedKVCacheWrapper"
RAGGED = "BatchPrefillWithRaggedKVCacheWrapper"
DECODE = "BatchDecodeWithPagedKVCacheWrapper"
MLA = "BatchMLAPagedAttentionWrapper"

PAGE_TOKENS, MLA_PAGE_TOKENS = 16, 64
WORKSPACE_BYTES = 512 * 2**20
WIDENING_BACKENDS = ("fa2", "xqa")
"""These read an FP8 cache with bf16 queries. The others take queries in the cache's format."""


class Pages(NamedTuple):
    """Which pages each request has, in the three arrays of a plan and as a table."""

    starts: Tensor
    indices: Tensor
    last_lengths: Tensor
    table: Tensor
    lengths: Tensor


def _pages(batch: int, length: int, page_tokens: int, device: torch.device) -> Pages:
    count = -(-length // page_tokens)
    indices = torch.arange(batch * count, dtype=torch.int32, device=device)
    lengths = torch.full((batch,), length, dtype=torch.int32, device=device)
    last_lengths = (lengths - 1) % page_tokens + 1
    table = indices.view(batch, count)
    return Pages(offsets(batch, count, device), indices, last_lengths, table, lengths)


def _paged(x: Tensor, page_tokens: int, dtype: torch.dtype) -> Tensor:
    """`[pages, heads, page_tokens, dim]`, which is the HND layout."""
    pages = torch.unflatten(padded(x, -2, page_tokens), 2, (-1, page_tokens))
    return pages.transpose(1, 2).flatten(0, 1).contiguous().to(dtype)


def _packed(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`[all tokens, heads, dim]`."""
    return x.transpose(1, 2).flatten(0, 1).contiguous().to(dtype)


def _unpacked(output: Tensor, batch: int) -> Tensor:
    return output.view(batch, -1, *output.shape[-2:]).transpose(1, 2)


def _workspace(device: torch.device) -> Tensor:
    """Some kernels keep counters here, so no other may have used it."""
    return torch.zeros(WORKSPACE_BYTES, dtype=torch.uint8, device=device)


def _query_type(kv_type: torch.dtype, backend: str) -> torch.dtype:
    return BF16 if backend in WIDENING_BACKENDS else kv_type


def _prefill_settings(op: PrefillAttention, backend: str) -> dict[str, object]:
    return {
        "num_qo_heads": op.heads,
        "num_kv_heads": op.kv_heads,
        "head_dim_qk": op.head_dim,
        "head_dim_vo": op.value_dim,
        "causal": True,
        "window_left": op.window - 1,
        "q_data_type": _query_type(KV_TYPES[op.kv], backend),
        "kv_data_type": KV_TYPES[op.kv],
        "o_data_type": BF16,
    }


def _is_paged(op: PrefillAttention) -> bool:
    """Servers page every prompt but a latent model's, whose keys are wider than its values."""
    return op.head_dim == op.value_dim


@runner(PrefillAttention, f"{PAGED} fa2", KV_TYPES, CUDA, _is_paged, backend="fa2")
@runner(PrefillAttention, f"{PAGED} fa3", KV_TYPES, HOPPER, _is_paged, backend="fa3")
@runner(PrefillAttention, f"{PAGED} trtllm-gen", KV_TYPES, SM100, _is_paged, backend="trtllm-gen")
@runner(PrefillAttention, f"{PAGED} cudnn", sm=CUDA, when=_is_paged, needs="cudnn", backend="cudnn")
def _paged_prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Call:
    pages, kv_type = _pages(op.batch, op.length, PAGE_TOKENS, q.device), KV_TYPES[op.kv]
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(
        _workspace(q.device), "HND", backend=backend
    )
    starts = offsets(op.batch, op.length, q.device)
    wrapper.plan(starts, *pages[:3], page_size=PAGE_TOKENS, **_prefill_settings(op, backend))
    q = _packed(q, _query_type(kv_type, backend))
    kv = _paged(k, PAGE_TOKENS, kv_type), _paged(v, PAGE_TOKENS, kv_type)
    return Call(lambda: wrapper.run(q, kv), lambda output: _unpacked(output, op.batch))


def _is_ragged(op: PrefillAttention) -> bool:
    return not _is_paged(op)


@runner(PrefillAttention, f"{RAGGED} fa2", KV_TYPES, CUDA, _is_ragged, backend="fa2")
@runner(PrefillAttention, f"{RAGGED} fa3", KV_TYPES, HOPPER, _is_ragged, backend="fa3")
@runner(PrefillAttention, f"{RAGGED} cutlass", KV_TYPES, SM100, _is_ragged, backend="cutlass")
@runner(
    PrefillAttention, f"{RAGGED} cudnn", sm=CUDA, when=_is_ragged, needs="cudnn", backend="cudnn"
)
def _ragged_prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Call:
    starts, kv_type = offsets(op.batch, op.length, q.device), KV_TYPES[op.kv]
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(_workspace(q.device), backend=backend)
    settings = _prefill_settings(op, backend)
    if backend == "cudnn":  # Its older releases cannot take lengths from the starts.
        settings |= dict.fromkeys(("seq_lens", "seq_lens_q"), starts.diff())
        settings |= dict.fromkeys(("max_token_per_sequence", "max_sequence_kv"), op.length)
    wrapper.plan(starts, starts, **settings)
    q, k, v = _packed(q, _query_type(kv_type, backend)), _packed(k, kv_type), _packed(v, kv_type)
    return Call(lambda: wrapper.run(q, k, v), lambda output: _unpacked(output, op.batch))


def _suits_cuda_cores(op: DecodeAttention) -> bool:
    """With larger groups, tensor cores are always faster."""
    return op.heads // op.kv_heads <= 4


@runner(DecodeAttention, f"{DECODE} fa2", KV_TYPES, CUDA, _suits_cuda_cores, tensor_cores=False)
@runner(DecodeAttention, f"{DECODE} fa2_tc", KV_TYPES, CUDA)
@runner(DecodeAttention, f"{DECODE} trtllm-gen", KV_TYPES, SM100, backend="trtllm-gen")
@runner(DecodeAttention, f"{DECODE} cudnn", sm=CUDA, needs="cudnn", backend="cudnn")
def _decode(
    op: DecodeAttention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    backend: str = "fa2",
    tensor_cores: bool = True,
) -> Call:
    pages, kv_type = _pages(op.batch, op.length, PAGE_TOKENS, q.device), KV_TYPES[op.kv]
    q = _packed(q, _query_type(kv_type, backend))
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        _workspace(q.device), "HND", use_tensor_cores=tensor_cores, backend=backend
    )
    types = {"q_data_type": q.dtype, "kv_data_type": kv_type, "o_data_type": BF16}
    wrapper.plan(*pages[:3], op.heads, op.kv_heads, op.head_dim, PAGE_TOKENS, **types)
    kv = _paged(k, PAGE_TOKENS, kv_type), _paged(v, PAGE_TOKENS, kv_type)
    return Call(lambda: wrapper.run(q, kv))


@runner(DecodeAttention, f"{DECODE} trtllm-native", KV_TYPES, [*HOPPER, 120, 121])
def _xqa(op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    pages, workspace = _pages(op.batch, op.length, PAGE_TOKENS, q.device), _workspace(q.device)
    q, kv = _packed(q, BF16), tuple(_paged(x, PAGE_TOKENS, KV_TYPES[op.kv]) for x in (k, v))
    arguments = q, kv, workspace, pages.table, pages.lengths, op.length, op.head_dim**-0.5
    return Call(
        lambda: flashinfer.decode.trtllm_batch_decode_with_kv_cache(*arguments, backend="xqa")
    )


@runner(MlaDecode, f"{MLA} fa2", sm=CUDA, backend="fa2")
@runner(MlaDecode, f"{MLA} fa3", sm=HOPPER, backend="fa3")
def _mla(op: MlaDecode, q: Tensor, latents: Tensor, backend: str) -> Call:
    pages = _pages(op.batch, op.length, MLA_PAGE_TOKENS, q.device)
    wrapper = flashinfer.mla.BatchMLAPagedAttentionWrapper(_workspace(q.device), backend=backend)
    wrapper.plan(
        metadata=flashinfer.mla.MLAPlanMetadata.csr(
            offsets(op.batch, 1, q.device), pages.starts, pages.indices, pages.lengths
        ),
        num_heads=op.heads,
        head_dim_ckv=op.latent,
        head_dim_kpe=op.rope,
        page_size=MLA_PAGE_TOKENS,
        causal=False,
        sm_scale=q.shape[-1] ** -0.5,
        q_data_type=BF16,
        kv_data_type=BF16,
    )
    q, latents = _packed(q, BF16), _paged(latents, MLA_PAGE_TOKENS, BF16)[:, 0]
    return Call(lambda: wrapper.run(query=q, kv_cache=latents))


@runner(MlaDecode, f"{MLA} trtllm-native", KV_TYPES, SM100)
@runner(SparsePrefill, f"{MLA} trtllm-native", KV_TYPES, SM100)
def _trtllm_mla(op: MlaDecode | SparsePrefill, q: Tensor, latents: Tensor) -> Call:
    latents = padded(latents, -2, 128)  # The table must cover a multiple of 128 tokens.
    table = _pages(op.batch, latents.shape[2], MLA_PAGE_TOKENS, q.device).table
    lengths = torch.full((op.batch,), op.length, dtype=torch.int32, device=q.device)
    top_k = op.top_k if isinstance(op, SparsePrefill) else 0
    if top_k:
        table, lengths = _picked_keys(op.batch, op.length, top_k, latents)
    # Each token is a request with one query, which is how servers run sparse prompts too.
    q, kv = _packed(q, KV_TYPES[op.kv])[:, None], _paged(latents, MLA_PAGE_TOKENS, KV_TYPES[op.kv])
    arguments = q, kv, _workspace(q.device), 128, op.latent, op.rope, table, lengths
    return Call(
        lambda: flashinfer.mla.trtllm_batch_decode_with_kv_cache_mla(
            *arguments, op.length, top_k, bmm1_scale=q.shape[-1] ** -0.5, backend="trtllm-gen"
        ),
        lambda output: _unpacked(output, op.batch),
    )


def _picked_keys(batch: int, length: int, top_k: int, latents: Tensor) -> tuple[Tensor, Tensor]:
    """For each token, the cache slots of the `top_k` keys up to it, then -1, and its context."""
    token, back, request = (
        torch.arange(count, dtype=torch.int32, device=latents.device)
        for count in (length, top_k, batch)
    )
    keys = token[:, None] - back
    slots = torch.where(keys >= 0, keys + request[:, None, None] * latents.shape[2], -1)
    return slots.view(-1, 1, top_k), (token + 1).repeat(batch)
