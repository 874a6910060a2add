"""What a run is handed: pools of replicas, and what lies between them and the clients."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from servesim.engine.autoscalers import Autoscaler
from servesim.engine.cost import StepCost
from servesim.engine.routers import ROUTERS, Router
from servesim.engine.scheduler import DecodeFirst, Scheduler
from servesim.engine.settings import Settings
from servesim.errors import InputError

MAX_REPLICAS = 2**15 - 1


class Role(StrEnum):
    SERVER = "server"
    """The pool both prefills and decodes."""
    PREFILL = "prefill"
    DECODE = "decode"


@dataclass(frozen=True, kw_only=True, slots=True)
class Scaling:
    """How a pool gains and loses replicas."""

    autoscaler: Callable[[], Autoscaler]
    """Each run makes its own."""
    min_replicas: int = 1
    max_replicas: int
    startup_ps: int = 0
    """For so long a new replica has its GPUs, and serves nothing."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Pool:
    """Identical replicas behind a router."""

    cost: StepCost
    settings: Settings
    role: Role = Role.SERVER
    scheduler: Callable[[Settings], Scheduler] = DecodeFirst
    """Each replica makes its own."""
    router: str | Callable[[], Router] = "round-robin"
    """A name in `ROUTERS`, or a class; each run makes its own."""
    replicas: int = 1
    """With `scaling`, those that are ready as the run starts."""
    scaling: Scaling | None = None
    ranks: int = 1
    """Attention-DP ranks per replica."""
    stages: int = 1
    """Pipeline stages per replica."""

    @property
    def overlaps(self) -> bool:
        return self.settings.overlap and self.stages == 1

    def __post_init__(self) -> None:
        if min(self.ranks, self.stages) < 1 or not 1 <= self.replicas <= MAX_REPLICAS:
            raise InputError(
                f"A pool needs at least 1 rank and 1 stage, and 1 to {MAX_REPLICAS:,} replicas."
            )
        if (bounds := self.scaling) and not (
            0 <= bounds.min_replicas <= self.replicas <= bounds.max_replicas
        ):
            raise InputError(
                f"A pool starts with {self.replicas} replicas, which is not within its bounds of "
                f"{bounds.min_replicas} and {bounds.max_replicas}."
            )
        limits = self.settings.queue_limits
        if limits and limits.waiting is not None and self.role is not Role.SERVER:
            raise InputError(f"The ranks of a {self.role} pool cannot limit their queues.")


@dataclass(frozen=True, kw_only=True, slots=True)
class FrontEnd:
    """The time before the scheduler sees a request, which counts in TTFT and E2E.

    Each replica of the first pool has a front end. It serves one request at a time, for
    `request_ps` plus `token_ps` per prompt token, and `delay_ps` follows.
    """

    delay_ps: int = 0
    request_ps: int = 0
    token_ps: int = 0


@dataclass(frozen=True, kw_only=True, slots=True)
class Link:
    """How KV moves from a prefill rank to a decode rank.

    Each rank has one port, which serves transfers in order. A transfer ends `latency_ps` after
    both its ports have carried its bytes. Rates are for a whole rank, all its GPUs together.
    """

    bytes_per_token: float
    send_bytes_per_s: float
    receive_bytes_per_s: float
    bytes_per_request: float = 0
    latency_ps: int = 0

    def __post_init__(self) -> None:
        if not (self.send_bytes_per_s > 0 and self.receive_bytes_per_s > 0):
            raise InputError("The link carries nothing. Give it a bandwidth above 0.")


@dataclass(frozen=True, kw_only=True, slots=True)
class Cluster:
    pool: Pool | tuple[Pool, ...]
    """One pool, or several in the order in which a request meets them."""
    front_end: FrontEnd = FrontEnd()
    link: Link | None = None

    def __post_init__(self) -> None:
        needed = [Role.PREFILL, Role.DECODE] if self.link else [Role.SERVER]
        if [pool.role for pool in self.pools] != needed:
            raise InputError("Give one server pool, or a prefill pool, a decode pool and a link.")

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.pool if isinstance(self.pool, tuple) else (self.pool,)

    @property
    def router_token_ps(self) -> int:
        """The delay for each prompt token in a router that reads prompts. It is a front end's."""
        pool = self.pools[0]
        router = ROUTERS.get(pool.router) if isinstance(pool.router, str) else pool.router
        reads_prompts: bool = getattr(router, "reads_prompts", False)
        has_router = pool.replicas > 1 or pool.scaling
        return self.front_end.token_ps if has_router and reads_prompts else 0
