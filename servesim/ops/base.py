"""What every op has in common."""

from dataclasses import dataclass
from enum import StrEnum
from typing import ClassVar

from servesim.ops.quant import Precision


class Kind(StrEnum):
    ATTENTION = "attention"
    GEMM = "gemm"
    MOE = "moe"
    QUANT = "quant"
    COLLECTIVE = "collective"
    OTHER = "other"


OP_TYPES: dict[str, type["Op"]] = {}
"""Every op type, by the name of its kernel table."""


@dataclass(frozen=True)
class Op:
    """One kernel call on one rank. Its fields are the key columns of its kernel table.

    The first `axes` fields follow the load. The others, its shape, are fixed by the deployment.
    """

    table: ClassVar[str]
    kind: ClassVar[Kind]
    axes: ClassVar[int] = 1

    def __init_subclass__(cls, table: str = "") -> None:
        if table:
            cls.table = table
            OP_TYPES[table] = cls

    @property
    def flops(self) -> float:
        return 0

    @property
    def bytes_moved(self) -> float:
        """The least traffic to and from device memory."""
        raise NotImplementedError

    @property
    def precision(self) -> Precision:
        """The fastest arithmetic that a kernel could use."""
        return "bf16"

    @property
    def point(self) -> tuple[int, ...]:
        return tuple(vars(self).values())[: self.axes]

    @property
    def shape(self) -> tuple[int | str, ...]:
        return tuple(vars(self).values())[self.axes :]

    def at(self, *point: int) -> "Op":
        """The same shape under another load."""
        return type(self)(*point, *self.shape)

    def __str__(self) -> str:
        return self.table + " " + " ".join(f"{name}={value}" for name, value in vars(self).items())
