"""Driving the engine by hand: submitting, cancelling, and adding or draining replicas."""

from random import Random

import pytest

from servesim.engine import Rejection, RequestState, Simulator
from servesim.errors import InputError
from tests.engine.test_properties import random_case
from tests.engine.toys import ENGINES, MS, check_empty, cluster


class Driver:
    def __init__(self, cluster, **options):
        self.finish_ps, self.accepted = {}, []
        self.simulator = Simulator(cluster, self.receive, **options)

    def receive(self, request, at_ps):
        assert request.index not in self.finish_ps
        self.finish_ps[request.index] = at_ps

    def send(self, index, prompt, output, at_ps, **fields):
        if at_ps > self.simulator.now_ps:
            self.simulator.advance_to(at_ps)
        request = RequestState(index, prompt, output, at_ps)
        for name, value in fields.items():
            setattr(request, name, value)
        return request, self.simulator.submit(request)

    def finish(self):
        self.simulator.run_until_idle()
        check_empty(self.simulator)
        return self.finish_ps


def drive(cluster, load, cancelled_share, seed, skip_steps=True):
    rng, prefixes = Random(seed), load.prefixes
    driver = Driver(
        cluster, tokens_per_id=prefixes and prefixes.tokens_per_id, skip_steps=skip_steps
    )
    simulator, events, requests = driver.simulator, [], {}
    for index, arrival_s in enumerate(load.arrival_s):
        at_ps = round(arrival_s * 1e12) + index  # Off the steps' edges, where order would matter.
        events.append((at_ps + 1, index, "send"))
        if rng.random() < cancelled_share:
            events.append(
                (at_ps + 2 + rng.randrange(rng.choice([5, 50, 500])) * MS, index, "cancel")
            )
    cancelled = set()
    for at_ps, index, action in sorted(events):
        simulator.advance_to(at_ps)
        if action == "send":
            ids = (
                prefixes.ids[slice(*prefixes.offsets[index : index + 2])].tolist()
                if prefixes
                else ()
            )
            lengths = int(load.input_tokens[index]), int(load.output_tokens[index])
            fields = {"prefix_ids": ids}
            if load.priorities is not None:
                fields["priority"] = int(load.priorities[index])
            if load.adapters:
                fields["adapter"] = int(load.adapters.codes[index])
            if load.timeout_s is not None and load.timeout_s[index] < 1:
                fields["deadline_ps"] = at_ps + round(load.timeout_s[index] * 1e12)
            request, rejection = driver.send(index, *lengths, at_ps, **fields)
            if not rejection:
                requests[index] = request
        elif index in requests and index not in driver.finish_ps:
            simulator.cancel(requests[index])
            cancelled.add(index)
    assert driver.finish().keys() == requests.keys() - cancelled
    driver.accepted = list(requests.values())
    return driver


@pytest.mark.parametrize("engine", ENGINES)
def test_cancelling_frees_everything_and_skipping_stays_exact(engine):
    cancelled = 0
    for seed in range(150):
        case = random_case(engine, seed)
        skipped, stepped = drive(*case, 0.4, seed), drive(*case, 0.4, seed, skip_steps=False)
        assert skipped.finish_ps == stepped.finish_ps, f"seed {seed}"
        cancelled += len(skipped.accepted) - len(skipped.finish_ps)
    assert cancelled > 300


def test_a_cancelled_request_gives_its_slot_to_the_next():
    driver = Driver(cluster(max_seqs=1))
    first, _ = driver.send(0, 10, 1000, 0)
    driver.send(1, 10, 1, 0)
    driver.simulator.advance_to(35 * MS)
    driver.simulator.cancel(first)
    assert driver.finish() == {1: 50 * MS}


def test_advancing_stops_at_the_time_given():
    driver = Driver(cluster())
    driver.send(0, 10, 5, 0)
    driver.simulator.advance_to(50 * MS - 1)
    assert (driver.finish_ps, driver.simulator.now_ps) == ({}, 50 * MS - 1)
    driver.simulator.advance_to(50 * MS)
    assert driver.finish_ps == {0: 50 * MS}


def test_a_request_that_can_never_be_served_is_refused_at_once():
    assert Driver(cluster(max_model_len=20)).send(0, 15, 6, 0)[1] is Rejection.CONTEXT_LIMIT


def test_a_new_replica_takes_requests_and_a_drained_one_finishes_its_own():
    driver = Driver(cluster())
    (pool,) = driver.simulator.pools
    first, _ = driver.send(0, 10, 10, 0)
    with pytest.raises(InputError, match="last replica"):
        pool.drain(0)
    pool.add_replica()
    pool.drain(0)
    later = [driver.send(index, 10, 1, 5 * MS)[0] for index in (1, 2)]
    assert [request.replica for request in (first, *later)] == [0, 1, 1]
    assert driver.finish() == {0: 100 * MS, 1: 15 * MS, 2: 15 * MS}


@pytest.mark.parametrize(("max_tokens", "second_ms"), [(10, 100), (100, 200)])
def test_tensorrt_llm_reserves_the_limit_and_not_the_true_length(max_tokens, second_ms):
    driver = Driver(cluster(scheduler="trtllm", num_blocks=8))
    for index in range(2):
        driver.send(index, 10, 10, 0, max_tokens=max_tokens)
    assert driver.finish() == {0: 100 * MS, 1: second_ms * MS}
