"""Autoscalers say how many replicas a pool should have. A new one is a class in `AUTOSCALERS`."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, floor
from statistics import fmean, median
from typing import NamedTuple, Protocol

from servesim.engine.settings import Settings


class ReplicaMetrics(NamedTuple):
    """What a replica reports, over all its ranks."""

    replica: int
    running: int
    waiting: int
    waiting_tokens: int
    """Of the waiting requests that hold no KV blocks."""
    kv_use: float
    """The share of KV blocks that requests hold."""


@dataclass(frozen=True, kw_only=True, slots=True)
class PoolMetrics:
    """What an autoscaler sees of its pool."""

    now_s: float
    ready: list[ReplicaMetrics]
    """The replicas that take requests. There is at least one."""
    starting: int
    draining: int
    requests: int
    """Sent since the autoscaler was last asked."""
    input_tokens: int
    output_tokens: int
    """What those requests ask for."""
    role: str
    """server, prefill or decode"""
    settings: Settings
    ranks: int
    kv_tokens: float
    """What one replica's KV pools hold."""

    @property
    def replicas(self) -> int:
        return len(self.ready) + self.starting

    def kv_demand(self, replica: ReplicaMetrics) -> float:
        """What its running and waiting requests need, as a share of its KV pools."""
        return replica.kv_use + replica.waiting_tokens / self.kv_tokens


class Autoscaler(Protocol):
    @property
    def interval_s(self) -> float:
        """How often it is asked."""

    def wanted(self, pool: PoolMetrics, /) -> int:
        """The replicas that should be ready or starting. The pool's own bounds come after this."""


class Stabilizer:
    """Kubernetes' default behaviour: double or add four, and shrink only after five minutes."""

    WINDOW_S = 300

    def __init__(self) -> None:
        self._recent: deque[tuple[float, int]] = deque()

    def apply(self, pool: PoolMetrics, wanted: int) -> int:
        current, recent = pool.replicas, self._recent
        recent.append((pool.now_s, wanted if recent else max(wanted, current)))
        while recent[0][0] <= pool.now_s - self.WINDOW_S:
            recent.popleft()
        if wanted > current:
            return min(wanted, max(2 * current, current + 4))
        return min(current, max(count for _, count in recent))


def _utilization(pool: PoolMetrics, replica: ReplicaMetrics) -> float:
    """The larger of what its requests need of its slots and of its KV pool.

    In a prefill pool, it is the waiting prompts over the tokens of one step.
    """
    if pool.role == "prefill":
        return replica.waiting_tokens / (pool.settings.token_budget * pool.ranks)
    slots = (replica.running + replica.waiting) / (pool.settings.max_seqs * pool.ranks)
    return max(slots, pool.kv_demand(replica))


class Hpa:
    """Kubernetes' Horizontal Pod Autoscaler, on the mean of a metric over the replicas."""

    TOLERANCE = 0.1
    METRICS: dict[str, Callable[[PoolMetrics, ReplicaMetrics], float]] = {
        "utilization": _utilization,
        "kv-use": lambda _, replica: replica.kv_use,
        "requests": lambda _, replica: replica.running + replica.waiting,
        "waiting": lambda _, replica: replica.waiting,
    }
    interval_s = 15

    def __init__(self, target: float = 0.8, metric: str = "utilization") -> None:
        self.target, self._metric, self._stabilizer = target, self.METRICS[metric], Stabilizer()

    def wanted(self, pool: PoolMetrics) -> int:
        needed = sum(self._metric(pool, replica) for replica in pool.ready) / self.target
        grows = needed > len(pool.ready)
        # A starting replica has no metrics. It counts as idle when growing, and else as on target.
        needed += 0 if grows else pool.starting
        excess = needed / pool.replicas - 1
        changes = excess > self.TOLERANCE if grows else excess < -self.TOLERANCE
        return self._stabilizer.apply(pool, ceil(needed) if changes else pool.replicas)


