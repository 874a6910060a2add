"""What cannot be simulated: settings that make no sense, and requests that can never be served."""

from bisect import bisect_right

import numpy as np
from numpy.typing import NDArray

from servesim.engine.blocks import BlockRule
from servesim.engine.config import Cluster, Pool
from servesim.engine.records import Rejection
from servesim.errors import InputError
from servesim.workload.requests import Workload

MAX_REPLICAS = 2**15 - 1
_COUNTS = (
    *("token_budget", "max_seqs", "max_model_len", "block_size"),
    *("stream_interval", "recv_interval"),
)


def check_cluster(cluster: Cluster) -> None:
    if (cluster.prefill is None) != (cluster.link is None):
        raise InputError("A prefill pool and a link go together. Give both or neither.")
    link = cluster.link
    if link and not (link.send_bytes_per_s > 0 and link.receive_bytes_per_s > 0):
        raise InputError("The link carries nothing. Give it a bandwidth above 0.")
    for pool in filter(None, (cluster.pool, cluster.prefill)):
        _check_pool(pool)


def _check_pool(pool: Pool) -> None:
    settings = pool.settings
    counts = {name: getattr(settings, name) for name in _COUNTS}
    counts |= {"replicas": pool.replicas, "ranks": pool.ranks, "stages": pool.stages}
    for name, count in counts.items():
        if count < 1:
            raise InputError(f"{name} is {count}. It must be at least 1.")
    if pool.replicas > MAX_REPLICAS:
        raise InputError(f"{pool.replicas:,} replicas are too many. The limit is {MAX_REPLICAS:,}.")
    length, most = settings.acceptance_length, 1 + settings.draft_tokens
    if not 1 <= length <= most or length * 64 % 1:
        raise InputError(f"acceptance_length is {length}. Use a multiple of 1/64 from 1 to {most}.")
    if settings.token_budget < most:
        raise InputError(
            f"A token budget of {settings.token_budget} cannot carry one decode and its drafts. "
            f"Raise it to at least {most}."
        )


def rejections(cluster: Cluster, workload: Workload) -> NDArray[np.uint8]:
    """Each request's `Rejection`. Where several apply, the lowest."""
    prompt, output = workload.input_tokens, workload.output_tokens
    reasons = np.zeros(len(workload), np.uint8)
    prefill = (cluster.prefill or cluster.pool).settings
    # The last token is sampled but never fed back, so it needs no KV.
    needs = [(cluster.pool.settings, prompt + output - 1), (prefill, prompt)]
    if not prefill.chunked_prefill:
        reasons[prompt > prefill.token_budget] = Rejection.TOKEN_BUDGET
    for settings, tokens in needs:
        lengths, blocks = range(settings.max_model_len), BlockRule(settings).blocks
        room = bisect_right(lengths, settings.num_blocks, key=blocks)
        reasons[tokens >= room] = Rejection.KV_POOL
    for settings, tokens in needs:
        reasons[tokens >= settings.max_model_len] = Rejection.CONTEXT_LIMIT
    reasons[output < 1] = Rejection.NO_OUTPUT
    reasons[prompt < 1] = Rejection.NO_INPUT
    return reasons
