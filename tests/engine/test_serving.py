"""One replica: timing, limits, preemption and rejection. A toy step takes 10 ms."""

import gc

import numpy as np
import pytest

from servesim.engine import FrontEnd, Limit, Rejection, Span, run
from servesim.errors import InputError
from servesim.workload.requests import Dependencies
from tests.engine.toys import ENGINES, MS, chunks, cluster, ms, serve, workload

engines = pytest.mark.parametrize("engine", ENGINES)


@engines
def test_a_request_over_the_pool_is_rejected_and_the_next_completes(engine):
    records = serve(cluster(scheduler=engine, num_blocks=10), workload((512, 8), (32, 8)))
    assert records.requests["rejection"].tolist() == [Rejection.KV_POOL, Rejection.NONE]
    assert ms(records, "finish") == [0, 80]


@engines
def test_a_request_that_just_fills_the_pool_completes(engine):
    records = serve(cluster(scheduler=engine, num_blocks=10), workload((100, 61), (100, 62)))
    assert records.requests["rejection"].tolist() == [Rejection.NONE, Rejection.KV_POOL]


@engines
def test_twenty_long_replies_share_a_small_pool(engine):
    records = serve(cluster(scheduler=engine, num_blocks=200), workload(*[(100, 2000)] * 20))
    batches = records.pools[-1].batches
    decoded = (batches["decodes"] * batches["steps"]).sum()
    assert decoded + records.pools[-1].chunks["samples"].sum() == 40_000
    assert records.requests["preemptions"].any() == (engine == "vllm")
    assert batches["limit"].max() == Limit.KV_POOL


@engines
@pytest.mark.parametrize("second_at_ms", [0, 100, 20_000])
def test_a_long_prompt_behind_a_long_reply_does_not_deadlock(engine, second_at_ms):
    load = workload((2000, 2000), (10_000, 10, second_at_ms))
    records = serve(cluster(scheduler=engine, num_blocks=700), load)
    assert not records.requests["rejection"].any()
    first, second = ms(records, "finish")
    assert first == 20_000
    assert second == 20_000 + 5 * 10 + 9 * 10


@engines
def test_the_last_prefill_chunk_samples_the_first_token(engine):
    records = serve(cluster(scheduler=engine, token_budget=64), workload((100, 5)))
    assert chunks(records) == [(0, 64, 0), (1, 36, 64)]
    assert records.pools[-1].chunks["samples"].tolist() == [False, True]
    assert (ms(records, "first_token"), ms(records, "finish")) == ([20], [60])


@engines
def test_one_output_token_needs_no_decode(engine):
    records = serve(cluster(scheduler=engine), workload(*[(100, 1)] * 10))
    assert ms(records, "first_token") == ms(records, "finish") == [10] * 10


def test_each_reason_for_rejection_frees_the_client():
    load = workload((0, 5), (5, 0), (50, 951), (50, 900), (200, 1), (50, 2), concurrency=1)
    limits = {"max_model_len": 1000, "num_blocks": 50, "token_budget": 100}
    records = serve(cluster(**limits, chunked_prefill=False), load)
    assert records.requests["rejection"].tolist() == [1, 2, 3, 4, 5, 0]
    assert ms(records, "finish")[-1] == 20


def test_thousands_of_rejections_in_a_row_and_no_requests_at_all():
    assert serve(cluster(), workload(*[(5, 0)] * 5000, concurrency=1)).requests["rejection"].all()
    assert len(serve(cluster(), workload()).pools[-1].batches) == 0


def test_a_preempted_request_keeps_its_first_token_and_recomputes_the_rest():
    small = cluster(num_blocks=4, prefix_caching=False)
    records = serve(small, workload((16, 40), (16, 20)))
    # Both fit until they need a third block, with 17 tokens out. The newer one then waits.
    assert records.requests["preemptions"].tolist() == [0, 1]
    assert ms(records, "first_token") == [10, 10]
    assert ms(records, "finish") == [400, 430]
    assert chunks(records)[-1][1:] == (33, 0)


def test_state_blocks_limit_the_batch():
    records = serve(cluster(num_blocks=10, state_blocks=4), workload(*[(8, 2)] * 3))
    assert ms(records, "scheduled") == [0, 0, 20]
    assert records.pools[-1].batches["blocks"].tolist() == [10, 10, 5, 5]


