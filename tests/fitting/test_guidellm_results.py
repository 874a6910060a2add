"""GuideLLM's report, in a fit and as a trace."""

import json

import numpy as np
import pytest

from servesim import Benchmarked, InputError, Traffic
from servesim.calibration.runs import read_runs
from servesim.workload.load import build_trace

TWO_CLIENTS = {"type_": "concurrent", "streams": 2, "max_concurrency": 2}


def benchmark(strategy=TWO_CLIENTS, ttft_ms=40, kept=20, start_time=100, **totals):
    """Request n starts at 100 + n seconds, with a prompt of 50 + n tokens."""
    request = {"request_latency": 0.09, "output_tokens": 8, "time_to_first_token_ms": ttft_ms}
    request |= {"inter_token_latency_ms": 5, "time_per_output_token_ms": 9.4}
    requests = [
        request | {"request_start_time": 100 + n, "prompt_tokens": 50 + n} for n in range(kept)
    ]
    means = request | {"prompt_token_count": 60, "output_token_count": 8}
    metrics = {name: {"successful": {"mean": mean}} for name, mean in means.items()}
    metrics["request_totals"] = {"successful": 20, "errored": 0, "incomplete": 0} | totals
    return {
        "config": {"strategy": strategy, "backend": {"model": "Qwen/Qwen3-8B"}},
        **{"start_time": start_time, "end_time": 120, "metrics": metrics},
        "requests": {"successful": requests[::-1], "errored": [], "incomplete": [], "total": None},
    }


@pytest.fixture
def save(tmp_path):
    def save(*benchmarks):
        path = tmp_path / "benchmarks.json"
        path.write_text(json.dumps({"metadata": {"version": 2}, "benchmarks": benchmarks}))
        return path

    return save


def runs_of(path, **flags):
    return read_runs([path], Benchmarked(gpu="h100", **flags))


@pytest.mark.parametrize(
    ("strategy", "clients", "span_s"),
    [
        (TWO_CLIENTS, 2, 0),
        ({"type_": "synchronous"}, 1, 0),
        ({"type_": "throughput", "max_concurrency": 512}, 512, 0),
        ({"type_": "poisson", "rate": 1.0, "max_concurrency": None}, None, 19),
        ({"type_": "constant", "rate": 1.0, "max_concurrency": 8}, 8, 19),
        ({"type_": "trace", "max_concurrency": 8}, 8, 19),
        (TWO_CLIENTS | {"rampup_duration": 3.0}, 2, 19),
    ],
)
def test_each_strategy_is_replayed(save, strategy, clients, span_s):
    path = save(benchmark(strategy))
    (run,), trace = runs_of(path), build_trace(Traffic(trace=path))
    assert (run.server.model, trace.format) == ("qwen3-8b", "GuideLLM")
    assert run.measured_ms == pytest.approx((40, 5))
    for workload in (run.workload, trace.workload):
        assert (workload.concurrency, workload.span_s) == (clients, span_s)
        assert workload.input_tokens.tolist() == [*range(50, 70)]


def test_the_warm_up_is_left_out(save):
    (run,) = runs_of(save(benchmark(start_time=104.5, successful=15)))
    assert run.workload.input_tokens.tolist() == [*range(55, 70)]


def test_a_sample_of_requests_is_rebuilt_from_the_means_and_is_no_trace(save):
    path = save(benchmark({"type_": "constant", "rate": 4.0}, kept=3))
    (run,) = runs_of(path)
    assert (run.workload.input_tokens.tolist(), run.measured_ms) == ([60] * 20, (40, 5))
    assert np.diff(run.workload.arrival_s) == pytest.approx(0.25, rel=1e-3)
    with pytest.raises(InputError, match="only a sample"):
        build_trace(Traffic(trace=path))


def test_a_sweep_keeps_the_loads_that_finished(save):
    path = save(benchmark(incomplete=2), benchmark(incomplete=500), benchmark(ttft_ms=50))
    first, last = runs_of(path)
    assert (first.name[-2:], last.name[-2:]) == ("#1", "#3")
    assert "2 of its 22 requests were cut off" in first.notes[0]
    assert "#2 is too short for its load" in first.notes[1]
    with pytest.raises(InputError, match="several benchmark runs"):
        build_trace(Traffic(trace=path))


def test_a_trace_keeps_the_requests_that_failed(save):
    report = benchmark(errored=1)
    report["requests"]["errored"] = [{"request_start_time": 100.5, "info": {"error": "reset"}}]
    assert build_trace(Traffic(trace=save(report))).workload.output_tokens[:3].tolist() == [8, 0, 8]


def test_the_layout_of_release_0_3(save):
    old = benchmark()
    old |= {"args": {"strategy": old.pop("config")["strategy"]}}
    old |= {"worker": {"backend_model": "qwen3-8b"}}
    old["request_totals"] = old["metrics"].pop("request_totals")
    for request in old["requests"]["successful"]:
        request["start_time"] = request.pop("request_start_time")
    (run,) = runs_of(save(old))
    assert run.workload.input_tokens.tolist() == [*range(50, 70)]


@pytest.mark.parametrize(
    ("benchmarks", "flags", "message"),
    [
        ([benchmark()], {"concurrency": 32}, "--concurrency is 32, but the file says 2"),
        ([benchmark()], {"model": "llama-3.1-8b"}, "the file says Qwen/Qwen3-8B"),
        ([benchmark(errored=5)], {}, "failed run: 5 of its 25"),
        ([benchmark(incomplete=20)], {}, "too short for its load"),
        ([benchmark({"type_": "trace"}, kept=3)], {}, "only a sample of its requests"),
        ([benchmark() | {"config": {}}], {}, "strategy"),
        ([], {}, "benchmarks"),
    ],
)
def test_refusals(save, benchmarks, flags, message):
    with pytest.raises(InputError, match=message):
        runs_of(save(*benchmarks), **flags)


def test_the_real_file(shared):
    path = shared / "samples/bench-results/guidellm/benchmarks.json"
    (run,) = read_runs([path, path], Benchmarked(gpu="h100"))
    workload = run.workload
    assert (run.server.model, len(workload), workload.concurrency) == ("llama-3.1-8b", 10, 2)
    assert (workload.input_tokens.sum(), workload.output_tokens.sum()) == (1280, 80)
    assert run.measured_ms == pytest.approx((40.919, 5.688), abs=1e-3)
