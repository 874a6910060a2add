"""Fits the widths of the intervals to cross-validated errors."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.optimize import linprog
from scipy.sparse import csr_array, eye_array, hstack

from servesim.cost.constants import Band
from servesim.workload.requests import Floats

COVERAGE = 0.8
LEAST = {"any": 0.02, "estimated": 0.05, "unseen": 0.05, "saturation": 0.02}
"""The runs hold few estimated timings and no unseen mechanism, so they cannot rule these out."""


def fit_band(
    risks: pd.DataFrame, errors: Floats, with_profile: float = 1, least: Mapping[str, float] = LEAST
) -> Band:
    """`errors` are ln(predicted / measured). Fitting each side apart generalises worse.

    This is quantile regression, as a linear programme in which no risk narrows an interval.
    """
    runs, count = risks.shape
    costs = np.repeat([0, COVERAGE, 1 - COVERAGE], [count, runs, runs])
    bounds = [(least.get(str(name), 0), None) for name in risks] + [(0, None)] * 2 * runs
    identity = eye_array(runs, format="csr")
    terms = hstack([csr_array(risks.to_numpy(float)), identity, -identity])
    best = linprog(costs + 1e-6, A_eq=terms, b_eq=np.abs(errors), bounds=bounds).x  # type: ignore[call-overload]
    widths = {str(name): round(float(width), 4) for name, width in zip(risks, best, strict=False)}
    return Band(width=widths, with_profile=with_profile)
