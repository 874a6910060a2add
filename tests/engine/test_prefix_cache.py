"""Prefix caching and its CPU tier. An id covers 16 tokens unless a test says otherwise."""

import json

import numpy as np
import pytest

from servesim.engine import Offload
from servesim.workload.requests import Dependencies
from tests.engine.toys import ENGINES, MS, chunks, cluster, ms, serve, workload


def hits(cluster, ids, prompt=40, **options):
    load = workload(*[(prompt, 1)] * len(ids), ids=ids, concurrency=1, **options)
    return serve(cluster, load).requests["hit_tokens"].tolist()


@pytest.mark.parametrize("engine", ENGINES)
def test_the_hit_is_the_longest_leading_run(engine):
    ids = [[1, 2], [1, 3], [1, 2], [4294967297], [-1], []]
    assert hits(cluster(scheduler=engine), ids) == [0, 16, 32, 0, 0, 0]
    assert hits(cluster(scheduler=engine, prefix_caching=False), ids) == [0] * 6


@pytest.mark.parametrize(("block_size", "hit"), [(1, 95), (16, 80), (64, 64), (36, 72)])
def test_a_hit_is_whole_blocks_and_leaves_a_token_to_run(block_size, hit):
    ids = [[1, 2, 3, 4]] * 2
    assert hits(cluster(block_size=block_size), ids, prompt=96, tokens_per_id=24) == [0, hit]


def test_eviction_takes_the_least_recent_and_tails_first():
    # Each prompt fills three of six blocks, and leaves two cached.
    ids = [[1, 2], [3, 4], [5, 6], [3, 4], [1, 2]]
    assert hits(cluster(num_blocks=6), ids) == [0, 0, 0, 32, 16]


def test_growing_replies_evict_too():
    def last_hit(output):
        load = workload((40, 1), (8, output), (40, 1), ids=[[1, 2], [], [1, 2]], concurrency=1)
        return serve(cluster(num_blocks=6), load).requests["hit_tokens"][2]

    assert [last_hit(57), last_hit(58), last_hit(74)] == [32, 16, 0]


def test_running_requests_share_their_blocks():
    load = workload(*[(170, 2)] * 5, ids=[range(10)] * 5)
    records = serve(cluster(num_blocks=16), load)
    assert ms(records, "scheduled") == [0] * 5
    assert records.pools[-1].batches["blocks"].max() == 15


def test_a_turn_reuses_the_previous_reply():
    turns = Dependencies.chains(previous=np.array([-1, 0]), think_s=np.zeros(2))
    load = workload((20, 30), (60, 1), ids=[[1, 2, 3], [1, 2, 3]], dependencies=turns)
    assert serve(cluster(), load).requests["hit_tokens"].tolist() == [0, 48]


@pytest.mark.parametrize("ids", [None, [[1], [2]]])
def test_own_blocks_after_preemption_are_reused_but_are_no_hit(ids):
    records = serve(cluster(num_blocks=4), workload((16, 20), (16, 20), ids=ids))
    assert records.requests["preemptions"].tolist() == [0, 1]
    assert chunks(records)[-1][1:] == (17, 16)  # the survivor took one of its two blocks
    assert not records.requests["hit_tokens"].any()


def test_throughput_levels_off_under_heavy_preemption():
    rng = np.random.default_rng(0)
    requests = rng.integers((200, 200), (400, 600), (3000, 2)).tolist()
    ids = [[4 * (index % 8) + depth for depth in range(4)] for index in range(len(requests))]
    tight = cluster(num_blocks=3000, max_seqs=1024, prefill_ps=25 * 10**6, context_ps=64_000)
    durations = []
    for clients in (256, 1024):
        done = serve(tight, workload(*requests, ids=ids, concurrency=clients)).requests
        assert done["preemptions"].sum() > 500
        assert done["hit_tokens"].max() == 64
        durations.append(done["finish_ps"].max())
    assert durations[1] == pytest.approx(durations[0], rel=0.02)


@pytest.mark.parametrize(("cpu_blocks", "loaded"), [(4, 32), (3, 16), (2, 0)])
def test_evicted_blocks_come_back_from_cpu_memory_in_time(cpu_blocks, loaded):
    offload = Offload(blocks=cpu_blocks, token_ps=MS, latency_ps=3 * MS)
    load = workload(*[(40, 1)] * 3, ids=[[1, 2], [3, 4], [1, 2]], concurrency=1)
    records = serve(cluster(num_blocks=3, offload=offload), load)
    last = records.requests[2]
    assert last["hit_tokens"] == last["offload_hit_tokens"] == loaded
    assert ms(records, "finish")[2] == 30 + (loaded and loaded + 3)


@pytest.fixture(scope="module")
def mooncake(shared):
    lines = (shared / "traces/mooncake/conversation_trace.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines]
    requests = [(row["input_length"], row["output_length"], row["timestamp"]) for row in rows]
    ids = [row["hash_ids"][: row["input_length"] // 512] for row in rows]
    return workload(*requests, ids=ids, tokens_per_id=512)


def test_unlimited_kv_finds_mooncakes_reusable_tokens(mooncake):
    done = serve(cluster(num_blocks=10**8, token_budget=8192), mooncake).requests
    assert done["hit_tokens"].sum() == pytest.approx(54_063_104, rel=0.001)


def test_prefix_aware_routing_beats_round_robin_on_mooncake(mooncake):
    h100 = {"num_blocks": 27_000, "token_budget": 8192, "base_ps": 7 * MS, "prefill_ps": 25 * 10**6}
    blind, aware = (
        serve(cluster(**h100, replicas=8, router=router), mooncake).requests
        for router in ("round-robin", "prefix-aware")
    )
    assert aware["hit_tokens"].sum() > 2 * blind["hit_tokens"].sum()
    assert aware["first_token_ps"].mean() < blind["first_token_ps"].mean()
