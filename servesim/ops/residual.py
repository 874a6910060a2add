"""Ops on a residual of several streams."""

from dataclasses import dataclass

from servesim.ops.base import Kind, Op


@dataclass(frozen=True)
class HyperConnection(Op, table="hyper_connection"):
    """Merges `streams` residuals into one block's input, and spreads its output back over them."""

    kind = Kind.OTHER

    tokens: int
    hidden: int
    streams: int

    @property
    def flops(self) -> float:
        return 2 * self.tokens * self.hidden * self.streams**2 * (self.streams + 2)

    @property
    def bytes_moved(self) -> float:
        return 2 * self.tokens * self.hidden * (3 * self.streams + 2)
