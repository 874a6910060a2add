"""The autoscalers' rules, and the life of a replica. A toy step takes 10 ms."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from servesim.engine import PS_PER_S, Link, PoolMetrics, Rejection, Scaling
from servesim.engine.autoscalers import Dynamo, Hpa, LlmD, ReplicaMetrics
from servesim.engine.clock import LAST_PS
from tests.engine.toys import cluster, disaggregated, ms, pool, serve, workload

NEVER = LAST_PS / PS_PER_S


def seen(*kv_uses, waiting=0, waiting_tokens=0, **others):
    """Replicas of 100,000 KV tokens each, under requests of 900 + 100 tokens."""
    ready = [ReplicaMetrics(at, 1, waiting, waiting_tokens, use) for at, use in enumerate(kv_uses)]
    sent = {"requests": 10, "input_tokens": 9000, "output_tokens": 1000}
    sizes = {"settings": pool(max_model_len=8000).settings, "ranks": 1, "kv_tokens": 100_000}
    usual = PoolMetrics(
        now_s=0, ready=ready, starting=0, draining=0, role="server", **sent, **sizes
    )
    return replace(usual, **others)


def settled(autoscaler, metrics):
    """Its answer once the same metrics have stood for the five minutes that it waits to shrink."""
    return [autoscaler.wanted(replace(metrics, now_s=now_s)) for now_s in range(0, 315, 15)][-1]


@pytest.mark.parametrize(
    ("metrics", "wanted"),
    [
        (seen(*[0.54] * 10), 10),  # within the tolerance
        (seen(*[0.46] * 10), 10),
        (seen(*[0.61] * 10), 13),
        (seen(*[0.21] * 10), 5),
        (seen(0.9, 0.9, starting=2), 4),  # Those that are starting will take the excess.
        (seen(0.1, 0.1, starting=2), 3),
        (seen(0.9, waiting_tokens=10**6), 5),  # at most four more
        (seen(*[0.9] * 6, waiting_tokens=10**6), 12),  # or double
    ],
)
def test_hpa_s_rule(metrics, wanted):
    assert settled(Hpa(target=0.5), metrics) == wanted


def test_hpa_shrinks_to_the_most_that_it_wanted_in_five_minutes():
    hpa = Hpa(target=2, metric="waiting")
    steps = {0: 0, 15: 1, 300: 0, 315: 0}
    wanted = [hpa.wanted(seen(*[0] * 8, waiting=n, now_s=now_s)) for now_s, n in steps.items()]
    assert wanted == [8, 8, 4, 0]


@pytest.mark.parametrize(
    ("goal", "metrics", "wanted"),
    [
        ("throughput", seen(0.1, 0.95, waiting_tokens=6000), 3),  # Any one is enough to grow.
        ("throughput", seen(0.1, 0.95, waiting_tokens=6000, starting=1), 3),
        ("throughput", seen(0.1, 0.95, waiting_tokens=6000, draining=1), 2),
        ("throughput", seen(0.1, 0.1, 0.7), 3),
        ("throughput", seen(0.1, 0.1, 0.55), 2),
        ("throughput", seen(0.1, 0.55), 2),  # One replica would be over the threshold.
        ("throughput", seen(0.1, 0.55, starting=1), 2),
        ("throughput", seen(0, waiting_tokens=8000, role="prefill"), 2),
        ("throughput", seen(0, 0, waiting_tokens=700, role="prefill"), 1),
        ("latency", seen(0.45), 2),
        ("latency", seen(0, 0, waiting_tokens=700, role="prefill"), 2),
    ],
)
def test_dynamo_s_rule(goal, metrics, wanted):
    assert Dynamo(goal=goal).wanted(metrics) == wanted


@pytest.mark.parametrize(
    ("metrics", "wanted"),
    [
        (seen(*[0.67] * 4), 4),  # under 0.85 of the usable 0.8
        (seen(*[0.67] * 4, waiting=2), 5),
        (seen(*[0.67] * 4, waiting=2, starting=1), 5),
        (seen(*[0.43] * 4), 4),  # Three would be over 0.70.
        (seen(*[0.41] * 4), 3),
        (seen(*[0.2] * 4, waiting=5), 6),  # A queue shows that they can hold no more.
    ],
)
def test_llm_d_s_rule(metrics, wanted):
    assert settled(LlmD(), metrics) == wanted


class Timetable:
    interval_s = 1

    def __init__(self, *replicas):
        self.replicas = replicas

    def wanted(self, metrics):
        return self.replicas[min(round(metrics.now_s), len(self.replicas)) - 1]


def scaling(*replicas, startup_s=2, min_replicas=1):
    return Scaling(
        autoscaler=partial(Timetable, *replicas),
        min_replicas=min_replicas,
        max_replicas=3,
        startup_ps=startup_s * PS_PER_S,
    )


def lifetimes_s(records):
    return [[at_ps / PS_PER_S for at_ps in row] for row in records.pools[-1].lifetimes.tolist()]


def test_a_replica_is_paid_for_as_it_starts_is_cold_and_finishes_its_requests():
    requests = (40, 1), (40, 1, 2500), (40, 1, 3000), (40, 300, 3500), (40, 1, 7000)
    server = cluster(scaling=scaling(2, 2, 2, 1))
    done = serve(server, workload(*requests, ids=[[1, 2]] * 5))
    assert done.requests["replica"].tolist() == [0, 0, 0, 1, 0]
    assert done.requests["hit_tokens"].tolist() == [0, 32, 32, 0, 32]
    assert lifetimes_s(done) == [[0, 0, NEVER, NEVER], [1, 3, 4, 6.5]]
    assert done.pools[0].held_ps(7 * PS_PER_S).tolist() == [7 * PS_PER_S, 5.5 * PS_PER_S]


def test_the_bounds_hold_and_those_that_are_starting_go_first():
    done = serve(cluster(scaling=scaling(99, -5)), workload((8, 1), (8, 1, 5000)))
    assert lifetimes_s(done) == [[0, 0, NEVER, NEVER], [1, 2, 2, 2], [1, 2, 2, 2]]


@pytest.mark.parametrize("pools", [1, 2])
def test_a_request_to_a_pool_at_zero_starts_a_replica_whatever_the_autoscaler_says(pools):
    own = pool(scaling=scaling(0, min_replicas=0, startup_s=400))
    link = Link(bytes_per_token=0, send_bytes_per_s=1, receive_bytes_per_s=1)
    server = disaggregated(own, own, link) if pools == 2 else replace(cluster(), pool=own)
    timeout_s = np.array([np.inf, np.inf, 5])
    done = serve(server, workload((8, 1), (8, 1, 10**6), (8, 1, 10**6), timeout_s=timeout_s))
    assert lifetimes_s(done) == [[0, 0, 300, 300], [1000, 1400, NEVER, NEVER]]
    assert done.requests["rejection"].tolist() == [0, 0, Rejection.TIMED_OUT]
    assert (ms(done, "seen")[1], ms(done, "scheduled")[1]) == (10**6, 1.4 * 10**6)
