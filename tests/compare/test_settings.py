"""The search finds the settings that an expert would set by hand.

These are problems on which one more flag once beat the winner by 25% or more.
"""

import os

import pytest

from benchmarks.single_changes import better_changes
from servesim import Demand, Search, compare
from servesim.search.goodput import find_edge
from servesim.search.layouts import search_spaces
from servesim.search.starts import started
from servesim.search.trials import Runs, Trials

R1 = {"model": "deepseek-r1", "quant": "nvfp4"}
PROBLEMS = {
    "slots at the graph cap": (
        {"model": "llama-3.1-8b", "quant": "fp8", "engine": "sglang", "gpu": "h200", "gpus": 1},
        {"ttft_ms": 1000, "tpot_ms": 50, "input_len": 100, "output_len": 500},
        {"max_num_seqs": 256},
    ),
    "larger graphs": (
        R1 | {"engine": "trtllm", "gpu": "b200", "gpus": 16, "layout": "tp=8,ep=8"},
        {"draft_tokens": 3, "ttft_ms": 2000, "tpot_ms": 20, "input_len": 1024, "output_len": 1024},
        {"graph_max_batch": 512},
    ),
    "slots for drafts": (
        R1 | {"kv_cache_dtype": "fp8", "engine": "sglang", "gpu": "gb200", "gpus": 24, "tp": 1},
        {"disaggregate": True, "draft_tokens": 2, "ttft_ms": 5000, "tpot_ms": 25}
        | {"input_len": 8192, "output_len": 1024},
        {"max_num_seqs": 1024},
    ),
    "routing by prefix": (
        {"model": "llama-3.1-8b", "gpu": "h100", "gpus": 4, "layout": "tp=1"},
        {"ttft_ms": 1000, "tpot_ms": 50, "trace": "agent"},
        {"router": "prefix-aware"},
    ),
}


def search(values):
    return compare(Search.taken_from(values), Demand.taken_from(values), workers=1, sweep=False)


@pytest.mark.skipif("SERVESIM_SLOW" not in os.environ, reason="takes minutes: set SERVESIM_SLOW")
@pytest.mark.parametrize("name", PROBLEMS)
def test_one_more_flag_does_not_beat_the_search(name):
    subject, question, flag = PROBLEMS[name]
    free, pinned = (search(subject | question | more).measured for more in ({}, flag))
    assert pinned["goodput"].max() <= 1.03 * free["goodput"].max()


@pytest.mark.parametrize(
    ("engine", "load"),
    [
        ("vllm", {"prefix_len": 4096, "num_prefixes": 48, "input_len": 200, "output_len": 20}),
        ("sglang", {"input_len": 1000, "output_len": 30}),
        ("trtllm", {"input_len": "200:3000", "output_len": "10:60"}),
    ],
)
def test_no_single_change_beats_the_winner(engine, load):
    values = {"model": "qwen3-8b", "gpu": "l40s", "gpus": 2, "layout": "tp=1", "engine": engine}
    found = search(values | load | {"ttft_ms": 1500, "tpot_ms": 60, "num_requests": 300})
    assert list(better_changes(found.search, *found.winner)) == []


def test_the_check_of_single_changes_can_fail(ask):
    found = ask(gpus=1, max_num_seqs=1)
    assert "max_num_seqs=8" in better_changes(found.search, *found.winner)


def test_drafts_are_tried_where_the_model_ships_them(ask):
    values = R1 | {"gpu": "b200", "gpus": 8, "pp": (), "layout": "tp=8", "engine": "sglang"}
    found = ask(**values, input_len="200", output_len="100", tpot_ms=12)
    assert sorted(found.measured["draft_tokens"] > 0) == [False, True]
    assert found.without_drafts["draft_tokens"] == 0
    assert "--acceptance-rate" in " ".join(found.assumptions())


def test_racks_get_ep_sizes_with_redundant_experts():
    question = Search.taken_from(R1 | {"gpu": "gb200", "gpus": 72, "engine": "sglang"})
    trials = Trials(question, Demand(input_len="1000", output_len="1000"))
    space = search_spaces(question, 72)[0]
    racks = {ep: pool for pool in space.mains if (ep := pool.spec.layout.ep) % 3 == 0}
    assert sorted(racks) == [24, 48, 72]
    wide = space.of(started(trials, space.of(racks[72])))
    assert wide.spec.pools[0].experts.redundant_experts == 32


def test_runs_grow_with_the_load_that_they_find():
    """A run that ends before its queue has built would pass at any load."""
    question = Search(model="qwen3-8b", gpu="h100", gpus=1, ttft_ms=4000, tpot_ms=40)
    trials = Trials(question, Demand(input_len="200", output_len="400"))
    space = search_spaces(question, 1)[0]
    candidate = space.of(started(trials, space.of(space.mains[0])))
    light = trials.length(load=2, lifetime_s=3, is_full=False)
    run = find_edge(Runs(trials, light), candidate, 2, within=4).run
    assert run.verdict.meets
    assert run.length.requests > 2.5 * run.load * run.lifetime_s > light.requests
