"""What must hold for any mix of features."""

from dataclasses import replace
from inspect import isfunction
from random import Random

import numpy as np
import pytest

from servesim.engine import (
    PS_PER_S,
    Cluster,
    FrontEnd,
    Link,
    Offload,
    Role,
    Span,
    Window,
    token_gaps,
)
from servesim.engine.rank import RankState
from servesim.engine.routers import RoundRobin
from servesim.workload.requests import Dependencies, Workload
from tests.engine.toys import ENGINES, MS, SCHEDULERS, disaggregated, pool, serve, workload

SEEDS = 250


class EmptiestKv:
    def route(self, _request, replicas):
        return min(replicas, key=lambda replica: (replica.kv_use(), replica.waiting))


def random_pool(rng, engine, tidy):
    pick = rng.choice
    block, drafts = pick([1, 4, 16]), pick([0, 0, 1, 3])
    spans = pick([(), (), (Span("capped", 40),), (Span("chunked", 32), Span("capped", 70))])
    full_groups, windows = pick(
        [(1, ()), (1, ()), (0, (Window(40),)), (1, (Window(20, 2), Window(90)))]
    )
    groups = full_groups + sum(window.groups for window in windows)
    return pool(
        scheduler=engine,
        router=pick(["round-robin", "least-loaded", "prefix-aware", EmptiestKv]),
        replicas=pick([1, 1, 2, 3]),
        ranks=pick([1, 1, 2, 3]),
        stages=pick([1, 1, 1, 2, 4]),
        base_ps=2 * MS,
        prefill_ps=0 if tidy else 10**7,
        context_ps=0 if tidy else pick([640_000, 640_000, -6400]),
        spans=spans,
        token_budget=pick([8, 50, 128, 512]),
        max_seqs=pick([1, 3, 8, 64, 64]),
        max_model_len=pick([200, 1000, 1000]),
        block_size=block,
        num_blocks=pick([150, 300, 500, 900, 10**5]) * groups // block,
        full_groups=full_groups,
        windows=windows,
        state_blocks=pick([0, 0, 2]),
        states_at_forks=pick([False, True]),
        chunked_prefill=rng.random() < 0.8,
        overlap=pick([False, True]),
        prefix_caching=rng.random() < 0.7,
        offload=pick([None, Offload(blocks=600 // block, token_ps=0 if tidy else 10**6)]),
        stream_interval=pick([1, 1, 5]),
        draft_tokens=drafts,
        acceptance_length=1 + rng.randint(0, 64 * drafts) / 64,
        projects_decodes=pick([False, True]),
        recv_interval=pick([1, 1, 4]),
        max_prefill_tokens=pick([100, 16384]),
        batch_wait_steps=pick([0, 6]),
        batch_wait_ratio=0.7,
        dp_balance_timeout=pick([None, 7]),
        dp_balance_wait=pick([0, 3]),
    )


def random_workload(rng):
    count, gap_ms = rng.randint(1, 40), rng.choice([0, 4, 40])
    arrivals = np.cumsum([0] + [rng.randint(0, gap_ms) for _ in range(count - 1)])
    longest = rng.choice([[(120, 3), (120, 130)], [(10, 130)]])
    requests = [(*(rng.randint(0, most) for most in rng.choice(longest)), at) for at in arrivals]
    options = {"concurrency": rng.choice([None, None, 2, 12])}
    if rng.random() < 0.6:
        size, known = rng.choice([4, 16, 24]), {}
        paths = [
            "".join(rng.choices("ab", [5, 1], k=rng.randint(0, (prompt + output) // size)))
            for prompt, output, _ in requests
        ]
        ids = [[known.setdefault(p[: n + 1], len(known)) for n in range(len(p))] for p in paths]
        options |= {"ids": ids, "tokens_per_id": size}
    if rng.random() < 0.3:
        previous = [i - 2 if i > 1 and rng.random() < 0.5 else -1 for i in range(count)]
        think_s = [rng.choice([0, 0.004, 0.05]) for _ in range(count)]
        options["dependencies"] = Dependencies.chains(np.array(previous), np.array(think_s))
    return workload(*requests, **options)


def random_case(engine, seed):
    """Half the cases keep every time a whole number of ms, so that events tie all the time."""
    rng = Random(f"{engine}{seed}")
    tidy = rng.random() < 0.5
    delays = {name: rng.choice([0, MS, 2 * MS]) for name in ("delay_ps", "request_ps")}
    front_end = FrontEnd(**delays, token_ps=0 if tidy else 10**6)
    cluster = Cluster(pool=random_pool(rng, engine, tidy), front_end=front_end)
    if rng.random() < 0.35:
        link = Link(
            bytes_per_token=0 if tidy else 30,
            bytes_per_request=rng.choice([0, 2000]),
            send_bytes_per_s=1e6,
            receive_bytes_per_s=2e6,
            latency_ps=rng.choice([0, MS]),
        )
        prefill = random_pool(rng, rng.choice([engine, *ENGINES]), tidy)
        cluster = disaggregated(prefill, cluster.pool, link, front_end=front_end)
    return cluster, random_workload(rng)


def check_skipping(cluster, load):
    skipped, stepped = serve(cluster, load), serve(cluster, load, skip_steps=False)
    np.testing.assert_array_equal(skipped.requests, stepped.requests)
    assert set(stepped.pools[-1].batches["steps"]) <= {1}
    assert skipped.pools[-1].batches["steps"].sum() == len(stepped.pools[-1].batches)
    return skipped, stepped


def check_conservation(cluster, load, records):
    requests, settings = records.requests, cluster.pools[-1].settings
    scheduler = cluster.pools[-1].scheduler.func
    times = np.array([requests[name] for name in requests.dtype.names if name.endswith("_ps")])
    assert (np.diff(times, axis=0) >= 0).all()
    served = requests["rejection"] == 0
    assert ((requests["replica"] >= 0) == served).all()

    for config, ran in zip(cluster.pools, records.pools, strict=True):
        assert (ran.batches["blocks"] <= config.settings.num_blocks * config.ranks).all()
        assert (ran.batches["decodes"] <= config.settings.max_seqs * config.ranks).all()

    if (
        cluster.pools[-1].ranks == cluster.pools[-1].stages == 1
        and scheduler is not SCHEDULERS["sglang"]
    ):
        drafted = records.pools[-1].batches["decodes"] * (1 + settings.draft_tokens)
        assert (drafted + records.pools[-1].prefill_tokens() <= settings.token_budget).all()

    computed = records.pools[0].prefill_tokens().sum()
    fresh = (load.input_tokens - requests["hit_tokens"])[served].sum()
    preempted = requests["preemptions"].any()
    assert computed == fresh or (preempted and not cluster.link)

    batches = records.pools[-1].batches
    decoded = (batches["decodes"] * batches["steps"]).sum()
    from_prefill = 0 if cluster.link and scheduler is SCHEDULERS["vllm"] else 1
    if settings.acceptance_length == 1:
        sampled = (
            records.pools[-1].chunks["samples"].sum()
            + bool(cluster.link) * from_prefill * served.sum()
        )
        assert decoded + sampled == load.output_tokens[served].sum()
    elif not preempted:
        left = load.output_tokens[served] - from_prefill
        assert decoded == np.ceil(left / settings.acceptance_length).sum()

    gap_s, weight = token_gaps(cluster, load, records)
    stream_s = (requests["finish_ps"] - requests["first_token_ps"]).sum() / PS_PER_S
    assert gap_s @ weight == pytest.approx(stream_s, rel=1e-8)
    if settings.acceptance_length == 1:
        chunks = np.ceil((load.output_tokens[served] - 1) / settings.stream_interval)
        assert weight.sum() == pytest.approx(chunks.sum())


@pytest.mark.parametrize("engine", ENGINES)
def test_skipping_equals_stepping_and_everything_is_conserved(engine):
    skipped_steps = preemptions = hits = 0
    for seed in range(SEEDS):
        cluster, load = random_case(engine, seed)
        try:
            skipped, stepped = check_skipping(cluster, load)
            check_conservation(cluster, load, skipped)
        except Exception as error:
            error.add_note(f"seed {seed}")
            raise
        skipped_steps += len(stepped.pools[-1].batches) - len(skipped.pools[-1].batches)
        preemptions += skipped.requests["preemptions"].sum()
        hits += skipped.requests["hit_tokens"].sum()
    assert skipped_steps > 10_000
    assert hits > 1000
    assert (preemptions == 0) == (engine == "trtllm")


class TimelyRoundRobin(RoundRobin):
    """Being of another class, it is given each request only at its time."""


@pytest.mark.parametrize("engine", ENGINES)
def test_routing_and_running_ahead_of_time_change_nothing(engine, monkeypatch):
    for seed in range(100):
        monkeypatch.setattr("servesim.engine.replay.SEND_AHEAD", 1 + seed % 12)
        cluster, load = random_case(engine, seed)
        results = []
        for router in (RoundRobin, TimelyRoundRobin):
            pools = tuple(replace(pool, router=router) for pool in cluster.pools)
            results.append(serve(replace(cluster, pool=pools), load).requests)
        np.testing.assert_array_equal(*results, err_msg=f"seed {seed}")


@pytest.mark.skipif(not isfunction(RankState.finish_batch), reason="compiled code is not patched")
@pytest.mark.parametrize("engine", ENGINES)
def test_held_and_cached_blocks_never_exceed_the_pool(engine, monkeypatch):
    finish_batch, fullest = RankState.finish_batch, []

    def checked(rank, microbatch):
        kv, batch = rank.kv_pool, rank.batches[microbatch]
        if cache := kv.cache:
            # Counted afresh: what requests hold, less what they share, and what is only cached.
            starting = [*rank.prefilling, *batch.sampling, *rank.finished]
            held = sum(kv.rule.blocks(int(rank.context(each))) for each in rank.decoding())
            held += sum(each.blocks for each in starting)
            assert held >= kv.settings.num_blocks - kv.free >= 0
            assert sum(cache.idle.sizes.values()) <= kv.free
            if not any(each.prefix_ids for each in (*starting, *rank.decoding())):
                assert held == kv.settings.num_blocks - kv.free
            fullest.append(cache.idle.blocks == kv.free)
        return finish_batch(rank, microbatch)

    monkeypatch.setattr(RankState, "finish_batch", checked)
    for seed in range(100):
        cluster, load = random_case(engine, seed)
        serve(Cluster(pool=replace(cluster.pools[-1], role=Role.SERVER, stages=1)), load)
    assert sum(fullest) > 100


@pytest.mark.parametrize("engine", ENGINES)
def test_a_rejected_request_changes_no_other(engine):
    for seed in range(60):
        cluster, load = random_case(engine, seed)
        load = replace(load, dependencies=None, sessions=None, prefixes=None)
        at = Random(seed).randrange(len(load))
        if not load.arrival_s[at]:  # The front end would parse it with the rest of the first burst.
            cluster = replace(cluster, front_end=replace(cluster.front_end, request_ps=0))
        added = zip(
            (load.arrival_s, load.input_tokens, load.output_tokens),
            (load.arrival_s[at], 10**6, 1),
            strict=True,
        )
        more = Workload(
            *(np.insert(column, at, value) for column, value in added), load.concurrency
        )
        with_it = serve(cluster, more).requests
        assert with_it["rejection"][at]
        np.testing.assert_array_equal(np.delete(with_it, at), serve(cluster, load).requests)
