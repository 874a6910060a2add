"""The parts of the benchmark. Each yields rows, and may write files in the current folder."""

import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.speed.commands import COMMANDS, LISTINGS, write_trace
from benchmarks.speed.features import (
    AZURE_LIKE,
    BLOCKS,
    BY_PRIORITY,
    FEATURES,
    LEAST_RATE,
    LEAST_RATES,
    LLAMA,
    LLAMA_70B,
    THREE_CLASSES,
    at,
    flags,
)
from benchmarks.speed.meter import Usage, of_call, of_command, of_peer
from benchmarks.speed.rows import Row, Target, against, rate

TENFOLD_COST = 11
BASELINE_RATE = 60_000
"""Requests per CPU second of a warm run at 823d3c5, unless `--baseline` times it here."""
FEATURE_REQUESTS = (500, 5_000, 50_000)
_SIMULATE = f"simulate {flags(LLAMA)} --json out.json"


class Given(NamedTuple):
    """What the user gave."""

    peer: Path | None
    baseline: Path | None
    traces: Path
    only: str


def start(_: Given) -> Iterator[Row]:
    names = dict.fromkeys(name.partition(" --")[0] for name in ("", *COMMANDS, *LISTINGS))
    for arguments in (f"{name} --help".strip() for name in names):
        usage = min(of_command(arguments) for _ in range(5))
        yield Row(arguments, usage, [Target(usage.cpu_s, "s", 0.3)])


def replay(given: Given) -> Iterator[Row]:
    azure = given.traces / "vidur" / "splitwise_conv.csv"
    mooncake = given.traces / "mooncake" / "conversation_trace.jsonl"
    yield from _against_peer("Azure, 1 replica", azure, 1, given.peer, 1 / 8, 1)
    yield from _against_peer("Mooncake, 8 replicas", mooncake, 8, given.peer, 0.2, 1)


def _against_peer(
    name: str, trace: Path, replicas: int, peer: Path | None, most_cpu: float, most_memory: float
) -> Iterator[Row]:
    if not trace.exists():
        yield Row(f"{name}: no {trace.name}", None)
        return
    arguments = f"{_SIMULATE} --requests out.csv --trace '{trace}' --replicas {replicas}"
    ours, theirs = _quickest_in_turns(
        partial(of_command, arguments), peer and partial(of_peer, peer, trace, replicas)
    )
    yield Row(f"{name}, the peer", theirs)
    yield Row(name, ours, against(ours, theirs, most_cpu, most_memory) if theirs else ())


def _quickest_in_turns(
    ours: Callable[[], Usage], theirs: Callable[[], Usage] | None
) -> tuple[Usage, Usage | None]:
    """Taking turns puts both through the same changes in the machine's speed."""
    own, other = zip(*((ours(), theirs and theirs()) for _ in range(3)), strict=True)
    return min(own), min(other) if theirs else None


def loop(given: Given) -> Iterator[Row]:
    azure = given.traces / "vidur" / "splitwise_conv.csv"
    requests = 19_366
    load = {"trace": str(azure)} if azure.exists() else at(5.5, num_requests=requests)
    warm = partial(of_call, f"simulate(Server(**{LLAMA}), Traffic(**{load}))", repeat=4)
    ours, before = _quickest_in_turns(warm, given.baseline and partial(warm, tree=given.baseline))
    yield Row("simulate at 823d3c5, warm", before)
    least = 2 * round(requests / before.cpu_s if before else BASELINE_RATE)
    yield Row("simulate, warm", ours, [rate(requests, ours, least)])

    load = {"input_len": "819:1024", "output_len": "819:1024", "concurrency": 16}
    for name, traffic in {"closed loop": load, "open loop": at(6)}.items():
        what_if = f"simulate(Server(**{LLAMA}), Traffic(**{traffic}, num_requests=100)).metrics"
        usage = of_call(what_if, repeat=50)
        yield Row(f"what-if, {name}, warm", usage, [Target(usage.cpu_s * 1e3, "ms", 8)])


