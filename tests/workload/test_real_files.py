"""Published traces and benchmark results give the counts that were worked out for them."""

import json

import numpy as np
import pytest

from servesim.errors import InputError
from servesim.files.tabular import read_table
from servesim.options.traffic import Traffic
from servesim.workload.load import build_trace
from servesim.workload.prefixes import reusable_tokens

CONV = (19_366, 22_361_870, 4_088_665, 3501.721937, 2, 14_050, 7, 1_000)
CODE = (8_819, 18_059_974, 245_896, 3435.948056, 3, 7_437, 6, 1_899)
ARXIV = "vidur/arxiv_summarization_stats_llama2_tokenizer_filtered_v2.csv"
# Rows, input tokens, output tokens, duration, and the ranges of input and output.
COUNTS = {
    "azure-2023/AzureLLMInferenceTrace_conv.csv": CONV,
    "azure-2023/AzureLLMInferenceTrace_code.csv": CODE,
    "vidur/splitwise_conv.csv": CONV,
    "vidur/splitwise_code.csv": CODE,
    "mooncake/conversation_trace.jsonl": (
        *(12_031, 144_793_823, 4_122_048, 3536.999, 891, 126_195, 1, 2_000),
    ),
    "mooncake/synthetic_trace.jsonl": (3_993, 61_194_628, 595_432, 1022.025, 13, 191_378, 1, 893),
    "mooncake/toolagent_trace_head.jsonl": (94, 881_640, 20_133, 15, 898, 87_169, 1, 929),
    "burstgpt/BurstGPT_1_head.csv": (30, 17_722, 10_280, 2288, 0, 1_574, 0, 1_656),
    ARXIV: (28_257, 73_131_321, 8_234_948, 0, 1, 4_054, 5, 4_056),
}


def workload_of(path):
    return build_trace(Traffic(trace=path)).workload


@pytest.mark.parametrize("name", COUNTS)
def test_counts(shared, name):
    workload = workload_of(shared / "traces" / name)
    inputs, outputs = workload.input_tokens, workload.output_tokens
    totals = (len(workload), inputs.sum(), outputs.sum(), round(workload.span_s, 6))
    assert (*totals, inputs.min(), inputs.max(), outputs.min(), outputs.max()) == COUNTS[name]


@pytest.mark.parametrize(("kind", "longest"), [("conv", 14_089), ("code", 7_841)])
def test_azure_and_vidur_hold_the_same_requests(shared, kind, longest):
    azure = workload_of(shared / f"traces/azure-2023/AzureLLMInferenceTrace_{kind}.csv")
    vidur = workload_of(shared / f"traces/vidur/splitwise_{kind}.csv")
    np.testing.assert_allclose(azure.arrival_s, vidur.arrival_s, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(azure.input_tokens, vidur.input_tokens)
    np.testing.assert_array_equal(azure.output_tokens, vidur.output_tokens)
    assert (azure.input_tokens + azure.output_tokens).max() == longest
    assert np.diff(azure.arrival_s).min() > 0


@pytest.mark.parametrize(
    ("name", "rows", "ids", "reusable"),
    [
        ("conversation_trace", (1_180, 28, 72, 846, 0), (288_500, 182_790), 54_063_104),
        ("synthetic_trace", (3_982, 2, 4, 646, 10), (121_877, 43_924), 39_802_880),
        ("toolagent_trace_head", (6, 22, 1, 3, 0), (1_779, 1_320), 235_008),
    ],
)
def test_mooncake(shared, name, rows, ids, reusable):
    path = shared / f"traces/mooncake/{name}.jsonl"
    workload = workload_of(path)
    _, at_once = np.unique(workload.arrival_s, return_counts=True)
    total = workload.input_tokens + workload.output_tokens
    odd = [(workload.output_tokens == 1).sum(), (total > 32_768).sum(), (total > 131_072).sum()]
    assert (len(at_once), at_once.max(), *odd) == rows
    words = " ".join(read_table(path).texts("hash_ids")).split()
    assert (len(words), len(set(words))) == ids
    assert reusable_tokens(workload).sum() == reusable


def test_burstgpt_keeps_its_failed_row(shared):
    workload = workload_of(shared / "traces/burstgpt/BurstGPT_1_head.csv")
    assert np.flatnonzero(workload.output_tokens == 0).tolist() == [20]


def test_vllm_result_agrees_with_its_own_summary(shared):
    path = shared / "samples/bench-results/vllm/detailed_qwen3-8b_tp8.json"
    trace, summary = build_trace(Traffic(trace=path)), json.loads(path.read_text())
    workload = trace.workload
    assert (len(workload), workload.concurrency) == (500, 100)
    assert (workload.input_tokens.sum(), workload.output_tokens.sum()) == (1_024_000, 64_000)
    for name, seconds in zip(("ttft", "tpot", "e2el"), vars(trace.measured).values(), strict=True):
        assert seconds.mean() * 1e3 == pytest.approx(summary[f"mean_{name}_ms"], rel=1e-5)


def test_aiperf_requests(shared):
    trace = build_trace(Traffic(trace=shared / "samples/bench-results/aiperf/profile_export.jsonl"))
    workload, measured = trace.workload, trace.measured
    assert (workload.input_tokens.sum(), workload.output_tokens.sum()) == (1_000, 2_000)
    assert (len(workload), workload.concurrency, workload.span_s) == (10, 2, 0)
    assert measured.ttft_s.mean() == pytest.approx(0.039001, abs=1e-6)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("vllm/detailed_failed_run_llama-405b.json", "failed run.*ClientPayloadError"),
        ("vllm/summary_gpt-oss-120b_1p3d.json", "summary"),
        ("sglang/llama_3_3_70b_offline_output.jsonl", "summary"),
        ("aiperf/profile_export_aiperf.json", "summary"),
    ],
)
def test_results_without_requests_are_refused(shared, name, message):
    with pytest.raises(InputError, match=message):
        workload_of(shared / "samples/bench-results" / name)
