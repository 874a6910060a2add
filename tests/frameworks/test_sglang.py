"""SGLang's defaults by release, its fixed pools, and what it refuses at start-up."""

import csv

import pytest

from servesim import Deployment, InputError, Server, Traffic, simulate
from servesim.engine.blocks import BlockRule

HYBRID = {"model": "nemotron-h-56b", "tp": 4}
WINDOWED = {"model": "gpt-oss-120b", "tp": 2}


def server(**options):
    return Server(**{"model": "qwen3-8b", "gpu": "h100", "engine": "sglang"} | options)


def compiled(**options):
    return Deployment(server(**options)).pools[-1]


@pytest.mark.parametrize(
    ("options", "version", "setting", "then", "now"),
    [
        ({"gpu": "l40s"}, "0.5.9", "graph_max_batch", 32, 128),
        ({"gpu": "l4", "model": "qwen3-0.6b"}, "0.5.23", "max_num_batched_tokens", 2048, 4096),
        ({"max_num_seqs": 700}, "0.5.9", "graph_max_batch", 256, 700),
        ({"draft_tokens": 2}, "0.5.9", "async_scheduling", False, True),
        ({"draft_tokens": 2}, "0.5.9", "gpu_memory_utilization", 0.809, 0.828),
        (HYBRID, "0.5.9", "async_scheduling", False, True),
    ],
)
def test_defaults_follow_the_release(options, version, setting, then, now):
    old, new = compiled(engine_version=version, **options), compiled(**options)
    assert old.resolved()[setting] == pytest.approx(then, abs=0.002)
    assert new.resolved()[setting] == pytest.approx(now, abs=0.002)


def test_prefill_graphs_cover_a_rank_s_chunk():
    assert compiled().spec.graphs.piecewise[-1] == 8192
    assert compiled(model="qwen3-30b-a3b", attention_dp=4).spec.graphs.piecewise[-1] == 2048
    assert not compiled(pp=2).spec.graphs.piecewise
    assert not compiled(engine_version="0.5.9").spec.graphs.piecewise


def test_only_given_slots_are_divided_among_ranks():
    ranks = {"model": "qwen3-30b-a3b", "attention_dp": 4}
    assert compiled(**ranks).spec.max_seqs >= 2048
    assert compiled(max_num_seqs=400, **ranks).spec.max_seqs == 100


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"max_model_len": 10**6}, "Lower it"),
        ({"block_size": 64, "max_num_batched_tokens": 1000}, "try 1024"),
        ({"pp": 2, "draft_tokens": 2}, "Leave out --draft-tokens"),
        ({"model": "deepseek-r1", "gpu": "h200", "tp": 32, "ep": 32}, "shards of 576"),
        (
            {"model": "qwen3-30b-a3b", "quant": "fp8_block", "tp": 4, "engine_version": "0.5.9"},
            "Use --ep 4",
        ),
        (HYBRID | {"gpu_memory_utilization": 0.355}, "a request needs 5"),
    ],
)
def test_what_does_not_start_is_refused(options, remedy):
    with pytest.raises(InputError, match=remedy):
        compiled(**options)


def test_the_newest_release_splits_block_fp8_experts_more_finely():
    assert compiled(model="qwen3-30b-a3b", quant="fp8_block", tp=4).kv_capacity_tokens


def test_a_pool_under_one_context_limits_requests():
    small = server(num_gpu_blocks_override=5000, max_model_len=32768)
    assert "limits each request to 5,000" in " ".join(Deployment(small).spec.notes)
    assert (
        simulate(small, Traffic(input_len=4000, output_len=9, num_requests=2)).metrics["completed"]
        == 2
    )
    assert compiled(num_gpu_blocks_override=5000).spec.max_model_len == 5000


def test_windowed_layers_get_four_tokens_for_five_of_the_full_layers():
    pool = compiled(**WINDOWED)
    memory, settings = pool.memory, pool.settings()
    tokens, rule = pool.kv_capacity_tokens, BlockRule(settings)
    assert tokens == pytest.approx(memory.kv_pool / (0.9 * memory.kv_per_token), abs=1)
    assert settings.num_blocks / rule.blocks(100) == pytest.approx(0.8 * tokens / 100)
    assert settings.num_blocks / rule.blocks(10**4) == pytest.approx(tokens / 10**4, rel=0.01)
    assert rule.stored_tokens(10**4) == (10**4 + 128) / 2  # What a KV transfer moves.


def test_without_a_cache_the_windows_pool_is_sized_for_the_given_slots():
    sized = compiled(enable_prefix_caching=False, max_num_seqs=64, **WINDOWED)
    assert sized.kv_capacity_tokens > 1.7 * compiled(**WINDOWED).kv_capacity_tokens


@pytest.mark.parametrize(
    ("options", "states_per_slot"),
    [({}, 5), ({"async_scheduling": False}, 3), ({"enable_prefix_caching": False}, 1)],
)
def test_states_take_a_fixed_share_and_limit_the_slots(options, states_per_slot):
    pool = compiled(**HYBRID, **options)
    memory = pool.memory
    states = memory.kv_pool * 0.9 / 1.9 / memory.state_per_request
    assert pool.spec.max_seqs == pytest.approx(states / states_per_slot, abs=2)
    kv_bytes = pool.kv_capacity_tokens * memory.kv_per_token
    assert kv_bytes == pytest.approx(memory.kv_pool / 1.9, rel=0.01)
    assert "lowers the slots" in " ".join(pool.spec.notes)


def test_logged_start_ups(shared):
    folder = shared / "validation/startup"
    with (folder / "cases.csv").open() as lines:
        rows = [row for row in csv.DictReader(lines) if row["engine"] == "sglang"]
    assert rows
    for row in rows:
        words = row["flags"].replace("--", "").replace("-", "_").split()
        options = dict(zip(words[::2], map(float, words[1::2]), strict=True))
        options |= {
            "model": str(folder / row["model"]),
            "gpu": row["gpu"],
            "tp": int(options["tp"]),
        }
        options["engine_version"] = row["engine_version"] or None
        if row["starts"] == "no":
            with pytest.raises(InputError, match="no multiple of 128"):
                compiled(**options)
        else:
            logged = int(row["kv_tokens"])
            assert compiled(**options).kv_capacity_tokens == pytest.approx(logged, rel=0.03)
