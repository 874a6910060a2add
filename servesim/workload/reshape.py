"""The flags that apply to any load once it is read: its size, pace, clients and warm-up."""

from dataclasses import replace

import numpy as np

from servesim.errors import InputError
from servesim.options.traffic import MAX_REQUESTS, MAX_SPAN_S, Traffic
from servesim.units import DAY_S
from servesim.workload.arrivals import at_rate, daily, stretched
from servesim.workload.requests import Labels, Workload
from servesim.workload.seeds import Stream, generator
from servesim.workload.trace import Trace, head, one_pass, repeated
from servesim.workload.warm_up import under_way


def reshape(trace: Trace, traffic: Traffic) -> Trace:
    """Apply `select`, then the rate, and then what the clients do."""
    if traffic.trace is not None:
        refuse_unused_flags(trace.workload, traffic)
    return shaped(trace, traffic)


def refuse_unused_flags(workload: Workload, traffic: Traffic) -> None:
    """Those that a trace turns out to have no use for."""
    is_drawn = traffic.adapters or traffic.warm_start
    if workload.span_s > 0:
        unused = ("burstiness",) if is_drawn else ("burstiness", "seed")
        traffic.refuse(*unused, because="to a trace that has arrival times")
        return
    traffic.refuse("start_s", "end_s", because="to a trace without arrival times")
    if not (is_drawn or traffic.is_paced or traffic.duration_s or traffic.peak_to_trough):
        traffic.refuse("seed", because="to a trace without a finite --request-rate")


def shaped(trace: Trace, traffic: Traffic) -> Trace:
    """`reshape`, without its checks of a trace's flags."""
    if traffic.is_mix:  # Each class has been shaped already.
        trace = _rescaled_mix(head(trace, traffic.num_requests), traffic)
        workload = trace.workload
    else:
        trace = _paced(trace, traffic)
        workload = _with_timeouts(_with_adapters(trace.workload, traffic), traffic)
    workload = _warmed(_with_clients(workload, traffic), traffic)
    if workload.span_s > MAX_SPAN_S:
        raise InputError(
            f"{traffic.trace} lasts over the limit of {MAX_SPAN_S // DAY_S} days. "
            "Check its times and --time-unit, or cut it with --start-s and --end-s."
        )
    return trace.with_workload(workload)


def _paced(trace: Trace, traffic: Traffic) -> Trace:
    trace = one_pass(trace, traffic)
    count, rate = traffic.size(trace.workload.request_rate)
    has_duration = (count, rate) != (traffic.num_requests, traffic.request_rate)
    trace = repeated(trace, MAX_REQUESTS if has_duration else traffic.repeat, count)
    workload = trace.workload
    if rate is not None:
        workload = at_rate(workload, rate, traffic.burstiness, traffic.seed)
    if traffic.peak_to_trough:
        workload = daily(workload, traffic.peak_to_trough, traffic.peak_hour)
    if traffic.peak_to_trough or rate not in (None, np.inf):
        trace = replace(trace, scraped=None)
    return trace.with_workload(workload)


def _rescaled_mix(trace: Trace, traffic: Traffic) -> Trace:
    present, rate = trace.classes_rate, traffic.request_rate
    if rate is None or present is None or rate == present:
        return trace
    return replace(trace, workload=stretched(trace.workload, present, rate), classes_rate=rate)


def _with_adapters(workload: Workload, traffic: Traffic) -> Workload:
    """Each session draws one."""
    if not (names := traffic.adapter_names):
        return workload
    if workload.adapters:
        traffic.refuse("adapters", because="to a trace that names its own")
    weights = np.arange(1.0, len(names) + 1) ** -traffic.adapter_skew
    random, sessions = generator(traffic.seed, Stream.ADAPTERS), workload.sessions
    drawn = random.choice(len(names), len(workload.session_starts), p=weights / weights.sum())
    return replace(workload, adapters=Labels(drawn[sessions.codes] if sessions else drawn, names))


def _with_timeouts(workload: Workload, traffic: Traffic) -> Workload:
    """A class's own beats the flag, which beats the trace's column."""
    if traffic.timeout_s:
        workload = replace(workload, timeout_s=np.full(len(workload), traffic.timeout_s))
    for member in traffic.classes:
        if (own := member.timeout_s) and (classes := workload.classes):
            others = np.inf if workload.timeout_s is None else workload.timeout_s
            is_member = classes.codes == classes.names.index(member.name)
            workload = replace(workload, timeout_s=np.where(is_member, own, others))
    return workload


def _with_clients(workload: Workload, traffic: Traffic) -> Workload:
    if traffic.concurrency not in (None, workload.concurrency):
        if workload.classes and all(member.concurrency for member in workload.classes.members):
            traffic.refuse("concurrency", because="where every class has its own clients")
        workload = replace(workload, concurrency=traffic.concurrency)
    if traffic.ramp_s is not None:
        if not workload.has_clients:
            traffic.refuse("ramp_s", because="without --concurrency")
        workload = replace(workload, ramp_s=traffic.ramp_s)
    if traffic.steady_state:
        if len(workload.session_starts) <= (workload.concurrency or 0):
            raise InputError("--steady-state needs more requests than clients.")
        workload = replace(workload, steady_state=True)
    if not (waits := workload.dependencies):
        traffic.refuse("max_pause_s", "warm_start", because="where no request waits for another")
    elif traffic.max_pause_s is not None:
        capped = replace(waits, think_s=np.minimum(waits.think_s, traffic.max_pause_s))
        workload = replace(workload, dependencies=capped)
    return workload


def _warmed(workload: Workload, traffic: Traffic) -> Workload:
    if traffic.warm_start:
        return under_way(workload, traffic.seed)
    if not traffic.warm_cache:
        return workload
    if workload.prefixes is None:
        traffic.refuse("warm_cache", because="to requests that share no prefix")
    distinct = None if traffic.is_mix else traffic.distinct_prompts
    return replace(workload, warm_requests=min(distinct or len(workload), len(workload)))
