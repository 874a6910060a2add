"""A line of the benchmark's table."""

from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks.speed.meter import Usage


@dataclass(frozen=True)
class Target:
    value: float
    unit: str
    limit: float
    is_floor: bool = False

    @property
    def met(self) -> bool:
        return self.value >= self.limit if self.is_floor else self.value <= self.limit

    def __str__(self) -> str:
        value = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        bound = f"at {'least' if self.is_floor else 'most'} {self.limit:,g}"
        return f"{value} {self.unit} ({bound}) {'met' if self.met else 'MISSED'}"


@dataclass(frozen=True)
class Row:
    name: str
    usage: Usage | None
    """None if it could not be measured here."""
    targets: Sequence[Target] = ()


def rate(requests: int, usage: Usage, at_least: int) -> Target:
    return Target(requests / usage.cpu_s, "requests/s", at_least, is_floor=True)


def against(usage: Usage, other: Usage, most_cpu: float, most_memory: float) -> list[Target]:
    return [
        Target(usage.cpu_s / other.cpu_s, "× CPU", most_cpu),
        Target(usage.peak_mib / other.peak_mib, "× memory", most_memory),
    ]
