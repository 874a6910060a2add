"""Gaps between streamed chunks. A toy step takes 10 ms."""

import numpy as np
import pytest

from servesim.engine import gaps, token_gaps
from tests.engine.toys import MS, cluster, serve, workload


def gaps_ms(cluster, *requests):
    load = workload(*requests)
    gap_s, weight = token_gaps(cluster, load, serve(cluster, load))
    return {round(1000 * gap, 6): count for gap, count in zip(gap_s, weight, strict=True)}


def test_five_tokens_have_four_gaps_and_one_has_none():
    assert gaps_ms(cluster(), (100, 5)) == {10: 4}
    assert gaps_ms(cluster(), (100, 1)) == gaps_ms(cluster(stream_interval=5), (100, 1)) == {}


def test_a_prefill_stall_is_one_long_gap():
    stalling = cluster(scheduler="sglang", token_budget=64)
    assert gaps_ms(stalling, (8, 10), (150, 2, 15)) == {10: 9, 40: 1}


def test_a_preemption_is_one_long_gap():
    assert gaps_ms(cluster(num_blocks=4), (16, 40), (16, 20)) == {10: 57, 240: 1}


def test_a_verify_step_is_one_chunk():
    assert gaps_ms(cluster(draft_tokens=3, acceptance_length=2.5), (8, 11)) == {10: 4}


def test_a_stream_interval_groups_gaps_and_keeps_stalls():
    grouped = cluster(scheduler="sglang", stream_interval=5)
    assert gaps_ms(grouped, (8, 18), (8, 7, 75)) == {10: 1, 20: 1, 50: 3, 60: 1}


def test_a_long_stretch_keeps_its_spread():
    spread = gaps_ms(cluster(context_ps=MS // 100), (99, 1001))
    assert min(spread) == 11
    assert 19 < max(spread) < 21


def test_a_sample_of_requests_keeps_the_count_and_the_mean(monkeypatch):
    rng = np.random.default_rng(0)
    requests = [(*rng.integers(50, 300, 2), 40 * n) for n in range(300)]
    grouped = cluster(replicas=2, stream_interval=10, prefill_ps=MS // 10)

    def summary():
        gap, weight = np.array(list(gaps_ms(grouped, *requests).items())).T
        p90 = np.quantile(gap, 0.9, weights=weight, method="inverted_cdf")
        return weight.sum(), gap @ weight, p90

    exact = summary()
    monkeypatch.setattr(gaps, "MOST_CHUNKS", 1000)
    assert summary()[:2] == pytest.approx(exact[:2])
    assert summary()[2] == pytest.approx(exact[2], rel=0.05)
