"""How one replica is split over its GPUs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Layout:
    tp: int = 1
    ep: int = 1
    attention_dp: int = 1
    pp: int = 1

    @property
    def stage_gpus(self) -> int:
        return self.tp * self.attention_dp

    @property
    def gpus(self) -> int:
        return self.stage_gpus * self.pp

    @property
    def label(self) -> str:
        """As in `TP4 PP2`."""
        sizes = {"TP": self.tp, "EP": self.ep, "DP": self.attention_dp, "PP": self.pp}
        return " ".join(f"{name}{size}" for name, size in sizes.items() if size > 1) or "TP1"
