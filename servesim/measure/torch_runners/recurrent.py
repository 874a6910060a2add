"""Recurrent layers, whose state for each head is `[value_dim, key_dim]`.

The inputs are `q` and `k [tokens, heads, key_dim]`, `v [tokens, heads, value_dim]`, the state's
decay `[tokens, heads, 1 or key_dim]`, the strength of the write `[tokens, heads]`, and for a decode
each token's state.
"""

from math import gcd

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import CPU, GPU, Call, problem, runner
from servesim.measure.tensors import fused, noise, padded
from servesim.ops import RecurrentDecode, RecurrentPrefill

Recurrent = RecurrentDecode | RecurrentPrefill

CHUNK_TOKENS = 64


def heads_per_key(op: Recurrent) -> int:
    """Mamba 2's heads share keys and queries. The op does not say how many; 16 is usual."""
    return gcd(op.heads, 16) if op.rule == "mamba2" else 1


def _tokens(op: Recurrent, device: torch.device) -> list[Tensor]:
    rows, shared = (op.tokens, op.heads), heads_per_key(op)
    keys = (noise(device, op.tokens, op.heads // shared, op.key_dim) for _ in "qk")
    q, k = (F.normalize(x, dim=-1).repeat_interleave(shared, 1) for x in keys)
    channels = op.key_dim if op.rule == "kimi_delta" else 1
    decay, strength = (0.5 + 0.45 * torch.rand(*rows, n, device=device) for n in (channels, 1))
    return [q, k, noise(device, *rows, op.value_dim), decay, strength[..., 0]]


def _tokens_and_states(op: RecurrentDecode, device: torch.device) -> list[Tensor]:
    state = noise(device, op.tokens, op.heads, op.value_dim, op.key_dim).float()
    return [*_tokens(op, device), state]


@problem(RecurrentDecode, inputs=_tokens_and_states)
def _step(
    op: Recurrent, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, strength: Tensor, state: Tensor
) -> Tensor:
    q, k, v = q.float()[..., None], k.float()[..., None], v.float()[..., None]
    state *= decay[..., None, :]
    if op.rule != "mamba2":
        v = v - state @ k
    state += strength[..., None, None] * v * k.mT
    return state @ q


@problem(RecurrentPrefill, inputs=_tokens)
def _token_by_token(op: RecurrentPrefill, *inputs: Tensor) -> Tensor:
    state = torch.zeros(op.heads, op.value_dim, op.key_dim, device=inputs[0].device)
    return torch.stack([_step(op, *token, state) for token in zip(*inputs, strict=True)])  # type: ignore[call-arg]


def update(
    is_delta: bool, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, strength: Tensor, state: Tensor
) -> Tensor:
    """With sums in place of matrix products, which the compiler would leave as separate kernels."""
    new, key, value = state * decay[..., None, :], k[..., None, :], v.float()
    if is_delta:
        value = value - (new * key).sum(-1)
    new = new + (strength[..., None] * value)[..., None] * key
    state.copy_(new)
    return (new * q[..., None, :]).sum(-1)


@runner(RecurrentDecode, "torch fused update", on=GPU)
def _fused_update(op: RecurrentDecode, *inputs: Tensor) -> Call:
    step = fused(update, inputs[0])
    return Call(lambda: step(op.rule != "mamba2", *inputs))


@runner(RecurrentDecode, "torch baddbmm", on=CPU)
def _update(op: RecurrentDecode, *inputs: Tensor) -> Call:
    q, k, v, decay, strength, state = (x.flatten(0, 1) for x in inputs)

    def run() -> Tensor:
        key, value = k.float()[:, None], v.float()[..., None]
        state.mul_(decay[:, None])
        if op.rule != "mamba2":
            value = torch.baddbmm(value, state, key.mT, alpha=-1)
        return state.baddbmm_(value * strength[:, None, None], key).bmm(q.float()[..., None])

    return Call(run)


@runner(RecurrentPrefill, "torch chunked scan", bound=True)
def _scan(
    op: RecurrentPrefill, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, strength: Tensor
) -> Call:
    inputs, delta = (q, k, v, decay.log(), strength[..., None]), op.rule != "mamba2"
    return Call(lambda: _chunked_scan(delta, *map(_in_chunks, inputs))[: op.tokens])


def _in_chunks(x: Tensor) -> Tensor:
    """`[chunks, heads, tokens, dim]` in fp32. Padding neither decays the state nor writes it."""
    return (
        torch.unflatten(padded(x, -3, CHUNK_TOKENS), 0, (-1, CHUNK_TOKENS)).transpose(1, 2).float()
    )


def _chunked_scan(
    delta: bool, q: Tensor, k: Tensor, v: Tensor, log_decay: Tensor, strength: Tensor
) -> Tensor:
    """Tokens of a chunk see each other through products, and earlier chunks through the state."""
    decayed = log_decay.cumsum(2).exp()
    reads, keys, writes = q * decayed, k / decayed, strength * v
    if delta:
        # What a token writes is less what it would read, from the state and from earlier writes.
        erases = strength * k * decayed
        solved = torch.linalg.solve_triangular(
            erases @ keys.mT, torch.cat([writes, erases], -1), upper=False, unitriangular=True
        )
        writes, erases = solved.split([v.shape[-1], k.shape[-1]], -1)
    within, outputs = (reads @ keys.mT).tril(), []
    state = q.new_zeros(q.shape[1], k.shape[-1], v.shape[-1])
    for chunk in range(len(q)):
        written = writes[chunk] - erases[chunk] @ state if delta else writes[chunk]
        outputs.append(torch.baddbmm(within[chunk] @ written, reads[chunk], state))
        state = torch.baddbmm(state, keys[chunk].mT, written) * decayed[chunk, :, -1, :, None]
    return torch.cat(outputs, 1).transpose(0, 1)
