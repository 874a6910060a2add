"""Which GPUs of which nodes each replica takes."""

from collections.abc import Sequence
from typing import NamedTuple

from servesim.frameworks.base import PoolSpec
from servesim.hardware.gpu import Gpu


class Place(NamedTuple):
    """A replica has the same GPUs on each of its nodes."""

    nodes: range
    gpus: range


class Placement(NamedTuple):
    nodes: list[Gpu]
    """The kind of GPU in each node."""
    replicas: list[list[Place]]
    """For each pool."""


def place(pools: Sequence[PoolSpec]) -> Placement:
    """Replicas share a node while they fit. One that spans nodes has them to itself."""
    nodes: list[Gpu] = []
    replicas: list[list[Place]] = [[] for _ in pools]
    free = 0
    # The largest go first, so that each starts at a multiple of its size, as bridged GPUs need.
    for pool, places in sorted(zip(pools, replicas, strict=True), key=lambda p: -p[0].layout.gpus):
        size = _gpus_on_each_node(pool)
        count = pool.layout.gpus // size
        for _ in range(pool.replicas):
            if count > 1 or free < size or nodes[-1] != pool.gpu:
                nodes += [pool.gpu] * count
                free = pool.gpu.gpus_per_node
            first = pool.gpu.gpus_per_node - free
            places.append(Place(range(len(nodes) - count, len(nodes)), range(first, first + size)))
            free = free - size if count == 1 else 0
    return Placement(nodes, replicas)


def _gpus_on_each_node(pool: PoolSpec) -> int:
    """The engines need equal nodes, which hold whole stages and ranks or equal parts of one."""
    layout = pool.layout
    groups = (layout.stage_gpus, layout.tp * layout.pp)
    return max(
        size
        for size in range(1, pool.gpu.gpus_per_node + 1)
        if layout.gpus % size == 0 and all(size % g == 0 or g % size == 0 for g in groups)
    )
