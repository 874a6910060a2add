"""Times a call, warmed up and with a cold L2 cache."""

import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import pairwise
from math import ceil

import torch
import torch.distributed as dist

from servesim.measure.cpu import last_level_cache_bytes
from servesim.measure.runner import Run

SAMPLING_S = 0.03
"""About how long one kernel is sampled for, within these counts of samples."""
FEWEST_SAMPLES, MOST_SAMPLES = 3, 9

GRAPH_S = 1e-3
MOST_CALLS_IN_GRAPH = 16

POWER_S = 0.15
"""How long a kernel runs before its power is read. NVIDIA's sensor is read every 0.1 s."""
INFINITY_CACHE_BYTES = 2**28
"""It lies behind L2 on AMD's Instinct GPUs, and torch does not report it."""

_CPU = torch.device("cpu")


def samples_s(run: Run, device: torch.device) -> list[float]:
    if device.type == "cuda":
        return _graph_samples_s(run, device)
    return [_cpu_sample_s(run) for _ in range(_warm_up(run))]


def uncached_samples_s(copies: Sequence[Run]) -> list[float]:
    """On a CPU, time calls whose data comes from memory, as the weights of a whole model do.

    Each of `copies` has its own data, so one flush of the last-level cache serves them all. Their
    code comes back into it with the first, and stays there as it does from layer to layer.
    """
    times_s = []
    for turn in range(_warm_up(copies[0])):
        if turn % len(copies) == 0:
            _flush_buffer(_CPU, last_level_cache_bytes()).sum()
        times_s.append(_cpu_sample_s(copies[turn % len(copies)]))
    return times_s


def power_w(run: Run, seconds: float, meter: Callable[[], float], device: torch.device) -> float:
    """What `meter` reads while a GPU runs a call of about `seconds` back to back."""
    seconds = _slowest_rank(seconds, device)
    calls = _calls_in_graph(seconds)
    graph, warmed = _capture([run] * calls), torch.cuda.Event()
    replays = ceil(POWER_S / (calls * seconds))
    for _ in range(replays):
        graph.replay()
    warmed.record()
    for _ in range(ceil(replays / 8)):  # These keep it busy while the host reads.
        graph.replay()
    warmed.synchronize()
    watts = meter()
    torch.cuda.synchronize()
    return watts


def _warm_up(run: Run) -> int:
    """Return how many samples to take."""
    seconds = _slowest_rank(_cpu_sample_s(run), _CPU)
    if seconds < SAMPLING_S:  # Most of a short first call is set-up.
        seconds = _slowest_rank(_cpu_sample_s(run), _CPU)
    return _sample_count(seconds)


def _cpu_sample_s(run: Run) -> float:
    # One thread's CPU time is its wall time on an idle machine, and leaves out other programs.
    alone = torch.get_num_threads() == 1 and not dist.is_initialized()
    clock = time.thread_time if alone else time.perf_counter
    _evict(_CPU)
    start = clock()
    run()
    return clock() - start


def _graph_samples_s(run: Run, device: torch.device) -> list[float]:
    """Replay a graph of calls between evictions, and subtract a graph of the evictions alone.

    So a call costs what it does among a server's other kernels, without the host's launch gaps.
    """
    _evict(device)
    run()  # It may compile, which a capture does not allow.
    _, eager_s = _stream_times_s([run, run])
    eager_s = _slowest_rank(eager_s, device)
    calls = _calls_in_graph(eager_s)
    evict: Run = partial(_evict, device)
    full, empty = _capture([evict] + [run, evict] * calls), _capture([evict] * (calls + 1))
    # The first pair warms the graphs up, and lets the host get ahead of the device.
    times_s = _stream_times_s([full.replay, empty.replay] * (1 + _sample_count(calls * eager_s)))
    return [(a - b) / calls for a, b in zip(times_s[2::2], times_s[3::2], strict=True)]


def _calls_in_graph(call_s: float) -> int:
    return min(max(1, int(GRAPH_S / call_s)), MOST_CALLS_IN_GRAPH)


def _capture(runs: list[Run]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    # Libraries keep a workspace for each stream, so this is the stream of the warm-up. NCCL's
    # watchdog thread makes CUDA calls that the default mode would take for errors.
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        for run in runs:
            run()
    return graph


def _stream_times_s(runs: list[Run]) -> list[float]:
    events = [torch.cuda.Event(enable_timing=True) for _ in range(len(runs) + 1)]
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
    return float(shared.item())


def _evict(device: torch.device) -> None:
    """Fill L2 by reading. Writing would leave dirty lines for the timed kernel to write back."""
    if device.type == "cuda" and torch.version.hip:
        l2_bytes = INFINITY_CACHE_BYTES
    elif device.type == "cuda":
        l2_bytes = torch.cuda.get_device_properties(device).L2_cache_size
    else:
        l2_bytes = 2**21 * torch.get_num_threads()  # The largest that cores have.
    _flush_buffer(device, l2_bytes).sum()


@cache
def _flush_buffer(device: torch.device, cache_bytes: int) -> torch.Tensor:
    """Twice the size of the cache, since caches do not simply drop their oldest lines."""
    return torch.ones(2 * cache_bytes // 4, device=device)
