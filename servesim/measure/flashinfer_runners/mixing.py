"""Short convolutions, and hyper-connections."""

from functools import partial

import torch
from flashinfer import mamba, mhc
from torch import Tensor

from servesim.measure.runner import CUDA, Call, runner
from servesim.measure.tensors import offsets
from servesim.ops import ConvDecode, ConvPrefill, HyperConnection

_conv_runner = partial(runner, on=(100, 103), when=lambda op: op.taps == 4, needs="cutlass")


@_conv_runner(ConvPrefill, "causal_conv1d_fn")
def _conv_prefill(op: ConvPrefill, x: Tensor, taps: Tensor) -> Call:
    state, starts = x.new_zeros(1, op.taps - 1, op.width).mT, offsets(1, op.tokens, x.device)
    return Call(lambda: mamba.causal_conv1d_fn(x, taps, state, starts, starts[:1]))


@_conv_runner(ConvDecode, "causal_conv1d_update")
def _conv_decode(op: ConvDecode, x: Tensor, taps: Tensor, earlier: Tensor) -> Call:
    slots = offsets(op.tokens - 1, 1, x.device)
    return Call(lambda: mamba.causal_conv1d_update(x, taps, earlier, slots))


@runner(HyperConnection, "mhc_pre", on=CUDA, when=lambda op: op.streams == 4 and op.hidden % 8 == 0)
def _hyper_connection(_op: HyperConnection, streams: Tensor, matrix: Tensor) -> Call:
    scales, biases = torch.ones(3, device=streams.device), matrix.new_zeros(len(matrix)).float()
    matrix = matrix.float()

    def run() -> Tensor:
        spread, mix, merged = mhc.mhc_pre(streams, matrix, scales, biases)
        return mhc.mhc_post(merged, streams, spread, mix)

    return Call(run)
