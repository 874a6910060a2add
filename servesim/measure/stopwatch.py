"""Times a call, warmed up and with a cold L2 cache."""

import time
from collections.abc import Callable
from functools import cache
from itertools import pairwise

import torch
import torch.distributed as dist

Run = Callable[[], object]

SAMPLING_S = 0.03
"""About how long one kernel is sampled for, within these counts of samples."""
FEWEST_SAMPLES, MOST_SAMPLES = 3, 15

GRAPH_S = 1e-3
MOST_CALLS_IN_GRAPH = 16


def samples_s(run: Run, device: torch.device) -> list[float]:
    return _graph_samples_s(run, device) if device.type == "cuda" else _cpu_samples_s(run, device)


def _cpu_samples_s(run: Run, device: torch.device) -> list[float]:
    # One thread's CPU time is its wall time on an idle machine, and leaves out other programs.
    alone = torch.get_num_threads() == 1 and not dist.is_initialized()
    clock = time.thread_time if alone else time.perf_counter

    def sample_s() -> float:
        _evict(device)
        start = clock()
        run()
        return clock() - start

    warm_up_s = _slowest_rank(sample_s(), device)
    if warm_up_s < SAMPLING_S:
        warm_up_s = _slowest_rank(sample_s(), device)
    return [sample_s() for _ in range(_sample_count(warm_up_s))]


def _graph_samples_s(run: Run, device: torch.device) -> list[float]:
    """Replay a graph of calls between evictions, and subtract a graph of the evictions alone.

    So a call costs what it does among a server's other kernels, without the host's launch gaps.
    """
    _evict(device)
    run()  # It may compile, which a capture does not allow.
    _, eager_s = _stream_times_s([run, run])
    eager_s = _slowest_rank(eager_s, device)
    calls = min(max(1, int(GRAPH_S / eager_s)), MOST_CALLS_IN_GRAPH)
    full, bare = _capture(run, calls, device), _capture(lambda: None, calls, device)
    # The first pair warms the graphs up, and lets the host get ahead of the device.
    times_s = _stream_times_s([full.replay, bare.replay] * (1 + _sample_count(calls * eager_s)))
    return [(a - b) / calls for a, b in zip(times_s[2::2], times_s[3::2], strict=True)]


def _capture(run: Run, calls: int, device: torch.device) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # Libraries keep a workspace for each stream, so this is the stream of the warm-up. NCCL's
    # watchdog thread makes CUDA calls that the default mode would take for errors.
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        for _ in range(calls):
            _evict(device)
            run()
        _evict(device)
    return graph


def _stream_times_s(runs: list[Run]) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(runs) + 1)]  # type: ignore[no-untyped-call]
    events[0].record()
    for run, event in zip(runs, events[1:], strict=True):
        run()
        event.record()
    torch.cuda.synchronize()
    return [start.elapsed_time(end) / 1e3 for start, end in pairwise(events)]


def _sample_count(sample_s: float) -> int:
    return min(max(FEWEST_SAMPLES, int(SAMPLING_S / sample_s)), MOST_SAMPLES)


def _slowest_rank(seconds: float, device: torch.device) -> float:
    """Ranks must agree on how many times they call a collective."""
    if not dist.is_initialized():
        return seconds
    shared = torch.tensor([seconds], device=device)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return shared.item()


def _evict(device: torch.device) -> None:
    """Fill L2 by reading. Writing would leave dirty lines for the timed kernel to write back."""
    _ballast(device).sum()


@cache
def _ballast(device: torch.device) -> torch.Tensor:
    if device.type == "cuda":
        l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    else:
        l2_bytes = 2**21 * torch.get_num_threads()  # The largest that cores have.
    return torch.ones(2 * l2_bytes // 4, device=device)
