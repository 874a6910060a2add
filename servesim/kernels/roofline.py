"""The least time that an op can take on a GPU."""

from typing import NamedTuple

from servesim.hardware.gpu import Gpu
from servesim.ops import AllReduce, Collective, ExpertAllToAll, Op, Send

LAUNCH_S = 3e-6
"""About what the smallest kernel takes inside a CUDA graph."""

NETWORK_HOP_S = 8e-6
"""About what leaving the node adds to a collective."""


class Roofline(NamedTuple):
    """The seconds that each resource would need alone."""

    compute: float
    memory: float
    network: float

    @property
    def bound(self) -> str:
        return self._fields[self.index(max(self))]


def roofline(op: Op, gpu: Gpu) -> Roofline:
    return Roofline(
        op.flops / gpu.peak_flops(op.precision),
        op.bytes_moved / (gpu.memory_gb_s * 1e9),
        _network_s(op, gpu) if isinstance(op, Collective) else 0.0,
    )


def ideal_s(op: Op, gpu: Gpu) -> float:
    """The baseline for efficiency. Counting the launch keeps the ratio smooth for tiny ops."""
    return LAUNCH_S + max(roofline(op, gpu))


def _network_s(op: Collective, gpu: Gpu) -> float:
    link = gpu.link_among(op.ranks)
    link_bytes = op.link_bytes
    if isinstance(op, AllReduce) and not link.reduces:
        link_bytes *= 2 * (op.ranks - 1) / op.ranks  # A reduce-scatter, and then a gather.
    link_s = link_bytes / ((link.pair_gb_s if isinstance(op, Send) else link.gb_s) * 1e9)
    if op.ranks <= link.gpus:
        return link_s
    if isinstance(op, ExpertAllToAll):  # These use both kinds of link at once.
        return NETWORK_HOP_S + max(link_s, op.network_bytes(link.gpus) / (gpu.network_gb_s * 1e9))
    return link_s + NETWORK_HOP_S + _bytes_between_nodes(op, link.gpus) / (gpu.network_gb_s * 1e9)


def _bytes_between_nodes(op: Collective, node_gpus: int) -> float:
    if isinstance(op, Send):
        return op.size_bytes
    remote_bytes = op.size_bytes * (1 - node_gpus / op.ranks)
    # Reductions and gathers work within the node first, so its GPUs share what crosses.
    shares = {"all_to_all": 1, "all_reduce": node_gpus / 2}
    return remote_bytes / shares.get(op.table, node_gpus)
