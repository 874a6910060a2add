"""Routers, pipelines and disaggregation. A toy step, or stage, takes 10 ms."""

import pytest

from servesim.engine import Cluster, Limit, Link, Rejection, Role
from servesim.errors import InputError
from tests.engine import toys
from tests.engine.toys import ENGINES, MS, cluster, ms, pool, serve, workload

engines = pytest.mark.parametrize("engine", ENGINES)


@pytest.mark.parametrize(
    ("router", "replicas"),
    [("round-robin", [0, 1, 0, 1]), ("least-loaded", [0, 1, 1, 1]), ("prefix-aware", [0, 1, 1, 0])],
)
def test_routers(router, replicas):
    requests = [(40, 100), (40, 1, 55), (40, 1, 105), (40, 1, 155)]
    load = workload(*requests, ids=[[1, 2], [3, 4], [3, 4], [1, 2]])
    assert serve(cluster(replicas=2, router=router), load).requests["replica"].tolist() == replicas


def test_a_common_system_prompt_does_not_pile_requests_on_one_replica():
    load = workload(*[(200, 500, 20 * n) for n in range(100)], ids=[range(10)] * 100)
    replicas = serve(cluster(replicas=4, router="prefix-aware"), load).requests["replica"]
    assert max(replicas.tolist().count(replica) for replica in range(4)) <= 30


@pytest.mark.parametrize(("stages", "blocks"), [(1, [0, 5]), (2, [0, 3])])
def test_a_router_sees_a_replica_in_mid_run(stages, blocks):
    seen = []

    class Watcher:
        def route(self, _request, replicas):
            seen.append(round(replicas[0].kv_use() * 100))
            return replicas[0]

    serve(cluster(router=Watcher, num_blocks=100, stages=stages), workload((16, 99), (8, 1, 505)))
    assert seen == blocks


@engines
def test_one_request_passes_through_four_stages(engine):
    records = serve(cluster(scheduler=engine, stages=4), workload((100, 5)))
    assert (ms(records, "first_token"), ms(records, "finish")) == ([41], [205])


@engines
def test_chunks_of_one_prompt_follow_each_other_through_the_stages(engine):
    records = serve(cluster(scheduler=engine, stages=4, token_budget=64), workload((256, 1)))
    assert ms(records, "first_token") == [41 + 3 * 11]


@engines
def test_batches_in_flight_keep_every_stage_busy(engine):
    records = serve(cluster(scheduler=engine, stages=4, max_seqs=8), workload(*[(8, 100)] * 8))
    assert records.pools[-1].batches["decodes"].max() == 2
    assert max(ms(records, "finish")) == 30 + 400 * 11  # paced by the slowest stage
    assert len(records.pools[-1].batches) < 40


def disaggregated(engine, prefill=(), **decode):
    """KV moves at one token per ms, and lands 2 ms later."""
    link = Link(bytes_per_token=1, send_bytes_per_s=1e3, receive_bytes_per_s=1e3, latency_ps=2 * MS)
    prefill = pool(scheduler=engine, **dict(prefill))
    return toys.disaggregated(prefill, pool(scheduler=engine, **decode), link)


@pytest.mark.parametrize(("engine", "first_ms"), [("vllm", 72), ("sglang", 62), ("trtllm", 62)])
def test_the_first_token_follows_the_transfer(engine, first_ms):
    records = serve(disaggregated(engine), workload((50, 4)))
    assert (ms(records, "prefilled"), ms(records, "transferred")) == ([10], [62])
    assert (ms(records, "first_token"), ms(records, "finish")) == ([first_ms], [first_ms + 30])
    assert len(records.pools[-1].chunks) == records.pools[0].batches["decodes"].sum() == 0


@pytest.mark.parametrize(("engine", "landed_ms"), [("vllm", 56), ("sglang", 40), ("trtllm", 56)])
def test_only_sglang_sends_kv_after_each_chunk(engine, landed_ms):
    chunked = disaggregated(engine, {"token_budget": 8, "block_size": 8})
    assert ms(serve(chunked, workload((24, 1))), "transferred") == [landed_ms]


@pytest.mark.parametrize(
    ("senders", "receivers", "landed_ms"), [(1, 2, [62, 112]), (2, 1, [62, 112]), (2, 2, [62, 62])]
)
def test_transfers_contend_for_ports(senders, receivers, landed_ms):
    pools = disaggregated("trtllm", {"replicas": senders}, replicas=receivers)
    assert ms(serve(pools, workload((50, 1), (50, 1))), "transferred") == landed_ms


@engines
def test_a_full_decode_pool_raises_ttft_and_leaves_tpot_flat(engine):
    pools = disaggregated(engine, {"num_blocks": 4}, num_blocks=6)
    records = serve(pools, workload(*[(50, 40)] * 4))
    first, finish = ms(records, "first_token"), ms(records, "finish")
    assert [end - start for start, end in zip(first, finish, strict=True)] == [390] * 4
    assert all(start > end for start, end in zip(first[1:], finish, strict=False))
    assert ms(records, "scheduled")[3] > finish[1]  # the prefill pool is held up too
    assert records.pools[-1].batches["limit"].max() == Limit.KV_POOL


def test_a_slow_link_is_named_as_the_limit():
    records = serve(disaggregated("vllm", {"num_blocks": 8}), workload(*[(50, 40)] * 6))
    assert Limit.LINK in records.pools[0].batches["limit"]
    assert records.pools[-1].batches["limit"].max() == Limit.LINK


def test_each_pool_rejects_by_its_own_limits():
    pools = disaggregated("vllm", {"num_blocks": 4}, num_blocks=8, token_budget=8)
    reasons = serve(pools, workload((65, 1), (64, 66), (64, 65))).requests["rejection"]
    assert reasons.tolist() == [Rejection.KV_POOL, Rejection.KV_POOL, Rejection.NONE]


def test_a_prefill_pool_needs_a_link():
    with pytest.raises(InputError, match="a decode pool and a link"):
        serve(Cluster(pool=(pool(role=Role.PREFILL), pool(role=Role.DECODE))), workload((8, 1)))
