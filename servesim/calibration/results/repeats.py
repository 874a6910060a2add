"""Several files may record one run. It counts once, with all that they say of it."""

from dataclasses import replace
from math import isclose

import numpy as np

from servesim.calibration.results.result import BenchRun
from servesim.errors import InputError
from servesim.options.base import flag

_SAME_MEAN = 1e-6
"""Two runs never agree this closely, but a summary and the mean of its requests do."""


def add_once(runs: list[BenchRun], new: BenchRun) -> None:
    """Were it to count twice, a run that is left out would stay in the fit under its other name."""
    for index, run in enumerate(runs):
        if _is_same(run, new):
            runs[index] = _merged(run, new)
            return
    runs.append(new)


def _is_same(first: BenchRun, second: BenchRun) -> bool:
    if first.ids & second.ids:
        return True
    if first.is_case or second.is_case or len(first.workload) != len(second.workload):
        return False
    if first.has_requests == second.has_requests:
        return first.latencies_ms == second.latencies_ms
    pairs = [
        (value, other)
        for key, value in first.latencies_ms.items()
        if value and key.startswith("mean") and (other := second.latencies_ms.get(key))
    ]
    return bool(pairs) and all(isclose(*pair, rel_tol=_SAME_MEAN) for pair in pairs)


def _merged(first: BenchRun, second: BenchRun) -> BenchRun:
    """A record of each request beats a summary, unless the record was cut short."""
    for name, value in first.settings.items():
        if str(second.settings.get(name, value)) != str(value):
            raise InputError(
                f"{first.name} and {second.name} are the same run, but differ in {flag(name)}. "
                "Give only the one that is right."
            )
    best, other = sorted(
        (first, second), key=lambda run: (len(run.workload), run.has_requests), reverse=True
    )
    if best.starts_s is not None and "concurrency" in other.settings:
        best = _with_load_of(other, best)
    return replace(
        best,
        settings={**other.settings, **best.settings},
        served_model=best.served_model or other.served_model,
        ids=best.ids | other.ids,
        notes=(*best.notes, f"{other.name} is the same run, which counts once"),
    )


def _with_load_of(summary: BenchRun, requests: BenchRun) -> BenchRun:
    """What the summary states replaces what the times of the requests only suggest."""
    assert requests.starts_s is not None
    clients = summary.settings["concurrency"]
    is_closed_loop = clients and not (summary.workload.span_s or summary.unusable)
    arrival_s = np.zeros_like(requests.starts_s) if is_closed_loop else requests.starts_s
    workload = replace(requests.workload, arrival_s=arrival_s, concurrency=clients)
    return replace(requests, workload=workload, starts_s=None, observed={})
