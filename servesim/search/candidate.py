"""One way to deploy: a deployment's spec, with what the search has chosen and knows of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from servesim.deployment.spec import DeploymentSpec
from servesim.engine import Role
from servesim.frameworks.base import PoolSpec
from servesim.frameworks.layout import Layout
from servesim.options.search import MAX_GPUS
from servesim.options.server import MAX_REPLICAS, PREFILL, ClusterOptions

STRATEGIES = ("tensor parallel", "expert parallel", "attention DP", "pipeline", "disaggregated")
OVER_BUDGET = "over the power budget"

Chosen = tuple[tuple[str, Any], ...]
"""Settings that the search chose, by the names of `simulate`'s options."""


@dataclass(frozen=True)
class Capacity:
    """What the step cost says of one replica. It steers the search, and is never shown."""

    rate: float = 1
    """Requests per second, as an upper estimate."""
    lifetime_s: float = 0
    idle_ratio: float = 0
    """A lone request's latency over its limit. Above 1, no load is low enough."""
    usable: float = 1
    """About how much of that rate the TTFT limit allows, as prompts queue for each other."""
    smooth_budget: int = 0
    """The most tokens in a step that takes no longer than the TPOT limit, or 0."""

    @property
    def likely_rate(self) -> float:
        return self.rate * self.usable


@dataclass(frozen=True)
class PoolChoice:
    spec: PoolSpec
    """With the user's settings alone."""
    pinned_replicas: tuple[int, ...] = ()
    start: Chosen = field(default=(), compare=False)
    """The settings from which tuning starts."""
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

    def in_role(self, role: Role) -> "PoolChoice":
        return self if self.spec.role is role else replace(self, spec=replace(self.spec, role=role))

    def carrying(self, rate: float) -> "PoolChoice":
        """With the capacity that a run has shown for all its replicas together."""
        return replace(self, capacity=replace(self.capacity, rate=rate / self.replicas, usable=1))


class Stack(NamedTuple):
    """What a user chooses between before any layout. Each gets a search of its own."""

    gpu: str
    quant: str | None
    kv_cache_dtype: str | None
    engine: str
    drafts: bool


@dataclass(frozen=True)
class Candidate:
    model_source: str
    pools: tuple[PoolChoice, ...]
    """In the order in which a request meets them."""
    options: ClusterOptions
    chosen: Chosen = ()
    scaling: Chosen = ()
    """The user's options for autoscaling, which are left out until a fixed fleet is found."""
    most_gpus: int = MAX_GPUS
    """That the power budget allows."""

    @property
    def offered_spec(self) -> DeploymentSpec:
        """With all the settings, whether or not they apply. The user's beat the search's."""
        chosen, pools = dict(self.chosen), []
        for pool in self.pools:
            values = chosen
            if pool.spec.role is Role.PREFILL:
                values = chosen | {
                    n.removeprefix(PREFILL): v for n, v in self.chosen if PREFILL in n
                }
            pools.append(pool.spec.tuned(**_unset_in(pool.spec.given, values)))
        own = _unset_in(self.options, chosen)
        options = replace(self.options, **own) if own else self.options
        return DeploymentSpec(self.model_source, tuple(pools), options)

    @cached_property
    def spec(self) -> DeploymentSpec:
        return self.offered_spec.without_inapplicable()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "spec"}

    def tuned(self, **settings: Any) -> "Candidate":
        """With other choices. None leaves a setting to the engine."""
        chosen = dict(self.chosen) | settings
        return replace(self, chosen=tuple(sorted(i for i in chosen.items() if i[1] is not None)))

    @property
    def last(self) -> PoolChoice:
        """The pool that decodes."""
        return self.pools[-1]

    @property
    def is_disaggregated(self) -> bool:
        return len(self.pools) > 1

    @property
    def is_autoscaled(self) -> bool:
        return "autoscaler" in dict(self.chosen)

    @property
    def is_plain(self) -> bool:
        return not self.is_disaggregated and self.last.spec.layout.pp == 1

    @property
    def stack(self) -> Stack:
        pool = self.last.spec
        drafts = bool(pool.draft_tokens or dict(self.chosen).get("draft_tokens"))
        given = pool.given_quant, pool.given.kv_cache_dtype
        return Stack(pool.gpu_source, *given, pool.framework, drafts)

    @property
    def layout(self) -> tuple[object, ...]:
        """Equal for candidates that differ only in chosen settings and in free replica counts."""
        pools = ((pool.shape, pool.pinned_replicas, pool.spec.given) for pool in self.pools)
        return self.stack, self.options, self.scaling, self.is_autoscaled, *pools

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
        """As in `8×TP2 → 4×TP4`, where the prefill pool comes first, or `2-8×TP2` if it scales."""
        counts = [str(pool.replicas) for pool in self.pools]
        if self.is_autoscaled:
            bounds = (pool.scaling for pool in self.spec.pools)
            counts = [f"{each.min_replicas}-{each.max_replicas}" for each in bounds]
        pairs = zip(counts, self.pools, strict=True)
        return " → ".join(f"{count}×{pool.spec.layout.label}" for count, pool in pairs)

    @property
    def capacity(self) -> Capacity:
        """Of the whole deployment."""
        return Capacity(
            min(pool.capacity.rate * pool.replicas for pool in self.pools),
            sum(pool.capacity.lifetime_s for pool in self.pools),
            max(pool.capacity.idle_ratio for pool in self.pools),
            self.last.capacity.usable,
        )

    def with_replicas(self, counts: Sequence[int]) -> "Candidate":
        pairs = zip(self.pools, counts, strict=True)
        return replace(self, pools=tuple(pool.with_replicas(count) for pool, count in pairs))


class Dropped(NamedTuple):
    """A candidate that has no figures."""

    candidate: Candidate
    status: str
    reason: str


def _unset_in(given: object, values: dict[str, Any]) -> dict[str, Any]:
    return {name: v for name, v in values.items() if vars(given).get(name, ...) is None}
