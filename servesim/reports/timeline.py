"""A run in Chrome's trace event format, which Perfetto opens."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from servesim.engine import PS_PER_S, Limit, Role
from servesim.engine.cost import PS_PER_US
from servesim.files.output import write_text
from servesim.results.batches import take, thinned
from servesim.results.columns import rows_of, selected
from servesim.results.metrics import RunMetrics
from servesim.results.outcomes import STATUS
from servesim.results.replicas import kv_share
from servesim.workload.requests import Ints

MOST_BATCHES = 30_000
"""For each pool."""
MOST_REQUESTS = 8_000

Event = dict[str, Any]

_MARKS = ("sent", "seen", "scheduled", "prefilled", "first_token", "finish")
_PHASES = ("front end", "queue", "prefill", "transfer", "decode")


def write_timeline(run: RunMetrics, path: Path) -> list[str]:
    """A long run is cut to the time around its slowest first token. Returns what was left out."""
    rows, shown = run.records.requests, run.served | run.outcomes.lost
    slowest = np.argmax((rows["first_token_ps"] - rows["sent_ps"]) * shown)
    centre_ps = int(rows["first_token_ps"][slowest])
    start_ps, end_ps = _window(run, centre_ps)
    batches = {}
    for name, (*_, ran) in run.pools.items():
        starts_ps = ran.batches["start_ps"]
        inside = np.flatnonzero((starts_ps >= start_ps) & (starts_ps <= end_ps))
        batches[name] = _nearest(inside, starts_ps, centre_ps, MOST_BATCHES)
    inside = np.flatnonzero(shown & (rows["finish_ps"] >= start_ps) & (rows["sent_ps"] <= end_ps))
    requests = _nearest(inside, rows["first_token_ps"], centre_ps, MOST_REQUESTS)

    notes = list(_left_out(run, batches, requests, (start_ps, end_ps)))
    events = [*_headings(notes, start_ps), *_request_events(run, requests)]
    for name, kept in batches.items():
        events += _replica_events(run, name, start_ps, end_ps)
        events += _step_events(run, name, kept)
    about = {"deployment": run.deployment.spec.title, "left_out": notes}
    document = {"traceEvents": events, "displayTimeUnit": "ms", "otherData": about}
    write_text(path, json.dumps(document, separators=(",", ":")))
    return notes


def _window(run: RunMetrics, centre_ps: int) -> tuple[int, int]:
    """The times around `centre_ps` between which no pool has much over `MOST_BATCHES`."""
    radius_ps = end_ps = run.outcomes.end_ps
    for *_, ran in run.pools.values():
        if len(ran.batches) > MOST_BATCHES:
            distances_ps = abs(thinned(ran)[0].batches["start_ps"] - centre_ps)
            share = MOST_BATCHES / len(ran.batches)
            radius_ps = min(radius_ps, int(np.quantile(distances_ps, share)))
    return max(centre_ps - radius_ps, 0), min(centre_ps + radius_ps, end_ps)


def _nearest(places: Ints, times_ps: Ints, centre_ps: int, most: int) -> Ints:
    if len(places) <= most:
        return places
    return np.sort(places[np.argpartition(abs(times_ps[places] - centre_ps), most)[:most]])


def _left_out(
    run: RunMetrics, batches: dict[Role, Ints], requests: Ints, window_ps: tuple[int, int]
) -> Iterator[str]:
    metrics = run.metrics
    if any(len(batches[name]) < len(ran.batches) for name, (*_, ran) in run.pools.items()):
        start_s, end_s = (ps / PS_PER_S for ps in window_ps)
        yield (
            f"Steps are shown from {start_s:,.1f} to {end_s:,.1f} s of {run.duration_s:,.1f} s, "
            "around the slowest first token."
        )
    if len(requests) < (count := len(run.workload) - metrics["rejected"]):
        yield f"{len(requests):,} of {count:,} requests are shown."
    if metrics["rejected"]:
        yield f"{metrics['rejected']:,} rejected requests are left out."


def _first_pid(run: RunMetrics, name: Role) -> int:
    """The requests are process 1, and each replica is a further one."""
    return 2 + (len(run.pools[Role.PREFILL].records.lifetimes) if name == Role.DECODE else 0)


def _headings(notes: list[str], start_ps: int) -> Iterator[Event]:
    yield {"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "requests"}}
    for note in notes:
        yield {"ph": "i", "s": "p", "name": note, "pid": 1, "tid": 1, "ts": start_ps // PS_PER_US}


def _replica_events(run: RunMetrics, name: Role, start_ps: int, end_ps: int) -> Iterator[Event]:
    """Those that there were between two times, with spans for starting and draining."""
    for replica, life_ps in enumerate(run.pools[name].records.lifetimes.tolist()):
        if life_ps[0] > end_ps or life_ps[-1] < start_ps:
            continue
        pid = _first_pid(run, name) + replica
        args = {"name": f"{name} replica {replica}"}
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": args}
        times_us = [min(max(at_ps, start_ps), end_ps) // PS_PER_US for at_ps in life_ps]
        span = {"cat": "replica", "id2": {"local": hex(replica)}, "pid": pid}
        yield from _spans(span, ("starting", "draining"), (times_us[:2], times_us[2:]))


def _spans(span: Event, names: Iterable[str], times_us: Iterable[Sequence[int]]) -> Iterator[Event]:
    """Those that take no time are left out."""
    for name, (start_us, end_us) in zip(names, times_us, strict=True):
        if end_us > start_us:
            yield span | {"ph": "b", "name": name, "ts": start_us}
            yield span | {"ph": "e", "name": name, "ts": end_us}


def _request_events(run: RunMetrics, kept: Ints) -> Iterator[Event]:
    """Requests overlap, so each is an async span, with its phases inside."""
    rows, workload = run.records.requests[kept], run.workload
    marks_us = np.column_stack([rows[f"{mark}_ps"] // PS_PER_US for mark in _MARKS])
    ttft_ms = run.latencies.ttft_ms[kept].round(3)
    facts = {
        "request": kept,
        "input_tokens": workload.input_tokens[kept],
        "output_tokens": workload.output_tokens[kept],
        "status": np.array([*STATUS.values()])[rows["rejection"]],
        "ttft_ms": np.where(np.isnan(ttft_ms), np.array(None), ttft_ms),  # JSON has no NaN.
        **{name: rows[name] for name in ("replica", "hit_tokens", "preemptions")},
        **({"prefill_replica": rows["prefill_replica"]} if run.cluster.link else {}),
    }
    if classes := workload.classes:
        facts["class"] = np.array(classes.names)[classes.codes[kept]]
    if sessions := workload.sessions:
        facts["session"] = sessions.codes[kept]
    for times_us, args in zip(marks_us.tolist(), rows_of(facts), strict=True):
        span = {"cat": "request", "id2": {"local": hex(args["request"])}, "pid": 1}
        yield span | {"ph": "b", "name": "request", "ts": times_us[0], "args": args}
        yield from _spans(span, _PHASES, pairwise(times_us))
        yield span | {"ph": "e", "name": "request", "ts": times_us[-1]}


def _step_events(run: RunMetrics, name: Role, kept: Ints) -> Iterator[Event]:
    """A slice for each run of like steps, and counters of each replica's queue and KV use."""
    pool, ran = run.pools[name].engine, take(run.pools[name].records, kept)
    rows, first_pid = ran.batches, _first_pid(run, name)
    columns = {
        "pid": first_pid + rows["replica"].astype(np.int64),
        "start_us": rows["start_ps"] // PS_PER_US,
        "end_us": (rows["start_ps"] + ran.duration_ps()) // PS_PER_US,
        "waiting": rows["waiting"],
        "KV %": (100 * kv_share(pool, rows)).round(),
        "steps": rows["steps"],
        "decodes": rows["decodes"],
        "prefill_tokens": ran.prefill_tokens(),
        "limit": np.array([limit.name.lower() for limit in Limit])[rows["limit"]],
    }
    threads_free_us: defaultdict[int, list[int]] = defaultdict(list)
    levels: dict[tuple[int, str], float] = {}
    for args in rows_of(selected(columns, np.argsort(columns["start_us"], kind="stable"))):
        pid, start_us, end_us = (args.pop(key) for key in ("pid", "start_us", "end_us"))
        for counter in ("waiting", "KV %"):
            if levels.get((pid, counter)) != (level := args.pop(counter)):
                levels[pid, counter] = level
                yield {"ph": "C", "name": counter, "pid": pid, "ts": start_us, "args": {"": level}}
        # Slices on one thread must not overlap, so each batch in a pipeline has its own.
        threads = threads_free_us[pid]
        place = next(
            (at for at, free_us in enumerate(threads) if free_us <= start_us), len(threads)
        )
        thread = {"pid": pid, "tid": pid + place * 2**16}
        if place == len(threads):
            yield thread | {"ph": "M", "name": "thread_name", "args": {"name": "steps"}}
        threads[place : place + 1] = [end_us]
        counts = {"prefill": args["prefill_tokens"], "decode": args["decodes"]}
        kinds = [kind for kind, count in counts.items() if count]
        times = {"ts": start_us, "dur": end_us - start_us}
        yield thread | times | {"ph": "X", "name": " + ".join(kinds), "args": args}
