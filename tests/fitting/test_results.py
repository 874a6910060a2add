"""Each client's file becomes the run that was benchmarked, or a message."""

import json
from pathlib import Path

import numpy as np
import pytest

from servesim import Benchmarked, InputError
from servesim.calibration.runs import read_runs

VLLM = {
    "model_id": "meta-llama/Meta-Llama-3.1-8B-Instruct",
    "num_prompts": 40,
    "completed": 40,
    "request_rate": "inf",
    "max_concurrency": 4,
    "total_input_tokens": 40_000,
    "total_output_tokens": 4_000,
    "mean_ttft_ms": 90.0,
    "median_ttft_ms": 70.0,
    "mean_tpot_ms": 8.0,
}
SGLANG = {
    "backend": "sglang",
    "dataset_name": "random",
    "random_range_ratio": 0.5,
    "request_rate": 4.0,
    "max_concurrency": None,
    "completed": 400,
    "total_input_tokens": 300_000,
    "total_output_tokens": 30_000,
    "total_output_tokens_retokenized": 29_000,
    "median_ttft_ms": 70.0,
    "mean_e2e_latency_ms": 900.0,
}
AIPERF = {
    "request_count": {"unit": "requests", "avg": 500.0},
    "input_sequence_length": {"unit": "tokens", "avg": 1000.0, "std": 100.0},
    "output_sequence_length": {"unit": "tokens", "avg": 50.0, "std": 0.0},
    "time_to_first_token": {"unit": "s", "avg": 0.04},
    "inter_token_latency": {"unit": "ms", "avg": 9.0},
    "inter_chunk_latency": {"unit": "ms", "avg": 18.0},
    "telemetry_data": {"endpoints": {"a": {"gpus": {"gpu_0": {"gpu_name": "NVIDIA H100"}}}}},
    "input_config": {"endpoint": {"model_names": ["Qwen/Qwen3-8B"]}, "loadgen": {"concurrency": 2}},
}
SPECULATION = {
    "spec_decode_acceptance_length": 2.4,
    "spec_decode_per_position_acceptance_rates": [0.8, 0.6],
}
CASES = (
    "case,model,gpu,tp,input_min,input_max,output_min,output_max,concurrency,num_requests,tpot_ms\n"
    "a,qwen3-8b,h100,2,100,200,10,10,4,40,7.5\n"
)
SERVER = {"model": "llama-3.1-8b", "gpu": "h100"}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(*records, **flags):
        text = "\n".join(r if isinstance(r, str) else json.dumps(r) for r in records)
        Path("result").write_text(text)
        return read_runs([Path("result")], Benchmarked(**flags))

    return read


def aiperf_line(start_s, e2e_s=1.0, phase="profiling"):
    values = {"input_sequence_length": 100, "output_sequence_length": 11}
    metrics = {name: {"value": value, "unit": "tokens"} for name, value in values.items()}
    metrics["time_to_first_token"] = {"value": 100, "unit": "ms"}
    metrics["request_latency"] = {"value": e2e_s * 1e3, "unit": "ms"}
    start_ns = 1_762_551_801 * 10**9 + round(start_s * 1e9)
    return {
        "metadata": {"request_start_ns": start_ns, "benchmark_phase": phase},
        "metrics": metrics,
    }


def test_a_vllm_summary_gives_its_model_load_and_means(read):
    (run,) = read(VLLM, gpu="h100", tp=2)
    assert (run.server.model, run.server.engine, run.server.tp) == ("llama-3.1-8b", "vllm", 2)
    assert (run.measured_ms, run.statistics) == ((90, 8), ("mean_ttft_ms", "mean_tpot_ms"))
    assert (run.workload.concurrency, run.workload.span_s, run.notes) == (4, 0, ())
    assert run.workload.input_tokens.tolist() == [1000] * 40
    assert run.workload.output_tokens.tolist() == [100] * 40


