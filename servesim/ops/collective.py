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


class AllReduce(Collective, table="all_reduce"):
    @property
    def link_bytes(self) -> float:
        # A ring sends its buffer nearly twice, but a switch that reduces needs it only once.
        return self.size_bytes


class AllGather(Collective, table="all_gather"):
    """Each rank gets every rank's part."""


class ReduceScatter(Collective, table="reduce_scatter"):
    """Each rank gets one part of the sum."""


class AllToAll(Collective, table="all_to_all"):
    """Each rank splits `size_bytes` among all the ranks."""


class Send(Collective, table="send"):
    """From one pipeline stage to the next, in a replica of `ranks` GPUs."""

    @property
    def link_bytes(self) -> float:
        return self.size_bytes
