"""Windowed and recurrent layers, in the KV pool and in the prefix cache. Blocks hold 16 tokens."""

import numpy as np
import pytest

from servesim.engine import Offload, Window
from servesim.workload.requests import Dependencies
from tests.engine.toys import cluster, ms, serve, workload

WINDOWED = {"full_groups": 0, "windows": (Window(32),)}
MIXED = {"windows": (Window(32, groups=3),)}


def hits(ids, prompt=200, **options):
    load = workload(*[(prompt, 1)] * len(ids), ids=ids, concurrency=1)
    return serve(cluster(**options), load).requests["hit_tokens"].tolist()


@pytest.mark.parametrize(("prompt", "blocks"), [(10, 4), (32, 8), (33, 9), (160, 16)])
def test_a_request_holds_the_lesser_of_its_context_and_the_window(prompt, blocks):
    records = serve(cluster(**MIXED), workload((prompt, 1)))
    assert records.pools[-1].batches["blocks"].tolist() == [blocks]


def test_a_reply_stops_taking_blocks_at_the_window():
    load = workload(*[(1, 500)] * 2, (10**4, 1))
    done = serve(cluster(**WINDOWED, num_blocks=4), load).requests
    assert not done["preemptions"].any()
    assert not done["rejection"].any()


@pytest.mark.parametrize(("blocks", "hit"), [(8, 160), (5, 0)])
def test_a_cached_prefix_takes_one_window(blocks, hit):
    # Each request leaves two blocks of its prefix's window, and two of its own.
    ids = [range(10), range(10, 20), range(10)]
    assert hits(ids, **WINDOWED, num_blocks=blocks) == [0, 0, hit]


def test_requests_that_stay_within_the_window_share_their_prefix():
    load = workload(*[(170, 2)] * 5, ids=[range(10)] * 5)
    records = serve(cluster(full_groups=0, windows=(Window(4096),), num_blocks=16), load)
    assert ms(records, "scheduled") == [0] * 5


@pytest.mark.parametrize("layers", [MIXED, {"state_blocks": 5}])
def test_the_first_request_to_fork_leaves_a_checkpoint_there(layers):
    ids = [[1, 2, 3, 4, *range(own, own + 8)] for own in (10, 20, 30, 40)]
    assert hits(ids, **layers) == [0, 0, 64, 64]


def test_without_states_at_forks_only_the_end_of_a_chunk_is_a_hit():
    ids, hybrid = [range(7)] * 3, {"state_blocks": 5, "states_at_forks": False}
    assert hits(ids, **hybrid) == [0, 0, 0]
    assert hits(ids, **hybrid, token_budget=80) == [0, 80, 80]


@pytest.mark.parametrize("at_forks", [False, True])
def test_a_turn_resumes_from_the_state_at_the_end_of_the_reply(at_forks):
    turns = Dependencies.chains(previous=np.array([-1, 0]), think_s=np.zeros(2))
    load = workload((20, 30), (60, 1), ids=[[1, 2, 3], [1, 2, 3]], dependencies=turns)
    hybrid = cluster(state_blocks=5, states_at_forks=at_forks)
    assert serve(hybrid, load).requests["hit_tokens"].tolist() == [0, 48]


def test_a_cached_state_takes_memory():
    ids = [[1, 2], [3, 4], [1, 2]]
    assert hits(ids, prompt=40, state_blocks=100, num_blocks=305) == [0, 0, 32]
    assert hits(ids, prompt=40, state_blocks=100, num_blocks=200) == [0, 0, 0]
    offload = Offload(blocks=204, token_ps=1)
    assert hits(ids, prompt=40, state_blocks=100, num_blocks=200, offload=offload) == [0, 0, 32]
