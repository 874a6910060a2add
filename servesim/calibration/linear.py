"""Runs as linear functions of the constants, and the robust fit of those."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from servesim.cost.constants import SPECS
from servesim.workload.requests import Floats

_FREEDOM = 3
"""Of the priors' t distribution. One constant far off is likelier than many that are fairly far."""


@dataclass(frozen=True)
class Linearised:
    """ln(predicted / measured) of some runs, near the values `at`."""

    names: Sequence[str]
    """The constant behind each value. Several owners may each have one of a name."""
    at: Floats
    errors: Floats
    """[run, latency]; NaN where nothing was measured."""
    slopes: Floats
    """[run, latency, value]."""

    def errors_at(self, values: Floats) -> Floats:
        return self.errors + self.slopes @ (values - self.at)

    def moved_to(self, values: Floats) -> "Linearised":
        return replace(self, at=values, errors=self.errors_at(values))

    def of_runs(self, runs: NDArray[np.bool_] | Sequence[int]) -> "Linearised":
        return replace(self, errors=self.errors[runs], slopes=self.slopes[runs])

    def cost(self, prior: Floats, spread: Floats, weights: Floats, noise: Floats) -> float:
        """What `solve` makes least, at `at`."""
        pull = _log_loss(((self.at - prior) / spread) ** 2, _FREEDOM)[0]
        data = weights * _log_loss((self.errors / noise) ** 2, 1)[0]
        return float((_FREEDOM + 1) * pull.sum() + np.nansum(data))

    def solve(self, prior: Floats, spread: Floats, weights: Floats, noise: Floats) -> Floats:
        """The likeliest values, given that each lies within about its spread of `prior`.

        A few runs include stalls that no constant explains, so errors have a Cauchy loss.
        """
        from scipy.optimize import least_squares  # Slow to load, and only a fit needs it.

        low, high = np.array([SPECS[name].metadata["bounds"] for name in self.names], float).T
        known = ~np.isnan(self.errors)
        weight = np.broadcast_to(weights, known.shape)[known]
        # In units of the noise, over values in spreads from the prior.
        start = (self.errors_at(prior) / noise)[known]
        slopes = (self.slopes * spread / noise[:, None])[known]
        jacobian = np.vstack([slopes, np.eye(len(prior))])

        def loss(squares: Any, /) -> Any:
            data, pull = squares[: len(start)], squares[len(start) :]
            return np.hstack(
                [weight * _log_loss(data, 1), (_FREEDOM + 1) * _log_loss(pull, _FREEDOM)]
            )

        def residuals(values: Floats) -> Floats:
            return np.concatenate([start + slopes @ values, values])

        best = least_squares(
            residuals,
            (self.at.clip(low, high) - prior) / spread,
            jac=cast(Any, lambda _: jacobian.copy()),
            bounds=((low - prior) / spread, (high - prior) / spread),
            loss=cast(Any, loss),
            ftol=1e-6,
        )
        values: Floats = (prior + best.x * spread).clip(low, high)
        return values


def spreads(names: Iterable[str]) -> Floats:
    return np.array([SPECS[name].metadata["spread"] for name in names], dtype=float)


def _log_loss(squares: Floats, scale: float) -> Floats:
    """ln(1 + squares / scale), and its first two derivatives."""
    return np.array([np.log1p(squares / scale), 1 / (scale + squares), -1 / (scale + squares) ** 2])
