"""Following a run as it happens gives what replaying it does."""

from collections import Counter, defaultdict
from itertools import pairwise
from random import Random

import numpy as np
import pytest

from servesim.engine import PS_PER_S, FrontEnd, RequestState
from servesim.engine.clock import LAST_PS, NEVER_PS
from servesim.engine.live import LiveSimulator
from servesim.engine.log import write_request
from servesim.engine.records import REQUEST
from servesim.workload.requests import Workload
from tests.engine.test_fleet_properties import random_fleet_case
from tests.engine.test_properties import random_case
from tests.engine.toys import ENGINES, MS, check_empty, cluster, serve


class Follower:
    def __init__(self, cluster, tokens_per_id=16):
        self.live = LiveSimulator(cluster, tokens_per_id, self, self.on_tokens, self.on_finish)
        self.told, self.ended = defaultdict(dict), []
        self.gaps, self.reports = Counter(), 0

    def steps(self, engine, batch, steps, first_ps, growth_ps):
        self.reports += 1
        for step in range(steps):
            self.gaps[first_ps + step * growth_ps] += batch.decodes

    def odd_gap(self, engine, gap_ps, count):
        self.gaps[gap_ps] += count

    def on_tokens(self, request, tokens):
        assert tokens >= max(self.told[request.index], default=0)
        if tokens:
            self.told[request.index].setdefault(tokens, self.live.now_ps)

    def on_finish(self, request, at_ps):
        self.ended.append((request, at_ps))
        if not request.rejection:
            self.on_tokens(request, request.final_tokens - request.prompt)

    def follow(self, until_ps, stride=lambda: 0):
        while (next_ps := self.live.next_ps + stride()) < until_ps:
            self.live.advance_to(next_ps)


def followed(cluster, load, stride):
    prefixes = load.prefixes
    follower = Follower(cluster, prefixes and prefixes.tokens_per_id)
    for index, at_s in enumerate(load.arrival_s):
        lengths = int(load.input_tokens[index]), int(load.output_tokens[index])
        request = RequestState(index, *lengths, round(at_s * PS_PER_S))
        if prefixes:
            request.prefix_ids = prefixes.ids[slice(*prefixes.offsets[index : index + 2])].tolist()
        if load.priorities is not None:
            request.priority = int(load.priorities[index])
        if load.adapters:
            request.adapter = int(load.adapters.codes[index])
        follower.follow(request.sent_ps, stride)
        if follower.live.submit(request):
            follower.ended.append((request, request.sent_ps))
    while len(follower.ended) < len(load):
        follower.live.advance_to(follower.live.next_ps + stride())
    follower.follow(follower.live.now_ps + 1000 * MS)
    check_empty(follower.live.simulator)
    rows = np.zeros(len(load), REQUEST)
    for request, at_ps in follower.ended:
        write_request(rows.view(np.uint8).data, request, at_ps)
    return follower, rows


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("make_case", [random_case, random_fleet_case])
def test_a_run_that_is_followed_is_the_run_that_is_replayed(engine, make_case):
    for seed in range(20):
        cluster, load = make_case(engine, seed)
        # As on a real clock, no request arrives in the very picosecond of another event.
        arrival_s = load.arrival_s + np.arange(len(load)) * 1e-9
        kept = {name: getattr(load, name) for name in ("prefixes", "priorities", "adapters")}
        load = Workload(arrival_s, load.input_tokens, load.output_tokens, **kept)
        expected, rng = serve(cluster, load).requests, Random(seed)
        _, rows = followed(cluster, load, lambda rng=rng: rng.randrange(30 * MS))
        np.testing.assert_array_equal(rows, expected)

        follower, rows = followed(cluster, load, lambda: 0)
        np.testing.assert_array_equal(rows, expected)
        gaps = Counter()
        for index in np.flatnonzero(rows["rejection"] == 0):
            times = list(follower.told[index].values())
            assert (times[0], times[-1]) == rows[["first_token_ps", "finish_ps"]][index].item()
            gaps.update(later - earlier for earlier, later in pairwise(times))
        assert +gaps == +follower.gaps, seed


def test_one_advance_takes_a_batch_s_repeats_together():
    follower = Follower(cluster())
    follower.live.submit(RequestState(0, 10, 5000, 0))
    follower.live.advance_to(10_005 * MS)
    assert follower.told == {0: {1000: 10_005 * MS}}
    assert follower.reports == 2
    assert follower.live.next_ps == 10_010 * MS


@pytest.mark.parametrize(("router", "sent_ms"), [("round-robin", 98), ("least-loaded", 100)])
def test_a_request_keeps_a_past_time_only_if_that_changes_nothing(router, sent_ms):
    live = Follower(cluster(FrontEnd(delay_ps=5 * MS), replicas=2, router=router)).live
    live.advance_to(100 * MS)
    long_ago, lately = RequestState(0, 10, 2, 0), RequestState(1, 10, 2, 98 * MS)
    live.submit(long_ago)
    live.submit(lately)
    assert long_ago.seen_ps > 100 * MS
    assert lately.sent_ps // MS == sent_ms


def test_it_runs_for_longer_than_records_could_hold():
    follower = Follower(cluster())
    follower.live.submit(RequestState(0, 10, 2, 1000 * LAST_PS))
    follower.follow(NEVER_PS)
    assert follower.ended[0][1] == 1000 * LAST_PS + 20 * MS
