"""Where vLLM runs slower kernels than the tables' best."""

import pytest

from servesim import Server, Step, explain


def ops_of(**options):
    return (
        explain(Server(**options), Step(decodes=64, context_len=512)).ops.groupby("op")["ms"].sum()
    )


@pytest.mark.parametrize(
    ("engine", "version", "op"),
    [
        ("vllm", "0.11.0", "sample_top_p"),
        ("vllm", "0.11.1", "sample_sorted"),
        ("vllm", "0.19.0", "sample_top_p"),
        ("sglang", None, "sample_top_p"),
    ],
)
def test_top_p_takes_longer_than_greedy_and_sorts_in_some_releases(engine, version, op):
    server = {"model": "qwen3-8b", "gpu": "h100", "engine": engine, "engine_version": version}
    greedy_ms, top_p = ops_of(**server)["sample"], ops_of(**server, sampling="top-p")
    assert "sample" not in top_p
    assert greedy_ms < top_p[op]
    assert (top_p[op] > 1) == (op == "sample_sorted")


@pytest.mark.parametrize(("gpu", "is_slower"), [("b200", True), ("h200", False)])
def test_early_releases_have_untuned_experts_on_blackwell(gpu, is_slower):
    old_ms, new_ms = (
        ops_of(model="qwen3-30b-a3b", gpu=gpu, engine_version=version)["moe"]
        for version in ("0.13.0", "0.19.0")
    )
    assert old_ms > 1.3 * new_ms if is_slower else old_ms == new_ms


@pytest.mark.parametrize("gpu", ["h200", "b200"])
def test_chunked_attention_has_no_whole_graphs(gpu):
    graphs = explain(Server(model="llama-4-maverick", gpu=gpu, tp=8)).pool.spec.graphs
    assert graphs.piecewise
    assert not graphs.whole
