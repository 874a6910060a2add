from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servesim import Deployment, InputError, Server
from servesim.engine import Batch
from servesim.frameworks.graphs import Launch
from servesim.kernels.roofline import roofline
from servesim.model.load import bundled_models

SERVERS = [
    {"model": "llama-3.1-8b", "gpu": "h100"},
    {"model": "qwen3-0.6b", "gpu": "b200", "engine": "sglang", "draft_tokens": 2},
    {"model": "deepseek-r1", "gpu": "b200", "attention_dp": 8, "ep": 8, "engine": "trtllm"},
    {"model": "qwen3.5-397b-a17b", "gpu": "h200", "tp": 8, "draft_tokens": 3},
]


@cache
def pool_of(index):
    return Deployment(Server(**SERVERS[index])).pools[-1]


def launch(tokens, decodes_only=True, **options):
    pool = Deployment(Server(model="llama-3.1-8b", gpu="h100", **options)).pools[-1]
    return pool.spec.graphs.launch(tokens, decodes_only)


@given(st.integers(0, len(SERVERS) - 1), st.data())
def test_a_line_gives_the_time_of_each_of_its_steps(index, data):
    pool = pool_of(index)
    rank = st.tuples(st.integers(1, 300), st.integers(1, 5000))
    ranks = [data.draw(rank) for _ in range(pool.spec.layout.attention_dp)]

    def line(step):
        grown = step * pool.acceptance_length
        return pool.cost.decode_line([Batch(n, n * (length + grown)) for n, length in ranks])

    first_ps, growth_ps, steps = line(0)
    step = data.draw(st.sampled_from([steps - 1, steps // 2]))
    assert line(step)[0] == first_ps + step * growth_ps


@pytest.mark.parametrize("model", bundled_models())
def test_no_kernel_of_any_model_is_free_or_far_past_the_roofline(model):
    pool = Deployment(Server(model=model, gpu="b300", tp=8, num_gpu_blocks_override=10**6)).pools[
        -1
    ]
    spans = [min(3000, span.tokens) * 16 for span in pool.cost.spans]
    batches = [Batch(16, 16 * 3000, spans, [0] * len(spans), [(4000, 500)], 1)]
    items = pool.cost.itemise(batches)
    assert sum(item.seconds for item in items) < pool.cost.seconds(batches)
    for item in items:
        # A shared expert's time partly hides behind the routed ones.
        share = 0.3 if item.block == "shared_expert" else 0.85
        assert item.seconds > share * item.times * max(roofline(item.op, pool.spec.gpu)) > 0


def test_a_chunk_costs_more_the_more_lies_behind_it():
    times = [pool_of(0).cost.step_ps([Batch(chunks=[(512, past)])]) for past in (0, 8000, 64000)]
    assert times == sorted(set(times))


@pytest.mark.parametrize("new_tokens", [1, 16])
def test_a_short_chunk_still_reads_its_whole_past(new_tokens):
    pool, past = pool_of(0), 100_000
    items = pool.cost.itemise([Batch(chunks=[(new_tokens, past)])])
    read_s = past * pool.spec.model.kv_bytes_per_token / (pool.spec.gpu.memory_gb_s * 1e9)
    assert sum(item.seconds for item in items if item.op.kind == "attention") > read_s


def test_one_ranks_prefill_stalls_all_ranks():
    cost, decodes = pool_of(2).cost, [Batch(8, 8000)] * 7
    assert cost.seconds([*decodes, Batch(chunks=[(4096, 0)])]) > 4 * cost.seconds(
        [*decodes, Batch()]
    )


@pytest.mark.parametrize(
    ("tokens", "options", "expected"),
    [
        (9, {}, (Launch.GRAPH, 16)),
        (513, {}, (Launch.EAGER, 513)),
        (300, {"decodes_only": False}, (Launch.PIECEWISE, 304)),
        (9, {"engine_version": "0.10.2"}, (Launch.PIECEWISE, 16)),
        (9, {"graph_max_batch": 0}, (Launch.EAGER, 9)),
        (9, {"engine": "sglang"}, (Launch.GRAPH, 12)),
        (300, {"engine": "sglang", "decodes_only": False}, (Launch.PIECEWISE, 320)),
        (
            9,
            {"engine": "sglang", "engine_version": "0.5.9", "decodes_only": False},
            (Launch.EAGER, 9),
        ),
        (33, {"engine": "trtllm"}, (Launch.EAGER, 33)),
        (129, {"engine": "trtllm", "graph_max_batch": 512}, (Launch.GRAPH, 256)),
    ],
)
def test_steps_pad_as_each_engine_captures(tokens, options, expected):
    assert launch(tokens, **options) == expected


def test_a_version_without_a_number_is_refused():
    with pytest.raises(InputError, match="--engine-version is 'latest'"):
        launch(1, engine_version="latest")
