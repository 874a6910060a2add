"""Recurrent layers, whose state for each head is `[value_dim, key_dim]`.

The inputs are `q` and `k [tokens, heads, key_dim]`, `v [tokens, heads, value_dim]`, the state's
decay and the strength of the write `[tokens, heads]`, and for a decode each token's state.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from servesim.measure.runner import CPU, Call, problem, runner
from servesim.measure.tensors import noise
from servesim.ops import RecurrentDecode, RecurrentPrefill

RecurrentOp = RecurrentDecode | RecurrentPrefill


def _tokens(op: RecurrentOp, device: torch.device) -> list[Tensor]:
    rows = (op.tokens, op.heads)
    q, k = (F.normalize(noise(device, *rows, op.key_dim), dim=-1) for _ in "qk")
    decay, strength = 0.5 + 0.45 * torch.rand(2, *rows, device=device)
    return [q, k, noise(device, *rows, op.value_dim), decay, strength]


def _tokens_and_states(op: RecurrentDecode, device: torch.device) -> list[Tensor]:
    state = noise(device, op.tokens, op.heads, op.value_dim, op.key_dim).float()
    return [*_tokens(op, device), state]


@problem(RecurrentDecode, inputs=_tokens_and_states)
def _step(
    op: RecurrentOp, q: Tensor, k: Tensor, v: Tensor, decay: Tensor, strength: Tensor, state: Tensor
) -> Tensor:
    q, k, v = q.float()[..., None], k.float()[..., None], v.float()[..., None]
    state *= decay[..., None, None]
    if op.rule == "gated_delta":
        v = v - state @ k
    state += strength[..., None, None] * v * k.mT
    return state @ q


@problem(RecurrentPrefill, inputs=_tokens)
def _token_by_token(op: RecurrentPrefill, *inputs: Tensor) -> Tensor:
    state = torch.zeros(op.heads, op.value_dim, op.key_dim, device=inputs[0].device)
    return torch.stack([_step(op, *token, state) for token in zip(*inputs, strict=True)])  # type: ignore[call-arg]


@runner(RecurrentDecode, "torch baddbmm", sm=CPU)
def _update(op: RecurrentDecode, *inputs: Tensor) -> Call:
    q, k, v, decay, strength, state = (x.flatten(0, 1) for x in inputs)

    def run() -> Tensor:
        key, value = k.float()[:, None], v.float()[..., None]
        state.mul_(decay[:, None, None])
        if op.rule == "gated_delta":
            value = torch.baddbmm(value, state, key.mT, alpha=-1)
        return state.baddbmm_(value * strength[:, None, None], key).bmm(q.float()[..., None])

    return Call(run)
