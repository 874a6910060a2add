"""Classes of traffic: a mix of several loads, or settings for the classes that a trace names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import inf
from typing import Any

import numpy as np

from servesim.errors import InputError
from servesim.options.classes import TrafficClass
from servesim.options.traffic import (
    DEFAULT_REQUESTS,
    GENERATED_ONLY,
    MAX_REQUESTS,
    TRACE_ONLY,
    Traffic,
    requests_in,
)
from servesim.units import DAY_S
from servesim.workload.requests import Classes, RequestClass, Workload
from servesim.workload.reshape import refuse_unused_flags, shaped
from servesim.workload.rows import joined
from servesim.workload.seeds import Stream, generator
from servesim.workload.trace import Trace, select

# These apply to the mix as a whole. Any other flag is a default for each class.
_OF_THE_MIX = (
    *("classes", "request_rate", "num_requests", "duration_s", "seed", "concurrency", "ramp_s"),
    *("steady_state", "warm_cache", "warm_start", "max_pause_s"),
)
_OF_ARRIVALS = ("burstiness", "peak_to_trough", "peak_hour")

Read = Callable[[Traffic], Trace]


@dataclass
class _Part:
    """A class, while its share of the mix is worked out. None is a size that is still open."""

    member: TrafficClass
    options: dict[str, Any]
    """Its own, over those that it inherits."""
    file: Trace | None = None
    rate: float | None = None
    count: int | None = None
    is_sized: bool = False
    """Whether its own options set its count."""

    @property
    def is_paced(self) -> bool:
        return self.rate not in (None, inf)

    @property
    def draws(self) -> bool:
        """Whether the mix's seed decides anything of it."""
        is_recorded = self.file and (self.file.workload.span_s or not self.is_paced)
        return "seed" not in self.options and (not is_recorded or "adapters" in self.options)


def mix(traffic: Traffic, read: Read) -> Trace:
    """The loads of all classes in one. `request_rate` and `num_requests` scale them together."""
    parts = []
    for member in traffic.classes:
        with _blaming(member):
            parts.append(_part(member, traffic, read))
    total_rate = _set_sizes(parts, traffic)
    _refuse_uninherited(parts, traffic)
    whole = _joined(parts, traffic.seed, read)
    return Trace(whole, "mix of classes", classes_rate=total_rate).in_time_order()


def with_class_settings(workload: Workload, traffic: Traffic) -> Workload:
    """The priorities, limits and clients that `traffic` gives to the classes of a trace."""
    for member in traffic.classes:
        if not (classes := workload.classes) or member.name not in classes.names:
            known = f"It has {', '.join(classes.names[:20])}" if classes else "It names no class"
            raise InputError(f"Class {member.name} has no requests in {traffic.trace}. {known}.")
        code, members = classes.names.index(member.name), list(classes.members)
        given = {k: v for k, v in member.given().items() if k in vars(members[code])}
        members[code] = replace(members[code], **given)
        workload = replace(workload, classes=Classes(classes.codes, tuple(members)))
        if member.priority is not None:
            others = 0 if workload.priorities is None else workload.priorities
            priorities = np.where(classes.codes == code, member.priority, others)
            workload = replace(workload, priorities=priorities)
    return workload


@contextmanager
def _blaming(member: TrafficClass) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"Class {member.name}: {error}") from None


def _part(member: TrafficClass, traffic: Traffic, read: Read) -> _Part:
    own = member.own_load
    foreign: tuple[str, ...]
    if "trace" in own:
        foreign = (*GENERATED_ONLY, "metrics", "scrape_interval_s", "burstiness")
    elif "metrics" in own:
        foreign = (*GENERATED_ONLY, *TRACE_ONLY)
    else:
        foreign = (*TRACE_ONLY, "scrape_interval_s") if traffic.metrics is None else TRACE_ONLY
    defaults = {k: v for k, v in traffic.given().items() if k not in (*_OF_THE_MIX, *foreign)}
    part = _Part(member, defaults | own)
    # Whether it has arrivals at all is not yet known, and with that whether their flags apply.
    load = Traffic(**{k: v for k, v in part.options.items() if k not in _OF_ARRIVALS})
    own_rate = None
    if load.trace is not None or load.metrics:
        file = read(load)
        kept = select(file, load).workload
        own_rate, part.count = kept.request_rate, len(kept)
        if load.trace is not None:
            refuse_unused_flags(file.workload, load)
            part.file = file
    count, rate = load.size(own_rate)
    part.rate, part.is_sized = rate or own_rate, bool(count) or load.repeat > 1
    if load.duration_s or not part.count:
        part.count = count
    return part


