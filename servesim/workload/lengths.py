"""The lengths of generated prompts and replies."""

from bisect import bisect_left

import numpy as np

from servesim.options.traffic import Traffic
from servesim.workload.requests import Floats, Ints, Workload

_Z_99 = 2.326  # Standard deviations from the median to the 99th percentile.


def draw_lengths(traffic: Traffic, count: int, pairs: Workload | None) -> tuple[Ints, Ints]:
    # InferenceX's protocol: the legacy generator draws all input lengths, then all outputs.
    random = np.random.RandomState(traffic.seed)
    input_bounds, output_bounds = traffic.bounds("input_len"), traffic.bounds("output_len")
    inputs: Floats | Ints
    outputs: Floats | Ints
    if pairs is None:
        lognormal = traffic.length_distribution == "lognormal"
        inputs = _spread(random, *input_bounds, count, lognormal)
        if (mean := traffic.output_mean) and (sd := traffic.output_sd):
            outputs = random.gamma((mean / sd) ** 2, sd**2 / mean, count)
        else:
            outputs = _spread(random, *output_bounds, count, lognormal)
    else:
        rows = np.resize(random.permutation(len(pairs)), count)
        inputs, outputs = pairs.input_tokens[rows], pairs.output_tokens[rows]
    return (
        _within(inputs, *input_bounds, traffic.input_mean),
        _within(outputs, *output_bounds, traffic.output_mean),
    )


def _spread(
    random: "np.random.RandomState", low: int, high: int, count: int, lognormal: bool
) -> Floats | Ints:
    if not lognormal:
        return random.randint(low, high + 1, count, dtype=np.int64)
    # LOW and HIGH are the 1st and 99th percentiles, and the tails beyond are cut to them.
    return random.lognormal(np.log(low * high) / 2, np.log(high / low) / (2 * _Z_99), count)


def _within(drawn: Floats | Ints, low: int, high: int, mean: float | None) -> Ints:
    """Clipped to the range, after scaling so that they then have this mean."""

    def scaled(scale: float) -> Ints:
        return np.rint(drawn * scale).clip(low, high).astype(np.int64)

    if mean is None:
        return scaled(1)
    scales = np.geomspace(1e-7, 1e7, 2**19)
    return scaled(scales[bisect_left(scales[:-1], mean, key=lambda scale: scaled(scale).mean())])
