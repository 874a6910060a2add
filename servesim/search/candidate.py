"""One way to deploy: a deployment's spec, with what the search knows of each pool."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from servesim.deployment.spec import DeploymentSpec
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.layout import Layout
from servesim.options.server import MAX_REPLICAS, ClusterOptions

STRATEGIES = ("tensor parallel", "expert parallel", "attention DP", "pipeline", "disaggregated")


@dataclass(frozen=True)
class Capacity:
    """What the step cost says of one replica. It steers the search, and is never shown."""

    rate: float = 1
    """Requests per second, as an upper estimate."""
    lifetime_s: float = 0
    idle_ratio: float = 0
    """A lone request's latency over its limit. Above 1, no load is low enough."""


@dataclass(frozen=True)
class PoolChoice:
    spec: PoolSpec
    pinned_replicas: tuple[int, ...] = ()
    has_own_budget: bool = False
    has_own_slots: bool = False
    """Whether the search chose those limits, and not the user or the framework."""
    capacity: Capacity = field(default=Capacity(), compare=False)

    @property
    def size(self) -> int:
        """GPUs in a replica."""
        return self.spec.layout.gpus

    @property
    def replicas(self) -> int:
        return self.spec.replicas

    @property
    def counts(self) -> range | list[int]:
        """The numbers of replicas that it may have, in rising order."""
        return sorted(self.pinned_replicas) or range(1, MAX_REPLICAS + 1)

    @property
    def shape(self) -> tuple[str, Layout]:
        return self.spec.gpu_source, self.spec.layout

    def with_replicas(self, replicas: int) -> "PoolChoice":
        if replicas == self.replicas:
            return self
        return replace(self, spec=replace(self.spec, replicas=replicas))


@dataclass(frozen=True)
class Candidate:
    model_source: str
    pools: tuple[PoolChoice, ...]
    """In the order in which a request meets them."""
    options: ClusterOptions

    @property
    def offered_spec(self) -> DeploymentSpec:
        """With all the user's settings, whether or not they apply."""
        return DeploymentSpec(self.model_source, tuple(p.spec for p in self.pools), self.options)

    @property
    def spec(self) -> DeploymentSpec:
        return self.offered_spec.without_inapplicable()

    @property
    def last(self) -> PoolChoice:
        """The pool that decodes."""
        return self.pools[-1]

    @property
    def is_disaggregated(self) -> bool:
        return len(self.pools) > 1

    @property
    def stack(self) -> tuple[str, str | None, str]:
        pool = self.last.spec
        return pool.gpu_source, pool.given_quant, pool.framework

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for candidates that differ only in batch limits and in free replica counts."""
        return *self.stack, *((pool.shape, pool.pinned_replicas) for pool in self.pools)

    @property
    def gpus(self) -> int:
        return sum(pool.spec.gpus for pool in self.pools)

    @property
    def strategy(self) -> str:
        layout = self.last.spec.layout
        uses = (True, layout.ep > 1, layout.attention_dp > 1, layout.pp > 1, self.is_disaggregated)
        return [name for name, used in zip(STRATEGIES, uses, strict=True) if used][-1]

    @property
    def name(self) -> str:
        """As in `8×TP2 → 4×TP4`, where the prefill pool comes first."""
        return " → ".join(f"{pool.replicas}×{pool.spec.layout.label}" for pool in self.pools)

    @property
    def capacity(self) -> Capacity:
        """Of the whole deployment."""
        return Capacity(
            min(pool.capacity.rate * pool.replicas for pool in self.pools),
            sum(pool.capacity.lifetime_s for pool in self.pools),
            max(pool.capacity.idle_ratio for pool in self.pools),
        )

    def with_replicas(self, counts: Sequence[int]) -> "Candidate":
        pairs = zip(self.pools, counts, strict=True)
        return replace(self, pools=tuple(pool.with_replicas(count) for pool, count in pairs))


class Dropped(NamedTuple):
    """A candidate that has no figures."""

    candidate: Candidate
    status: str
    reason: str
    near_level: float = -inf
    """About where screening runs put its goodput, if it had any."""
