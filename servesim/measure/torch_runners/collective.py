"""Collectives, by NCCL between GPUs and by gloo between CPU processes."""

import torch
import torch.distributed as dist
from torch import Tensor

from servesim.measure.runner import Call, problem, runner
from servesim.measure.tensors import noise
from servesim.ops import AllGather, AllReduce, AllToAll, Collective, ReduceScatter, Send

KERNEL = "torch distributed"


def _buffers(op: Collective, device: torch.device) -> list[Tensor]:
    """Every rank's buffer, as `[ranks, parts, values]`. All ranks draw the same."""
    ranks = dist.get_world_size()
    return [noise(device, ranks, ranks, -(-op.size_bytes // (2 * ranks)))]


@problem(AllReduce, AllGather, ReduceScatter, AllToAll, Send, inputs=_buffers)
def _received(op: Collective, buffers: Tensor) -> Tensor:
    rank, total = dist.get_rank(), buffers.float().sum(0)
    answers = {
        AllReduce: total,
        AllGather: buffers[:, 0],
        ReduceScatter: total[rank],
        AllToAll: buffers[:, rank],
        Send: buffers[1 - rank],
    }
    return answers[type(op)]


@runner(AllReduce, KERNEL)
def _all_reduce(_op: AllReduce, buffers: Tensor) -> Call:
    own = buffers[dist.get_rank()].clone()
    return Call(lambda: dist.all_reduce(own), lambda _: own)


@runner(AllGather, KERNEL)
def _all_gather(_op: AllGather, buffers: Tensor) -> Call:
    own, whole = buffers[dist.get_rank(), 0].clone(), torch.empty_like(buffers[0]).flatten()
    return Call(lambda: dist.all_gather_into_tensor(whole, own), lambda _: whole)


@runner(ReduceScatter, KERNEL)
def _reduce_scatter(_op: ReduceScatter, buffers: Tensor) -> Call:
    own, part = buffers[dist.get_rank()].flatten().clone(), torch.empty_like(buffers[0, 0])
    return Call(lambda: dist.reduce_scatter_tensor(part, own), lambda _: part)


@runner(AllToAll, KERNEL)
def all_to_all(_op: Collective, buffers: Tensor) -> Call:
    own, received = buffers[dist.get_rank()].clone(), torch.empty_like(buffers[0])
    return Call(lambda: dist.all_to_all_single(received, own), lambda _: received)


@runner(Send, KERNEL)
def _send(_op: Send, buffers: Tensor) -> Call:
    """Two ranks swap buffers over a two-way link, since a lone sender could finish early."""
    own, other = buffers[dist.get_rank()].clone(), torch.empty_like(buffers[0])
    peer = 1 - dist.get_rank()
    swap = [dist.P2POp(dist.isend, own, peer), dist.P2POp(dist.irecv, other, peer)]
    return Call(lambda: [work.wait() for work in dist.batch_isend_irecv(swap)], lambda _: other)
