"""Attention. Inputs and answers are `[batch, heads, tokens, dim]`."""

from collections.abc import Callable
from functools import partial
from math import sqrt

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from servesim.measure.runner import CPU, CUDA, GPU, ROCM, Call, problem, runner
from servesim.measure.tensors import BF16, FP8, noise
from servesim.ops import DecodeAttention, EncoderAttention, MlaDecode, PrefillAttention, Quant

KV_TYPES = {Quant.BF16: BF16, Quant.FP8: FP8}
FLASH_DIM = 256
"""The largest head that flash kernels take on a GPU."""


def visible(length: int, window: int, device: torch.device) -> Tensor:
    causal = torch.ones(length, length, dtype=torch.bool, device=device).tril()
    return causal.triu(1 - window) if window else causal


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    k, v = (each.float().repeat_interleave(q.shape[1] // k.shape[1], 1) for each in (k, v))
    scores = q.float() @ k.mT / sqrt(q.shape[-1])
    if mask is not None:
        scores = scores.masked_fill(~mask, -torch.inf)
    return scores.softmax(-1) @ v


def _prompts(op: PrefillAttention, device: torch.device) -> list[Tensor]:
    sizes = [(op.heads, op.head_dim), (op.kv_heads, op.head_dim), (op.kv_heads, op.value_dim)]
    return [noise(device, op.batch, op.length, heads, dim).transpose(1, 2) for heads, dim in sizes]


@problem(PrefillAttention, inputs=_prompts)
def _causal(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v, visible(op.length, op.window, q.device))


def _query_and_cache(op: DecodeAttention, device: torch.device) -> list[Tensor]:
    cache = [noise(device, op.batch, op.kv_heads, op.length, op.head_dim) for _ in "kv"]
    return [noise(device, op.batch, op.heads, 1, op.head_dim), *cache]


@problem(DecodeAttention, inputs=_query_and_cache)
def _decoded(_op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v)


def _query_and_latents(op: MlaDecode, device: torch.device) -> list[Tensor]:
    dim = op.latent + op.rope
    return [noise(device, op.batch, op.heads, 1, dim), noise(device, op.batch, 1, op.length, dim)]


@problem(MlaDecode, inputs=_query_and_latents)
def _latent(op: MlaDecode, q: Tensor, cache: Tensor) -> Tensor:
    return attend(q, cache, cache[..., : op.latent])


def _patches(op: EncoderAttention, device: torch.device) -> list[Tensor]:
    return [
        noise(device, op.batch, op.length, op.heads, op.head_dim).transpose(1, 2) for _ in "qkv"
    ]


@problem(EncoderAttention, inputs=_patches)
def _all_to_all(_op: EncoderAttention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    return attend(q, k, v)


def _sdpa(q: Tensor, k: Tensor, v: Tensor, causal: bool = False) -> Tensor:
    backend = SDPBackend.FLASH_ATTENTION
    if q.is_cuda and q.shape[-1] > FLASH_DIM:
        backend = SDPBackend.EFFICIENT_ATTENTION
        if q.shape[1] != k.shape[1]:  # It does not share keys between heads.
            k, v = (x.to(BF16).repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    # Pinned, since torch would otherwise fall back to an unfused product silently.
    with sdpa_kernel(backend):
        return F.scaled_dot_product_attention(
            q, k.to(BF16), v.to(BF16), is_causal=causal, enable_gqa=q.shape[1] != k.shape[1]
        )


def _is_flash(op: PrefillAttention | DecodeAttention) -> bool:
    """Whether it is one call of a flash kernel, with nothing around it."""
    return op.kv == Quant.BF16 and op.head_dim <= FLASH_DIM and not getattr(op, "window", 0)


@runner(PrefillAttention, "torch sdpa", when=_is_flash)
@runner(PrefillAttention, "torch sdpa", KV_TYPES, when=lambda op: not _is_flash(op), bound=True)
def _prefill(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    # Flash kernels want values as wide as keys, and servers that use them pad too.
    k, v = (F.pad(x, (0, op.head_dim - x.shape[-1])).to(KV_TYPES[op.kv]) for x in (k, v))
    run = _windowed(op, q, k, v) if 0 < op.window < op.length else lambda: [_sdpa(q, k, v, True)]
    return Call(run, lambda parts: torch.cat(parts, 2)[..., : op.value_dim])


def _is_windowed_flash(op: PrefillAttention) -> bool:
    return op.window > 0 and op.head_dim == op.value_dim <= FLASH_DIM


@runner(PrefillAttention, "torch flash window", on=CUDA, when=_is_windowed_flash)
def _flash_window(op: PrefillAttention, *inputs: Tensor) -> Call:
    """SDPA's own flash kernel, whose window SDPA does not expose. It counts the earlier keys."""
    q, k, v = (x.transpose(1, 2) for x in inputs)
    flash = partial(
        torch.ops.aten._flash_attention_forward, window_size_left=op.window - 1, window_size_right=0
    )
    return Call(
        lambda: flash(q, k, v, None, None, op.length, op.length, 0.0, True, False),
        lambda outputs: outputs[0].transpose(1, 2),
    )


@runner(EncoderAttention, "torch sdpa")
def _encoder(_op: EncoderAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    return Call(lambda: _sdpa(q, k, v))


def _windowed(op: PrefillAttention, q: Tensor, k: Tensor, v: Tensor) -> Callable[[], list[Tensor]]:
    """A window's worth of queries at a time, so that the work stays linear in the length."""
    band = visible(min(2 * op.window, op.length), op.window, q.device)

    def part(start: int) -> Tensor:
        first, end = max(0, start - op.window), min(start + op.window, op.length)
        keys, values = (x[:, :, first:end].to(BF16) for x in (k, v))
        mask = band[start - first : end - first, : end - first]
        queries = q[:, :, start:end]
        return F.scaled_dot_product_attention(queries, keys, values, mask, enable_gqa=True)

    return lambda: [part(start) for start in range(0, op.length, op.window)]


# On ROCm it does not split a long context among the GPU's units, as engines' kernels do.
@runner(DecodeAttention, "torch sdpa", on=[*CPU, *CUDA], when=_is_flash)
@runner(DecodeAttention, "torch sdpa", on=ROCM, when=_is_flash, bound=True)
@runner(DecodeAttention, "torch sdpa", KV_TYPES, when=lambda op: not _is_flash(op), bound=True)
def _decode(op: DecodeAttention, q: Tensor, k: Tensor, v: Tensor) -> Call:
    # The heads of a group, taken as its queries, share one read of the cache.
    q = q.view(op.batch, op.kv_heads, -1, op.head_dim)
    k, v = k.to(KV_TYPES[op.kv]), v.to(KV_TYPES[op.kv])
    return Call(lambda: _sdpa(q, k, v))


@runner(MlaDecode, "torch sdpa", KV_TYPES, CPU)
def _mla(op: MlaDecode, q: Tensor, cache: Tensor) -> Call:
    q, cache = q.transpose(1, 2), cache.to(KV_TYPES[op.kv])
    return Call(lambda: _sdpa(q, cache, cache), lambda output: output[..., : op.latent])


@runner(MlaDecode, "torch bmm", KV_TYPES, GPU, bound=True)
def _wide_mla(op: MlaDecode, q: Tensor, cache: Tensor) -> Call:
    """For a cache that is too wide for the fused kernels."""
    q, cache = q[:, :, 0] / sqrt(q.shape[-1]), cache[:, 0].to(KV_TYPES[op.kv])

    def run() -> Tensor:
        keys = cache.to(BF16)
        return (q @ keys.mT).softmax(-1) @ keys[..., : op.latent]

    return Call(run)
