"""What must hold when priorities, queue limits, time-outs, tiers, LoRA and autoscaling join in."""

from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest

from servesim.engine import (
    PS_PER_S,
    Adapters,
    Limit,
    Offload,
    QueueLimits,
    Rejection,
    Role,
    Scaling,
    token_gaps,
)
from servesim.workload.requests import Labels
from tests.engine.test_properties import check_skipping, random_case
from tests.engine.test_simulator import drive
from tests.engine.toys import ENGINES, MS

SEEDS = 200


class Restless:
    """An autoscaler that reads every metric, and wants another number of replicas each time."""

    interval_s = 0.1

    def wanted(self, pool):
        seen = sum(
            each.running + each.waiting_tokens + int(97 * each.kv_use) for each in pool.ready
        )
        return (seen + pool.requests + pool.starting) % 5


def with_fleet_features(rng, pool, has_adapters, tidy):
    pick, settings = rng.choice, pool.settings
    slow = Offload(blocks=5000 // settings.block_size, token_ps=MS if tidy else 10**8 + 1)
    slots, waiting = pick([1, 2, 3]), pick([None, 0, 3]) if pool.role is Role.SERVER else None
    adapters = Adapters(
        slots=slots,
        cpu_slots=slots + pick([0, 2]),
        load_ps=MS,
        read_ps=3 * MS if tidy else 10**8,
        base_takes_slot=pick([False, True]),
    )
    limits = QueueLimits(requests=pick([None, 6]), prompt_tokens=pick([None, 300]), waiting=waiting)
    groups = settings.full_groups + sum(window.groups for window in settings.windows)
    tiers = {
        "offload": Offload(blocks=pick([16, 16, 200]) // settings.block_size, token_ps=10**6),
        "disk": pick([None, slow, slow]),
        "shared": pick([None, slow]),
        "num_blocks": min(settings.num_blocks, pick([150, 300]) * groups // settings.block_size),
    }
    settings = replace(
        settings,
        by_priority=rng.random() < 0.6,
        adapters=adapters if has_adapters else None,
        queue_limits=pick([None, None, limits]),
        **pick([{}, tiers]),
    )
    scaling = Scaling(
        autoscaler=Restless,
        min_replicas=pick([0, 1]),
        max_replicas=4,
        startup_ps=pick([0, 30 * MS, 250 * MS]),
    )
    router = pick([pool.router, pool.router, "session", "prefix-estimated"])
    return replace(pool, settings=settings, scaling=pick([None, scaling]), router=router)


def random_fleet_case(engine, seed):
    cluster, load = random_case(engine, seed)
    rng = Random(f"fleet{engine}{seed}")
    has_adapters, tidy = rng.random() < 0.4, not cluster.pools[0].cost.prefill_ps
    pools = tuple(with_fleet_features(rng, pool, has_adapters, tidy) for pool in cluster.pools)

    def column(*values):
        return np.array(rng.choices(values, k=len(load)))

    pause_s = rng.choice([0, 2]) * (np.arange(len(load)) > len(load) / 2)
    load = replace(
        load,
        arrival_s=load.arrival_s + pause_s,
        priorities=column(0, 1, 20, 20),
        adapters=Labels(column(-1, 0, 0, 0, 1, 2, 3)) if has_adapters else None,
        timeout_s=rng.choice([None, column(0.004, 0.05, 0.3, np.inf, np.inf)]),
    )
    return replace(cluster, pool=pools), load


@pytest.fixture(autouse=True)
def _scale_to_zero_soon(monkeypatch):
    monkeypatch.setattr("servesim.engine.scaling.IDLE_PS", 200 * MS)


def check_rows(load, rows):
    times = np.array([rows[name] for name in rows.dtype.names if name.endswith("_ps")])
    assert (np.diff(times, axis=0) >= 0).all()
    beyond_gpu = rows["offload_hit_tokens"] + rows["disk_hit_tokens"] + rows["shared_hit_tokens"]
    assert (beyond_gpu <= rows["hit_tokens"]).all()
    timeout_ps = np.inf if load.timeout_s is None else np.rint(load.timeout_s * PS_PER_S)
    spare_ps = timeout_ps - (rows["finish_ps"] - rows["sent_ps"])
    assert (spare_ps >= 0).all()
    assert not spare_ps[rows["rejection"] == Rejection.TIMED_OUT].any()


def check_pool(pool, ran):
    assert (ran.batches["blocks"] <= pool.settings.num_blocks * pool.ranks).all()
    lives, own = ran.lifetimes, ran.lifetimes[ran.batches["replica"]]
    assert (np.diff([lives[name] for name in lives.dtype.names], axis=0) >= 0).all()
    assert (own["ready_ps"] <= ran.batches["start_ps"]).all()
    assert (ran.batches["start_ps"] + ran.duration_ps() <= own["stopped_ps"]).all()
    at_ps = lives["started_ps"][:, None]
    alive = ((lives["started_ps"] <= at_ps) & (at_ps < lives["draining_ps"])).sum(axis=1)
    assert alive.max() <= (pool.scaling.max_replicas if pool.scaling else pool.replicas)
    if pool.settings.adapters:
        assert ran.adapters["count"].max(initial=0) <= pool.settings.adapters.slots


@pytest.mark.parametrize("engine", ENGINES)
def test_skipping_equals_stepping_and_every_request_ends_once(engine):
    seen = Counter()
    for seed in range(SEEDS):
        cluster, load = random_fleet_case(engine, seed)
        try:
            records, stepped = check_skipping(cluster, load)
            rows, end_ps = records.requests, records.requests["finish_ps"].max()
            check_rows(load, rows)
            for pool, ran, other in zip(cluster.pools, records.pools, stepped.pools, strict=True):
                check_pool(pool, ran)
                assert ran.held_ps(end_ps).sum() == other.held_ps(end_ps).sum()
            assert (token_gaps(cluster, load, records)[0] >= 0).all()
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        lives = ran.lifetimes
        seen["shed"] += (rows["rejection"] == Rejection.SHED).any()
        seen["timed out"] += (rows["rejection"] == Rejection.TIMED_OUT).any()
        seen["disk"] += rows["disk_hit_tokens"].any()
        seen["shared"] += rows["shared_hit_tokens"].any()
        seen["adapter slots"] += (ran.batches["limit"] == Limit.ADAPTER_SLOTS).any()
        seen["drained"] += (lives["draining_ps"] < lives["stopped_ps"]).any()
        last_ps = np.maximum.accumulate(lives["stopped_ps"])
        seen["at zero"] += (last_ps[:-1] < lives["started_ps"][1:]).any()
    assert min(seen.values()) >= 3, seen


@pytest.mark.parametrize("engine", ENGINES)
def test_every_token_belongs_to_a_request_however_that_ends(engine):
    for seed in range(SEEDS // 2):
        cluster, load = random_fleet_case(engine, seed)
        driver = drive(cluster, load, 0.2, seed)
        produced = {request: request.tokens - request.prompt for request in driver.accepted}
        for request, tokens in produced.items():
            wanted = load.output_tokens[request.index]
            assert tokens == wanted or (
                (request.rejection or request.cancelled) and tokens < wanted
            )
        if cluster.pools[0].settings.acceptance_length == 1 and not cluster.link:
            (ran,) = driver.simulator.records()
            decoded = (ran.batches["decodes"] * ran.batches["steps"]).sum()
            assert decoded + ran.chunks["samples"].sum() == sum(produced.values()), f"seed {seed}"
