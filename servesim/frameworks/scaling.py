"""A pool's autoscaling options, with their defaults."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

from servesim.engine import AUTOSCALERS, PS_PER_S, Autoscaler, Scaling
from servesim.errors import InputError, unknown
from servesim.options.server import ScalingOptions

_MAX_REPLICAS = 100  # KEDA's default
_STARTUP_S = 180  # llm-d puts the start of a model's pod at 2 to 7 minutes


class ScalingRules(NamedTuple):
    given: ScalingOptions
    replicas: int
    """Those that the pool starts with."""

    @property
    def min_replicas(self) -> int:
        return 1 if self.given.min_replicas is None else self.given.min_replicas

    @property
    def max_replicas(self) -> int:
        return self.given.max_replicas or max(_MAX_REPLICAS, self.replicas)

    @property
    def startup_s(self) -> float:
        return _STARTUP_S if self.given.startup_s is None else self.given.startup_s

    def resolved(self) -> dict[str, Any]:
        names = ("min_replicas", "max_replicas", "startup_s") if self.given.autoscaler else ()
        return {name: getattr(self, name) for name in names}

    def inapplicable(self) -> dict[str, str]:
        if not (name := self.given.autoscaler):
            others = {spec.name for spec in fields(ScalingOptions)} - {"autoscaler"}
            return dict.fromkeys(sorted(others), "without --autoscaler")
        owners = {"scale_metric": "hpa", "scale_for": "dynamo"}
        return {key: f"without --autoscaler {own}" for key, own in owners.items() if own != name}

    def check(self) -> None:
        for flag, count in (("--min-replicas", self.min_replicas), ("--replicas", self.replicas)):
            if count > self.max_replicas:
                raise InputError(f"{flag} {count} is over --max-replicas {self.max_replicas}.")
        if (metric := self.given.scale_metric) in ("requests", "waiting"):
            if not self.given.scale_target:
                raise InputError(f"--scale-metric {metric} needs a count as --scale-target.")
        elif metric == "kv-use" and (self.given.scale_target or 0) >= 1:
            raise InputError("KV use is a share, and never over 1. Lower --scale-target.")

    def for_engine(self, autoscaler: Callable[..., Autoscaler] | None = None) -> Scaling | None:
        """`autoscaler` replaces the one that is named."""
        given = self.given
        if not (autoscaler or given.autoscaler):
            return None
        if not autoscaler and given.autoscaler not in AUTOSCALERS:
            raise unknown("--autoscaler", str(given.autoscaler), AUTOSCALERS)
        tuning = {
            "target": given.scale_target,
            "metric": given.scale_metric,
            "goal": given.scale_for,
        }
        return Scaling(
            autoscaler=partial(
                autoscaler or AUTOSCALERS[str(given.autoscaler)],
                **{name: value for name, value in tuning.items() if value},
            ),
            min_replicas=self.min_replicas,
            max_replicas=self.max_replicas,
            startup_ps=round(self.startup_s * PS_PER_S),
        )

    @property
    def label(self) -> str:
        return f"{self.min_replicas} to {self.max_replicas} replicas ({self.given.autoscaler})"
