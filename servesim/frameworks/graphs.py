"""Which steps run as CUDA graphs, and how far they are padded."""

from bisect import bisect_left
from dataclasses import dataclass
from enum import StrEnum


class Launch(StrEnum):
    GRAPH = "graph"
    PIECEWISE = "piecewise"
    """Graphs between the attention calls, which the host launches itself."""
    EAGER = "eager"


@dataclass(frozen=True)
class Graphs:
    """Captured sizes in tokens, ascending: `whole` for steps of decodes, `piecewise` for any."""

    whole: tuple[int, ...] = ()
    piecewise: tuple[int, ...] = ()
    pads: bool = True

    def launch(self, tokens: int, decodes_only: bool) -> tuple[Launch, int]:
        """How a step runs, and the tokens that it computes."""
        if decodes_only and self.whole and tokens <= self.whole[-1]:
            size = self.whole[bisect_left(self.whole, tokens)]
            if self.pads or size == tokens:
                return Launch.GRAPH, size
        if self.piecewise and tokens <= self.piecewise[-1]:
            return Launch.PIECEWISE, self.piecewise[bisect_left(self.piecewise, tokens)]
        return Launch.EAGER, tokens
