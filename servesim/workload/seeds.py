"""Each property of a load has its own random stream, so setting one leaves the others alone."""

from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    ARRIVALS = 0
    TURNS = 1
    THINKING = 2
    PREFIXES = 3
    ADAPTERS = 4
    WARM_START = 5
    CLASSES = 6
    SCRAPED_LENGTHS = 7


def generator(seed: int, stream: Stream) -> "np.random.Generator":  # numpy loads it on first use.
    return np.random.default_rng([seed, stream])
