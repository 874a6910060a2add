"""Mamba 2 and the delta rules. All but Mamba 2's update are written in CuTe DSL."""

from functools import partial

import flashinfer
import torch
from torch import Tensor

from servesim.measure.runner import BLACKWELL, CUDA, HOPPER, SM100, Call, runner
from servesim.measure.tensors import BF16, offsets
from servesim.measure.torch_runners.recurrent import Recurrent, heads_per_key
from servesim.ops import RecurrentDecode, RecurrentPrefill


def _is(rule: str, value_dim: int, op: Recurrent) -> bool:
    """These kernels are written for keys of 128 and one size of values."""
    return (op.rule, op.key_dim, op.value_dim) == (rule, 128, value_dim)


_delta_runner = partial(runner, when=partial(_is, "gated_delta", 128), needs="cutlass")
_kimi_runner = partial(runner, when=partial(_is, "kimi_delta", 128))


def _in_mambas_terms(op: Recurrent, *inputs: Tensor) -> tuple[Tensor, ...]:
    """Its input, step, rate, B and C. It decays by exp(step × rate), and writes step × input."""
    q, k, v, decay, strength = inputs[:5]
    step, rate = -decay.log(), torch.full((op.heads,), -1.0, device=v.device)
    b, c = (x[:, :: heads_per_key(op)].contiguous() for x in (k, q))
    return (v * strength[..., None] / step).to(BF16), step, rate, b, c


@runner(RecurrentDecode, "selective_state_update", on=CUDA, when=lambda op: op.rule == "mamba2")
def _mamba_decode(op: RecurrentDecode, *inputs: Tensor) -> Call:
    (x, step, rate, b, c), state = _in_mambas_terms(op, *inputs), inputs[5]
    # The kernel wants one step, rate and skip for each head, spread by strides of 0.
    step, rate = step.expand(x.shape), rate[:, None, None].expand(state.shape[1:])
    skip = torch.zeros(op.heads, 1, device=x.device).expand(x.shape[1:])
    return Call(lambda: flashinfer.mamba.selective_state_update(state, x, step, rate, b, c, skip))


@runner(
    RecurrentPrefill, "ssd_combined_fwd", on=SM100, when=partial(_is, "mamba2", 64), needs="cutlass"
)
def _mamba_prefill(op: RecurrentPrefill, *inputs: Tensor) -> Call:
    x, step, rate, b, c = _in_mambas_terms(op, *inputs)
    arguments = x[None], step[None, ..., 0], rate, b[None], c[None]
    return Call(lambda: flashinfer.mamba.ssd_combined_fwd(*arguments, state_dtype=torch.float32)[0])


@_delta_runner(RecurrentDecode, "gated_delta_rule_decode", on=[*HOPPER, *SM100])
def _delta_decode(op: RecurrentDecode, *inputs: Tensor) -> Call:
    from flashinfer.gdn_decode import gated_delta_rule_decode_pretranspose as decode

    q, k, v, decay, strength = (x[:, None] for x in inputs[:5])
    # It decays by exp(-softplus(a)) and writes with the strength sigmoid(b).
    a, b = (1 / decay[..., 0] - 1).log().to(BF16), strength.logit().to(BF16)
    zeros, output = torch.zeros(op.heads, device=v.device), torch.empty_like(v)
    arguments = q, k, v, inputs[5], zeros, a, zeros, b
    return Call(lambda: decode(*arguments, scale=1.0, output=output), lambda _: output)


@_delta_runner(RecurrentPrefill, "chunk_gated_delta_rule", on=CUDA)
def _delta_prefill(op: RecurrentPrefill, *inputs: Tensor) -> Call:
    from flashinfer.gdn_prefill import chunk_gated_delta_rule as scan

    q, k, v, decay, strength = inputs
    starts = offsets(1, op.tokens, q.device).long()
    settings = {"cu_seqlens": starts, "max_seqlen": op.tokens, "output_final_state": True}
    return Call(lambda: scan(q, k, v, decay[..., 0], strength, scale=1.0, **settings)[0])


def _kimi(inputs: list[Tensor], **settings: object) -> Call:
    q, k, v, decay, strength = inputs
    arguments, output = (q, k, v, decay.log().to(BF16), strength.to(BF16)), torch.empty_like(v)
    settings |= {"scale": 1.0, "output": output, "output_final_state": True}
    return Call(lambda: flashinfer.recurrent_kda(*arguments, **settings), lambda _: output)


@_kimi_runner(RecurrentDecode, "recurrent_kda", on=[*HOPPER, *BLACKWELL], needs="cutlass")
def _kimi_decode(_op: RecurrentDecode, *inputs: Tensor) -> Call:
    return _kimi([x[:, None] for x in inputs[:5]], initial_state=inputs[5], backend="cute-dsl")


# Its other back ends need a workspace for each call that a graph captures.
@_kimi_runner(RecurrentPrefill, "recurrent_kda cudnn", on=SM100, needs="cudnn")
def _kimi_prefill(op: RecurrentPrefill, *inputs: Tensor) -> Call:
    starts = offsets(1, op.tokens, inputs[0].device)
    return _kimi([x[None] for x in inputs], cu_seqlens=starts, backend="cudnn")
