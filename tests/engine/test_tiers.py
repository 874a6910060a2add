"""Prefixes on disk and in a shared store, and routing by session. A toy step takes 10 ms."""

from dataclasses import replace

import numpy as np
import pytest

from servesim.engine import Offload, Window, run
from servesim.workload.requests import Labels
from tests.engine.toys import MS, cluster, ms, serve, workload

CPU, SLOW = Offload(blocks=1, token_ps=0), Offload(blocks=100, token_ps=MS)
FIRST, OTHER = [1, 2, 3, 4], [5, 6, 7, 8]


def hits(row):
    return [int(row[f"{tier}hit_tokens"]) for tier in ("", "offload_", "disk_", "shared_")]


def evicted_between(*later, ids=()):
    """The second request pushes the first one's prefix off a small GPU pool."""
    return workload((65, 1), (65, 1, 100), (65, 1, 200), *later, ids=[FIRST, OTHER, FIRST, *ids])


@pytest.mark.parametrize(
    ("tiers", "found", "ttft_ms"),
    [
        ({}, [0, 0, 0, 0], 10),
        ({"disk": SLOW}, [64, 0, 64, 0], 74),
        ({"shared": SLOW}, [64, 0, 0, 64], 74),
        ({"disk": replace(SLOW, blocks=6), "shared": SLOW}, [64, 0, 32, 32], 42),
        ({"offload": replace(CPU, blocks=7), "disk": SLOW}, [64, 48, 16, 0], 26),
    ],
)
def test_a_prefix_comes_from_the_nearest_tier_that_has_it(tiers, found, ttft_ms):
    done = serve(cluster(num_blocks=5, **{"offload": CPU} | tiers), evicted_between())
    assert hits(done.requests[2]) == found
    assert ms(done, "first_token")[2] == 200 + ttft_ms


def test_others_are_served_while_a_prefix_is_read():
    load = evicted_between((8, 2, 201), ids=[[]])
    done = serve(cluster(num_blocks=5, offload=CPU, disk=SLOW), load)
    assert ms(done, "finish")[2:] == [274, 221]


def test_a_read_that_ends_in_the_queue_costs_the_request_no_place():
    requests = (65, 1), (65, 1, 100), (8, 20, 190), (65, 1, 200), (8, 1, 210)
    load = workload(*requests, ids=[FIRST, OTHER, [], FIRST, []])
    done = serve(cluster(num_blocks=5, max_seqs=1, offload=CPU, disk=SLOW), load)
    assert ms(done, "finish")[2:] == [390, 400, 410]


@pytest.mark.parametrize("layers", [{}, {"windows": (Window(32),)}, {"state_blocks": 2}])
@pytest.mark.parametrize(("tier", "found"), [("disk", [0, 0, 0, 0]), ("shared", [64, 0, 0, 64])])
def test_only_the_shared_tier_reaches_another_replica(layers, tier, found):
    load = workload((65, 1), (65, 1, 100), ids=[FIRST, FIRST])
    done = serve(cluster(replicas=2, offload=CPU, **{tier: SLOW}, **layers), load)
    assert hits(done.requests[1]) == found


def test_a_warm_up_fills_the_shared_tier():
    load = workload((65, 1), (65, 1), ids=[OTHER, FIRST], warm_requests=2)
    done = run(cluster(num_blocks=5, offload=CPU, shared=SLOW), load)
    assert hits(done.requests[0]) == [64, 0, 0, 64]


def test_sessions_stay_on_a_replica_and_few_move_when_one_is_added():
    sessions = np.tile(np.arange(1000), 2)
    load = workload(*[(8, 1)] * 2000, sessions=Labels(sessions))
    four, five = (
        serve(cluster(replicas=count, router="session"), load).requests["replica"].reshape(2, -1)
        for count in (4, 5)
    )
    assert (four[0] == four[1]).all()
    assert np.bincount(five[0]) == pytest.approx(np.full(5, 200), rel=0.2)
    assert set(five[0][five[0] != four[0]]) == {4}
