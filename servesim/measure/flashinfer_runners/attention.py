"""Attention over a paged cache, and over packed prompts."""

from typing import NamedTuple

import flashinfer
import torch
from torch import Tensor

from servesim.measure.runner import CUDA, HOPPER, SM100, SM120, Call, runner
from servesim.measure.tensors import BF16, by_head, by_token, offsets, padded
from servesim.measure.torch_runners.attention import KV_TYPES
from servesim.ops import DecodeAttention, EncoderAttention, PrefillAttention

PAGED = "BatchPrefillWithPagedKVCacheWrapper"
RAGGED = "BatchPrefillWithRaggedKVCacheWrapper"
DECODE = "BatchDecodeWithPagedKVCacheWrapper"

PAGE_TOKENS = 16
WORKSPACE_BYTES = 512 * 2**20
FA3_HEAD_DIMS = (64, 128, 256)
WIDENING_BACKENDS = ("fa2", "xqa")
"""These read an FP8 cache with bf16 queries. The others take queries in the cache's format."""


class Pages(NamedTuple):
    """Which pages each request has, in the three arrays of a plan and as a table."""

    starts: Tensor
    indices: Tensor
    last_lengths: Tensor
    table: Tensor
    lengths: Tensor


def pages_of(batch: int, length: int, page_tokens: int, device: torch.device) -> Pages:
    count = -(-length // page_tokens)
    indices = torch.arange(batch * count, dtype=torch.int32, device=device)
    lengths = torch.full((batch,), length, dtype=torch.int32, device=device)
    last_lengths = (lengths - 1) % page_tokens + 1
    table = indices.view(batch, count)
    return Pages(offsets(batch, count, device), indices, last_lengths, table, lengths)


def paged(x: Tensor, page_tokens: int, dtype: torch.dtype) -> Tensor:
    """`[pages, heads, page_tokens, dim]`, which is the HND layout."""
    pages = torch.unflatten(padded(x, -2, page_tokens), 2, (-1, page_tokens))
    return pages.transpose(1, 2).flatten(0, 1).contiguous().to(dtype)


def workspace(device: torch.device) -> Tensor:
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


def _suits_paged_fa3(op: PrefillAttention) -> bool:
    return _is_paged(op) and op.head_dim in FA3_HEAD_DIMS


@runner(PrefillAttention, f"{PAGED} fa2", KV_TYPES, CUDA, _is_paged, backend="fa2")
@runner(PrefillAttention, f"{PAGED} fa3", KV_TYPES, HOPPER, _suits_paged_fa3, backend="fa3")
@runner(PrefillAttention, f"{PAGED} trtllm-gen", KV_TYPES, SM100, _is_paged, backend="trtllm-gen")
@runner(PrefillAttention, f"{PAGED} cudnn", on=CUDA, when=_is_paged, needs="cudnn", backend="cudnn")
def _paged_prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Call:
    pages, kv_type = pages_of(op.batch, op.length, PAGE_TOKENS, q.device), KV_TYPES[op.kv]
    wrapper = flashinfer.BatchPrefillWithPagedKVCacheWrapper(
        workspace(q.device), "HND", backend=backend
    )
    starts = offsets(op.batch, op.length, q.device)
    wrapper.plan(starts, *pages[:3], page_size=PAGE_TOKENS, **_prefill_settings(op, backend))
    q = by_token(q).to(_query_type(kv_type, backend))
    kv = paged(k, PAGE_TOKENS, kv_type), paged(v, PAGE_TOKENS, kv_type)
    out = torch.empty_like(q, dtype=BF16)  # The one that it would make is filled with zeros.
    return Call(lambda: wrapper.run(q, kv, out=out), lambda output: by_head(output, op.batch))


def _is_ragged(op: PrefillAttention) -> bool:
    return not _is_paged(op)


def _has_deepseek_heads(op: PrefillAttention) -> bool:
    """FA3 and CUTLASS have no other unequal sizes, and FA3 has these only in 16 bits."""
    return (op.head_dim, op.value_dim) == (192, 128)


@runner(PrefillAttention, f"{RAGGED} fa2", KV_TYPES, CUDA, _is_ragged, backend="fa2")
@runner(PrefillAttention, f"{RAGGED} fa3", on=HOPPER, when=_has_deepseek_heads, backend="fa3")
@runner(
    PrefillAttention, f"{RAGGED} cutlass", KV_TYPES, SM100, _has_deepseek_heads, backend="cutlass"
)
@runner(
    PrefillAttention, f"{RAGGED} cudnn", on=CUDA, when=_is_ragged, needs="cudnn", backend="cudnn"
)
def _ragged_prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Call:
    starts, kv_type = offsets(op.batch, op.length, q.device), KV_TYPES[op.kv]
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace(q.device), backend=backend)
    settings = _prefill_settings(op, backend)
    if backend == "cudnn":  # Its older releases cannot take lengths from the starts.
        settings |= dict.fromkeys(("seq_lens", "seq_lens_q"), starts.diff())
        settings |= dict.fromkeys(("max_token_per_sequence", "max_sequence_kv"), op.length)
    wrapper.plan(starts, starts, **settings)
    q, k, v = (
        by_token(q).to(_query_type(kv_type, backend)),
        by_token(k).to(kv_type),
        by_token(v).to(kv_type),
    )
    return Call(lambda: wrapper.run(q, k, v), lambda output: by_head(output, op.batch))


