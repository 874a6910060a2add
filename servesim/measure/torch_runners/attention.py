"""Attention. Inputs and answers are `[batch, heads, tokens, dim]`."""

from collections.abc import Callable
from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from servesim.measure.runner import CPU, CUDA, Call, problem, runner
from servesim.measure.tensors import BF16, FP8, noise
from servesim.ops import (
    DecodeAttention,
    IndexScores,
    MlaDecode,
    PrefillAttention,
    Quant,
    SparsePrefill,
)

KV_TYPES = {Quant.BF16: BF16, Quant.FP8: FP8}
INDEXED_KEYS = 2048
"""How many keys an indexer picks in DeepSeek-V3.2. The op does not say."""


def _visible(length: int, window: int, device: torch.device) -> Tensor:
    causal = torch.ones(length, length, dtype=torch.bool, device=device).tril()
    return causal.triu(1 - window) if window else causal


def _attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q.float() @ k.mT / sqrt(q.shape[-1])
    if visible is not None:
        scores = scores.masked_fill(~visible, -torch.inf)
    return scores.softmax(-1) @ v


def _prompts(op: PrefillAttention, device: torch.device) -> list[Tensor]:
    sizes = [(op.heads, op.head_dim), (op.kv_heads, op.head_dim), (op.kv_heads, op.value_dim)]
    return [noise(device, op.batch, op.length, heads, dim).transpose(1, 2) for heads, dim in sizes]


@problem(PrefillAttention, inputs=_prompts)
def _causal(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v, _visible(op.length, op.window, q.device))


def _query_and_cache(op: DecodeAttention, device: torch.device) -> list[Tensor]:
    cache = [noise(device, op.batch, op.kv_heads, op.length, op.head_dim) for _ in "kv"]
    return [noise(device, op.batch, op.heads, 1, op.head_dim), *cache]


@problem(DecodeAttention, inputs=_query_and_cache)
def _decoded(_op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return _attend(q, k, v)


def _query_and_latents(op: MlaDecode | SparsePrefill, device: torch.device) -> list[Tensor]:
    queries, dim = (1 if isinstance(op, MlaDecode) else op.length), op.latent + op.rope
    q = noise(device, op.batch, queries, op.heads, dim).transpose(1, 2)
    return [q, noise(device, op.batch, 1, op.length, dim)]


@problem(MlaDecode, inputs=_query_and_latents)
def _latent(op: MlaDecode, q: Tensor, cache: Tensor) -> Tensor:
    return _attend(q, cache, cache[..., : op.latent])


@problem(SparsePrefill, inputs=_query_and_latents)
def _sparse(op: SparsePrefill, q: Tensor, cache: Tensor) -> Tensor:
    """Each token picks the `top_k` keys just before it."""
    return _attend(q, cache, cache[..., : op.latent], _visible(op.length, op.top_k, q.device))


def _index_inputs(op: IndexScores, device: torch.device) -> list[Tensor]:
    q = noise(device, op.batch, op.heads, op.queries or op.length, op.head_dim)
    return [q, noise(device, op.batch, op.length, op.head_dim)]


@problem(IndexScores, inputs=_index_inputs)
def _best_scores(op: IndexScores, q: Tensor, k: Tensor) -> Tensor:
    scores = (q.float() @ k.float().mT.unsqueeze(1)).relu().sum(1)
    scores = scores if op.queries else scores.tril()
    return scores.sort(descending=True).values[..., :INDEXED_KEYS]


def _sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    # Pinned, since torch would otherwise fall back to an unfused product silently.
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return F.scaled_dot_product_attention(
            q, k.to(BF16), v.to(BF16), is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


@runner(PrefillAttention, "torch sdpa", KV_TYPES, CPU)
@runner(PrefillAttention, "torch sdpa", sm=CUDA, when=lambda op: not op.window)
def _prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    # Flash kernels want values as wide as keys, and servers that use them pad too.
    k, v = (F.pad(x, (0, op.head_dim - x.shape[-1])).to(KV_TYPES[op.kv]) for x in (k, v))
    run = _windowed(op, q, k, v) if 0 < op.window < op.length else lambda: [_sdpa(q, k, v, True)]
    return Call(run, lambda parts: torch.cat(parts, 2)[..., : op.value_dim])


def _windowed(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Callable[[], list[Tensor]]:
    """A window's worth of queries at a time, so that the work stays linear in the length."""
    visible = _visible(min(2 * op.window, op.length), op.window, q.device)

    def part(start: int) -> Tensor:
        first, end = max(0, start - op.window), min(start + op.window, op.length)
        keys, values = (x[:, :, first:end].to(BF16) for x in (k, v))
        mask = visible[start - first : end - first, : end - first]
        queries = q[:, :, start:end]
        return F.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)

    return lambda: [part(start) for start in range(0, op.length, op.window)]


@runner(DecodeAttention, "torch sdpa", KV_TYPES, CPU)
@runner(DecodeAttention, "torch sdpa", sm=CUDA)
def _decode(op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    # The heads of a group, taken as its queries, share one read of the cache.
    q = q.view(op.batch, op.kv_heads, -1, op.head_dim)
    k, v = k.to(KV_TYPES[op.kv]), v.to(KV_TYPES[op.kv])
    return Call(lambda: _sdpa(q, k, v))


@runner(MlaDecode, "torch sdpa", KV_TYPES, CPU)
def _mla(op: MlaDecode, q: Tensor, cache: Tensor) -> Call:
    q, cache = q.transpose(1, 2), cache.to(KV_TYPES[op.kv])
    return Call(lambda: _sdpa(q, cache, cache), lambda output: output[..., : op.latent])


@runner(IndexScores, "torch bmm", KV_TYPES, CPU)
def _index(op: IndexScores, q: Tensor, k: Tensor) -> Call:
    k = k.to(KV_TYPES[op.kv])

    def run() -> Tensor:
        keys = k.to(BF16).mT
        scores = torch.zeros(op.batch, q.shape[2], op.length)
        for head in q.unbind(1):
            scores += torch.bmm(head, keys).relu_()
        return (scores if op.queries else scores.tril_()).topk(min(INDEXED_KEYS, op.length)).values

    return Call(run)
