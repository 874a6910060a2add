"""Wide expert parallelism: sending tokens to their experts' ranks, and the products there."""

from dataclasses import dataclass
from enum import StrEnum

from servesim.ops.base import Kind, Op
from servesim.ops.collective import Collective
from servesim.ops.quant import Precision, Quant


class Phase(StrEnum):
    DISPATCH = "dispatch"
    COMBINE = "combine"


@dataclass(frozen=True)
class ExpertAllToAll(Collective):
    """`size_bytes` is one rank's own tokens, each counted once. Each chooses `top_k` experts."""

    top_k: int
    phase: Phase

    @classmethod
    def copies(cls, share: float, top_k: int) -> float:
        """How many copies of a token go to a rank whose experts get `share` of all choices."""
        return 1 - (1 - share) ** top_k

    @property
    def link_bytes(self) -> float:
        return self.size_bytes * (self.ranks - 1) * self.copies(1 / self.ranks, self.top_k)

    def network_bytes(self, node_gpus: int) -> float:
        """What one rank sends to other nodes."""
        return self.link_bytes * (self.ranks - node_gpus) / (self.ranks - 1)


class NvlinkAllToAll(ExpertAllToAll, table="nvlink_all_to_all"):
    """TensorRT-LLM's and FlashInfer's kernels, which write a token once to each of its ranks."""


class DeepEpNormal(ExpertAllToAll, table="deepep_normal"):
    """A token crosses the network once for each of its nodes, and is forwarded over NVLink."""

    def network_bytes(self, node_gpus: int) -> float:
        share = node_gpus / self.ranks
        return self.size_bytes * (1 / share - 1) * self.copies(share, self.top_k)


class DeepEpLowLatency(ExpertAllToAll, table="deepep_low_latency"):
    """A token is sent once for each of its experts."""

    @classmethod
    def copies(cls, share: float, top_k: int) -> float:
        return share * top_k


class Packing(StrEnum):
    CONTIGUOUS = "contiguous"
    """The rows are first sorted by expert, and summed by token afterwards."""
    MASKED = "masked"
    """The rows arrive in a buffer for each expert, and leave from it."""


@dataclass(frozen=True)
class GroupedMoe(Op, table="grouped_moe"):
    """The `experts` of one rank, on the `rows` that an all-to-all has brought them."""

    kind = Kind.MOE

    rows: int
    hidden: int
    width: int
    experts: int
    quant: Quant
    packing: Packing
    matrices: int = 3

    @property
    def flops(self) -> float:
        return 2 * self.rows * self.matrices * self.hidden * self.width

    @property
    def bytes_moved(self) -> float:
        # Exact when popularity is exponentially distributed.
        active = self.experts * self.rows / (self.rows + self.experts - 1)
        weights = active * self.matrices * self.width * self.quant.weight_bytes
        return self.hidden * (weights + self.rows * (self.quant.input_bytes + 2))

    @property
    def precision(self) -> Precision:
        return self.quant.precision