@pytest.mark.parametrize(("flags", "spread"), [({}, 0.2), ({"length_spread": 0.5}, 0.5)])
def test_lengths_that_varied_keep_their_total(read, flags, spread):
    counts = {"num_prompts": 1000, "completed": 1000, "total_output_tokens": 500_123}
    (run,) = read(VLLM | counts, gpu="h100", **flags)
    outputs = run.workload.output_tokens
    assert outputs.sum() == 500_123
    assert np.ptp(outputs) == pytest.approx(2 * spread * 500, rel=0.05)
    assert bool(run.notes) == (not flags)


def test_a_detailed_result_is_replayed_without_its_few_failures(read):
    lengths = {"input_lens": [*range(100, 140)], "output_lens": [0] + [3] * 39}
    times = {"ttfts": [0.05] * 40, "itls": [[0.02]] * 40, "errors": ["reset"] + [""] * 39}
    (run,) = read(VLLM | lengths | times, gpu="h100")
    assert run.workload.input_tokens.tolist() == [*range(101, 140)]
    assert run.measured_ms == pytest.approx((50, 10))
    assert run.notes[0].startswith("1 of its 40 requests failed")


def test_sglang_lines_are_runs_with_the_statistics_that_their_version_has(read):
    old, new = read(SGLANG, SGLANG | {"mean_ttft_ms": 80.0, "mean_tpot_ms": 11.0}, **SERVER)
    assert (old.measured_ms, old.statistics) == ((70, 900), ("median_ttft_ms", "mean_e2el_ms"))
    assert (new.measured_ms, new.statistics) == ((80, 11), ("mean_ttft_ms", "mean_tpot_ms"))
    assert (old.server.engine, old.workload.request_rate) == ("sglang", pytest.approx(4))
    inputs = old.workload.input_tokens
    assert (inputs.min(), inputs.max()) == pytest.approx((500, 1000), rel=0.04)


def test_sglang_server_info_gives_the_layout(read):
    server = {"model_path": "deepseek-ai/DeepSeek-R1-0528", "tp_size": 8, "dp_size": 4}
    server |= {"enable_dp_attention": True, "ep_size": 8, "chunked_prefill_size": 2048}
    (run,) = read(SGLANG | {"server_info": server}, gpu="h200")
    assert run.server.given() == {
        **{"model": "deepseek-r1", "gpu": "h200", "engine": "sglang"},
        **{"tp": 2, "attention_dp": 4, "ep": 8, "max_num_batched_tokens": 8192},
        "enable_chunked_prefill": True,
    }


def test_an_aiperf_summary_needs_no_flag(read):
    (run,) = read(AIPERF)
    assert (run.server.model, run.server.gpu, run.workload.concurrency) == ("qwen3-8b", "h100", 2)
    assert run.measured_ms == (40, 9)
    assert run.workload.input_tokens.std() == pytest.approx(100, rel=0.1)
    assert run.workload.output_tokens.tolist() == [50] * 500


def test_aiperf_arrivals_follow_their_pattern(read):
    load = {"loadgen": {"request_rate": 5, "arrival_pattern": "constant"}}
    (run,) = read(AIPERF | {"input_config": load}, model="qwen3-8b")
    assert np.diff(run.workload.arrival_s) == pytest.approx(0.2, rel=1e-3)


def test_aiperf_requests_of_waiting_clients_are_a_closed_loop(read):
    lines = [aiperf_line(turn * 1.001) for turn in range(5) for _ in range(3)]
    (run,) = read(aiperf_line(-9, 5, "warmup"), *lines, **SERVER)
    assert (len(run.workload), run.workload.concurrency, run.workload.span_s) == (15, 3, 0)
    assert run.measured_ms == pytest.approx((100, 90))


def test_aiperf_requests_sent_by_the_clock_keep_their_times(read):
    starts_s = np.random.default_rng(0).exponential(0.3, 100).cumsum()
    (run,) = read(*map(aiperf_line, starts_s), **SERVER)
    assert run.workload.concurrency is None
    assert run.workload.arrival_s == pytest.approx(starts_s - starts_s[0])


