"""AIPerf 0.13's summary and requests, alone and together, in a fit and as a trace."""

import heapq
import json

import numpy as np
import pytest

from servesim import Benchmarked, InputError, Traffic
from servesim.calibration.runs import read_runs
from servesim.workload.load import build_trace

SERVER = {"model": "llama-3.1-8b", "gpu": "h100"}
CLIENTS = {"name": "profiling", "type": "concurrency", "concurrency": 4}
WARMUP = {"name": "warmup", "type": "concurrency", "concurrency": 9}


def closed_loop(clients, latencies_s):
    """Each response closes 20 ms after its last token, and its client goes on 1 ms later."""
    free_s, starts_s = [number * 1e-4 for number in range(clients)], []
    for latency_s in latencies_s:
        starts_s.append(free_s[0])
        heapq.heapreplace(free_s, free_s[0] + latency_s + 0.021)
    return starts_s


def requests(starts_s, latencies_s):
    lines = []
    for start_s, latency_s in zip(starts_s, latencies_s, strict=True):
        values = {"input_sequence_length": 100, "output_sequence_length": 11}
        values |= {"time_to_first_token": 20, "request_latency": latency_s * 1e3}
        units = ("tokens", "tokens", "ms", "ms")
        metrics = {k: {"value": values[k], "unit": u} for k, u in zip(values, units, strict=True)}
        start_ns = 1_799_076_767 * 10**9 + round(start_s * 1e9)
        end_ns = start_ns + round((latency_s + 0.02) * 1e9)
        metadata = {"request_start_ns": start_ns, "request_end_ns": end_ns}
        lines.append(json.dumps({"metadata": metadata, "metrics": metrics}))
    return "\n".join(reversed(lines))


def summary(*phases, **changes):
    record = {
        "request_count": {"unit": "requests", "avg": 40},
        "input_sequence_length": {"unit": "tokens", "avg": 100},
        "output_sequence_length": {"unit": "tokens", "avg": 11},
        "time_to_first_token": {"unit": "ms", "avg": 20},
        "inter_token_latency": {"unit": "ms", "avg": 8},
        "input_config": {"models": {"items": [{"name": "Qwen/Qwen3-8B"}]}, "phases": phases},
    }
    return json.dumps(record | changes)


LATENCIES_S = [0.1] * 40
CLOSED = requests(closed_loop(4, LATENCIES_S), LATENCIES_S)
PACED = requests(np.arange(40) * 0.05, LATENCIES_S)


@pytest.fixture
def read(tmp_path):
    def read(*texts, names=("first", "second"), **flags):
        paths = [tmp_path / name for name in names[: len(texts)]]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return read_runs(paths, Benchmarked(**{"gpu": "h100"} | flags))

    return read


@pytest.fixture
def replay(tmp_path):
    def replay(text):
        (tmp_path / "export.jsonl").write_text(text)
        return build_trace(Traffic(trace=tmp_path / "export.jsonl"))

    return replay


@pytest.mark.parametrize(
    ("phase", "clients", "gap_variation"),
    [
        (CLIENTS, 4, None),
        ({"name": "profiling", "type": "concurrency"}, 1, None),
        ({"kind": "profiling", "type": "poisson", "rate": 10}, None, 1),
        ({"kind": "profiling", "type": "gamma", "rate": 10, "smoothness": 4}, None, 0.5),
        ({"kind": "profiling", "type": "constant", "rate": 10, "concurrency": 6}, 6, 0),
    ],
)
def test_a_summary_gives_its_model_and_load(read, phase, clients, gap_variation):
    (run,) = read(summary(WARMUP, phase, request_count={"avg": 4000}))
    assert (run.server.model, run.measured_ms) == ("qwen3-8b", (20, 8))
    assert run.workload.concurrency == clients
    gaps_s = np.diff(run.workload.arrival_s)
    expected = (0, 0) if gap_variation is None else (0.1, 0.1 * gap_variation)
    assert (gaps_s.mean(), gaps_s.std()) == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize(
    ("texts", "flags", "message"),
    [
        ([summary(CLIENTS)], {"concurrency": 32}, "--concurrency is 32, but the file says 4"),
        ([CLOSED], {"concurrency": 32}, "--concurrency is 32, but the file says 4"),
        ([CLOSED], {"concurrency": 2}, "--concurrency is 2, but the file says 4"),
        ([PACED], {"concurrency": 32}, "says that at most 3 requests were in flight"),
        ([CLOSED, summary(CLIENTS)], {"model": "llama-3.1-8b"}, "says Qwen/Qwen3-8B"),
        ([summary({"type": "poisson", "rate": 1})], {"concurrency": 4}, "the file says none"),
        ([summary(CLIENTS, is_complete=False)], {}, "an incomplete run"),
        ([summary(CLIENTS, CLIENTS)], {}, r"\(2 phases\). Add the run's profile_export.jsonl"),
        ([summary(CLIENTS | {"concurrency_ramp": {"duration": 5}})], {}, "concurrency_ramp"),
        ([summary({"type": "fixed_schedule"})], {"concurrency": 4}, "fixed_schedule"),
        ([summary({"type": "user_centric", "rate": 2, "users": 3})], {}, "users"),
    ],
)
def test_refusals(read, texts, flags, message):
    with pytest.raises(InputError, match=message):
        read(*texts, **flags)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("phase", "lines", "clients", "span_s"),
    [
        (CLIENTS, CLOSED, 4, 0),
        (CLIENTS, PACED, 4, 0),
        ({"type": "constant", "rate": 20}, PACED, None, 1.95),
        ({"type": "constant", "rate": 20, "concurrency": 32}, PACED, 32, 1.95),
        ({"type": "fixed_schedule"}, CLOSED, None, 1.0893),
        (CLIENTS | {"concurrency_ramp": {"duration": 5}}, PACED, 4, 1.95),
    ],
)
def test_a_summary_and_its_requests_are_one_run(read, order, phase, lines, clients, span_s):
    (run,) = read(*[summary(phase), lines][::order], concurrency=clients)
    assert (run.server.model, run.workload.concurrency) == ("qwen3-8b", clients)
    assert run.workload.span_s == pytest.approx(span_s)
    assert run.measured_ms == pytest.approx((20, 8))


