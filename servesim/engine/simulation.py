"""Wires a cluster to a workload and runs it."""

from collections.abc import Callable

from servesim.engine.config import Cluster
from servesim.engine.records import Records
from servesim.workload.requests import Ints, Workload


def run(
    cluster: Cluster,
    workload: Workload,
    *,
    skip_steps: bool = True,
    progress: Callable[[int], None] | None = None,
    computed_tokens: Ints | None = None,
) -> Records:
    """Serve every request, or reject it with a reason.

    `skip_steps=False` simulates each step on its own, for the same per-request results.
    `progress` is called now and then, and at the end, with the number of requests that have
    ended. `computed_tokens` declares each request's leading prompt tokens as already computed,
    as in a recorded run: they take KV blocks but no time, and count as prefix hits.

    For gaps between tokens, call `token_gaps(cluster, workload, records)`, which returns
    (gap in seconds, weight).
    """
    raise NotImplementedError