def _set_sizes(parts: list[_Part], traffic: Traffic) -> float | None:
    """Give every class its count, and those that are paced their rate. Returns the rates' sum."""
    duration_s = traffic.duration_s
    has_rates = any(part.is_paced for part in parts)
    is_sized = traffic.num_requests and (traffic.request_rate or has_rates)
    if any("peak_to_trough" in part.options for part in parts) and not is_sized:
        duration_s = duration_s or DAY_S
    wanted = traffic.request_rate
    if duration_s and traffic.num_requests:
        wanted = traffic.num_requests / duration_s
    elif has_rates and all(part.is_sized for part in parts if part.is_paced):
        traffic.refuse("duration_s", because="where each class sets its own length")
    if not has_rates and wanted != inf:
        _share_rate(parts, wanted, duration_s)

    paced = [(part, part.rate) for part in parts if part.rate and part.is_paced]
    if not paced and wanted != inf:
        traffic.refuse("request_rate", "duration_s", because="where no class has a rate")
    total = sum(rate for _, rate in paced)
    scale = wanted / total if paced and wanted and wanted < inf else 1
    spans_s = [part.count / rate / scale for part, rate in paced if part.count]
    for part, rate in paced:
        part.rate = rate * scale
        if not part.count or (duration_s and not part.is_sized):
            span_s = duration_s or max(spans_s, default=DEFAULT_REQUESTS / total / scale)
            part.count = requests_in(span_s, part.rate)
    counts = [part.count or DEFAULT_REQUESTS for part in parts]
    for part, count in zip(parts, _shared_out(counts, traffic.num_requests), strict=True):
        part.count = count
        if wanted == inf:
            part.rate = inf
    return total * scale if paced and wanted != inf else None


def _share_rate(parts: list[_Part], wanted: float | None, duration_s: float | None) -> None:
    """Where no class has a rate, those without clients get one in proportion to their requests."""
    for part in parts:
        if part.rate or "concurrency" in part.options:
            continue
        if wanted:
            part.rate = part.count or DEFAULT_REQUESTS
        elif duration_s and part.count:
            part.rate = part.count / duration_s


def _shared_out(counts: list[int], total: int | None) -> list[int]:
    """In these proportions, with at least one request for each class."""
    if total is None:
        if sum(counts) > MAX_REQUESTS:
            raise InputError(f"The classes are over the limit of {MAX_REQUESTS:,} requests in all.")
        return counts
    if total < len(counts):
        raise InputError(f"--num-requests {total} leaves a class with no requests. Raise it.")
    shares = np.diff(np.rint(np.cumsum([0, *counts]) / sum(counts) * total)).astype(int)
    for empty in np.flatnonzero(shares == 0):
        shares[shares.argmax()] -= 1
        shares[empty] = 1
    return [*map(int, shares)]


def _refuse_uninherited(parts: list[_Part], traffic: Traffic) -> None:
    unused = traffic.given().keys() - set(_OF_THE_MIX)
    for part in parts:
        inherited = part.options.keys() - part.member.own_load.keys()
        if not part.is_paced:
            for name in inherited & set(_OF_ARRIVALS):
                del part.options[name]
        unused -= inherited & part.options.keys()
    if not (traffic.warm_start or any(part.draws for part in parts)):
        unused.add("seed")
    traffic.refuse(*unused, because="to any class, or each sets its own")


def _joined(parts: list[_Part], seed: int, read: Read) -> Workload:
    seeds = generator(seed, Stream.CLASSES).integers(2**32, size=len(parts)).tolist()
    workloads, members = [], []
    for part, own_seed in zip(parts, seeds, strict=True):
        with _blaming(member := part.member):
            workloads.append(own := _workload(part, own_seed, read))
        members.append(RequestClass(member.name, member.ttft_ms, member.tpot_ms, own.concurrency))
    codes = np.repeat(np.arange(len(parts)), [len(own) for own in workloads])
    return replace(joined(workloads), classes=Classes(codes, tuple(members)))


def _workload(part: _Part, seed: int, read: Read) -> Workload:
    sizes = {"num_requests": part.count, "request_rate": part.rate, "duration_s": None}
    if part.file:
        sizes["repeat"] = MAX_REQUESTS
    load = Traffic.taken_from({"seed": seed} | part.options | sizes)
    workload = shaped(part.file or read(load), load).workload
    if (priority := part.member.priority) is not None:
        workload = replace(workload, priorities=np.full(len(workload), priority))
    if workload.warm_requests:  # Its first requests are not the first of the mix.
        is_warm = np.arange(len(workload)) < workload.warm_requests
        workload = replace(workload, warm_tokens=workload.input_tokens * is_warm)
    return workload