class Dynamo:
    """NVIDIA Dynamo's planner on fixed thresholds, which adds or removes one replica at a time."""

    KV_DEMAND = {"throughput": (1.0, 0.6), "latency": (0.4, 0.1)}
    PREFILL_QUEUE = {"throughput": (1.0, 0.1), "latency": (0.1, 0.0)}
    """(grow, shrink). The queue is in units of the context limit."""
    interval_s = 5

    def __init__(self, target: float | None = None, goal: str = "throughput") -> None:
        """`target` moves the threshold for growing, and the other in proportion."""
        self.target, self._goal = target, goal

    def wanted(self, pool: PoolMetrics) -> int:
        if pool.role == "prefill":
            context = pool.settings.max_model_len * pool.ranks
            busiest = max(replica.waiting_tokens for replica in pool.ready) / context
            upper, lower = self.PREFILL_QUEUE[self._goal]
        else:
            busiest = max(map(pool.kv_demand, pool.ready))
            upper, lower = self.KV_DEMAND[self._goal]
        if self.target:
            upper, lower = self.target, lower * self.target / upper
        ready = len(pool.ready)
        if pool.draining:
            return pool.replicas
        if busiest > upper or (busiest == upper and pool.role == "prefill"):
            return ready + max(1, pool.starting)
        if busiest < lower or not busiest:
            # Either way, those that are starting are given up.
            return ready - 1 if busiest * ready < upper * (ready - 1) or not busiest else ready
        return pool.replicas


class LlmD:
    """llm-d's workload variant autoscaler, which counts KV tokens and acts through an HPA."""

    GROW, SHRINK = 0.85, 0.70
    USABLE_KV, SATURATED_QUEUE = 0.8, 5
    interval_s = 15

    def __init__(self, target: float = GROW) -> None:
        """`target` moves the threshold for growing, and the other in proportion."""
        self.target, self._stabilizer = target, Stabilizer()
        self._minute: deque[list[ReplicaMetrics]] = deque(maxlen=4)
        self._sent: deque[tuple[int, int, int]] = deque(maxlen=20)
        self._saturated_tokens: deque[float] = deque(maxlen=10)

    def wanted(self, pool: PoolMetrics) -> int:
        self._minute.append(pool.ready)
        if pool.requests:
            self._sent.append((pool.requests, pool.input_tokens, pool.output_tokens))
        requests, inputs, outputs = map(sum, zip((0, 0, 0), *self._sent, strict=True))
        prompt = inputs / max(requests, 1)
        output = 0 if pool.role == "prefill" else outputs / max(requests, 1)
        peaks = self._peaks(pool)
        demand = sum(held + waiting * (prompt + output) for held, waiting in peaks)
        capacity = median(self._capacity(pool, *peak, prompt, output) for peak in peaks)
        shortfall = demand / self.target / capacity - pool.replicas
        surplus = len(pool.ready) - demand / (self.SHRINK * self.target / self.GROW) / capacity
        change = ceil(shortfall) if shortfall > 0 else -floor(max(surplus, 0))
        return self._stabilizer.apply(pool, pool.replicas + change)

    def _peaks(self, pool: PoolMetrics) -> list[tuple[float, int]]:
        """For each ready replica, the most tokens held and requests waiting in the last minute."""
        held = {each.replica: 0.0 for each in pool.ready}
        waiting = dict.fromkeys(held, 0)
        for ready in self._minute:
            for each in ready:
                if each.replica in held:
                    held[each.replica] = max(held[each.replica], each.kv_use * pool.kv_tokens)
                    waiting[each.replica] = max(waiting[each.replica], each.waiting)
        return list(zip(held.values(), waiting.values(), strict=True))

    def _capacity(
        self, pool: PoolMetrics, held: float, waiting: int, prompt: float, output: float
    ) -> float:
        """Its usable KV, or less if it is known or estimated to run out of compute before that."""
        usable = self.USABLE_KV * pool.kv_tokens
        if waiting >= self.SATURATED_QUEUE and held:
            self._saturated_tokens.append(held)
            return min(usable, held)
        if self._saturated_tokens:
            return min(usable, fmean(self._saturated_tokens))
        if not output:
            return usable
        settings = pool.settings
        running = min(settings.token_budget * output / (prompt + output), settings.max_seqs)
        return min(usable, pool.ranks * running * (prompt + output / 2))


AUTOSCALERS: dict[str, Callable[..., Autoscaler]] = {"hpa": Hpa, "dynamo": Dynamo, "llm-d": LlmD}
