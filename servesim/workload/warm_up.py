"""What is sent before a run, unmeasured, to fill the prefix caches."""

from dataclasses import replace

import numpy as np

from servesim.workload.prefixes import offsets_of, ranges
from servesim.workload.requests import Labels, Prefixes, Workload
from servesim.workload.rows import taken


def warm_up(workload: Workload) -> Workload | None:
    """Its prefix ids, sessions and adapters are numbered as in `workload`."""
    if count := workload.warm_requests:
        return _first(workload, count)
    if workload.warm_tokens is None or not workload.warm_tokens.any():
        return None
    count = int(np.flatnonzero(workload.warm_tokens)[-1]) + 1
    first, tokens = _first(workload, count), workload.warm_tokens[:count]
    if prefixes := first.prefixes:
        counts = np.minimum(np.diff(prefixes.offsets), tokens // prefixes.tokens_per_id)
        ids = prefixes.ids[ranges(prefixes.offsets[:-1], counts)]
        prefixes = Prefixes(ids, offsets_of(counts), prefixes.tokens_per_id)
    # A request with nothing to warm keeps its place as an empty one, which is rejected at no cost.
    return replace(
        first,
        arrival_s=np.zeros(count),
        input_tokens=tokens,
        output_tokens=np.ones(count, np.int64),
        prefixes=prefixes,
        dependencies=None,
        images=None,
    )


def _first(workload: Workload, count: int) -> Workload:
    first = taken(workload, np.arange(count)) if count < len(workload) else workload
    sessions = workload.sessions and Labels(workload.sessions.codes[:count])
    return replace(first, sessions=sessions, timeout_s=None)