def test_a_command_describes_the_server_and_must_agree_with_the_file(read):
    command = "vllm serve $MODEL -tp 2 --max-num-seqs 8 --cpu-offload-gb 4"
    [run] = read(VLLM, gpu="h100", command=command)
    assert (run.server.model, run.server.tp, run.server.max_num_seqs) == ("llama-3.1-8b", 2, 8)
    assert "--cpu-offload-gb" in run.notes[-1]
    with pytest.raises(InputError, match="--tp is 1, but the file says 2"):
        read(CASES, command="vllm serve Qwen/Qwen3-8B")


def test_flags_fill_the_blanks_of_a_case(read):
    (run,) = read(CASES, engine="sglang", gpu="H100")
    assert (run.server.engine, run.server.tp, run.measured_ms[1]) == ("sglang", 2, 7.5)
    assert np.isnan(run.measured_ms[0])


@pytest.mark.parametrize(
    ("record", "flags", "message"),
    [
        (CASES, {"tp": 1}, "case a: --tp is 1, but the file says 2"),
        (CASES, {"length_spread": 0.1}, "--length-spread does not apply"),
        (CASES.replace("7.5", ""), {}, "no measured TTFT or TPOT"),
        (CASES.replace(",40,", ",9000000,"), {}, "limit of 2,000,000 requests"),
        (VLLM, {}, "--gpu is required"),
        (VLLM, SERVER | {"model": "qwen3-8b"}, "--model is qwen3-8b, but the file says meta"),
        (VLLM, SERVER | {"concurrency": 8}, "--concurrency is 8, but the file says 4"),
        (VLLM | {"model_id": "DeepSeek-R1-Distill-8B"}, {"gpu": "h100"}, "Give --model"),
        (VLLM | {"model_id": "Qwen3-8B-FP8"}, {"gpu": "h100"}, "with --quant"),
        (VLLM | {"model_id": "Qwen3-8B-FP8"}, {"quant": "bf16"}, "--quant is bf16, but"),
        (VLLM | {"completed": 30}, SERVER, "failed run: 10 of its 40 requests"),
        (VLLM | {"total_output_tokens": 0}, SERVER, "failed run: 40 of its 40 requests"),
        (VLLM | {"mean_tpot_ms": "fast"}, SERVER, "mean_tpot_ms is .fast."),
        (VLLM | {"ramp_up_strategy": "linear"}, SERVER, "ramps its rate up"),
        (VLLM | {"version": "0.12.0"}, {"engine_version": "0.1"}, "file says 0.12.0"),
        (VLLM | {"tensor_parallel_size": 2}, {"tp": 4}, "--tp is 4, but the file says 2"),
        (VLLM | SPECULATION, {"draft_tokens": 3}, "--draft-tokens is 3, but the file says 2"),
        (
            VLLM | SPECULATION,
            SERVER | {"draft_tokens": 2, "acceptance_rate": 0.5},
            "1.75 tokens a step, but.* 2.40",
        ),
        (SGLANG, SERVER | {"concurrency": 8}, "--concurrency is 8, but the file says none"),
        (SGLANG | {"request_rate": "trace"}, SERVER, "times of a trace"),
        ("Metric,avg,min\nRequest Latency (ms),1,1", SERVER, "AIPerf's CSV"),
        ("Run Info,Run Info\nRun ID,Run Index", SERVER, "GuideLLM's CSV"),
        (SGLANG, SERVER | {"engine": "vllm"}, "--engine is vllm, but the file says sglang"),
        (SGLANG | {"dataset_name": "generated-shared-prefix"}, SERVER, "cannot be rebuilt"),
        (AIPERF, {"gpu": "h200"}, "--gpu is h200, but the file says h100"),
        (AIPERF | {"error_request_count": {"avg": 500}}, {}, "failed run: 500 of its 1,000"),
        (AIPERF | {"was_cancelled": True}, {}, "cancelled run"),
        (AIPERF | {"input_config": {}}, {}, "Give --concurrency"),
        ({"hidden_size": 4096}, SERVER, "is no benchmark result"),
    ],
)
def test_what_cannot_be_fitted_is_refused(read, record, flags, message):
    with pytest.raises(InputError, match=message):
        read(record, **flags)


