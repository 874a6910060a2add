"""Communication between ranks."""

from dataclasses import dataclass

from servesim.ops.base import Kind, Op


@dataclass(frozen=True)
class Collective(Op):
    """`size_bytes` is the whole buffer: the input of a scatter, the output of a gather."""

    kind = Kind.COLLECTIVE

    size_bytes: int
    ranks: int

    @property
    def bytes_moved(self) -> float:
        return self.size_bytes

    @property
    def link_bytes(self) -> float:
        """The least that one rank sends."""
        return self.size_bytes * (self.ranks - 1) / self.ranks


@dataclass(frozen=True)
class AllReduce(Collective, table="all_reduce"):
    @property
    def link_bytes(self) -> float:
        # A ring sends its buffer nearly twice, but a switch that reduces needs it only once.
        return self.size_bytes


@dataclass(frozen=True)
class AllGather(Collective, table="all_gather"):
    pass


@dataclass(frozen=True)
class ReduceScatter(Collective, table="reduce_scatter"):
    pass


@dataclass(frozen=True)
class AllToAll(Collective, table="all_to_all"):
    """Each rank deals `size_bytes` out to all."""


@dataclass(frozen=True)
class Send(Collective, table="send"):
    """From one pipeline stage to the next, in a replica of `ranks` GPUs."""

    @property
    def link_bytes(self) -> float:
        return self.size_bytes