def test_a_summary_beats_a_part_of_its_requests(read):
    names = ("profile_export.jsonl", "profile_export_aiperf.json")
    (run,) = read("\n".join(CLOSED.splitlines()[:10]), summary(CLIENTS), names=names)
    assert len(run.workload) == 40


def test_the_summary_of_a_warm_up_is_refused(read, tmp_path):
    (tmp_path / "phases/warmup").mkdir(parents=True)
    with pytest.raises(InputError, match="summary of a warm-up"):
        read(summary(WARMUP, CLIENTS), names=["phases/warmup/profile_export_aiperf.json"])


def test_files_of_two_runs_stay_two(read):
    other = summary(CLIENTS, time_to_first_token={"unit": "ms", "avg": 20.01})
    assert len(read(CLOSED, other, model="qwen3-8b")) == 2


def test_more_clients_than_requests_is_no_contradiction(read):
    (run,) = read(requests([0, 0.001], [0.1, 0.1]), **SERVER, concurrency=8)
    assert run.workload.concurrency == 8


@pytest.mark.parametrize("clients", [1, 2, 16, 300])
def test_a_closed_loop_replays_as_one(replay, clients):
    latencies_s = np.random.default_rng(clients).uniform(0.5, 1.5, 5 * clients + 5)
    trace = replay(requests(closed_loop(clients, latencies_s), latencies_s))
    assert (trace.workload.concurrency, trace.workload.span_s) == (clients, 0)
    assert trace.measured.e2e_s == pytest.approx(latencies_s)
    assert "(a closed loop" in trace.describe()


@pytest.mark.parametrize("rate", [0.98, 1.96, 10, 1200])
@pytest.mark.parametrize("shape", [1, 1e9])
def test_timed_arrivals_are_not_taken_for_a_closed_loop(replay, rate, shape):
    random, count = np.random.default_rng(0), max(50, round(3 * rate))
    starts_s = random.gamma(shape, 1 / (shape * rate), count).cumsum()
    trace = replay(requests(starts_s, random.uniform(0.96, 0.98, count)))
    assert trace.workload.concurrency is None
    assert trace.workload.arrival_s == pytest.approx(starts_s - starts_s[0], abs=1e-6)
    assert "not as a closed loop" in trace.describe()


@pytest.mark.parametrize(
    ("folder", "clients", "count", "measured_ms"),
    [
        ("aiperf-0.13/concurrency4", 4, 40, (43.207, 6.564)),
        ("aiperf-0.13/rate10", None, 40, (31.864, 5.371)),
        ("aiperf", 2, 64, (36.455, 18.653)),
    ],
)
def test_real_files(shared, folder, clients, count, measured_ms):
    lines, totals = sorted((shared / "samples/bench-results" / folder).iterdir())
    for paths in ([totals], [totals, lines], [lines, totals]):
        (run,) = read_runs(paths, Benchmarked(gpu="h100"))
        assert (len(run.workload), run.workload.concurrency) == (count, clients)
        assert run.measured_ms == pytest.approx(measured_ms, abs=1e-3)
    assert build_trace(Traffic(trace=lines)).workload.concurrency == clients
    for path in (lines, totals):
        with pytest.raises(InputError, match="--concurrency is 32, but"):
            read_runs([path], Benchmarked(gpu="h100", concurrency=32))