@pytest.mark.parametrize("record", [VLLM, SGLANG, AIPERF | {"input_config": {}}, CASES])
def test_a_file_given_twice_counts_once(read, record):
    flags = (
        {} if record is CASES else SERVER | ({} if "completed" in record else {"concurrency": 2})
    )
    (once,) = read(record, **flags)
    (run,) = read_runs([Path("result")] * 2, Benchmarked(**flags))
    assert (run.server, len(run.workload)) == (once.server, len(once.workload))
    assert run.notes[-1].endswith("is the same run, which counts once")


@pytest.mark.parametrize("order", [1, -1])
def test_a_vllm_result_and_its_summary_are_one_run(read, order):
    summary = VLLM | {"duration": 9.5}
    details = {"input_lens": [*range(100, 140)], "output_lens": [3] * 40, "errors": [""] * 40}
    details |= {"ttfts": [0.05] * 40, "itls": [[0.02]] * 40, "latencies": [0.072] * 40}
    (run,) = read(*[summary, summary | details][::order], gpu="h100")
    assert run.workload.input_tokens.tolist() == [*range(100, 140)]
    assert run.measured_ms == pytest.approx((50, 11))
    with pytest.raises(InputError, match="--length-spread does not apply"):
        read(summary, summary | details, gpu="h100", length_spread=0.1)


def test_files_of_one_run_that_disagree_are_refused(read):
    with pytest.raises(InputError, match="are the same run, but differ in --tp"):
        read(VLLM | {"tp": "1"}, VLLM | {"tp": "2"}, gpu="h100")


def test_cases_with_equal_latencies_are_two_runs(read):
    assert len(read(CASES + CASES.splitlines()[1].replace("a,", "b,", 1))) == 2


def test_vllm_metadata_and_speculation_describe_the_server(read):
    labels = {"version": "0.12.0", "tp": "2", "max-num-seqs": 64, "pp": "some"}
    (run,) = read(VLLM | labels | SPECULATION, gpu="h100", engine_version="v0.12")
    server = run.server
    assert (server.engine_version, server.tp, server.pp) == ("0.12.0", 2, 1)
    assert (server.max_num_seqs, server.draft_tokens) == (64, 2)
    assert "--engine-version 0.12.0 --tp 2 --max-num-seqs 64" in run.notes[0]
    (run,) = read(VLLM | SPECULATION, gpu="h100", draft_tokens=2, acceptance_rate=0.8)
    assert run.server.acceptance_rate == 0.8


def test_too_many_runs_are_refused(read):
    with pytest.raises(InputError, match="limit of 200 runs"):
        read(*(VLLM | {"mean_ttft_ms": 1 + n} for n in range(201)), gpu="h100")


@pytest.mark.parametrize(
    ("file", "model", "totals", "first_ms"),
    [
        ("vllm/summary_gpt-oss-120b_1p3d.json", None, (500, 1_023_101, 33_584), (3961.205, 7.191)),
        ("vllm/detailed_qwen3-8b_tp8.json", None, (500, 1_024_000, 64_000), (558.352, 14.039)),
        ("aiperf/profile_export_aiperf.json", None, (64, 6_400, 12_798), (36.455, 18.653)),
        ("aiperf/profile_export.jsonl", "qwen3-0.6b", (10, 1_000, 2_000), (39.001, 18.638)),
        (
            "sglang/llama_3_3_70b_online_output.jsonl",
            "llama-3.3-70b",
            (11_300, 4_739_317, 4_627_329),
            (85.745, 7840.6),
        ),
    ],
)
def test_real_files(shared, file, model, totals, first_ms):
    runs = read_runs(
        [shared / "samples/bench-results" / file], Benchmarked(model=model, gpu="h200")
    )
    sums = [(len(w := r.workload), w.input_tokens.sum(), w.output_tokens.sum()) for r in runs]
    assert np.sum(sums, axis=0) == pytest.approx(totals, rel=1e-5)
    assert runs[0].measured_ms == pytest.approx(first_ms, rel=2e-3)


def test_the_real_failed_run_is_refused_with_its_cause(shared):
    path = shared / "samples/bench-results/vllm/detailed_failed_run_llama-405b.json"
    with pytest.raises(InputError, match=r"failed run.*ClientPayloadError"):
        read_runs([path], Benchmarked())
