"""Runs as linear functions of the constants, and the robust fit of those."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from servesim.cost.constants import SPECS
from servesim.workload.requests import Floats

NOISE = np.array([0.2, 0.05])
"""How far ln(TTFT) and ln(TPOT) typically lie from a sound prediction."""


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

    def of_runs(self, runs: NDArray[np.bool_] | Sequence[int]) -> "Linearised":
        return replace(self, errors=self.errors[runs], slopes=self.slopes[runs])

    def solve(self, prior: Floats, weights: Floats | float = 1, noise: Floats = NOISE) -> Floats:
        """The likeliest values, given that each lies within about its spread of `prior`.

        A few runs include stalls that no constant explains, so errors have a Cauchy loss.
        """
        from scipy.optimize import least_squares  # Slow to load, and only a fit needs it.

        about = [SPECS[name].metadata for name in self.names]
        spread = np.array([each["spread"] for each in about], dtype=float)
        low, high = np.array([each["bounds"] for each in about], dtype=float).T
        known = ~np.isnan(self.errors)
        weight = np.broadcast_to(weights, known.shape)[known]
        # In units of the noise, over values in spreads from the prior.
        start = (self.errors_at(prior) / noise)[known]
        slopes = (self.slopes * spread / noise[:, None])[known]
        jacobian = np.vstack([slopes, np.eye(len(prior))])

        def loss(squares: Any, /) -> Any:
            data, pull = squares[: len(start)], squares[len(start) :]
            cauchy = weight * np.array([np.log1p(data), 1 / (1 + data), -1 / (1 + data) ** 2])
            return np.hstack([cauchy, [pull, np.ones_like(pull), np.zeros_like(pull)]])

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