def features(given: Given) -> Iterator[Row]:
    chosen = {name for name in FEATURES if given.only in name}
    dense, usages = next(iter(FEATURES)), {}
    for name, (server, traffic) in FEATURES.items():
        if name not in chosen and not (name == dense and chosen & BLOCKS.keys()):
            continue
        call = f"simulate(Server(**{server}), Traffic(**{traffic}, num_requests=SIZE)).metrics"
        *smaller, largest = _scaling(name, of_call, call, FEATURE_REQUESTS, "requests")
        yield from smaller
        assert largest.usage
        azure_like = AZURE_LIKE.items() <= traffic.items()
        least = LEAST_RATES.get(name, LEAST_RATE)
        speed = [rate(FEATURE_REQUESTS[-1], largest.usage, least)] if azure_like else []
        usages[name] = largest.usage
        if name in BLOCKS:
            share = usages[dense].cpu_s / largest.usage.cpu_s
            speed.append(Target(share, "× the dense rate", 0.5, is_floor=True))
        yield Row(largest.name, largest.usage, [*speed, *largest.targets])


def commands(given: Given) -> Iterator[Row]:
    for name, (arguments, call, sizes, unit, write_input) in COMMANDS.items():
        if given.only in name:
            yield from _scaling(name, of_command, arguments, sizes, unit, write_input)
            yield from _scaling("  in Python", of_call, call, sizes, unit, write_input)
    yield from (Row(name, of_command(name)) for name in LISTINGS if given.only in name)


def _scaling(
    name: str,
    meter: Callable[[str], Usage],
    text: str,
    sizes: tuple[int, ...],
    unit: str,
    write_input: Callable[[int], object] = lambda _size: None,
) -> Iterator[Row]:
    used: dict[float, Usage] = {}
    for size in sizes:
        write_input(size)
        used[size] = usage = meter(text.replace("SIZE", str(size)))
        tenth = used.get(size / 10) if size == sizes[-1] else None
        targets = against(usage, tenth, TENFOLD_COST, TENFOLD_COST) if tenth else ()
        yield Row(f"{name}, {size:,} {unit}", usage, targets)


def million(_: Given) -> Iterator[Row]:
    chats = {"turns": "1:5", "think_time_s": 10}
    for name, load in {"requests": at(6 * 256), "chat turns": at(3 * 256, **chats)}.items():
        usage = of_command(f"{_SIMULATE} --replicas 256 --num-requests 1000000 {flags(load)}")
        targets = [Target(usage.cpu_s, "s", 90), Target(usage.peak_mib / 1024, "GiB", 1.5)]
        yield Row(f"256 replicas, a million {name}", usage, targets)


def day(_: Given) -> Iterator[Row]:
    scaling = {"autoscaler": "hpa", "scale_metric": "requests", "scale_target": 2}
    server = LLAMA_70B | BY_PRIORITY | scaling | {"max_replicas": 64, "router": "least-loaded"}
    load = at(10**6 / 86_400, classes=THREE_CLASSES, duration_s=86_400, peak_to_trough=6)
    usage = of_command(f"simulate {flags(server | load)} --json out.json")
    result = json.loads(Path("out.json").read_text())
    lives = [(replica["started_s"], replica["stopped_s"]) for replica in result["replicas"]]
    most = max(sum(start <= now < stop for start, stop in lives) for now, _ in lives)
    targets = [Target(usage.cpu_s, "s", 60), Target(usage.peak_mib / 1024, "GiB", 1)]
    yield Row(f"3 classes, {result['completed']:,} served, up to {most} replicas", usage, targets)


def week(_: Given) -> Iterator[Row]:
    requests = 27_000_000
    write_trace(requests, request_rate=requests / (7 * 86_400))
    usage = of_command(f"{_SIMULATE} --replicas 8 --trace trace.csv")
    yield Row("8 replicas, 27 million requests", usage, [Target(usage.peak_mib / 1024, "GiB", 8)])


PARTS = {
    part.__name__: part for part in (start, replay, loop, features, commands, million, day, week)
}
OPT_IN = {"week"}
