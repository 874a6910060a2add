"""Where the three engines differ. A toy step takes 10 ms."""

import numpy as np
import pytest

from servesim.engine import DecodeFirst, Limit, Scheduler
from tests.engine.test_properties import check_conservation, check_skipping
from tests.engine.toys import ENGINES, MS, chunks, cluster, ms, serve, workload


@pytest.mark.parametrize(
    ("engine", "sizes", "finish_ms"),
    [("vllm", [63, 63, 24], 100), ("sglang", [64, 64, 22], 130), ("trtllm", [48, 48, 54], 100)],
)
def test_a_long_prompt_meets_a_running_decode(engine, sizes, finish_ms):
    records = serve(cluster(scheduler=engine, token_budget=64), workload((8, 10), (150, 1, 15)))
    assert records.pools[-1].chunks["tokens"][1:].tolist() == sizes
    assert ms(records, "finish")[0] == finish_ms


@pytest.mark.parametrize("engine", ["vllm", "trtllm"])
def test_without_chunking_a_prompt_waits_for_a_whole_budget(engine):
    whole = cluster(scheduler=engine, token_budget=100, chunked_prefill=False)
    assert ms(serve(whole, workload((60, 5), (60, 1), (100, 1))), "scheduled") == [0, 10, 50]


@pytest.mark.parametrize(
    ("engine", "caching", "together"),
    [
        ("vllm", True, True),
        ("trtllm", True, False),
        ("sglang", True, False),
        ("sglang", False, True),
    ],
)
def test_admission_reserves_what_the_engine_does(engine, caching, together):
    # Their final lengths do not fit together, but the first ends long before the second grows.
    options = {"num_blocks": 1000, "block_size": 1, "prefix_caching": caching}
    records = serve(cluster(scheduler=engine, **options), workload((300, 50), (100, 800)))
    assert (ms(records, "scheduled")[1] == 0) == together


def test_sglang_without_a_radix_cache_admits_only_what_can_finish():
    options = {"num_blocks": 1000, "block_size": 1, "prefix_caching": False}
    records = serve(cluster(scheduler="sglang", **options), workload(*[(10, 400)] * 3))
    assert ms(records, "scheduled") == [0, 0, 4000]


def test_sglang_retracts_the_least_advanced_to_the_back_of_the_queue():
    tight = cluster(scheduler="sglang", num_blocks=2500, block_size=1, context_ps=64)
    load = workload((10, 2000), (10, 1500, 7000), (2000, 1, 7500))
    records, _ = check_skipping(tight, load)
    check_conservation(tight, load, records)
    assert records.requests["preemptions"].tolist() == [0, 1, 0]
    assert records.pools[-1].chunks["tokens"][2] == 2000


def test_sglang_reads_arrivals_every_few_decode_steps():
    polling = cluster(scheduler="sglang", recv_interval=10)
    records = serve(polling, workload((8, 100), (8, 1, 25), (8, 1, 75), (8, 1, 115), (8, 1, 125)))
    # It reads after each prefill step, and then after every tenth decode.
    assert ms(records, "scheduled") == [0, 110, 110, 120, 130]


def test_sglang_lets_only_a_first_prompt_pass_max_prefill_tokens():
    capped = cluster(scheduler="sglang", max_prefill_tokens=100, block_size=1)
    records = serve(capped, workload((150, 1), (60, 1), (30, 1), (30, 1)))
    assert ms(records, "scheduled") == [0, 10, 10, 20]


@pytest.mark.parametrize(("late_tokens", "scheduled_ms"), [(8, 220), (950, 110)])
def test_trtllm_gathers_prompts_until_a_timeout_or_a_full_batch(late_tokens, scheduled_ms):
    options = {"token_budget": 1000, "batch_wait_steps": 20, "batch_wait_ratio": 0.9}
    load = workload((8, 100), (8, 1, 15), (late_tokens, 1, 105))
    records = serve(cluster(scheduler="trtllm", **options), load)
    assert ms(records, "scheduled") == [0, scheduled_ms, scheduled_ms]
    assert Limit.BATCH_WAIT in records.pools[-1].batches["limit"]


@pytest.mark.parametrize(
    ("late", "scheduled_ms"),
    [([(8, 1, 15)], [200]), ([(8, 1, 215)], [400]), ([(8, 1, 15), (8, 1, 55)], [90, 90])],
)
def test_trtllm_balances_prefills_over_ranks(late, scheduled_ms):
    balanced = cluster(scheduler="trtllm", ranks=2, dp_balance_timeout=20, dp_balance_wait=3)
    records = serve(balanced, workload((8, 100), (8, 100), *late))
    assert ms(records, "scheduled")[2:] == scheduled_ms


@pytest.mark.parametrize("engine", ENGINES)
def test_ranks_go_on_when_one_runs_dry(engine):
    records = serve(
        cluster(scheduler=engine, ranks=2, prefill_ps=MS), workload((2000, 500), (20, 2))
    )
    assert ms(records, "first_token") == [2010, 2010]  # the slowest rank sets the step
    assert ms(records, "finish") == [7000, 2020]
    assert records.pools[-1].busiest["decodes"].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("engine", "tokens"), [("vllm", [50, 100]), ("sglang", [50, 100]), ("trtllm", [80, 70])]
)
def test_ranks_share_a_burst(engine, tokens):
    load = workload((10, 1), (70, 1), (40, 1), (30, 1))
    ran = serve(cluster(scheduler=engine, ranks=2), load).pools[-1].chunks
    assert np.bincount(ran["rank"], ran["tokens"]).tolist() == tokens


@pytest.mark.parametrize(("engine", "rank"), [("vllm", 1), ("sglang", 0), ("trtllm", 1)])
def test_only_sglang_ignores_the_load_of_ranks(engine, rank):
    load = workload((9, 100), (8, 1), (8, 1, 55))
    assert serve(cluster(scheduler=engine, ranks=2), load).pools[-1].chunks["rank"][-1] == rank


class ShortestFirst(Scheduler):
    def schedule(self, rank):
        if not rank.running:
            rank.prefill(min(rank.waiting, key=lambda request: request.prompt), 10**6)


def test_a_scheduler_of_ones_own():
    records = serve(cluster(scheduler=ShortestFirst), workload((30, 1), (10, 1), (20, 1)))
    assert chunks(records) == [(0, 10, 0), (1, 20, 0), (2, 30, 0)]


@pytest.mark.parametrize("base", [Scheduler, DecodeFirst])
def test_a_scheduler_that_reads_the_time_is_asked_in_every_step(base):
    class Patient(base):
        def schedule(self, rank):
            request = rank.waiting[0]
            if not rank.running or rank.now_ps >= request.sent_ps + 50 * MS:
                rank.prefill(request, 10**6)

    records = serve(cluster(scheduler=Patient), workload((10, 100), (10, 1, 15)))
    assert ms(records, "scheduled") == [0, 70]


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (lambda *_: None, "left 2 requests unserved"),
        (lambda _, rank: rank.prefill(rank.waiting[0], 0), "at least one token"),
        (lambda _, rank: [rank.prefill(r, 99) for r in list(rank.waiting)], "will fit"),
    ],
)
def test_a_faulty_scheduler_is_told_so(schedule, message):
    faulty = type("Faulty", (Scheduler,), {"schedule": schedule})
    with pytest.raises((RuntimeError, ValueError), match=message):
        serve(cluster(scheduler=faulty, num_blocks=3), workload((30, 1), (30, 1)))