def _fits_128(op: EncoderAttention) -> bool:
    return op.head_dim <= 128


@runner(EncoderAttention, f"{RAGGED} fa2", on=CUDA, when=_fits_128, backend="fa2")
@runner(EncoderAttention, f"{RAGGED} fa3", on=HOPPER, when=_fits_128, backend="fa3")
@runner(EncoderAttention, f"{RAGGED} cutlass", on=SM100, when=_fits_128, backend="cutlass")
def _encoder(op: EncoderAttention, q: Tensor, k: Tensor, v: Tensor, backend: str) -> Call:
    """Encoders' heads of 72 or 80 are padded to a size that the kernels have."""
    q, k, v = (padded(by_token(x), -1, 64) for x in (q, k, v))
    starts, sizes = offsets(op.batch, op.length, q.device), (op.heads, op.heads, q.shape[-1])
    wrapper = flashinfer.BatchPrefillWithRaggedKVCacheWrapper(workspace(q.device), backend=backend)
    wrapper.plan(starts, starts, *sizes, sm_scale=op.head_dim**-0.5, q_data_type=BF16)
    return Call(lambda: wrapper.run(q, k, v), lambda y: by_head(y[..., : op.head_dim], op.batch))


def _suits_cuda_cores(op: DecodeAttention) -> bool:
    """With larger groups, tensor cores are always faster."""
    return op.heads // op.kv_heads <= 4


@runner(DecodeAttention, f"{DECODE} fa2", KV_TYPES, CUDA, _suits_cuda_cores, tensor_cores=False)
@runner(DecodeAttention, f"{DECODE} fa2_tc", KV_TYPES, CUDA)
@runner(DecodeAttention, f"{DECODE} trtllm-gen", KV_TYPES, SM100, backend="trtllm-gen")
@runner(DecodeAttention, f"{DECODE} cudnn", on=CUDA, needs="cudnn", backend="cudnn")
def _decode(
    op: DecodeAttention,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    backend: str = "fa2",
    tensor_cores: bool = True,
) -> Call:
    pages, kv_type = pages_of(op.batch, op.length, PAGE_TOKENS, q.device), KV_TYPES[op.kv]
    q = by_token(q).to(_query_type(kv_type, backend))
    wrapper = flashinfer.BatchDecodeWithPagedKVCacheWrapper(
        workspace(q.device), "HND", use_tensor_cores=tensor_cores, backend=backend
    )
    types = {"q_data_type": q.dtype, "kv_data_type": kv_type, "o_data_type": BF16}
    wrapper.plan(*pages[:3], op.heads, op.kv_heads, op.head_dim, PAGE_TOKENS, **types)
    kv = paged(k, PAGE_TOKENS, kv_type), paged(v, PAGE_TOKENS, kv_type)
    return Call(lambda: wrapper.run(q, kv))


@runner(DecodeAttention, f"{DECODE} trtllm-native", KV_TYPES, [*HOPPER, *SM120])
def _xqa(op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    pages, scratch = pages_of(op.batch, op.length, PAGE_TOKENS, q.device), workspace(q.device)
    q, kv = by_token(q), tuple(paged(x, PAGE_TOKENS, KV_TYPES[op.kv]) for x in (k, v))
    arguments = q, kv, scratch, pages.table, pages.lengths, op.length, op.head_dim**-0.5
    return Call(
        lambda: flashinfer.decode.trtllm_batch_decode_with_kv_cache(*arguments, backend="xqa")
    )
