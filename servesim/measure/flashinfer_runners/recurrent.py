"""Mamba 2's update, and the gated delta rule. The latter's kernels are written in CuTe DSL."""

from functools import partial

import flashinfer
import torch
from torch import Tensor

from servesim.measure.runner import CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, offsets
from servesim.ops import RecurrentDecode, RecurrentPrefill

_delta_runner = partial(
    runner, sm=[*HOPPER, *SM100], when=lambda op: op.rule == "gated_delta", needs="cutlass"
)


@runner(RecurrentDecode, "selective_state_update", sm=CUDA, when=lambda op: op.rule == "mamba2")
def _mamba(op: RecurrentDecode, *inputs: Tensor) -> Call:
    q, k, v, decay, strength, state = inputs
    # It decays by exp(step × rate) and writes step × input, with one step for a whole head.
    step = -decay.log()[..., None]
    x, step = (v * strength[..., None] / step).to(BF16), step.expand(v.shape)
    rate = torch.full((op.heads, 1, 1), -1.0, device=v.device).expand(state.shape[1:])
    skip = torch.zeros(op.heads, 1, device=v.device).expand(v.shape[1:])
    return Call(lambda: flashinfer.mamba.selective_state_update(state, x, step, rate, k, q, skip))


@_delta_runner(RecurrentDecode, "gated_delta_rule_decode")
def _delta_decode(op: RecurrentDecode, *inputs: Tensor) -> Call:
    from flashinfer.gdn_decode import gated_delta_rule_decode_pretranspose as decode

    q, k, v, decay, strength = (x[:, None] for x in inputs[:5])
    # It decays by exp(-softplus(a)) and writes with the strength sigmoid(b).
    a, b = (1 / decay - 1).log().to(BF16), strength.logit().to(BF16)
    zeros = torch.zeros(op.heads, device=v.device)
    return Call(lambda: decode(q, k, v, inputs[5], zeros, a, zeros, b, scale=1.0)[0])


@_delta_runner(RecurrentPrefill, "chunk_gated_delta_rule")
def _delta_prefill(op: RecurrentPrefill, *inputs: Tensor) -> Call:
    from flashinfer.gdn_prefill import chunk_gated_delta_rule as scan

    starts = offsets(1, op.tokens, inputs[0].device).long()
    return Call(lambda: scan(*inputs, scale=1.0, output_final_state=True, cu_seqlens=starts)[0])
