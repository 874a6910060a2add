"""When the replay sends each request, on a toy cluster."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from servesim.engine import Cluster, run
from servesim.engine.records import Rejection
from servesim.engine.replay import Replay
from servesim.options.traffic import Traffic
from servesim.workload.export import write_workload
from servesim.workload.load import build_workload
from servesim.workload.requests import Classes, Dependencies, Labels, RequestClass, connected
from servesim.workload.rows import looped, taken
from tests.engine.toys import ENGINES, MS, check_empty, pool, workload


def random_cluster(rng):
    sizes = {"max_seqs": rng.choice([2, 64]), "num_blocks": rng.choice([30, 10**4])}
    routing = {
        "replicas": rng.choice([1, 3]),
        "router": rng.choice(["round-robin", "least-loaded"]),
    }
    engine = rng.choice(ENGINES)
    return Cluster(pool=pool(scheduler=engine, max_model_len=300, **sizes, **routing))


def random_workload(rng):
    """Any graph of waits. Some requests are empty or too long, and some time out."""
    count = rng.randint(1, 30)
    arrivals = np.cumsum([0, *rng.choices([0, 0, 10, 70], k=count - 1)])
    requests = [(rng.choice([0, 20, 90, 400]), rng.randint(0, 12), at) for at in arrivals]

    def drawn(*values):
        return np.array(rng.choices(values, k=count))

    def pairs(most):
        rows = range(1, count)
        each = [
            (row, rng.randrange(row)) for row in rows for _ in range(most) if rng.random() < 0.25
        ]
        return np.array(each, int).reshape(-1, 2).T

    links, together = pairs(rng.choice([0, 1, 3])), pairs(rng.choice([0, 1]))
    members = tuple(RequestClass(name, concurrency=rng.choice([None, 1, 3])) for name in "ab")
    options = {
        "concurrency": rng.choice([1, 4]),
        "ramp_s": 0.06,
        "classes": Classes(drawn(0, 1), members),
        "priorities": drawn(-1, 0, 5),
        "timeout_s": drawn(0.005, 0.05, np.inf),
    }
    codes = connected(count, *np.append(links, together, axis=1))
    return workload(
        *requests,
        dependencies=Dependencies.of(*links, drawn(0, 0.01, 0.3)),
        sessions=Labels(codes) if codes.max() < count - 1 else None,
        **{name: value for name, value in options.items() if rng.random() < 0.5},
    )


def due_ps(load, finish_ps):
    """When each request should be sent, given when the others ended."""
    due = np.rint(load.arrival_s * 1e12).astype(int)
    codes = load.sessions.codes if load.sessions else np.arange(len(load))
    limits, groups = load.client_groups()
    free = [[round(load.ramp_s * 1e12) * n // limit for n in range(limit)] for limit in limits]
    fresh = [sorted(times, reverse=True) for times in free]
    ended = [[] for _ in limits]
    for session, (start, group) in enumerate(zip(load.session_starts, groups, strict=True)):
        if limits[group]:
            free_ps = (fresh[group] or ended[group]).pop()
            due[codes == session] += max(0, free_ps - due[start])
            ended[group] = sorted([*ended[group], finish_ps[codes == session].max()], reverse=True)
    if waits := load.dependencies:
        due[waits.children] = 0
        pauses_ps = np.rint(waits.think_s * 1e12).astype(int)[waits.children]
        np.maximum.at(due, waits.children, finish_ps[waits.parents] + pauses_ps)
    return due


class Counting(Replay):
    def _receive(self, request, ended_ps):
        self.ends.append(request.index)
        super()._receive(request, ended_ps)


@pytest.mark.parametrize("seed", range(6))
def test_every_request_is_sent_when_due_and_ends_exactly_once(seed):
    outcomes = set()
    for case in range(50):
        rng = Random(f"{seed} {case}")
        cluster, load = random_cluster(rng), random_workload(rng)
        replay = Counting(cluster, load)
        replay.ends = []
        rows = replay.run().requests
        check_empty(replay.simulator)
        assert sorted(replay.ends) == [*range(len(load))]
        assert rows["sent_ps"].tolist() == due_ps(load, rows["finish_ps"]).tolist()
        assert np.array_equal(rows, run(cluster, load, skip_steps=False).requests)
        if rows["finish_ps"].all():  # A rejection at time 0 frees its client at once.
            assert load.first_burst == (rows["sent_ps"] == 0).sum()
        if load.timeout_s is not None:
            assert (rows["finish_ps"] - rows["sent_ps"] <= np.rint(load.timeout_s * 1e12)).all()
        outcomes |= {*rows["rejection"]}
    assert {Rejection.NONE, Rejection.CONTEXT_LIMIT, Rejection.TIMED_OUT} <= outcomes


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_an_export_replays_to_the_same_results_however_it_was_cut(tmp_path, suffix):
    for case in range(60):
        rng = Random(f"{suffix} {case}")
        cluster, load = random_cluster(rng), looped(random_workload(rng), rng.choice([1, 1, 3]))
        if rng.random() < 0.5:
            kept = rng.sample(range(len(load)), rng.randint(1, len(load)))
            load = taken(load, np.sort(kept))
        write_workload(load, tmp_path / f"load{suffix}")
        again = build_workload(Traffic(trace=tmp_path / f"load{suffix}"))
        assert np.array_equal(run(cluster, again).requests, run(cluster, load).requests)


def test_a_warm_start_finds_each_sessions_history_in_the_cache():
    chats = Traffic(input_len=96, output_len=32, turns=8, num_requests=64, concurrency=8)
    load = build_workload(replace(chats, warm_start=True))
    hits = run(Cluster(pool=pool(prefix_caching=True)), load).requests["hit_tokens"]
    starts = load.session_starts
    assert hits[starts].tolist() == (load.input_tokens[starts] - 96).tolist()
    assert hits[starts].min() >= 256


def test_clients_start_evenly_over_a_ramp():
    load = workload(*[(10, 500, 0)] * 4, concurrency=4, ramp_s=0.02)
    sent_ps = run(Cluster(pool=pool()), load).requests["sent_ps"]
    assert sent_ps.tolist() == [0, 5 * MS, 10 * MS, 15 * MS]


def test_a_run_stops_when_asked():
    load = workload(*[(10, 2, at) for at in range(0, 10_000, 50)])
    whole = run(Cluster(pool=pool()), load).requests
    part = run(Cluster(pool=pool()), load, stop=lambda rows: rows["finish_ps"][40] > 0).requests
    assert np.array_equal(part[:64], whole[:64])
    assert not part["finish_ps"][64:].any()
