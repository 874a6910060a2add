"""Priorities, queue limits and time-outs. A toy step takes 10 ms."""

import numpy as np
import pytest

from servesim.engine import Link, QueueLimits, Rejection
from tests.engine.toys import ENGINES, cluster, disaggregated, ms, pool, serve, workload

SHED, TIMED_OUT = Rejection.SHED, Rejection.TIMED_OUT


def ranked(*requests, priorities):
    return workload(*requests, priorities=np.array(priorities))


def outcomes(records):
    return records.requests["rejection"].tolist()


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("by_priority", "order"), [(False, [0, 1, 2, 3]), (True, [0, 3, 1, 2])])
def test_the_most_urgent_goes_first_and_ties_go_by_arrival(engine, by_priority, order):
    load = ranked((8, 5), (8, 5, 1), (8, 5, 2), (8, 5, 3), priorities=[2, 1, 1, -4])
    done = serve(cluster(scheduler=engine, max_seqs=1, by_priority=by_priority), load)
    assert done.requests["finish_ps"].argsort().tolist() == order


@pytest.mark.parametrize(("by_priority", "preemptions"), [(False, [0, 1]), (True, [1, 0])])
def test_vllm_preempts_the_least_urgent_for_blocks(by_priority, preemptions):
    load = ranked((16, 40), (16, 40, 1), priorities=[1, 0])
    done = serve(cluster(num_blocks=5, by_priority=by_priority), load)
    assert done.requests["preemptions"].tolist() == preemptions


@pytest.mark.parametrize("projects_decodes", [False, True])
@pytest.mark.parametrize(("running", "first_ms"), [(10, 1010), (11, 40)])
def test_sglang_takes_the_slot_of_a_request_over_ten_apart(projects_decodes, running, first_ms):
    server = cluster(
        scheduler="sglang", max_seqs=1, by_priority=True, projects_decodes=projects_decodes
    )
    done = serve(server, ranked((8, 100), (8, 2, 25), priorities=[running, 0]))
    assert ms(done, "first_token")[1] == first_ms


@pytest.mark.parametrize(("max_seqs", "order"), [(8, [0, 1, 2]), (1, [0, 2, 1])])
def test_tensorrt_llm_keeps_the_order_of_its_active_requests(max_seqs, order):
    server = cluster(scheduler="trtllm", num_blocks=2, max_seqs=max_seqs, by_priority=True)
    done = serve(server, ranked((20, 5), (20, 5, 1), (20, 5, 15), priorities=[1, 1, 0]))
    assert done.requests["finish_ps"].argsort().tolist() == order


def test_a_decode_pool_takes_the_most_urgent_first():
    link = Link(bytes_per_token=0, send_bytes_per_s=1, receive_bytes_per_s=1)
    pools = disaggregated(pool(), pool(max_seqs=1, by_priority=True), link)
    done = serve(pools, ranked((8, 9), (8, 5, 20), (8, 5, 40), priorities=[1, 1, 0]))
    assert done.requests["finish_ps"].argsort().tolist() == [0, 2, 1]


def test_a_replica_sheds_what_is_over_its_requests_in_flight():
    load = workload((8, 5), (8, 5), (8, 5, 49), (8, 5, 50))
    done = serve(cluster(queue_limits=QueueLimits(requests=2)), load)
    assert outcomes(done) == [0, 0, SHED, 0]
    assert ms(done, "finish")[2] == 49


def test_a_replica_sheds_while_it_has_enough_prompts_to_prefill():
    load = workload((60, 9), (60, 9), (1, 1, 9), (500, 1, 10))
    assert outcomes(serve(cluster(queue_limits=QueueLimits(prompt_tokens=100)), load)) == [
        *(0, 0, SHED, 0)
    ]


@pytest.mark.parametrize(("by_priority", "shed"), [(False, 3), (True, 2)])
def test_a_full_queue_sheds_the_newest_of_the_least_urgent(by_priority, shed):
    server = cluster(max_seqs=1, queue_limits=QueueLimits(waiting=2), by_priority=by_priority)
    load = ranked((8, 9), (8, 1, 5), (8, 1, 15), (8, 1, 25), priorities=[1, 1, 1, 0])
    assert np.flatnonzero(outcomes(serve(server, load))).tolist() == [shed]


def test_a_client_that_gives_up_frees_its_slot_and_sends_its_next_request():
    load = workload((8, 1000), (8, 1), concurrency=1, timeout_s=np.full(2, 0.035))
    done = serve(cluster(max_seqs=1), load)
    assert outcomes(done) == [TIMED_OUT, 0]
    assert (ms(done, "first_token"), ms(done, "finish")) == ([10, 50], [35, 50])


def test_a_reply_that_ends_at_the_deadline_completes():
    load = workload((8, 3), (8, 4), timeout_s=np.full(2, 0.03))
    assert outcomes(serve(cluster(), load)) == [0, TIMED_OUT]