@engines
@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_seqs": 1}, Limit.REQUEST_SLOTS),
        ({"token_budget": 96}, Limit.TOKEN_BUDGET),
        ({"num_blocks": 8}, Limit.KV_POOL),
    ],
)
def test_a_stretch_names_the_limit_that_held_requests_back(engine, options, limit):
    first = (
        serve(cluster(scheduler=engine, **options), workload((96, 3), (96, 3))).pools[-1].batches[0]
    )
    assert (first["limit"], first["waiting"]) == (limit, 1)


@pytest.mark.parametrize(("overlap", "scheduled_ms"), [(False, 40), (True, 50)])
def test_overlap_delays_a_request_by_one_step_unless_the_engine_is_idle(overlap, scheduled_ms):
    records = serve(cluster(overlap=overlap), workload((8, 20), (8, 1, 35), (8, 1, 503)))
    assert ms(records, "scheduled") == [0, scheduled_ms, 503]


def test_the_front_end_is_serial():
    front_end = FrontEnd(delay_ps=5 * MS, request_ps=MS, token_ps=MS // 10)
    records = serve(cluster(front_end), workload((100, 1), (200, 1), (10, 1), concurrency=2))
    assert ms(records, "sent") == [0, 0, 26]
    assert ms(records, "seen") == [16, 37, 39]
    assert ms(records, "finish") == [26, 47, 57]


def test_a_turn_waits_for_the_reply_and_the_think_time_even_after_a_rejection():
    turns = Dependencies.chains(
        previous=np.array([-1, -1, 0, 2]), think_s=np.array([0, 0, 0.5, 0.25])
    )
    load = workload((8, 3), (8, 1), (8, 0), (8, 1), dependencies=turns, concurrency=1)
    assert ms(serve(cluster(), load), "sent") == [0, 790, 530, 780]


def test_speculation_emits_the_acceptance_length_per_step():
    fast = cluster(draft_tokens=3, acceptance_length=2.5, context_ps=64)
    records = serve(fast, workload((100, 12)))
    decode = records.pools[-1].batches[-1]
    assert (decode["steps"], decode["context"], decode["growth_ps"]) == (5, 101, 160)


def test_drafts_draw_on_the_token_budget():
    tight = cluster(draft_tokens=3, acceptance_length=2, token_budget=8)
    records = serve(tight, workload(*[(1, 9)] * 3))
    assert records.pools[-1].batches["decodes"].max() == 2


@pytest.mark.parametrize("rate", [1, 2.25])
def test_span_sums_match_a_count_over_the_requests(rate):
    spans = (Span("capped", 50), Span("chunked", 32))
    prompts = np.array([10, 45, 70])
    spanned = cluster(spans=spans, draft_tokens=2, acceptance_length=rate)
    pool = serve(spanned, workload(*[(prompt, 100) for prompt in prompts])).pools[-1]
    contexts = prompts + 1.0
    for at in range(1, len(pool.batches)):
        for step in range(pool.batches["steps"][at]):
            sums = pool.span_context[at] + step * pool.span_growth[at]
            assert sums.tolist() == [np.minimum(contexts, 50).sum(), (contexts % 32).sum()]
            contexts += rate
    assert contexts[0] == 110


def test_declared_tokens_take_no_time_and_count_as_hits():
    load = workload((100, 1), (100, 1), (100, 1))
    records = serve(cluster(), load, computed_tokens=np.array([0, 64, 100]))
    assert chunks(records) == [(0, 100, 0), (0, 36, 64), (0, 1, 99)]
    assert records.requests["hit_tokens"].tolist() == [0, 64, 99]


def test_progress_ends_at_the_total_and_the_collector_is_restored():
    seen = []
    run(cluster(), workload(*[(8, 1)] * 5000), progress=seen.append)
    assert seen == [4096, 5000]
    assert gc.isenabled()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"router": "least-load"}, "Did you mean least-loaded"),
        ({"max_seqs": 0}, "max_seqs is 0"),
        ({"draft_tokens": 1, "acceptance_length": 1.7}, "multiple of 1/64"),
        ({"draft_tokens": 4, "token_budget": 4}, "above --draft-tokens"),
        ({"base_ps": 10**18}, "over 100 days"),
    ],
)
def test_bad_settings_name_their_cause(options, message):
    with pytest.raises(InputError, match=message):
        run(cluster(**options), workload((8, 20)))


def test_a_trace_may_last_months_but_not_years():
    day_ms = 86_400_000
    assert ms(serve(cluster(), workload((8, 1), (8, 2, 90 * day_ms))), "finish")[1] > 90 * day_ms
    with pytest.raises(InputError, match="over 100 days"):
        run(cluster(), workload((8, 1), (8, 1, 400 * day_ms)))
